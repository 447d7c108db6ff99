package capture

import (
	"bytes"
	"slices"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/switches"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

const (
	// holePatience is how long bytes that were sent may stay unseen before they are a gap.
	holePatience = 500 * time.Millisecond
	// forgetAfter ends a connection that has fallen silent. Switches probe theirs every few seconds.
	forgetAfter = 10 * time.Minute
)

// An overhearer turns live packets into events. Unlike a reading it has no survey: the ports tell
// which connections are channels, and a switch's name is settled as in the proxy.
type overhearer struct {
	sink    live.Sink
	roster  *switches.Roster
	ports   []uint16
	decoder *decoder
	open    map[tuple]*overheard
	now     time.Time
}

// An overheard is one connection.
type overheard struct {
	*overhearer
	ends     tuple
	sides    [2]overheardSide
	fromSyn  bool
	active   time.Time
	identity identity
	// journal is nil until a message shows which end is the switch. Those before it are early.
	journal    *switches.Journal
	switchSide side
	early      []earlyMessage
}

type earlyMessage struct {
	from side
	at   time.Time
	msg  []byte
}

// An overheardSide is one direction. It listens to its own stream.
type overheardSide struct {
	conn *overheard
	side side
	ruler
	stream
	flowing, finished bool
	// owed is what had been sent, and not seen, at the time owedAt.
	owed   int64
	owedAt time.Time
}

func (o *overhearer) take(p *packet) {
	seg := o.decoder.decode(p)
	if o.now = p.time; seg == nil || !slices.Contains(o.ports, seg.ends[0].port()) && !slices.Contains(o.ports, seg.ends[1].port()) {
		return
	}
	c := o.open[seg.ends]
	if c != nil && seg.syn && !seg.acks && c.sides[seg.from].zero != seg.seq+1 {
		c.end("the connection was opened anew")
		c = nil
	}
	if c == nil {
		if !seg.syn && (seg.length == 0 || seg.rst) || len(o.open) >= maxTracked {
			return
		}
		c = &overheard{overhearer: o, ends: seg.ends, fromSyn: seg.syn}
		for i := range c.sides {
			s := &c.sides[i]
			s.conn, s.side, s.listener, s.patience, s.placed = c, i, s, patience, seg.syn
		}
		o.open[seg.ends] = c
	}
	c.add(seg)
}

func (c *overheard) add(seg *segment) {
	s, peer := &c.sides[seg.from], &c.sides[1-seg.from]
	offset, near := s.place(seg)
	if !near {
		return
	}
	if c.active = c.now; !s.flowing {
		s.flowing, s.next = true, offset
	}
	if peer.flowing {
		peer.acknowledge(seg)
	}
	if len(seg.data) > 0 && !seg.rst {
		s.add(offset, seg.data)
	}
	if s.finished = s.finished || seg.fin; seg.rst {
		c.end("the connection was reset")
	} else if s.finished && peer.finished {
		c.end("the connection was closed")
	}
}

// tick gives up on what should have been seen by now.
func (o *overhearer) tick(now time.Time) {
	o.now = now
	for _, c := range o.open {
		for i := range c.sides {
			if s := &c.sides[i]; now.Sub(s.owedAt) >= holePatience {
				s.giveUp(s.owed)
				s.owed, s.owedAt = s.sent, now
			}
		}
		if now.Sub(c.active) > forgetAfter {
			c.end("the connection fell silent")
		}
	}
}

func (s *overheardSide) giveUp(sent int64) {
	if s.finished {
		sent-- // a FIN is acknowledged as a byte
	}
	for len(s.held) > 0 && s.held[0].offset <= sent {
		s.skipTo(s.held[0].offset)
	}
	s.skipTo(sent)
}

// end closes the connection, in the trace too unless the reason is empty.
func (c *overheard) end(reason string) {
	for i := range c.sides {
		c.sides[i].giveUp(c.sides[i].sent)
		c.sides[i].finish()
	}
	if delete(c.open, c.ends); c.journal != nil {
		c.journal.End(reason)
	}
}

func (s *overheardSide) message(msg []byte) {
	const maxEarly = 16
	c := s.conn
	m := earlyMessage{s.side, c.now, bytes.Clone(msg)}
	if c.journal != nil {
		c.emit(m)
		return
	}
	c.early = append(c.early[max(len(c.early)-maxEarly, 0):], m)
	switch openflow.TypeOf(msg).Direction() {
	case openflow.FromSwitch:
		c.begin(s.side)
	case openflow.ToSwitch:
		c.begin(1 - s.side)
	case openflow.EitherWay:
	}
}

func (c *overheard) begin(switchSide side) {
	c.switchSide = switchSide
	c.journal = switches.NewJournal(c.sink, c.roster, payload.Connect{
		Switch: c.ends[switchSide].addrPort().String(), Controller: c.ends[1-switchSide].addrPort().String(), MidStream: !c.fromSyn,
	})
	for _, m := range c.early {
		c.emit(m)
	}
	if c.early = nil; !c.fromSyn {
		c.sink.Warn("the switch at %s was connected before the capture began, so its rules are unknown until the controller lists them",
			c.ends[switchSide].addrPort())
	}
}

func (c *overheard) emit(m earlyMessage) {
	e := store.Event{Time: m.at, Kind: store.ToSwitch, Data: m.msg}
	if m.from == c.switchSide {
		e.Kind = store.FromSwitch
	}
	if c.journal.Emit([]store.Event{e}); c.identity.complete() {
		return
	}
	if c.identity.learn(m.msg); c.identity.datapath != "" {
		c.journal.SetDatapath(c.identity.datapath)
	}
	if c.identity.complete() {
		c.journal.Name(c.identity.local)
	}
}

func (s *overheardSide) spoiled(_ []byte, n int64) { s.missed(n) }
func (s *overheardSide) skipped(n int)             { s.missed(int64(n)) }

func (s *overheardSide) missed(int64) {
	if c := s.conn; c.journal != nil {
		c.journal.Gap("the capture lacks segments")
		c.sink.Warn("the capture missed part of the channel of %s; the trace has a gap", c.ends[c.switchSide].addrPort())
	} else {
		c.fromSyn = false
	}
}
