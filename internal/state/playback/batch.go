package playback

import (
	"iter"
	"slices"
	"sync"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/store"
)

// Bounds on a batch.
const (
	batchEvents = 512
	batchBytes  = 256 << 10
)

// A batch is events that one core decodes while another plays those before them.
type batch struct {
	events []store.Event
	bytes  int
	// messages holds each event's message in the zero dialect. It is empty until they are decoded.
	messages []openflow.Message
	decoding sync.WaitGroup
	err      error // what ended the source after the events
}

func (b *batch) add(e *store.Event) { b.events, b.bytes = append(b.events, *e), b.bytes+len(e.Data) }

func (b *batch) full() bool { return len(b.events) == batchEvents || b.bytes >= batchBytes }

func (b *batch) reset() *batch {
	clear(b.events)
	clear(b.messages)
	b.events, b.messages, b.bytes = b.events[:0], b.messages[:0], 0
	return b
}

func (b *batch) decode() {
	b.messages = slices.Grow(b.messages, len(b.events))[:len(b.events)]
	for i := range b.events {
		if e := &b.events[i]; IsMessage(e) {
			b.messages[i], _ = openflow.Decode(e.Data) // one that does not decode has no Body
		}
	}
}

// at returns an event, with its message if the batch has been decoded.
func (b *batch) at(i int) decodedEvent {
	if i < len(b.messages) {
		return decodedEvent{&b.events[i], &b.messages[i]}
	}
	return decodedEvent{Event: &b.events[i]}
}

// A decodedEvent is valid until the next is read. Its message is nil if it has yet to be decoded.
type decodedEvent struct {
	*store.Event
	message *openflow.Message
}

// eventsAfter yields a recording's events. If many lie before until, it reads and decodes them on
// another goroutine, which has ended when the sequence has.
func (r *Recording) eventsAfter(after uint64, until Moment) iter.Seq2[decodedEvent, error] {
	const many = 4 * batchEvents
	source := store.Unencoded(r.Source, after)
	if min(r.Last, until.Event-1) < after+many {
		return func(yield func(decodedEvent, error) bool) {
			var e store.Event
			var err error
			for e, err = range source {
				if !yield(decodedEvent{Event: &e}, err) {
					return
				}
			}
		}
	}
	return func(yield func(decodedEvent, error) bool) {
		const depth = 8
		ready, spare, stop := make(chan *batch, depth), make(chan *batch, depth+2), make(chan struct{})
		spare <- &batch{}
		var reading sync.WaitGroup
		reading.Go(func() { readBatches(source, ready, spare, stop) })
		defer reading.Wait()
		defer close(stop)
		made := 1
		for b := range ready {
			if made < depth { // so a reader that soon stops wastes little
				made++
				spare <- &batch{}
			}
			for i := range b.events {
				if !yield(b.at(i), nil) {
					return
				}
			}
			if b.err != nil {
				yield(decodedEvent{}, b.err)
				return
			}
			spare <- b
		}
	}
}

// readBatches fills the spare batches. The first ones are short, as the player is waiting.
func readBatches(source iter.Seq2[store.Event, error], ready chan<- *batch, spare <-chan *batch, stop <-chan struct{}) {
	defer close(ready)
	b, length := <-spare, 16
	for e, err := range source {
		if b.err = err; err != nil {
			break
		}
		if b.add(&e); len(b.events) < length && !b.full() {
			continue
		}
		b.decode()
		ready <- b
		select {
		case b = <-spare:
			b, length = b.reset(), min(2*length, batchEvents)
		case <-stop:
			return
		}
	}
	ready <- b
}

// A backlog is a queue of events, which decodes those that are about to leave it.
type backlog struct {
	batches []*batch
	next    int // in the first batch
	length  int
	spare   *batch
}

func (q *backlog) push(e *store.Event) {
	if len(q.batches) == 0 || q.batches[len(q.batches)-1].full() {
		b := q.spare
		if q.spare = nil; b == nil {
			b = &batch{events: make([]store.Event, 0, batchEvents)}
		}
		q.batches = append(q.batches, b)
	}
	q.batches[len(q.batches)-1].add(e)
	q.length++
}

// first returns the oldest event. There must be one.
func (q *backlog) first() decodedEvent {
	const ahead = 4 // batches
	if q.next == len(q.batches[0].events) {
		q.spare, q.batches[0] = q.batches[0].reset(), nil
		q.batches, q.next = q.batches[1:], 0
		if len(q.batches) > ahead+1 { // the last may still grow
			q.batches[ahead].decoding.Go(q.batches[ahead].decode)
		}
		q.batches[0].decoding.Wait()
	}
	return q.batches[0].at(q.next)
}

func (q *backlog) pop() { q.next, q.length = q.next+1, q.length-1 }
