// Package recorder runs live sources into a trace.
//
// Sources put events in a bounded queue. One goroutine commits the queue twenty times a second;
// another, which may lag without harm, indexes what was committed and drops old history.
package recorder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

const (
	// commitEvery, plus the time that two commits take, is the most that a crash loses.
	commitEvery = 50 * time.Millisecond
	// retryEvery is how often a disk that refused events is tried again.
	retryEvery = time.Second
	// ownName is the Source of the recorder's own events.
	ownName = "recorder"
)

// Options adjust Run. Zero turns each off. Warn and Report are called from one goroutine.
type Options struct {
	// Standing holds events to record first, and again with each round of dumps.
	Standing  []store.Event
	DumpEvery time.Duration
	Keep      time.Duration
	MaxSize   int64
	Warn      func(string)
	// Report is first called when the first dumps of every source are on disk.
	Report func(Status)
}

// A Status is how a recording stands.
type Status struct {
	Events, Dropped, Gaps uint64
	Size                  int64
}

type recorder struct {
	Options
	trace   *store.Writer
	queue   queue
	warner  warner
	sinks   []*sink
	unready atomic.Int32 // sources that have not called Ready
	status  chan Status  // the latest, until it is reported

	// These belong to the goroutine that commits.
	spare    []store.Event
	before   uint64 // the trace's last event when Run began
	gaps     uint64
	failure  error // of the last commit
	failedAt time.Time
}

// Run records until ctx ends or a source fails. It leaves the trace flushed and open.
func Run(ctx context.Context, trace *store.Writer, sources []live.Source, options Options) error {
	r := &recorder{
		Options: options, trace: trace, before: trace.Span().Last,
		queue: queue{limit: queueBytes}, warner: warner{messages: make(chan string, 64)}, status: make(chan Status, 1),
	}
	r.open()
	var telling, keeping sync.WaitGroup
	told, kept := make(chan struct{}), make(chan struct{})
	telling.Go(func() { r.tell(told) })
	keeping.Go(func() { newKeeper(trace, &r.warner, options).run(kept) })

	ended := r.start(ctx, sources)
	err := r.commitUntil(ended)
	close(kept)
	keeping.Wait()
	r.report()
	close(told)
	telling.Wait()
	return err
}

// open begins with a gap if the trace is continued.
func (r *recorder) open() {
	if span := r.trace.Span(); span.Last > 0 {
		e := live.Event("", store.Gap, payload.Gap{Reason: "the recorder was not running", Restart: true})
		e.Time = span.End.Add(time.Microsecond) // the state at the old end stays known
		r.queue.put(ownName, []store.Event{e})
	}
	r.queue.put(ownName, r.Standing)
}

// start runs the sources. The channel receives once all have ended.
func (r *recorder) start(ctx context.Context, sources []live.Source) <-chan error {
	running, ctx := errgroup.WithContext(ctx)
	ports := newDirectory()
	r.unready.Store(int32(len(sources)))
	for _, source := range sources {
		s := &sink{ports, &r.warner, source.Name(), &r.queue, sync.OnceFunc(func() { r.unready.Add(-1) }), live.NewSignal()}
		r.sinks = append(r.sinks, s)
		running.Go(func() error {
			if err := source.Run(ctx, s); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			return nil
		})
	}
	ended := make(chan error, 1)
	go func() { ended <- running.Wait() }()
	return ended
}

func (r *recorder) commitUntil(ended <-chan error) error {
	commits, dumps := time.Tick(commitEvery), time.Tick(r.DumpEvery)
	for {
		select {
		case <-commits:
			ready := r.unready.Load() == 0
			if r.failure == nil || time.Since(r.failedAt) > retryEvery {
				r.commit()
			}
			if ready {
				r.report()
			}
		case <-dumps:
			r.askForDumps()
		case err := <-ended:
			r.commit()
			if r.commit(); r.failure != nil { // the first may have queued the account of a loss
				err = errors.Join(err, fmt.Errorf("the end of the recording is lost: %w", r.failure))
			}
			return err
		}
	}
}

// commit writes what is queued. After a loss it writes the gaps first, and asks for dumps.
func (r *recorder) commit() {
	recovering := r.failure != nil
	if recovering {
		r.queue.resume()
	}
	events, losing := r.queue.take(r.spare)
	r.spare = events
	if r.failure = r.write(events); r.failure != nil {
		r.failedAt = time.Now()
		r.warner.Warn("LOSING EVENTS, cannot write %v; the network is not affected, and recording resumes when there is room", r.failure)
		return
	}
	if losing {
		r.warner.Warn("LOSING EVENTS, which come faster than the disk takes them; the network is not affected")
		r.queue.resume()
	} else if recovering {
		r.warner.Warn("writing again; the trace has a gap, and new dumps follow")
	}
	if losing || recovering {
		r.askForDumps()
	}
}

func (r *recorder) write(events []store.Event) error {
	if err := cmp.Or(r.trace.Write(events...), r.trace.Flush()); err != nil {
		r.queue.fail(events, "the recorder could not write "+err.Error())
		return err
	}
	for i := range events {
		if events[i].Kind == store.Gap {
			r.gaps++
		}
	}
	return nil
}

func (r *recorder) askForDumps() {
	r.queue.put(ownName, r.Standing)
	for _, s := range r.sinks {
		s.dumps.Raise()
	}
}

func (r *recorder) report() {
	if r.unready.Load() > 0 {
		return
	}
	size, _ := store.FileOf(r.trace).Size()
	select {
	case <-r.status: // out of date
	default:
	}
	r.status <- Status{r.trace.Span().Last - r.before, r.queue.droppedCount(), r.gaps, size}
}

// tell calls the user's functions, which may be slow, until done is closed and nothing is left.
func (r *recorder) tell(done <-chan struct{}) {
	for {
		select {
		case message := <-r.warner.messages:
			if r.Warn != nil {
				r.Warn(message)
			}
		case status := <-r.status:
			if r.Report != nil {
				r.Report(status)
			}
		case <-done:
			if len(r.warner.messages) == 0 && len(r.status) == 0 {
				return
			}
		}
	}
}
