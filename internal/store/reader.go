package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/med/med/internal/store/tracefile"
)

// Errors that say why a file cannot be read. Test for them with [errors.Is].
var (
	// ErrNotTrace is for any other kind of file, and for a folder.
	ErrNotTrace = tracefile.ErrNotTrace
	// ErrDamaged is for a trace that was cut short or changed. Events ahead of the damage may have
	// been yielded; a changed event never is.
	ErrDamaged = tracefile.ErrDamaged
	// ErrNewer is for a trace in a later version of the format.
	ErrNewer = tracefile.ErrNewer
	// ErrDropped is for events that a recorder dropped, as too old, after the trace was opened.
	// Open it again.
	ErrDropped = errors.New("the recorder dropped its oldest history while that was being read; try again")
)

// A Span is the extent of a trace: the ids and times of its first and last events. That of a trace
// with no events is zero.
type Span struct {
	First, Last uint64
	Start, End  time.Time
}

func spanOf(header tracefile.Header) Span {
	if header.Last == 0 {
		return Span{}
	}
	return Span{header.First, header.Last, timeOf(header.Start), timeOf(header.End)}
}

// A Reader is a [Source]: a trace as it stood when it was opened, also while it is being recorded.
// It never changes the file, nor keeps a recorder from it. Any goroutine may use it.
type Reader struct {
	view
	client *tracefile.Client
}

// Open opens a trace. Its error is [ErrNotTrace] for any other kind of file.
func Open(path string) (*Reader, error) { return OpenContext(context.Background(), path) }

// OpenContext is Open for a reader that gives up on a frozen recorder once ctx has ended.
func OpenContext(ctx context.Context, path string) (*Reader, error) {
	client := tracefile.NewClient(ctx, path)
	reply, err := client.Ask(tracefile.Request{Op: tracefile.ReadBlocks})
	if err != nil {
		return nil, named(path, err)
	}
	return &Reader{view{path, client, reply.Header, reply.Blocks}, client}, nil
}

// Span returns the extent that the trace had when it was opened.
func (r *Reader) Span() Span { return spanOf(r.header) }

// Events yields the events above after, up to the end of the Span.
func (r *Reader) Events(after uint64) iter.Seq2[Event, error] { return r.events(after) }

// Follow yields the events above after and waits for more, until ctx or the recording ends. Neither
// is an error. If the trace is not being recorded, it ends with the last event.
func (r *Reader) Follow(ctx context.Context, after uint64) iter.Seq2[Event, error] {
	return r.scan(ctx, tracefile.Follow, after, math.MaxUint64)
}

// Before returns the id of the last event before t, or zero: Events(id) starts at t.
func (r *Reader) Before(t time.Time) (uint64, error) {
	if span := r.Span(); span.Last == 0 || !t.After(span.Start) {
		return 0, nil
	} else if t.After(span.End) {
		return span.Last, nil
	}
	block, err := r.findBlock(t.UnixNano())
	if err != nil {
		return 0, named(r.path, err)
	}
	id := block.First - 1
	_, err = eachEvent(block, func(e Event) bool {
		if e.Time.Before(t) {
			id = e.ID
		}
		return id == e.ID
	})
	return id, named(r.path, err)
}

// Close releases the reader. It never fails.
func (r *Reader) Close() error { return nil }

// A view is a trace as it stood at one moment.
type view struct {
	path   string
	asker  tracefile.Asker
	header tracefile.Header
	// head is the first blocks, read with the header. It is all of a small trace, which is then safe
	// from the frequent drops that keep it small.
	head []tracefile.Block
}

func (v *view) events(after uint64) iter.Seq2[Event, error] {
	return v.scan(context.Background(), tracefile.ReadBlocks, after, v.header.Last)
}

func (v *view) scan(ctx context.Context, op tracefile.Op, after, last uint64) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		done := after
		visit := func(e Event) bool {
			if e.ID <= done {
				return true
			}
			done = e.ID
			return yield(e, nil) && done < last
		}
		for more := done < last; more && ctx.Err() == nil; {
			reply, err := v.blocksAfter(op, done)
			more = err == nil && (len(reply.Blocks) > 0 || reply.Live && op == tracefile.Follow)
			for i := 0; more && i < len(reply.Blocks); i++ {
				more, err = eachEvent(reply.Blocks[i], visit)
			}
			if err != nil {
				yield(Event{}, named(v.path, err))
			}
		}
	}
}

func (v *view) blocksAfter(op tracefile.Op, id uint64) (tracefile.Reply, error) {
	for i, block := range v.head {
		if block.Last > id {
			return tracefile.Reply{Blocks: v.head[i:]}, nil
		}
	}
	reply, err := v.asker.Ask(tracefile.Request{Op: op, ID: id})
	if err != nil {
		return reply, err
	}
	return reply, v.stillHolds(reply.Header, id)
}

// findBlock returns the first block that ends at or after a time within the view.
func (v *view) findBlock(at int64) (tracefile.Block, error) {
	for _, block := range v.head {
		if block.End >= at {
			return block, nil
		}
	}
	reply, err := v.asker.Ask(tracefile.Request{Op: tracefile.FindBlock, Time: at})
	if err != nil {
		return tracefile.Block{}, err
	}
	if len(reply.Blocks) == 0 {
		return tracefile.Block{}, ErrReplaced
	}
	return reply.Blocks[0], v.stillHolds(reply.Header, reply.Blocks[0].First-1)
}

// ErrReplaced is for a reader whose trace is no longer the one under its name.
var ErrReplaced = errors.New("another trace took its name while it was being read")

// stillHolds checks that the view's events above after are those of the trace as it is now.
func (v *view) stillHolds(now tracefile.Header, after uint64) error {
	switch {
	case now.Identity != v.header.Identity || now.Last < v.header.Last:
		return ErrReplaced
	case now.Base != v.header.Base && after < now.Base:
		return ErrDropped
	}
	return nil
}

// named puts a file's name ahead of an error, if there is one.
func named(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", path, err)
}

// FileOf returns the file beneath a writer.
func FileOf(w *Writer) *tracefile.File { return w.file }

// CacheOf returns the cache of a [Reader] or a [Writer], and nil for any other source.
func CacheOf(source Source) tracefile.Cache {
	switch s := source.(type) {
	case *Reader:
		return s.client.CacheAt(s.header)
	case *Writer:
		return s.file
	}
	return nil
}
