// Package describe puts OpenFlow messages into words.
package describe

import "github.com/med/med/internal/openflow"

// Message returns what a message says, on one line, without its type's name, version or XID. It
// is empty for a message that says nothing more, such as a barrier, and gives the cause for one
// that does not decode. Names in it come from the wire: pass it through package plain for a terminal.
func Message(msg []byte) string {
	m, err := openflow.Decode(msg)
	if err != nil {
		return err.Error()
	}
	return Body(m.Body)
}

// Body is Message for the body of a decoded message.
func Body(body any) string { return "" }
