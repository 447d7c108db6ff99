package live

import (
	"encoding/json"
	"fmt"

	"github.com/med/med/internal/store"
)

// Event returns an event whose Data is value as JSON. The value is of one of the trace format's own
// types, so a failure to marshal it is a bug, and panics.
func Event(node string, kind store.Kind, value any) store.Event {
	data, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("live: marshalling %T: %v", value, err))
	}
	return store.Event{Node: node, Kind: kind, Data: data}
}
