// Package traces reads and writes MED's trace: one file of events in time order.
package traces

import (
	"github.com/med/med/internal/store"
)

// An Event is one thing that happened in the network.
type Event = store.Event

// A Kind says what an event's Data holds. Kinds keep their numbers in every release.
type Kind = store.Kind

// The kinds of event. Data that is not OpenFlow or text is JSON, as docs/reference/trace-format.md describes.
const (
	ToSwitch     = store.ToSwitch     // one OpenFlow message that a switch was sent, as on the wire
	FromSwitch   = store.FromSwitch   // one OpenFlow message that a switch sent, as on the wire
	Connect      = store.Connect      // an OpenFlow connection was first seen
	Disconnect   = store.Disconnect   // an OpenFlow connection ended; Data is the reason, as text
	Gap          = store.Gap          // the monitor missed something
	SwitchDump   = store.SwitchDump   // what a switch holds
	RouterDump   = store.RouterDump   // what a router holds
	RouterUpdate = store.RouterUpdate // changes that a router made at once
	Wiring       = store.Wiring       // links and hosts, as a [network.Topology]
	Sample       = store.Sample       // a data packet that a node handled
	Fault        = store.Fault        // a fault began, changed or ended
	Sampling     = store.Sampling     // which ports of a node are sampled
	Counters     = store.Counters     // those of a node's interfaces
	Notice       = store.Notice       // news of the recording itself
)

// A Source is a recording: a trace, or a capture or dumps read on the fly.
type Source = store.Source

// A Span is the extent of a trace: the ids and times of its first and last events. That of a trace
// with no events is zero.
type Span = store.Span

// A Reader is a [Source]: a trace as it stood when it was opened, also while it is being recorded.
// It never changes the file, nor keeps a recorder from it. Any goroutine may use it.
type Reader = store.Reader

// A Writer appends to a trace. It is also a [Source], of the events flushed so far. Any goroutine
// may use it.
//
// A crash at any moment leaves a whole trace, with every event that was flushed. If the disk
// refuses events, those not yet flushed are lost, and the Writer can go on once there is room.
type Writer = store.Writer

// Errors that say why a file cannot be read. Test for them with [errors.Is].
var (
	// ErrNotTrace is for any other kind of file, and for a folder.
	ErrNotTrace = store.ErrNotTrace
	// ErrDamaged is for a trace that was cut short or changed. Events ahead of the damage may have
	// been yielded; a changed event never is.
	ErrDamaged = store.ErrDamaged
	// ErrNewer is for a trace in a later version of the format.
	ErrNewer = store.ErrNewer
	// ErrDropped is for events that a recorder dropped, as too old, after the trace was opened.
	// Open it again.
	ErrDropped = store.ErrDropped
)

// Open opens a trace. Its error is [ErrNotTrace] for any other kind of file.
func Open(path string) (*Reader, error) {
	return store.Open(path)
}

// Create makes a new trace, private to its owner. It fails if the file exists.
func Create(path string) (*Writer, error) {
	return store.Create(path)
}

// Record continues a trace, or makes it. Until Close, other processes of the same user can [Open]
// it and [Append] to it.
func Record(path string) (*Writer, error) {
	return store.Record(path)
}

// Append adds events to a trace, whether or not it is being recorded, and makes it if need be. It
// returns once they are on disk. IDs and times are given as by [Writer.Write].
func Append(path string, events ...Event) error {
	return store.Append(path, events...)
}
