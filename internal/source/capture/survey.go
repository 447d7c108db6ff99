package capture

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/med/med/internal/codec/openflow"
)

const (
	// maxTracked bounds the connections that a survey follows at once. Past it, the idlest of those
	// that have shown no OpenFlow are forgotten.
	maxTracked = 16384
	// surveyPatience is the patience of a survey's streams, which only need to tell who speaks.
	surveyPatience = 256 << 10
	// reportEvery is the number of packets between reports of progress.
	reportEvery = 4096
	// handshakeTime is how long a SYN may be repeated.
	handshakeTime = 10 * time.Second
)

// A channel is a TCP connection that carries OpenFlow.
type channel struct {
	ends tuple
	// first and last number the packets, within a pass, that open and end the channel.
	first, last int64
	opened      time.Time
	halves      [2]half
	// fingerprint is the same for copies of a connection from before and after address translation.
	// It is zero where the connection has too little that is random.
	fingerprint fingerprint
	handshake   bool // its start was seen
	closed      bool
	closer      side
	reset       bool // not closed in good order
	visit       bool // the switch listened, and the other end closed

	switchSide side
	version    openflow.Version
	identity   identity

	node   *node
	number uint32
}

// A half is one direction of a channel.
type half struct {
	zero  uint32 // the sequence number at offset 0
	whole span
	holes []span
	// aligned says that whole starts with a message.
	aligned bool
}

type fingerprint struct {
	sequence   uint32
	timestamps [8]byte
}

func (c *channel) switchEnd() netip.AddrPort     { return c.ends[c.switchSide].addrPort() }
func (c *channel) controllerEnd() netip.AddrPort { return c.ends[1-c.switchSide].addrPort() }

// A survey is the first pass. It finds the channels, which end of each is the switch and who that
// is, and which bytes the capture lacks.
type survey struct {
	tracked  map[tuple]*probe
	kept     int // how many of them forget had to spare
	channels []*channel

	packets, segments int64
	cut               int64 // segments of channels that the snapshot length cut
	backwards         time.Duration
	encrypted         *channel // the first that looks like OpenFlow in TLS
	otherTLS          bool
	unsupported       map[layers.LinkType]bool
}

func runSurvey(ctx context.Context, files []*extent, progress func(done int64)) (*survey, error) {
	s := &survey{tracked: map[tuple]*probe{}, unsupported: map[layers.LinkType]bool{}}
	p, d := pass{waiting: files}, newDecoder()
	defer p.close()
	var latest time.Time
	for {
		r, err := p.next()
		if err != nil {
			return nil, err
		}
		if r == nil {
			break
		}
		if s.packets++; s.packets%reportEvery == 0 {
			if progress(p.position()); ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
		}
		if r.packet.time.Before(latest) {
			s.backwards = max(s.backwards, latest.Sub(r.packet.time))
		} else {
			latest = r.packet.time
		}
		if seg := d.decode(&r.packet); seg != nil {
			s.add(seg, latest)
		} else if firstLayer(&r.packet) == gopacket.LayerTypeZero {
			s.unsupported[r.packet.link] = true
		}
	}
	progress(p.position())
	for _, probe := range s.tracked {
		s.finish(probe)
	}
	slices.SortFunc(s.channels, func(a, b *channel) int { return cmp.Compare(a.first, b.first) })
	s.channels = withoutCopies(s.channels)
	for i, c := range s.channels {
		c.number = uint32(i + 1)
	}
	return s, nil
}

func (s *survey) add(seg *segment, now time.Time) {
	s.segments++
	ends, from := seg.ends, seg.from
	p := s.tracked[ends]
	if p != nil && p.replacedBy(seg, from, now) {
		if !p.closed {
			p.closed, p.reset, p.closer = true, true, from
		}
		s.finish(p)
		p = nil
	}
	if p == nil {
		if !seg.syn && seg.length == 0 {
			return
		}
		if len(s.tracked) >= s.kept+maxTracked {
			s.forget()
		}
		p = newProbe(ends, seg, s.packets, now)
		s.tracked[ends] = p
	}
	p.add(seg, from, s.packets)
}

// forget drops the idler half of the connections, but for open channels.
func (s *survey) forget() {
	s.kept = 0
	idle := slices.SortedFunc(maps.Values(s.tracked), func(a, b *probe) int { return cmp.Compare(a.active, b.active) })
	for _, p := range idle[:len(idle)/2] {
		p.sides[0].flow()
		if p.sides[1].flow(); p.closed || !p.isOpenFlow() {
			s.finish(p)
		} else {
			s.kept++
		}
	}
}

func (s *survey) finish(p *probe) {
	delete(s.tracked, p.ends)
	switch c := p.conclude(); {
	case c != nil:
		s.channels = append(s.channels, c)
		s.cut += p.cut
	case p.encrypted && p.knownPort():
		if s.encrypted == nil || p.first < s.encrypted.first {
			s.encrypted = &p.channel
		}
	case p.encrypted:
		s.otherTLS = true
	}
}

// withoutCopies drops a channel that is an earlier one again under translated addresses, as
// tcpdump -i any sees a controller in a container.
func withoutCopies(channels []*channel) []*channel {
	const lag = 100 * time.Millisecond
	originals := map[fingerprint]*channel{}
	return slices.DeleteFunc(channels, func(c *channel) bool {
		o := originals[c.fingerprint]
		if o != nil && c.opened.Sub(o.opened) < lag && o.identity.datapath == c.identity.datapath {
			return true
		}
		if c.fingerprint != (fingerprint{}) {
			originals[c.fingerprint] = c
		}
		return false
	})
}
