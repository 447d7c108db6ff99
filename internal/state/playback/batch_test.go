package playback

import (
	"errors"
	"iter"
	"math/rand/v2"
	"testing"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/store"
)

// numbered returns an event that holds its ID as the xid of a message.
func numbered(id uint64) store.Event {
	return store.Event{ID: id, Kind: store.ToSwitch, Data: []byte{4, 2, 0, 8, 0, byte(id >> 16), byte(id >> 8), byte(id)}}
}

func wantNumbered(t *testing.T, e decodedEvent, id uint64) {
	t.Helper()
	if e.ID != id || uint64(openflow.XID(e.Data)) != id || e.message != nil && uint64(e.message.XID) != id {
		t.Fatalf("got event %d with message %v, want %d", e.ID, e.message, id)
	}
}

// A failingSource is a source of so many events and then an error.
type failingSource struct {
	count   uint64
	reading bool
}

var errSourceFailed = errors.New("no more")

func (s *failingSource) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		s.reading = true
		defer func() { s.reading = false }()
		for id := after + 1; id <= s.count; id++ {
			if !yield(numbered(id), nil) {
				return
			}
		}
		yield(store.Event{}, errSourceFailed)
	}
}

func TestReadingAheadKeepsOrderAndEnds(t *testing.T) {
	source := &failingSource{count: 20 * batchEvents}
	r := &Recording{Source: source, Summary: Summary{Last: source.count}}
	for _, stop := range []uint64{6, 100, 3000, source.count + 1} {
		id, decoded := uint64(5), 0
		var failure error
		for e, err := range r.eventsAfter(id, Moment{}) {
			if id, failure = id+1, err; err != nil {
				break
			}
			if wantNumbered(t, e, id); e.message != nil {
				decoded++
			}
			if id == stop {
				break
			}
		}
		if id != stop || decoded == 0 || source.reading || errors.Is(failure, errSourceFailed) != (stop > source.count) {
			t.Errorf("stopping at %d: got to %d with %d decoded and error %v; still reading: %v", stop, id, decoded, failure, source.reading)
		}
	}
}

func TestBacklogIsAQueue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var q backlog
	var in, out, decoded uint64
	for range 20 {
		for range random.IntN(20 * batchEvents) {
			in++
			q.push(new(numbered(in)))
		}
		for n := random.IntN(20 * batchEvents); n > 0 && q.length > 0; n-- {
			out++
			if wantNumbered(t, q.first(), out); q.first().message != nil {
				decoded++
			}
			q.pop()
		}
	}
	if decoded == 0 || uint64(q.length) != in-out {
		t.Errorf("%d of %d were decoded ahead, and %d of %d are left", decoded, out, q.length, in-out)
	}
}
