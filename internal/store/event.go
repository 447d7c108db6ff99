// Package store reads and writes MED's trace: one file of events in time order.
package store

import (
	"iter"
	"time"
)

// A Kind says what an event's Data holds. Kinds keep their numbers in every release.
type Kind uint8

// The kinds of event. Data that is not OpenFlow or text is JSON, as docs/reference/trace-format.md describes.
const (
	ToSwitch     Kind = 1  // one OpenFlow message that a switch was sent, as on the wire
	FromSwitch   Kind = 2  // one OpenFlow message that a switch sent, as on the wire
	Connect      Kind = 3  // an OpenFlow connection was first seen
	Disconnect   Kind = 4  // an OpenFlow connection ended; Data is the reason, as text
	Gap          Kind = 5  // the monitor missed something
	SwitchDump   Kind = 6  // what a switch holds
	RouterDump   Kind = 7  // what a router holds
	RouterUpdate Kind = 8  // changes that a router made at once
	Wiring       Kind = 9  // links and hosts, as a [network.Topology]
	Sample       Kind = 10 // a data packet that a node handled
	Fault        Kind = 11 // a fault began, changed or ended

	Database Kind = 16 // a transaction of one of OVN's databases

	Notice   Kind = 20 // news of the recording itself
	Sampling Kind = 21 // which ports of a node are sampled
	Counters Kind = 22 // those of a node's interfaces
	LogLine  Kind = 26 // a line of a log
)

// An Event is one thing that happened in the network.
type Event struct {
	// ID rises by one from each event to the next. A source's first event has an ID of at least 1.
	ID   uint64
	Time time.Time
	// Node is the name of the switch or router. It is empty for an event of the whole network.
	Node string
	// Source is the file or live source that the event came from.
	Source string
	// Machine is where the event was recorded, if a recorder did that.
	Machine string
	// Offset is the correction that was added to the machine's clock, and Late is how far the event
	// was then moved to follow those that were written before it. Time includes both.
	Offset, Late time.Duration
	// Conn tells one node's OpenFlow connections apart. It is zero for other events.
	Conn uint32
	Kind Kind
	// Data is never changed once the event is yielded, so a reader may keep it.
	Data []byte

	value *value // in place of Data; see Unencoded
}

// OwnTime returns when the event happened by its machine's clock.
func (e *Event) OwnTime() time.Time { return e.Time.Add(-e.Offset - e.Late) }

// KeepOrder moves an event to last, the time of the event before it, if it is earlier.
func KeepOrder(e *Event, last time.Time) {
	if e.Time.Before(last) {
		e.Time, e.Late = last, e.Late+last.Sub(e.Time)
	}
}

// A Source is a recording: a trace, or a capture or dumps read on the fly.
type Source interface {
	// Events yields, in order, the events whose ID is above after. It may be called many times,
	// also at once, and yields the same events each time. An error ends the sequence.
	Events(after uint64) iter.Seq2[Event, error]
}
