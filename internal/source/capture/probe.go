package capture

import (
	"slices"
	"time"

	"github.com/med/med/internal/codec/openflow"
)

// knownPorts are where controllers and passive switches usually listen. They only settle doubts.
var knownPorts = []uint16{6653, 6633}

// giveUpAfter is how many bytes without a run of messages show that a connection is something else.
const giveUpAfter = 4 * openflow.MaxLength

// openingBytes is how much of a stream is held while no SYN says where it starts, as its first
// segments may have been overtaken.
const openingBytes = 4 << 10

// A probe follows a TCP connection through a survey, to learn whether it is a channel.
type probe struct {
	channel
	sides  [2]probeSide
	active int64 // the number of its latest packet
	cut    int64
	// listener is the side that accepted the connection, or -1.
	listener side

	foreign, encrypted bool
	// The evidence that it carries OpenFlow.
	hellos, messages int // messages do not include hellos
	longestRun       int
	understood, junk int // bytes
	versions         [openflow.V15 + 1]int
	// votes counts the messages that only a switch sends, or is sent, by the side that they make the switch.
	votes [2]int
}

// A probeSide follows one direction. It listens to its own stream.
type probeSide struct {
	probe *probe
	side  side
	ruler
	stream
	covered coverage
	// start and end are known exactly where the SYN and the FIN were seen.
	start, end       int64
	started, stopped bool
	flowing          bool

	heard   bool
	run     int // plausible messages of one version in a row
	version openflow.Version
}

func newProbe(ends tuple, first *segment, number int64, now time.Time) *probe {
	p := &probe{channel: channel{ends: ends, first: number, opened: now}, listener: -1}
	for i := range p.sides {
		s := &p.sides[i]
		s.probe, s.side, s.listener, s.patience = p, i, s, surveyPatience
	}
	if timestamps := first.timestamps(); timestamps != nil {
		p.fingerprint = fingerprint{first.seq, [8]byte(timestamps)}
	}
	return p
}

// replacedBy reports whether a segment belongs to a later connection between the same ports.
func (p *probe) replacedBy(seg *segment, from side, now time.Time) bool {
	s := &p.sides[from]
	if !s.set || !seg.syn && seg.length == 0 {
		return false
	}
	offset, near := s.offset(seg.seq + 1)
	switch {
	case !near || !seg.syn:
		return !near
	case now.Sub(p.opened) > handshakeTime:
		return !seg.acks && (p.closed || len(s.covered) > 0 || offset != s.start)
	case s.started:
		return offset != s.start
	default: // It may have been overtaken by what followed it.
		return offset > 0 || offset < -openflow.MaxLength
	}
}

func (p *probe) add(seg *segment, from side, number int64) {
	p.active = number
	s := &p.sides[from]
	offset, near := s.place(seg)
	if !near {
		return
	}
	p.sides[1-from].acknowledge(seg)
	if !p.closed {
		p.last = number
		p.closed, p.closer, p.reset = seg.fin || seg.rst, from, seg.rst
	}
	if seg.syn {
		s.start, s.started, p.handshake = offset, true, true
		if p.listener = 1 - from; seg.acks {
			p.listener = from
		}
	}
	if seg.fin {
		s.end, s.stopped = offset+int64(seg.length), true
	}
	if seg.length > len(seg.data) {
		p.cut++
	}
	if len(seg.data) > 0 && !seg.rst && !p.foreign {
		s.addData(offset, seg.data, number)
	}
}

func (s *probeSide) addData(offset int64, data []byte, number int64) {
	p := s.probe
	if s.covered.add(span{offset, offset + int64(len(data))}) {
		p.last = number
	}
	if p.longestRun >= proof && p.identity.complete() {
		return
	}
	p.encrypted = p.encrypted || p.longestRun < proof && isTLS(data)
	if s.flowing {
		s.add(offset, data)
	} else if s.hold(offset, data); s.started || s.heldBytes > openingBytes {
		s.flow()
	}
	if p.longestRun < proof && p.junk > giveUpAfter {
		p.foreign = true
		for i := range p.sides {
			p.sides[i].stream, p.sides[i].covered = stream{}, nil
		}
	}
}

// flow settles where the stream starts, and lets what was held through.
func (s *probeSide) flow() {
	if s.flowing || len(s.held) == 0 {
		return
	}
	if s.flowing, s.next = true, s.held[0].offset; s.started {
		s.next, s.placed = s.start, true
	}
	s.release()
}

// isTLS reports whether data starts as a TLS record does.
func isTLS(data []byte) bool {
	const changeCipherSpec, applicationData, maxRecord = 20, 23, 18 << 10
	return len(data) > 5 && changeCipherSpec <= data[0] && data[0] <= applicationData &&
		data[1] == 3 && data[2] <= 4 && int(data[3])<<8 <= maxRecord
}

func (s *probeSide) message(msg []byte) {
	p := s.probe
	if s.count(msg) {
		p.understood += len(msg)
		p.identity.learn(msg)
	} else {
		p.junk += len(msg)
	}
}

func (s *probeSide) spoiled(start []byte, _ int64) { s.count(start) }
func (s *probeSide) missed(int64)                  { s.heard = true }

func (s *probeSide) skipped(n int) {
	s.heard, s.run = true, 0
	s.probe.junk += n
}

// count adds a message's header to the evidence, if it is plausible.
func (s *probeSide) count(msg []byte) bool {
	p, first := s.probe, !s.heard
	s.heard = true
	t, version := openflow.TypeOf(msg), openflow.VersionOf(msg)
	if t == openflow.TypeHello && first {
		p.hellos++
		p.handshake = true
		return true
	}
	if t == openflow.TypeHello || !openflow.Plausible(msg) {
		return false
	}
	if version != s.version {
		s.version, s.run = version, 0
	}
	s.run++
	p.messages++
	p.versions[version]++
	p.longestRun = max(p.longestRun, s.run)
	switch t.Direction() {
	case openflow.FromSwitch:
		p.votes[s.side]++
	case openflow.ToSwitch:
		p.votes[1-s.side]++
	case openflow.EitherWay:
	}
	return true
}

func (p *probe) knownPort() bool {
	return slices.Contains(knownPorts, p.ends[0].port()) || slices.Contains(knownPorts, p.ends[1].port())
}

// isOpenFlow weighs the evidence. Random bytes pass for one message now and then, but not for a run
// of them, nor for a whole conversation.
func (p *probe) isOpenFlow() bool {
	switch {
	case p.foreign:
		return false
	case p.longestRun >= proof:
		return true
	case p.encrypted:
		return false
	case p.knownPort():
		return p.messages+p.hellos > 0
	default:
		return p.junk == 0 && p.messages > 0 && p.messages+p.hellos > 1
	}
}

// conclude returns the connection as a channel, or nil if it is none.
func (p *probe) conclude() *channel {
	for i := range p.sides {
		p.sides[i].flow()
		p.sides[i].finish()
	}
	if !p.isOpenFlow() {
		return nil
	}
	c := p.channel
	c.switchSide = p.findSwitch()
	c.visit = p.listener == c.switchSide && c.closed && c.closer != c.switchSide
	if p.messages > 0 {
		c.version = openflow.Version(slices.Index(p.versions[:], slices.Max(p.versions[:])))
	}
	for i := range p.sides {
		c.halves[i] = p.sides[i].half()
	}
	return &c
}

// findSwitch goes by what was said. Failing that, the controller is the side that listens.
func (p *probe) findSwitch() side {
	switch {
	case p.votes[0] > p.votes[1]:
		return 0
	case p.votes[0] < p.votes[1]:
		return 1
	case p.listener >= 0:
		return 1 - p.listener
	case slices.Contains(knownPorts, p.ends[0].port()):
		return 1
	case slices.Contains(knownPorts, p.ends[1].port()) || p.ends[1].port() < p.ends[0].port():
		return 0
	default:
		return 1
	}
}

func (s *probeSide) half() half {
	whole, captured := span{s.start, s.sent}, s.start
	if n := len(s.covered); n > 0 {
		if captured = s.covered[n-1].end; !s.started {
			whole.start = s.covered[0].start
		}
	}
	if s.stopped {
		whole.end = s.end
	} else if whole.end == captured+1 { // A FIN takes a sequence number, and only that was lost.
		whole.end = captured
	}
	return half{zero: s.zero, whole: whole, holes: s.covered.holes(whole), aligned: s.started}
}
