package store

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"sync"

	"github.com/med/med/internal/store/tracefile"
)

// flushBytes is how many compressed bytes a Writer holds back at most.
const flushBytes = 4 << 20

// A Writer appends to a trace. It is also a [Source], of the events flushed so far. Any goroutine
// may use it.
//
// A crash at any moment leaves a whole trace, with every event that was flushed. If the disk
// refuses events, those not yet flushed are lost, and the Writer can go on once there is room.
type Writer struct {
	path string
	file *tracefile.File

	mu      sync.Mutex
	pending batch
	lost    error // why another process's flush lost this one's events, until Flush has told
	closed  bool
	clock   clock // for the events of other processes
}

// Create makes a new trace, private to its owner. It fails if the file exists.
func Create(path string) (*Writer, error) {
	file, err := tracefile.Create(path)
	if err != nil {
		return nil, named(path, err)
	}
	return newWriter(path, file), nil
}

// Record continues a trace, or makes it. Until Close, other processes of the same user can [Open]
// it and [Append] to it.
func Record(path string) (*Writer, error) {
	file, err := tracefile.Continue(path)
	if err != nil {
		return nil, named(path, err)
	}
	w := newWriter(path, file)
	if err := file.Serve(w.accept); err != nil {
		return nil, errors.Join(named(path, err), file.Close())
	}
	return w, nil
}

func newWriter(path string, file *tracefile.File) *Writer {
	w := &Writer{path: path, file: file}
	w.forgetPending()
	return w
}

func (w *Writer) forgetPending() {
	if header := w.file.Header(); header.Last > 0 {
		w.pending = batchAfter(header.Last, header.End)
	} else {
		w.pending = batchAfter(0, math.MinInt64)
	}
}

// Write buffers events, and keeps none of their memory. It gives each the next ID. An event with no
// time gets the present one, and one that is earlier than the last event gets that event's,
// with the difference in its Late.
func (w *Writer) Write(events ...Event) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return named(w.path, w.write(events))
}

func (w *Writer) write(events []Event) error {
	if err := w.buffer(events); err != nil || w.pending.packed < flushBytes {
		return err
	}
	return w.flush(nil)
}

func (w *Writer) buffer(events []Event) error {
	if w.closed {
		return os.ErrClosed
	}
	for i := range events {
		at, err := nanosecondsOf(&events[i])
		if err != nil {
			return err
		}
		w.pending.append(&events[i], at)
	}
	return nil
}

// Flush puts the buffered events on disk.
func (w *Writer) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := cmp.Or(w.flush(nil), w.lost)
	w.lost = nil
	return named(w.path, err)
}

func (w *Writer) flush(marks tracefile.Marks) error {
	blocks := w.pending.take()
	if len(blocks) == 0 && marks == nil {
		return nil
	}
	err := w.file.Append(blocks, marks)
	if err != nil {
		w.forgetPending()
	}
	return err
}

// accept adds the events that another process sent.
func (w *Writer) accept(encoded []byte) error {
	events, err := Decode(encoded)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range events {
		e := &events[i]
		e.Time, e.Offset, e.Machine = e.Time.Add(w.clock.offset), e.Offset+w.clock.offset, cmp.Or(e.Machine, w.clock.machine)
	}
	if err := w.flush(nil); err != nil {
		w.lost = err
		return err
	}
	if err := w.write(events); err != nil {
		return err
	}
	return w.flush(nil)
}

// Span returns the extent of the events flushed so far.
func (w *Writer) Span() Span { return spanOf(w.file.Header()) }

// Events yields the events above after that were flushed before the call.
func (w *Writer) Events(after uint64) iter.Seq2[Event, error] {
	return (&view{path: w.path, asker: w.file, header: w.file.Header()}).events(after)
}

// Drop replaces the flushed events up to and including through with state: a few events, which
// describe the network as it was then. The last of them gets the ID through, so later events keep
// theirs, and none gets a later time than the next event has. The file does not shrink, but new
// events take the room.
func (w *Writer) Drop(through uint64, state []Event) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return named(w.path, w.drop(through, state))
}

func (w *Writer) drop(through uint64, state []Event) error {
	header := w.file.Header()
	if through < header.First || through <= header.Base || through > header.Last ||
		len(state) == 0 || uint64(len(state)) > through {
		return fmt.Errorf("cannot put %d events in place of those up to %d", len(state), through)
	}
	rest, err := w.restOfBlock(through)
	if err != nil {
		return err
	}
	limit := header.End
	if len(rest) > 0 {
		limit = rest[0].Time.UnixNano()
	}
	start := batchAfter(through-uint64(len(state)), math.MinInt64)
	for i := range state {
		at, err := nanosecondsOf(&state[i])
		if err != nil {
			return err
		}
		if len(rest) == 0 && i == len(state)-1 {
			at = limit // the trace ends when it did
		}
		start.append(&state[i], min(at, limit))
	}
	start.closeBlock()
	for i := range rest {
		start.append(&rest[i], rest[i].Time.UnixNano())
	}
	return w.file.ReplaceStart(start.take(), through)
}

// restOfBlock returns the events from the one above after to the end of its block.
func (w *Writer) restOfBlock(after uint64) (rest []Event, err error) {
	reply, err := w.file.Ask(tracefile.Request{Op: tracefile.ReadBlocks, ID: after})
	if err != nil || len(reply.Blocks) == 0 {
		return nil, err
	}
	_, err = eachEvent(reply.Blocks[0], func(e Event) bool {
		if e.ID > after {
			rest = append(rest, e)
		}
		return true
	})
	return rest, err
}

// Close flushes and releases the file. A second call does nothing.
func (w *Writer) Close() error {
	w.mu.Lock()
	wasClosed := w.closed
	w.closed = true
	w.mu.Unlock()
	if wasClosed {
		return nil
	}
	return errors.Join(w.Flush(), named(w.path, w.file.Close()))
}

// Append adds events to a trace, whether or not it is being recorded, and makes it if need be. It
// returns once they are on disk. IDs and times are given as by [Writer.Write].
func Append(path string, events ...Event) error {
	encoded, err := Encode(events)
	if err != nil {
		return named(path, err)
	}
	for {
		file, err := tracefile.Continue(path)
		if err == nil {
			w := newWriter(path, file)
			return errors.Join(w.Write(events...), w.Close())
		} else if !errors.Is(err, tracefile.ErrRecording) {
			return named(path, err)
		}
		if found, err := tracefile.SendToRecorder(path, encoded); found {
			return named(path, err)
		}
	}
}
