package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/ruleset"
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

	firewall firewallWatch
	polling  chan *poll // nil unless a poll is being taken
	nextPoll *time.Timer

	// A dump is due when the timer fires. It is then being taken, then waits for the announcements
	// that it may have missed, and is then emitted.
	timer     *time.Timer
	due       time.Time // zero unless the timer runs
	rested    time.Time
	taking    chan *dump
	waiting   *dump
	announced []message // since the dump began
	discarded int
	dumpedAt  time.Time       // when the last was emitted
	expired   []routing.Route // as that found them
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
	defer context.AfterFunc(ctx, func() { time.AfterFunc(2*live.DrainTime, cancel) })() // in case a tool hangs
	if err := s.watchFirewall(working); err != nil {
		return err
	}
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
	if err == nil {
		s.finishPoll(takePoll(s.entered, s.tables.linkNames(), unannounced))
		err = s.drainFirewall()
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
	s.nextPoll = time.NewTimer(ruleset.PollEvery)
	defer s.nextPoll.Stop()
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
		case sighting, watching := <-s.firewall.sightings:
			if !watching {
				return fmt.Errorf("following the firewall: %w", s.firewall.err)
			}
			s.sawFirewall(sighting)
		case <-s.nextPoll.C:
			s.beginPoll()
		case p := <-s.polling:
			s.finishPoll(p)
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
		s.emit(at, u)
	case m.Header.Type == unix.RTM_NEWNETCONF:
		s.emit(at, s.tables.changeSysctls(s.tables.netconf(m.Data))...)
	}
	if s.tables.noteExpiry(m); u.Route != nil {
		s.scheduleExpiry()
	}
	if u.Link != nil || u.Address != nil {
		s.publishPorts()
	}
}

// emit records updates, if there are any, as one event.
func (s *session) emit(at time.Time, updates ...routing.Update) {
	if len(updates) > 0 {
		event := live.Event(s.Node, store.RouterUpdate, updates)
		event.Time = at
		s.sink.Emit(event)
	}
}

func (s *session) beginPoll() {
	if !s.dumped {
		s.nextPoll.Reset(ruleset.PollEvery)
		return
	}
	polling, names := make(chan *poll, 1), s.tables.linkNames()
	s.polling = polling
	s.workers.Go(func() { polling <- takePoll(s.entered, names, unannounced) })
}

func (s *session) finishPoll(p *poll) {
	if s.polling = nil; p.time.After(s.dumpedAt) { // else the dump may know better
		s.emit(p.time, s.tables.changePolled(p)...)
	}
	s.nextPoll.Reset(max(ruleset.PollEvery, restFactor*time.Since(p.time)))
}

// scheduleExpiry has a dump look at the routes when the next is due to expire.
func (s *session) scheduleExpiry() {
	if due := s.tables.expiry; due.After(s.rested) {
		s.schedule(due)
	} else if !due.IsZero() {
		s.schedule(s.rested)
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
	for i := 0; i < len(d.expired) && s.dumped; i++ {
		if route := &d.expired[i]; !slices.ContainsFunc(s.expired, func(r routing.Route) bool { return r.Key() == route.Key() }) {
			s.emit(at, routing.Update{Op: routing.Delete, Route: route})
		}
	}
	d.Machine, d.Firewall, s.expired, s.dumpedAt = s.Machine, s.firewall.current, d.expired, at
	event := live.Event(s.Node, store.RouterDump, d.Dump)
	event.Time = at
	s.sink.Emit(event)

	s.dumped, s.tables, s.discarded, s.wired = true, d.tables, 0, map[network.Link]bool{}
	if s.rested = time.Now().Add(max(leastRest, restFactor*d.took)); d.doubtful {
		s.scheduleCheck()
	}
	s.scheduleExpiry()
	s.publishPorts()
	live.SetDown(s.sink, "")
	s.sink.Ready()
}
