package live

import (
	"encoding/json"
	"fmt"

	"github.com/med/med/traces"
)

// Event returns an event whose Data is value as JSON. The value is of one of the trace format's own
// types, so a failure to marshal it is a bug, and panics.
func Event(node string, kind traces.Kind, value any) traces.Event {
	data, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("live: marshalling %T: %v", value, err))
	}
	return traces.Event{Node: node, Kind: kind, Data: data}
}
