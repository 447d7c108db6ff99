package traces

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/med/med/internal/tracefile"
)

func init() { tracefile.CacheOf = func(any) tracefile.Cache { return nil } }

// Errors that say why a file cannot be read. Test for them with [errors.Is].
var (
	ErrNotTrace = errors.New("not a MED trace")
	ErrDamaged  = errors.New("the trace is damaged")
	ErrNewer    = errors.New("the trace is from a newer release of MED")
	errSoon     = errors.New("not written yet")
)

// A Span is the extent of a trace. That of a trace with no events is zero.
type Span struct {
	First, Last uint64
	Start, End  time.Time
}

// A Reader is a [Source]: a trace as it stood when it was opened, also while it is being recorded.
type Reader struct{}

// Open opens a trace. Its error is [ErrNotTrace] for any other kind of file.
func Open(path string) (*Reader, error) { return nil, errSoon }

// Span returns the extent that the trace had when it was opened.
func (r *Reader) Span() Span { return Span{} }

// Events yields the events above after, up to the end of the Span.
func (r *Reader) Events(after uint64) iter.Seq2[Event, error] { return nil }

// Follow yields the events above after and waits for more, until ctx or the recording ends.
func (r *Reader) Follow(ctx context.Context, after uint64) iter.Seq2[Event, error] { return nil }

// Before returns the id of the last event before t, or zero: Events(id) starts at t.
func (r *Reader) Before(t time.Time) (uint64, error) { return 0, errSoon }

// Close releases the reader.
func (r *Reader) Close() error { return nil }

// A Writer appends to a trace. It is also a [Source], of the events flushed so far.
type Writer struct{}

// Create makes a new trace, private to its owner. It fails if the file exists.
func Create(path string) (*Writer, error) { return nil, errSoon }

// Record continues a trace, or makes it. Until Close, other processes can Open it and Append to it.
func Record(path string) (*Writer, error) { return nil, errSoon }

// Write buffers events. It gives each the next ID, and no time earlier than that of the last.
func (w *Writer) Write(events ...Event) error { return errSoon }

// Flush puts the buffered events on disk.
func (w *Writer) Flush() error { return errSoon }

// Span returns the extent of the events flushed so far.
func (w *Writer) Span() Span { return Span{} }

// Events yields the flushed events above after.
func (w *Writer) Events(after uint64) iter.Seq2[Event, error] { return nil }

// Close flushes and releases the file.
func (w *Writer) Close() error { return errSoon }

// Append adds events to a trace, whether or not it is being recorded, and makes it if need be.
// An event with no time gets the present one.
func Append(path string, events ...Event) error { return errSoon }
