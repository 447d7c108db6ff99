// Package storm finds loops that go through the controller: a switch hands it a frame, it floods the
// frame, and the next switch hands it over again. No rule shows such a loop, only the channel does.
package storm

import (
	"fmt"
	"hash/maphash"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
)

const (
	// quiet is how long a frame must stay away for its story to be over.
	quiet = time.Second
	// suspicious is how often a frame comes in by one link before its ways are followed. They are
	// followed again each time that the count has doubled.
	suspicious = 4
	// compared is how much of a frame tells it from others. A switch with buffers sends no more.
	compared = 128
	// maxStories bounds the frames that are remembered at once.
	maxStories = 1 << 16
)

// A Detector watches the packet-ins and packet-outs of a recording. The zero Detector is ready for use.
type Detector struct {
	// Changed, if not nil, is told of each finding as it opens, and again as it closes.
	Changed func(verdict.Finding)

	stories map[uint64]*story // by the hash of their frames
	buffers map[buffer]*arrival
	swept   time.Time
	storms  []*storm
}

type buffer struct {
	node *model.Node
	id   uint32
}

// A story is what has happened to the copies of one frame.
type story struct {
	frame       []byte
	first, last time.Time
	packetIns   int
	arrivals    []*arrival
	storm       *storm // nil unless it goes round
}

// An arrival is a port at which a frame has gone to the controller, with the controller's last answer.
type arrival struct {
	model.End
	story   *story
	count   int
	heard   uint64 // the event of the last packet-in
	actions []flow.Action
	origin  model.Origin // of the first answer
}

type storm struct {
	verdict.Finding
	why       string
	last      time.Time
	packetIns int
}

var seed = maphash.MakeSeed()

func keyOf(data []byte) uint64 { return maphash.Bytes(seed, data[:min(len(data), compared)]) }

// Take follows a step that has just been made in net.
func (d *Detector) Take(net *model.Network, s *playback.Step) {
	if d.stories != nil && s.Moment.Time.Sub(d.swept) >= quiet {
		d.sweep(s.Moment.Time)
	}
	switch m := s.Message.Body.(type) {
	case *openflow.PacketIn:
		if s.Node != nil && len(m.Data) > 0 {
			d.cameIn(net, s, m)
		}
	case *openflow.PacketOut:
		if a := d.answered(s.Node, m); a != nil {
			if a.actions = m.Actions; a.origin.Event == 0 {
				a.origin = s.Origin
			}
		}
	}
}

// sweep forgets the stories that are over, and closes their findings.
func (d *Detector) sweep(now time.Time) {
	d.swept = now
	maps.DeleteFunc(d.stories, func(_ uint64, s *story) bool { return now.Sub(s.last) >= quiet })
	maps.DeleteFunc(d.buffers, func(_ buffer, a *arrival) bool { return now.Sub(a.story.last) >= quiet })
	for _, s := range d.storms {
		if s.Until == nil && now.Sub(s.last) >= quiet {
			s.Until = new(s.last)
			d.announce(s)
		}
	}
}

func (d *Detector) cameIn(net *model.Network, s *playback.Step, m *openflow.PacketIn) {
	if d.stories == nil {
		d.stories, d.buffers, d.swept = map[uint64]*story{}, map[buffer]*arrival{}, s.Moment.Time
	}
	key, at := keyOf(m.Data), model.End{Node: s.Node, Port: m.InPort}
	t := d.stories[key]
	if t == nil && len(d.stories) == maxStories {
		return
	} else if t == nil {
		t = &story{frame: m.Data, first: s.Moment.Time}
		d.stories[key] = t
	}
	a := t.arrivalAt(at)
	if a == nil {
		a = &arrival{End: at, story: t}
		t.arrivals = append(t.arrivals, a)
	}
	t.last, t.packetIns, a.count, a.heard = s.Moment.Time, t.packetIns+1, a.count+1, s.Event.ID
	if m.BufferID != flow.NoBuffer {
		d.buffers[buffer{s.Node, m.BufferID}] = a
	}
	switch {
	case t.storm != nil && t.storm.Until == nil:
		t.storm.last, t.storm.packetIns = t.last, t.storm.packetIns+1
	case a.count >= suspicious && a.count&(a.count-1) == 0 && a.actions != nil && at.Node.Wires[at.Port] != nil:
		d.examine(net, a)
	}
}

func (t *story) arrivalAt(at model.End) *arrival {
	if i := slices.IndexFunc(t.arrivals, func(a *arrival) bool { return a.End == at }); i >= 0 {
		return t.arrivals[i]
	}
	return nil
}

// answered returns the arrival that a packet-out answers, or nil. One that names no port answers the node's last.
func (d *Detector) answered(node *model.Node, m *openflow.PacketOut) (last *arrival) {
	if m.BufferID != flow.NoBuffer {
		return d.buffers[buffer{node, m.BufferID}]
	}
	t := d.stories[keyOf(m.Data)]
	if t == nil {
		return nil
	}
	for _, a := range t.arrivals {
		if a.Node == node && a.Port == m.InPort {
			return a
		} else if a.Node == node && m.InPort >= flow.PortMax && (last == nil || a.heard > last.heard) {
			last = a
		}
	}
	return last
}

// examine follows the controller's answers from an arrival, and opens a finding if they lead back to it.
func (d *Detector) examine(net *model.Network, start *arrival) {
	t := start.story
	header, err := frame.Parse(t.frame)
	if err != nil {
		return
	}
	e := engine.New(facts.New(net))
	type link struct {
		from *arrival
		hops []engine.Hop
	}
	reached := map[*arrival]link{}
	for queue := []*arrival{start}; len(queue) > 0 && reached[start].from == nil; queue = queue[1:] {
		probe := trace.Probe{At: queue[0].End, Header: header, Actions: queue[0].actions}
		for _, path := range probe.Follow(e) {
			next := t.arrivalAt(model.End{Node: path.Last().Node, Port: path.Last().In})
			if path.Outcome() == step.Controller && len(path.Hops) > 1 && next != nil && next.actions != nil && next.count > 1 && reached[next].from == nil {
				reached[next], queue = link{queue[0], slices.Clone(path.Hops)}, append(queue, next)
			}
		}
	}
	var nodes []*model.Node
	first := start
	for a := start; reached[start].from != nil; {
		for _, hop := range reached[a].hops {
			nodes = append(nodes, hop.Node)
		}
		if a.origin.Event < first.origin.Event {
			first = a
		}
		if a = reached[a].from; a == start {
			d.open(first, &header, verdict.NamesOf(nodes))
			break
		}
	}
}

// open makes a finding of a frame that goes round some nodes, unless other frames already do.
func (d *Detector) open(a *arrival, header *flow.Header, nodes []string) {
	t := a.story
	if i := slices.IndexFunc(d.storms, func(s *storm) bool { return s.Until == nil && slices.Equal(s.Nodes, nodes) }); i >= 0 {
		t.storm = d.storms[i]
		t.storm.last, t.storm.packetIns = t.last, t.storm.packetIns+t.packetIns
		return
	}
	probe, actions := trace.Probe{At: a.End, Header: *header}, ofctl.FormatActions(a.actions)
	t.storm = &storm{last: t.last, packetIns: t.packetIns, Finding: verdict.Finding{
		Kind: verdict.KindLoop, From: t.first, Nodes: nodes, Impact: []verdict.Impact{}, Destinations: destinationOf(header), Rules: []verdict.NodeRule{},
		Reason:  "goes round through the controller: each switch hands it over, and the controller sends it on with " + actions,
		Witness: verdict.Witness{Node: a.Node.Name, Packet: probe.Text(), At: a.origin.Time.UTC().Format(time.RFC3339Nano)},
		Cause:   verdict.Cause{Event: a.origin.Event, Node: a.Node.Name, XID: a.origin.XID, Text: fmt.Sprintf("packet_out in_port=%s actions=%s", a.Node.PortID(a.Port), actions)},
	}}
	if header.Get(flow.EthType).Lo == flow.EthARP {
		t.storm.Match = "arp"
	}
	t.storm.ID, t.storm.why = verdict.IDOf(&t.storm.Finding), t.storm.Reason
	d.storms = append(d.storms, t.storm)
	d.announce(t.storm)
}

func destinationOf(h *flow.Header) []netip.Prefix {
	var raw []byte
	switch h.Get(flow.EthType).Lo {
	case flow.EthIPv4:
		raw = h.Get(flow.IPDst).AppendBytes(nil, 4)
	case flow.EthIPv6:
		raw = h.Get(flow.IPv6Dst).AppendBytes(nil, 16)
	}
	if addr, ok := netip.AddrFromSlice(raw); ok {
		return []netip.Prefix{netip.PrefixFrom(addr, addr.BitLen())}
	}
	return []netip.Prefix{}
}

func (s *storm) describe() verdict.Finding {
	f := s.Finding
	f.Reason = fmt.Sprintf("%s (%d packet-ins in %v)", s.why, s.packetIns, s.last.Sub(s.From).Round(time.Millisecond))
	return f
}

func (d *Detector) announce(s *storm) {
	if d.Changed != nil {
		d.Changed(s.describe())
	}
}

// AddTo adds the storms to a report, in order of time, but for those that keeps rejects by their end.
// keeps may be nil.
func (d *Detector) AddTo(report *verdict.Report, keeps func(playback.Moment) bool) {
	for _, s := range d.storms {
		if s.Until == nil || keeps == nil || keeps(playback.Moment{Time: *s.Until}) {
			at := len(report.Findings)
			for at > 0 && report.Findings[at-1].From.After(s.From) {
				at--
			}
			report.Findings = slices.Insert(report.Findings, at, s.describe())
		}
	}
}
