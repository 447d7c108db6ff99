package loss

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/network"
)

// examples is how many flows of each sort a finding gives.
const examples = 5

func timeOf(at int64) time.Time { return time.Unix(0, at).UTC() }

func percent(share float64) string { return fmt.Sprintf("%.3g%%", 100*share) }

// describe returns an incident's finding, without an ID.
func (l *ledger) describe(in *incident) verdict.Finding {
	first := slices.MinFunc(in.episodes, func(a, b *episode) int { return cmp.Compare(a.first.at, b.first.at) })
	f := verdict.Finding{
		Kind: verdict.KindLoss, From: timeOf(first.first.at), Nodes: in.nodes, Rules: []verdict.NodeRule{}, Witness: witnessOf(first),
		Loss: &verdict.Loss{Evidence: "samples", Chance: 1}, Sampled: &verdict.Sampled{},
		Cause: verdict.Cause{Event: first.first.event, Node: first.first.node.Name, Text: "no change explains it; this is the first sample that was lost"},
	}
	flows, hurt := map[network.Flow]flowCount{}, map[network.Flow]bool{}
	var places []string
	last, over := int64(0), true
	for _, e := range in.episodes {
		f.Loss.Lost, f.Loss.Of, f.Loss.Chance = f.Loss.Lost+e.lost, f.Loss.Of+e.of, min(f.Loss.Chance, max(e.chance(), 1e-300))
		f.Sampled.Samples, f.Sampled.Packets = f.Sampled.Samples+e.lost, f.Sampled.Packets+e.lost*int64(e.first.rate)
		for flow, c := range e.flows {
			flows[flow] = flowCount{lost: flows[flow].lost + c.lost, passed: flows[flow].passed + c.passed}
		}
		maps.Copy(hurt, e.hurt)
		places, last, over = append(places, e.place()), max(last, e.last), over && e.over
	}
	if f.Share = float64(f.Loss.Lost) / float64(f.Loss.Of); over {
		f.Until = new(timeOf(last))
	}
	f.Loss.Pattern = patternOf(flows, f.Share)
	f.Loss.Hit, f.Loss.Spared = examplesOf(flows)
	f.Impact, f.Destinations = impactOf(l.net, hurt, f.Loss.Pattern == verdict.Total)
	f.Reason = fmt.Sprintf("%s of the packets are lost: they %s", percent(f.Share), strings.Join(places, "; others "))
	if !slices.ContainsFunc(in.episodes, l.clocksAgree) {
		f.Kind, f.Impact = verdict.KindUnknown, []verdict.Impact{}
		f.Reason = fmt.Sprintf("no packet was seen on both machines, so either their clocks differ by more than %v, or %s", time.Duration(patience), f.Reason)
	}
	return f
}

func (l *ledger) clocksAgree(e *episode) bool {
	a := e.first.node.machine
	return e.filtered > 0 || !slices.ContainsFunc(e.way.next, func(p point) bool {
		return p.node.machine != a && !l.compared[[2]string{min(a, p.node.machine), max(a, p.node.machine)}]
	})
}

// place says what becomes of an episode's packets.
func (e *episode) place() string {
	var next []string
	for _, p := range e.way.next {
		next = append(next, p.String())
	}
	from, to := e.first.String(), strings.Join(next, " or ")
	switch _, exit := e.nodes(); {
	case e.first.leaving && 2*e.filtered > e.lost:
		return fmt.Sprintf("leave by %s, and a filter drops them as they come in at %s", from, to)
	case e.first.leaving:
		return fmt.Sprintf("leave by %s, and are not seen at %s", from, to)
	case e.filtered == e.lost:
		return "come in at " + from + ", where a filter drops them"
	case exit != nil:
		return fmt.Sprintf("come into %s, and do not leave by %s, so that node or that port's queue or filter drops them", e.first.node.Name, exit)
	case e.insideOne():
		return fmt.Sprintf("come into %s, and do not leave by %s", e.first.node.Name, to)
	}
	return fmt.Sprintf("come into %s, and are not seen at %s", e.first.node.Name, to)
}

// witnessOf returns the first packet that was lost, at a port where it comes in.
func witnessOf(e *episode) verdict.Witness {
	s := &e.first
	at := model.End{Node: s.node.Node, Port: s.number}
	if wire := at.Node.Wires[at.Port]; s.leaving && wire != nil {
		at = wire.Peers[0]
	}
	header, _ := frame.Parse(s.frame) // it has a flow
	return verdict.Witness{Node: at.Node.Name, Packet: network.Packet(ofctl.FormatPacket(&header, at.Node.PortID(at.Port))), At: fmt.Sprint("@", s.event)}
}

// patternOf asks how a flow's other packets fare, given that one is lost. If whole flows are lost, they
// are all lost too. If the loss is spread, they fare like any.
func patternOf(flows map[network.Flow]flowCount, share float64) verdict.Pattern {
	const enough = 5
	var flowsSeenTwice, lostToo, others float64
	for _, c := range flows {
		if n := c.lost + c.passed; c.lost > 0 && n > 1 { // each flow weighs the same, however busy
			flowsSeenTwice++
			lostToo, others = lostToo+float64(c.lost*(c.lost-1))/float64(n*(n-1)), others+float64(c.lost)/float64(n)
		}
	}
	busy := slices.ContainsFunc(slices.Collect(maps.Values(flows)), func(c flowCount) bool { return c.lost >= enough })
	switch {
	case share > 0.99:
		return verdict.Total
	case flowsSeenTwice < enough && !busy:
		return verdict.Unclear
	case lostToo/others > (3+share)/4:
		return verdict.WholeFlows
	}
	return verdict.Spread
}

// examplesOf returns the flows with the most evidence of being hit, and of being spared.
func examplesOf(flows map[network.Flow]flowCount) (hit, spared []network.Packet) {
	best := func(evidence func(flowCount) int64) []network.Packet {
		sorted := slices.DeleteFunc(slices.Collect(maps.Keys(flows)), func(f network.Flow) bool { return evidence(flows[f]) == 0 })
		slices.SortFunc(sorted, func(a, b network.Flow) int {
			return cmp.Or(cmp.Compare(evidence(flows[b]), evidence(flows[a])), a.Source.Compare(b.Source), a.Destination.Compare(b.Destination), cmp.Compare(a.Protocol, b.Protocol))
		})
		packets := []network.Packet{}
		for _, f := range sorted[:min(len(sorted), examples)] {
			packets = append(packets, packetOf(f))
		}
		return packets
	}
	return best(func(c flowCount) int64 { return c.lost }), best(func(c flowCount) int64 { return c.passed * (1 - min(c.lost, 1)) })
}

// packetOf writes a flow as med trace and med frack which read it.
func packetOf(f network.Flow) network.Packet {
	kind, prefix, six := "ip", "nw", ""
	if f.Source.Addr().Is6() {
		kind, prefix, six = "ipv6", "ipv6", "6"
	}
	addresses := fmt.Sprintf("%s_src=%s,%[1]s_dst=%[3]s", prefix, f.Source.Addr(), f.Destination.Addr())
	if f.Protocol.HasPorts() {
		return network.Packet(fmt.Sprintf("%s%s,%s,tp_src=%d,tp_dst=%d", f.Protocol, six, addresses, f.Source.Port(), f.Destination.Port()))
	}
	return network.Packet(fmt.Sprintf("%s,nw_proto=%d,%s", kind, int(f.Protocol), addresses))
}

// notes says what the samples could not have shown.
func (g *judge) notes() (notes []string) {
	if g.labelled == 0 && !slices.ContainsFunc(g.places, func(n *node) bool { return n != nil && n.told }) {
		return []string{"these samples cannot show loss, since no two nodes chose the same packets; those of \"med record --sample\" can"}
	}
	var blind []string
	var worst string
	fewest := int64(forever)
	look := func(name string, s *segment) {
		if leastVisible(min(s.samples, 100)) >= 1 {
			blind = append(blind, name)
		} else if s.samples < fewest {
			worst, fewest = name, s.samples
		}
	}
	for _, n := range g.places {
		if n == nil || len(n.ports) == 0 {
			continue
		}
		for _, number := range slices.Sorted(maps.Keys(n.ports)) {
			if n.Wires[number] != nil && n.ports[number].spells[0].rate != 0 {
				look("out of "+n.ports[number].String(), &n.ports[number].link)
			}
		}
		look("through "+n.Name, &n.inside)
	}
	if worst != "" {
		notes = append(notes, fmt.Sprintf("samples may not show a loss of under %s, going by the %d %s, where there are fewest", percent(leastVisible(fewest)), fewest, worst))
	}
	if blind != nil {
		notes = append(notes, "too few packets were sampled to show any loss "+verdict.Brief(blind))
	}
	if g.unjudged > 0 {
		notes = append(notes, fmt.Sprintf("%d sampled packets went missing, and are not counted as lost: there was a change or a gap, "+
			"sampling began or ended, the nodes sample at different rates, or a connection's state is not known", g.unjudged))
	}
	return notes
}

// hostNames returns the name of each address that a host or a router has.
func hostNames(net *model.Network) map[netip.Addr]string {
	names := map[netip.Addr]string{}
	for _, h := range net.Hosts {
		names[h.IP.Addr()] = h.Name
	}
	for _, n := range net.Nodes {
		if n.Router != nil {
			for _, a := range n.Router.Addresses {
				names[a.Prefix.Addr()] = n.Name
			}
		}
	}
	return names
}
