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
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/store/tracefile"
)

const (
	// commitEvery, plus the time that two commits take, is the most that a crash loses.
	commitEvery = 50 * time.Millisecond
	// retryEvery is how often a disk that refused events is tried again.
	retryEvery = time.Second
	// markEvery is how often a quiet recorder writes down that it still runs.
	markEvery = 5 * time.Second
	// ownName is the Source of the recorder's own events.
	ownName = "recorder"
)

// Options adjust Run. Zero turns each off. Warn and Report are called from one goroutine.
type Options struct {
	// Standing holds events to record first, and again with each round of dumps.
	Standing  []store.Event
	DumpEvery time.Duration
	Limits
	// Machine is said of every event.
	Machine string
	// Payloads keeps the packets within OpenFlow messages whole.
	Payloads bool
	// Beside runs next to the recording, until that is complete and its context ends. It is given
	// the trace's clock, and a way to warn.
	Beside func(ctx context.Context, trace *store.Writer, now func() time.Time, warn func(format string, args ...any))
	Warn   func(string)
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
	markedAt time.Time
	connects map[connection]store.Event // of the connections that are open
}

type connection struct {
	node string
	id   uint32
}

// Run records until ctx ends or a source fails. It leaves the trace flushed and open.
func Run(ctx context.Context, trace *store.Writer, sources []live.Source, options Options) error {
	r := &recorder{
		Options: options, trace: trace, before: trace.Span().Last,
		queue:  queue{limit: queueBytes, machine: options.Machine, payloads: options.Payloads},
		warner: warner{messages: make(chan string, 64)}, status: make(chan Status, 1), connects: map[connection]store.Event{},
	}
	r.queue.warn = r.warner.Warn
	r.open()
	var telling, keeping sync.WaitGroup
	told := make(chan struct{})
	telling.Go(func() { r.tell(told) })
	recording, complete := context.WithCancel(context.WithoutCancel(ctx))
	keeping.Go(func() { Keep(recording, trace, options.Limits, r.now, r.warner.Warn) })
	keeping.Go(func() { r.pulse(recording) })
	if r.Beside != nil {
		keeping.Go(func() { r.Beside(recording, trace, r.now, r.warner.Warn) })
	}

	sourcesCtx, stop := context.WithCancel(ctx)
	defer stop()
	err := r.commitUntil(r.start(sourcesCtx, sources), stop)
	complete()
	keeping.Wait()
	r.report()
	close(told)
	telling.Wait()
	return err
}

func (r *recorder) now() time.Time {
	now, _ := r.queue.now()
	return now
}

// pulse shows that the process runs, also while a commit waits for the disk.
func (r *recorder) pulse(ctx context.Context) {
	for ticks := time.Tick(pulseEvery); ctx.Err() == nil; {
		select {
		case <-ticks:
			r.now()
		case <-ctx.Done():
		}
	}
}

// open begins with a gap if the trace is continued.
func (r *recorder) open() {
	now, span, progress := time.Now(), r.trace.Span(), store.FileOf(r.trace).Progress()
	reached := span.End
	if quiet := time.Unix(0, progress.Quiet); progress.Quiet != 0 && quiet.After(reached) {
		reached = quiet
	}
	q, doubt := &r.queue, ""
	if q.clock, doubt = newClock(now, reached); span.Last > 0 {
		gap := payload.Gap{Reason: "the recorder was not running", Restart: true}
		if progress.Open {
			gap.Reason += "; it had been killed, or its machine went down"
		}
		e := q.own(now, store.Gap, gap)
		e.Time = reached.Add(time.Microsecond) // the state at the old end stays known
		q.events = append(q.events, e)
	}
	if doubt != "" {
		q.events = append(q.events, q.doubt(now, doubt))
	}
	q.put(ownName, r.Standing)
}

// start runs the sources. The channel receives once all have ended.
func (r *recorder) start(ctx context.Context, sources []live.Source) <-chan error {
	running, ctx := errgroup.WithContext(ctx)
	ports := newDirectory()
	r.unready.Store(int32(len(sources)))
	for _, source := range sources {
		s := &sink{
			directory: ports, warner: &r.warner, name: source.Name(), queue: &r.queue,
			ready: sync.OnceFunc(func() { r.unready.Add(-1) }), dumps: live.NewSignal(),
		}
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

// commitUntil calls stop if the trace cannot be written at all.
func (r *recorder) commitUntil(ended <-chan error, stop func()) error {
	commits, dumps := time.Tick(commitEvery), time.Tick(r.DumpEvery)
	for {
		select {
		case <-commits:
			ready := r.unready.Load() == 0
			if err := r.keepName(); err != nil {
				stop()
				return errors.Join(err, <-ended)
			}
			if r.failure == nil || time.Since(r.failedAt) > retryEvery {
				r.commit(false)
			}
			if ready {
				r.report()
			}
		case <-dumps:
			r.askForDumps()
		case err := <-ended:
			return errors.Join(err, r.finish(err))
		}
	}
}

func (r *recorder) finish(cause error) error {
	if err := r.keepName(); err != nil {
		return err
	}
	r.commit(true) // it may queue the account of a loss
	notice := payload.Notice{What: payload.Stopped, Text: "the recorder was stopped"}
	if cause != nil {
		notice.Text = "the recorder stopped: " + cause.Error()
	}
	r.queue.put(ownName, []store.Event{live.Event("", store.Notice, notice)})
	if r.commit(true); r.failure != nil {
		return fmt.Errorf("the end of the recording is lost: %w", r.failure)
	}
	return nil
}

// keepName goes on in a new file if the trace is no longer under its name.
func (r *recorder) keepName() error {
	last := r.trace.Span().Last
	news, err := store.Renew(r.trace)
	if err != nil {
		return fmt.Errorf("%s, and no new file can be made: %w", news, err)
	} else if news == "" {
		return nil
	}
	r.warner.Warn("%s; recording goes on in a new file of that name, which lacks the history", news)
	r.before -= last
	opening := []store.Event{live.Event("", store.Gap, payload.Gap{Reason: "the recorder lost its file " + news})}
	for _, e := range r.connects {
		connect, _ := playback.Payload[payload.Connect](&e) // a source wrote it with live.Event
		connect.MidStream = true
		again := live.Event(e.Node, store.Connect, connect)
		again.Conn = e.Conn
		opening = append(opening, again)
	}
	r.queue.put(ownName, opening)
	r.askForDumps()
	return nil
}

// commit writes what is queued. After a loss it writes the gaps first, and asks for dumps.
func (r *recorder) commit(last bool) {
	recovering := r.failure != nil
	if recovering {
		r.queue.resume()
	}
	taken := r.queue.take(r.spare, last || recovering)
	r.spare = taken.events
	if r.failure = r.write(taken); r.failure != nil {
		r.failedAt = time.Now()
		r.warner.Warn("LOSING EVENTS, cannot write %v; the network is not affected, and recording resumes when there is room", r.failure)
		return
	}
	if taken.losing {
		r.warner.Warn("LOSING EVENTS, which come faster than the disk takes them; the network is not affected")
		r.queue.resume()
	} else if recovering {
		r.warner.Warn("writing again; the trace has a gap, and new dumps follow")
	}
	if taken.losing || recovering || taken.dumpsWanted {
		r.askForDumps()
	}
}

func (r *recorder) write(taken take) error {
	events := taken.events
	if r.markedAt.IsZero() { // the first commit says that a recorder is at work
		r.advance(time.Time{})
	}
	if err := cmp.Or(r.trace.Write(events...), r.trace.Flush()); err != nil {
		r.queue.fail(events, "the recorder could not write "+err.Error())
		return err
	}
	if r.advance(taken.quiet); time.Since(r.markedAt) > markEvery {
		r.markedAt = time.Now()
		_ = store.Commit(r.trace, nil, tracefile.Marks{}) // on a full disk, the next event tells
	}
	for i := range events {
		switch e := &events[i]; e.Kind {
		case store.Gap:
			r.gaps++
		case store.Connect:
			r.connects[connection{e.Node, e.Conn}] = *e
		case store.Disconnect:
			delete(r.connects, connection{e.Node, e.Conn})
		default:
		}
	}
	return nil
}

func (r *recorder) advance(quiet time.Time) {
	sources := make([]tracefile.SourceStatus, len(r.sinks))
	for i, s := range r.sinks {
		sources[i].Name = s.name
		sources[i].Down, _ = s.down.Load().(string)
	}
	_, offset := r.queue.now()
	store.SetClock(r.trace, r.Machine, offset)
	store.FileOf(r.trace).Advance(quiet, sources)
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
