package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"time"

	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/store/tracefile"
)

// Salvaged is a [Source] of what is intact in a damaged trace, with a gap in place of each run of
// events that is not. Its IDs start at 1.
type Salvaged struct {
	// Lost is how many events are known to be missing.
	Lost uint64

	file   *os.File
	pieces []piece
}

// A piece is a block or, if that is zero, a gap.
type piece struct {
	block tracefile.Remnant
	gap   Event
	last  uint64 // its last event's new ID
}

// Salvage reads a damaged trace through. The caller closes the result.
func Salvage(ctx context.Context, path string) (*Salvaged, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	header, remnants, err := tracefile.Salvage(ctx, file)
	if err == nil && len(remnants) == 0 {
		err = fmt.Errorf("%w, and none of its events is intact", ErrDamaged)
	}
	if err != nil {
		return nil, errors.Join(named(path, err), file.Close())
	}
	s := &Salvaged{file: file}
	next, at, id := max(header.First, 1), remnants[0].Start, uint64(0)
	skipTo := func(first uint64) {
		if first > next {
			data, _ := json.Marshal(payload.Gap{Reason: fmt.Sprintf("%d events were lost to damage in the file", first-next)})
			s.Lost, id = s.Lost+first-next, id+1
			s.pieces = append(s.pieces, piece{gap: Event{ID: id, Time: timeOf(at), Source: path, Kind: Gap, Data: data}, last: id})
		}
	}
	for i, r := range remnants {
		if i > 0 {
			at = min(at+int64(time.Microsecond), r.Start) // the state at the last intact event stays known
		}
		skipTo(r.First)
		next, at, id = r.Last+1, r.End, id+r.Last-r.First+1
		s.pieces = append(s.pieces, piece{block: r, last: id})
	}
	at += int64(time.Microsecond)
	skipTo(header.Last + 1)
	return s, nil
}

// Events implements [Source].
func (s *Salvaged) Events(after uint64) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for _, p := range s.pieces {
			if p.last <= after {
				continue
			}
			more, err := s.yieldPiece(p, func(e Event) bool { return e.ID <= after || yield(e, nil) })
			if err != nil {
				yield(Event{}, named(s.file.Name(), err))
			}
			if !more {
				return
			}
		}
	}
}

func (s *Salvaged) yieldPiece(p piece, yield func(Event) bool) (more bool, err error) {
	if p.gap.ID != 0 {
		return yield(p.gap), nil
	}
	block, err := p.block.Read(s.file)
	if err != nil {
		return false, err
	}
	block.First, block.Last = p.last-(block.Last-block.First), p.last
	return eachEvent(block, yield)
}

// Close releases the file.
func (s *Salvaged) Close() error { return s.file.Close() }
