package reach

import (
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/network"
)

// A relay makes a connection one path of the engine's graph: out to whoever takes the first packet,
// and from there back as the reply. It also plays the faults on the links.
type relay struct {
	*engine.Engine
	ends
	faults []network.Fault
	// unrouted holds the sources that the outside cannot answer, unless NAT hides them.
	unrouted bdd.Set
	// shared says that sources share their steps, as their addresses are variables.
	shared bool
	// turns remembers, for one exploration, what deliver gave. The steps of a switch's ports deliver alike.
	turns map[deliveryKey][]turn
}

type deliveryKey struct {
	delivery
	reply bool
}

// A turn is what becomes of some packets of a delivery.
type turn struct {
	set  bdd.Set
	end  step.End
	next step.Place
}

// The exits that a relay adds. A turn leads from a first packet to its reply.
var (
	answered       = step.End{Why: step.OwnAddress, Name: "the reply"}
	unfollowed     = step.End{Why: step.NotModelled, Name: "what lies beyond"}
	turnAtHost     = step.End{Name: "a host"}
	turnTranslated = step.End{Name: "the outside, after NAT"}
	turnAsItIs     = step.End{Name: "the outside"}
)

// isReply reports whether packets are replies, all of which bear the flags of a SYN-ACK.
func isReply(packet *symbolic.Shape) bool {
	return packet.Value.Get(flow.TCPFlags).Lo == replyFlags
}

// Revise takes from the exits what faults lose, and adds what becomes of the packets that are delivered.
func (r *relay) Revise(at step.Place, exits []*step.Exit) []*step.Exit {
	for _, x := range exits {
		if r.impair(at, x); x.When == bdd.Empty {
			continue
		}
		add := func(set bdd.Set, end step.End, next step.Place) {
			if set = r.Sets.And(set, x.When); set == bdd.Empty {
				return
			}
			added := step.Exit{End: end, When: set, May: r.Sets.Sometimes(set, symbolic.FirstChoice), Out: x.Out, NotFrom: x.NotFrom, Next: next}
			if r.shared && (end == turnAtHost || end == answered) {
				// The hosts at one port need no network. To say so keeps their sets like those of the others.
				added.NotFrom = flow.PortUnset
			}
			exits = append(exits, r.KeepExit(&added))
		}
		switch d, delivered := deliveryOf(at.Node, x.End, x.Out, x.Steering, x.Next.Packet); {
		case delivered:
			for _, t := range r.turnsOf(d, isReply(at.Packet)) {
				add(t.set, t.end, t.next)
			}
		case x.Why == step.TunnelEdge: // which may be the right way to anybody but a known host
			add(r.Sets.Not(r.ForHosts(x.Next.Packet, facts.ByIP)), unfollowed, step.Place{})
		case x.Name == step.ForAgent && x.Next.Packet.Zero(flow.EthDst.Span()): // OVN asks for a next hop's MAC address
			add(r.toOutside(x.Next.Packet), unfollowed, step.Place{})
		}
	}
	kept := exits[:0]
	for _, x := range exits {
		if x.When != bdd.Empty {
			kept = append(kept, x)
		}
	}
	return kept
}

// Widens picks the turns of shared steps: whose replies they are makes no difference to their way.
func (r *relay) Widens(x *step.Exit) bool { return r.shared && x.End == turnAtHost }

func (r *relay) turnsOf(d delivery, reply bool) []turn {
	turns, known := r.turns[deliveryKey{d, reply}]
	if !known {
		r.deliver(d, reply, func(set bdd.Set, end step.End, next step.Place) { turns = append(turns, turn{set, end, next}) })
		pool.Put(&r.turns, deliveryKey{d, reply}, turns)
	}
	return turns
}

// deliver adds the exits of packets that leave the network: to their replies, or to the connection's end.
func (r *relay) deliver(d delivery, reply bool, add func(bdd.Set, step.End, step.Place)) {
	for _, to := range r.receivers(d) {
		if reply || r.routersAnswer { // a switch may answer a ping itself
			add(r.Sets.And(to.set, r.answering(symbolic.Untouched, d.packet)), answered, step.Place{})
		}
		if reply {
			continue
		}
		// A load balancer may send a host's packet back to that host. OVN's way back then rests on a learn action.
		// A logical router's answer to a ping comes back too, but that is no host's.
		if _, retyped := d.packet.Constant(flow.ICMPType.Span()); !r.shared && !to.outside && !retyped {
			add(r.Sets.And(to.set, from(r.Sets, to.IP.Addr())), answered, step.Place{})
		}
		for _, answer := range r.replies(d, to) {
			if answer.set == bdd.Empty {
				continue
			}
			back := step.Place{Node: d.at.Node, Port: d.at.Port, Packet: r.KeepShape(&answer.packet)}
			if !to.outside {
				add(answer.set, turnAtHost, back)
				continue
			}
			same := r.untranslated(symbolic.Untouched, d.packet)
			add(r.Sets.Minus(r.Sets.And(answer.set, same), r.unrouted), turnAsItIs, back)
			add(r.Sets.Minus(answer.set, same), turnTranslated, back)
		}
	}
}

// impair takes from an exit the packets that faults lose as they come in and go out. A fault that
// loses only some is a choice.
func (r *relay) impair(at step.Place, x *step.Exit) {
	for i := range r.faults {
		fault, hit := &r.faults[i], bdd.Empty
		if fault.Node != at.Node.Name {
			continue
		}
		if r.ReadInPort = true; !at.Resume.Active {
			hit = hitBy(r.Sets, fault, model.End{Node: at.Node, Port: at.Port}, network.In, at.Packet)
		}
		if x.Out != flow.PortAny && x.Next.Packet != nil {
			hit = r.Sets.Or(hit, hitBy(r.Sets, fault, model.End{Node: at.Node, Port: x.Out}, network.Out, x.Next.Packet))
		}
		if LossShare(fault) < 1 {
			hit = r.Sets.And(hit, r.Sets.Literal(r.NextVar, true, bdd.Full))
		}
		x.When = r.Sets.Minus(x.When, hit)
		x.May = r.Sets.Sometimes(x.When, symbolic.FirstChoice)
	}
}

// cannotFollow reports whether it is unknown what becomes of packets. A controller that is never seen
// to answer loses them.
func cannotFollow(node *model.Node, end step.End) bool {
	if end.Outcome() == step.Controller {
		return end.Name == step.Paused || node.ControllerAnswers && end.Name != step.ForAgent
	}
	return end.Outcome() == step.Unknown
}

// The goals of a connection. An unusual choice, such as that a rate limit is reached, does not count against it.
func works(_ *graph.Vertex, x *step.Exit) bool {
	return x.End == answered || x.Excused && x.When != x.May && x.Outcome() == step.Dropped
}
func unknown(v *graph.Vertex, x *step.Exit) bool { return cannotFollow(v.Node, x.End) }
func hoped(v *graph.Vertex, x *step.Exit) bool   { return works(v, x) || unknown(v, x) }
func mayWork(v *graph.Vertex, x *step.Exit) bool { return x.End == answered || unknown(v, x) }
