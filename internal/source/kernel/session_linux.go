package kernel

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/network"
)

const (
	// settleTime lets the kernel finish what it does silently, before a dump looks.
	settleTime = 100 * time.Millisecond
	// Dumps that follow changes are at least leastRest apart, and take at most one part in restFactor of the time.
	leastRest  = time.Second
	restFactor = 20
	// maxDoubtful is how many doubtful dumps in a row are thrown away before one has to do.
	maxDoubtful = 3
	// readAhead is how many datagrams may wait in memory rather than in the kernel.
	readAhead = 4096
)

// A session follows a namespace for as long as no announcement is lost. Dumps are taken beside it,
// so that changes keep their times however large the tables are.
type session struct {
	*Router
	sink live.Sink

	ns      *netns.Namespace
	entered *netns.Namespace // ns, or nil for the process's own, which takes no privilege
	conn    *conn
	workers sync.WaitGroup

	dumped bool // tables is set, and changes are being emitted
	tables *tables
	wired  map[network.Link]bool

	// A dump is due when the timer fires. It is then being taken, then waits for the announcements
	// that it may have missed, and is then emitted.
	timer     *time.Timer
	due       time.Time // zero unless the timer runs
	rested    time.Time
	taking    chan *dump
	waiting   *dump
	announced []message // since the dump began
	discarded int
}

type arrival struct {
	time     time.Time
	messages []message
	err      error
}

func (s *session) run(ctx context.Context) (err error) {
	if s.ns, err = open(s.Namespace); err != nil {
		return err
	}
	defer s.ns.Close()
	if s.Namespace != "" {
		s.entered = s.ns
	}
	if s.conn, err = dial(s.entered); err != nil {
		return err
	}
	defer s.workers.Wait()
	defer s.conn.Close()
	working, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	if err := s.conn.subscribe(cmp.Or(s.backlog, defaultBacklog)); err != nil {
		return err
	}
	arrivals := make(chan arrival, readAhead)
	s.workers.Go(func() { s.listen(working, arrivals) })
	ctx, stop := context.WithCancel(ctx) // for a dump that is under way
	defer stop()
	if err = s.follow(ctx, arrivals); ctx.Err() != nil && s.dumped && !errors.Is(err, errGone) {
		s.drain(err, arrivals)
	}
	return err
}

// drain emits what the kernel announced before the recording was stopped, or else a gap.
func (s *session) drain(err error, arrivals <-chan arrival) {
	answers := 1
	if s.waiting != nil {
		answers++
	}
	if s.taking, s.waiting = nil, nil; !errors.Is(err, unix.ENOBUFS) {
		err = s.conn.send(unix.NLMSG_NOOP, unix.NLM_F_ACK, nil)
	}
	for patience := time.After(live.DrainTime); err == nil && answers > 0; {
		select {
		case a := <-arrivals:
			err = a.err
			for _, m := range a.messages {
				if s.handle(m, a.time); m.Header.Type == unix.NLMSG_ERROR {
					answers--
				}
			}
		case <-patience:
			err = errors.New("the recorder was stopped before it had read all changes")
		}
	}
	if err != nil {
		s.sink.Warn("%s: %v; the trace ends with a gap", s.Name(), explain(err))
		s.sink.Emit(live.Event(s.Node, store.Gap, payload.Gap{Reason: explain(err).Error()}))
	}
}

func (s *session) listen(ctx context.Context, arrivals chan<- arrival) {
	for err := error(nil); err == nil; {
		var messages []message
		messages, err = s.conn.receive()
		select {
		case arrivals <- arrival{time.Now(), messages, err}:
		case <-ctx.Done():
			return
		}
	}
}

func (s *session) follow(ctx context.Context, arrivals <-chan arrival) (err error) {
	s.timer = time.NewTimer(0)
	defer s.timer.Stop()
	look := time.NewTicker(retryAfter)
	defer look.Stop()
	_, stale := s.sink.Ports()
	for err == nil {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case a := <-arrivals:
			err = a.err
			for _, m := range a.messages {
				s.handle(m, a.time)
			}
		case <-s.sink.Dumps():
			s.schedule(time.Now())
		case <-s.timer.C:
			s.beginDump(ctx)
		case s.waiting = <-s.taking:
			// The answer to a request comes after all that was announced before it.
			if s.taking, err = nil, s.waiting.err; err == nil {
				err = s.conn.send(unix.NLMSG_NOOP, unix.NLM_F_ACK, nil)
			}
		case <-stale:
			_, stale = s.sink.Ports()
			s.wire()
		case <-look.C:
			if s.Namespace != "" && !stillNamed(s.ns, s.Namespace) {
				err = errGone
			}
		}
	}
	return err
}

func (s *session) dumping() bool { return s.taking != nil || s.waiting != nil }

func (s *session) handle(m message, at time.Time) {
	if m.Header.Type == unix.NLMSG_ERROR && s.waiting != nil {
		s.finishDump(at)
		return
	}
	if s.dumping() {
		s.announced = append(s.announced, m)
	}
	if !s.dumped {
		return
	}
	renames := s.tables.renames(m)
	u, changes := s.tables.translate(m)
	if unsettles(m) && (changes || m.Header.Type == unix.RTM_NEWNETCONF) {
		s.scheduleCheck()
	}
	switch {
	case renames: // Everything that names the link changes with it.
		s.schedule(at)
	case changes:
		event := live.Event(s.Node, store.RouterUpdate, []routing.Update{u})
		event.Time = at
		s.sink.Emit(event)
	}
	if u.Link != nil || u.Address != nil {
		s.publishPorts()
	}
}

// schedule has a dump begin by a time.
func (s *session) schedule(by time.Time) {
	if s.due.IsZero() || by.Before(s.due) {
		s.due = by
		s.timer.Reset(time.Until(by))
	}
}

// scheduleCheck has a dump make sure of the state soon, but not at any cost.
func (s *session) scheduleCheck() {
	if soon := time.Now().Add(settleTime); soon.After(s.rested) {
		s.schedule(soon)
	} else {
		s.schedule(s.rested)
	}
}

func (s *session) beginDump(ctx context.Context) {
	if s.due = (time.Time{}); s.dumping() {
		s.schedule(time.Now().Add(settleTime))
		return
	}
	taking := make(chan *dump, 1)
	s.taking = taking
	s.workers.Go(func() { taking <- takeDump(ctx, s.entered) })
}

func (s *session) finishDump(at time.Time) {
	d := s.waiting
	d.catchUp(s.announced)
	s.waiting, s.announced = nil, nil
	if d.doubtful && s.discarded < maxDoubtful {
		s.discarded++
		s.schedule(time.Now().Add(max(settleTime, d.took)))
		return
	}
	d.Machine = s.Machine
	event := live.Event(s.Node, store.RouterDump, d.Dump)
	event.Time = at
	s.sink.Emit(event)

	s.dumped, s.tables, s.discarded, s.wired = true, d.tables, 0, map[network.Link]bool{}
	if s.rested = time.Now().Add(max(leastRest, restFactor*d.took)); d.doubtful {
		s.scheduleCheck()
	}
	s.publishPorts()
	live.SetDown(s.sink, "")
	s.sink.Ready()
}
