// Package playback turns events into the states of a network.
//
// It reads a source twice. The survey finds what holds for the whole recording: its nodes, links and
// hosts, and which messages were refused. A Player then steps through the events, and keeps a
// model.Network in the state that they lead to. An Indexer stores the survey and checkpoints in a
// trace while it is written, so that neither pass need start from the beginning.
package playback

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/med/med/internal/model"
	"github.com/med/med/internal/tracefile"
	"github.com/med/med/network"
	"github.com/med/med/traces"
)

// Package replay sets these, which keeps internal types out of its API.
var (
	// Of returns what a *replay.Recording wraps.
	Of func(recording any) *Recording
	// Publish returns the *replay.Recording that wraps r.
	Publish func(r *Recording) any
	// NetworkOf returns what a *replay.State wraps.
	NetworkOf func(state any) *model.Network
	// StateOf returns the *replay.State of a network at a moment of r.
	StateOf func(r *Recording, w *model.Network, at Moment) any
)

// Options adjust Open.
type Options struct {
	// Topology adds links and hosts to those discovered. Its ports may be names.
	Topology network.Topology
	// Progress, if set, is called now and then during a long survey or seek, with the number of
	// events read and the number to read, which is zero if unknown.
	Progress func(done, total int64)
}

// A Recording is a source with its survey. Its methods may run at the same time, except Extend.
type Recording struct {
	Source traces.Source
	Summary
}

// A Summary is the outline of a recording.
type Summary struct {
	Start, End  time.Time
	First, Last uint64 // event ids
	// Counts has the number of events of each kind, by the names that KindOf gives.
	Counts map[string]int64
	// Gaps holds the first of GapCount gaps.
	Gaps     []Gap
	GapCount int
}

// A Gap is something that the monitor missed.
type Gap struct {
	Event  uint64    `json:"event"`
	Time   time.Time `json:"time"`
	Node   string    `json:"node"`
	Reason string    `json:"reason"`
	Bytes  int64     `json:"bytes,omitempty"`
	// Harmless says that no update can have been among what was missed.
	Harmless bool `json:"harmless"`
}

// Open surveys a source, or takes the survey from its cache.
func Open(ctx context.Context, source traces.Source, options Options) (*Recording, error) {
	return nil, errors.ErrUnsupported
}

// Extend surveys the events that a growing source has gained, and reports whether there were any.
// Players go on from where they stand. To follow a source that does not grow by itself, such as a
// traces.Reader, first set Source to a later opening of it.
func (r *Recording) Extend(ctx context.Context) (bool, error) { return false, errors.ErrUnsupported }

// Nodes returns the nodes in the order of their Index.
func (r *Recording) Nodes() []network.Node { return nil }

// Topology returns every link and host that holds at some time.
func (r *Recording) Topology() network.Topology { return network.Topology{} }

// Refused returns the error that a switch answered an event's message with, or "".
func (r *Recording) Refused(event uint64) string { return "" }

// Notes says what the survey assumed or could not make out.
func (r *Recording) Notes() []string { return nil }

// Begin returns a player that stands before the first event, where every node is absent.
func (r *Recording) Begin() *Player { return nil }

// Seek returns a player that stands at a moment.
func (r *Recording) Seek(ctx context.Context, at Moment) (*Player, error) {
	return nil, errors.ErrUnsupported
}

// A Player holds the state of a recording at one moment, and moves it forward.
type Player struct {
	// Network is changed in place by each step. Its user may change it between steps, but must undo that.
	Network *model.Network
}

// Moment returns where the player stands.
func (p *Player) Moment() Moment { return Moment{} }

// Steps plays up to a moment, and yields each step once it is made. The loop may be left early and
// started again. An error ends the sequence.
func (p *Player) Steps(ctx context.Context, until Moment) iter.Seq2[*Step, error] { return nil }

// Advance plays up to a moment.
func (p *Player) Advance(ctx context.Context, until Moment) error { return errors.ErrUnsupported }

// Faults returns the faults that are in force, each with the time that it may still last.
func (p *Player) Faults() []network.Fault { return nil }

// Rebuild returns events that lead from nothing to the player's state, to open a trace that is cut
// there. They have the player's time, and no ids.
func (p *Player) Rebuild() ([]traces.Event, error) { return nil, errors.ErrUnsupported }

// An Indexer keeps the survey and checkpoints of a trace in its cache while the trace is written.
type Indexer struct{}

// NewIndexer returns an indexer that has read the events which source holds already, if it is not nil.
func NewIndexer(ctx context.Context, source traces.Source, cache tracefile.Cache) (*Indexer, error) {
	return nil, errors.ErrUnsupported
}

// Add takes the next event, with the ID and Time that it has in the trace. It keeps the event's Data
// for a while. Errors are the cache's.
func (x *Indexer) Add(e traces.Event) error { return errors.ErrUnsupported }

// Close stores the survey, and the last checkpoints. It does not close the cache.
func (x *Indexer) Close() error { return errors.ErrUnsupported }

// A TopologyError says that the topology given to Open does not fit the source.
type TopologyError struct{ error }
