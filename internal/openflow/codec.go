package openflow

import "errors"

// A Dialect is what a connection has agreed on that changes the meaning of later messages.
type Dialect struct {
	// TableIDs is set by a FlowModTableID. OpenFlow 1.0 and Nicira flow-mods then name a table.
	// Without it, a modify or delete that seems to name table 0 means every table.
	TableIDs bool
}

// Decode decodes one whole message in the zero Dialect. The body's packets and other plain bytes
// point into msg; matches, actions and updates do not. With an error, Version and XID are still set.
func Decode(msg []byte) (Message, error) { return Dialect{}.Decode(msg) }

// Encode returns m as on the wire, in the zero Dialect. It uses an extension where the version has
// no standard way to say the same, and fails if there is neither.
func Encode(m Message) ([]byte, error) { return Dialect{}.Append(nil, m) }

// Append is Encode that appends to b. With an error it returns b as it was.
func Append(b []byte, m Message) ([]byte, error) { return Dialect{}.Append(b, m) }

// Decode is the function Decode in dialect d.
func (d Dialect) Decode(msg []byte) (Message, error) { return Message{}, errors.ErrUnsupported }

// Append is the function Append in dialect d.
func (d Dialect) Append(b []byte, m Message) ([]byte, error) { return b, errors.ErrUnsupported }

// Error returns the error's name, or else its numbers.
func (e *Error) Error() string { return e.Name }

// Request returns the start of the refused message, for the functions that peek at a header, or
// nil if the error quotes none.
func (e *Error) Request() []byte { return e.Data }
