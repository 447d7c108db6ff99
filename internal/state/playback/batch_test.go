package playback

import (
	"errors"
	"iter"
	"math/rand/v2"
	"testing"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/store"
)

// echo returns an event that holds its ID as the xid of a message.
func echo(id uint64) store.Event {
	return store.Event{ID: id, Kind: store.ToSwitch, Data: []byte{4, 2, 0, 8, 0, byte(id >> 16), byte(id >> 8), byte(id)}}
}

func wantEcho(t *testing.T, e decodedEvent, id uint64) {
	t.Helper()
	if e.ID != id || uint64(openflow.XID(e.Data)) != id || e.message != nil && uint64(e.message.XID) != id {
		t.Fatalf("got event %d with message %v, want %d", e.ID, e.message, id)
	}
}

// An echoes is a source of so many events and then an error.
type echoes struct {
	count   uint64
	reading bool
}

var errAfterEchoes = errors.New("no more")

func (s *echoes) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		s.reading = true
		defer func() { s.reading = false }()
		for id := after + 1; id <= s.count; id++ {
			if !yield(echo(id), nil) {
				return
			}
		}
		yield(store.Event{}, errAfterEchoes)
	}
}

func TestReadingAheadKeepsOrderAndEnds(t *testing.T) {
	source := &echoes{count: 20 * batchEvents}
	r := &Recording{Source: source, Summary: Summary{Last: source.count}}
	for _, stop := range []uint64{6, 100, 3000, source.count + 1} {
		id, decoded := uint64(5), 0
		var failure error
		for e, err := range r.eventsAfter(id, Moment{}) {
			if id, failure = id+1, err; err != nil {
				break
			}
			if wantEcho(t, e, id); e.message != nil {
				decoded++
			}
			if id == stop {
				break
			}
		}
		if id != stop || decoded == 0 || source.reading || errors.Is(failure, errAfterEchoes) != (stop > source.count) {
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
			q.push(new(echo(in)))
		}
		for n := random.IntN(20 * batchEvents); n > 0 && q.length > 0; n-- {
			out++
			if wantEcho(t, q.first(), out); q.first().message != nil {
				decoded++
			}
			q.pop()
		}
	}
	if decoded == 0 || uint64(q.length) != in-out {
		t.Errorf("%d of %d were decoded ahead, and %d of %d are left", decoded, out, q.length, in-out)
	}
}
