package step

import (
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// Refused returns the end of all packets that come in at a port which takes none.
func Refused(at Place) (End, bool) {
	port := at.Node.Ports[at.Port]
	switch {
	case at.Resume.Active || at.Node.Status.Absent:
		return End{}, false
	case port == nil && at.Node.Switch != nil && at.Node.Status.PortsListed && at.Node.Wires[at.Port] != nil:
		return End{Why: MissingIngress, Number: at.Port}, true
	case port == nil:
		return End{}, false
	case port.Dead && at.Port != flow.PortLocal:
		return End{Why: DeadIngress, Number: at.Port}, true
	case port.Config&flow.NoReceive != 0:
		return End{Why: NotForwarded, Name: "the input port is set to no-receive"}, true
	case at.Node.Switch == nil:
	case facts.Blocked(port):
		return End{Why: NotForwarded, Name: "the spanning tree blocks the input port"}, true
	default:
		if why := facts.WhyNoPeer(at.Node, port); why != "" {
			return End{Why: NoPeer, Number: at.Port, Name: why, Excused: at.Node.Wires[at.Port] == nil}, true
		}
	}
	return End{}, false
}

// Returning returns the packets, of those that came in by a port, that an exit would send back out of it.
func (r *Run) Returning(x *Exit, port uint32) bdd.Set {
	switch {
	case x.NotFrom == fromAnyPort:
		return bdd.Empty
	case x.NotFrom == port || x.NotFrom == FromNoPort:
		return bdd.Full
	case port == facts.AnyEntry && x.Next.Node == nil: // else it leads to another node, so it is no entry
		return facts.EnteredAt(r.Sets, x.NotFrom)
	}
	return bdd.Empty
}

// AppendHairpins appends the ends of those returning packets that have no other exit at a node.
func (r *Run) AppendHairpins(exits []*Exit, x *Exit, node *model.Node, returning bdd.Set) []*Exit {
	alone := r.Sets.And(x.Alone, returning)
	if alone == bdd.Empty {
		return exits
	}
	lost := alone
	if node.Wires[x.Out] == nil {
		lost = r.Sets.And(lost, r.forHostsElsewhere(x.Next.Packet, model.End{Node: node, Port: x.Out}, x.by))
	}
	for excused, when := range [...]bdd.Set{lost, r.Sets.Minus(alone, lost)} {
		if when != bdd.Empty {
			exits = append(exits, r.KeepExit(&Exit{
				End:  End{Why: Hairpin, Number: x.Out, Excused: excused == 1 || x.Next.Packet.Guessed},
				When: when, May: r.Sets.Sometimes(when, symbolic.FirstChoice),
				Out: flow.PortAny, Steering: x.Steering, Next: Place{Packet: x.Next.Packet}, Trail: x.Trail,
			}))
		}
	}
	return exits
}

// AppendFrom appends what an exit amounts to for a single packet that came in at a place.
func (r *Run) AppendFrom(exits []*Exit, x *Exit, at Place) []*Exit {
	if r.Returning(x, at.Port) == bdd.Empty {
		return append(exits, x)
	}
	return r.AppendHairpins(exits, x, at.Node, bdd.Full)
}
