package store

import (
	"encoding/json"
	"iter"
	"sync"
)

// A value is a payload that is encoded only once somebody needs its bytes.
type value struct {
	parsed any
	encode func() ([]byte, error)
}

// WithValue returns an event that holds a payload in place of Data. A large dump is then parsed
// once, and not printed and parsed again. The payload must not change afterwards.
func WithValue(e Event, payload any) Event {
	e.Data, e.value = nil, &value{payload, sync.OnceValues(func() ([]byte, error) { return json.Marshal(payload) })}
	return e
}

// ValueOf returns the payload that an event holds in place of Data, or nil.
func ValueOf(e *Event) any {
	if e.value == nil {
		return nil
	}
	return e.value.parsed
}

// Encoded returns the event as a trace holds it, with Data and no value.
func Encoded(e Event) (_ Event, err error) {
	if e.value != nil {
		e.Data, err = e.value.encode()
		e.value = nil
	}
	return e, err
}

// Unencoded is source.Events for a reader that knows of WithValue.
func Unencoded(source Source, after uint64) iter.Seq2[Event, error] {
	if s, ok := source.(Snapshot); ok {
		return s.events(after, func(e Event) (Event, error) { return e, nil })
	}
	return source.Events(after)
}

// A Snapshot is a Source of events in memory, which are numbered from 1 and may hold values.
type Snapshot []Event

// Events yields the events whose ID is above after, each with its Data.
func (s Snapshot) Events(after uint64) iter.Seq2[Event, error] { return s.events(after, Encoded) }

func (s Snapshot) events(after uint64, prepare func(Event) (Event, error)) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for _, e := range s[min(after, uint64(len(s))):] {
			if e, err := prepare(e); !yield(e, err) || err != nil {
				return
			}
		}
	}
}
