package step

import (
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
)

// Abort fails the translation of t's packets.
func (r *Run) Abort(t *Thread, limit string) {
	if t.Set = r.Sets.Minus(t.Set, r.Aborted); t.Set != bdd.Empty {
		r.Aborted = r.Sets.Or(r.Aborted, t.Set)
		r.Finish(t, End{Why: Exhausted, Name: limit})
	}
}

// GiveUp ends t's packets at something that the model cannot follow.
func (r *Run) GiveUp(t *Thread, end End) {
	r.MarkSent(t)
	r.Finish(t, end)
	t.Skips = SkipCopy
	r.Keep(t)
}

// CrossAll sends a copy of t's packets to each peer of a port.
func (r *Run) CrossAll(t *Thread, out uint32, peers []model.End) {
	for _, peer := range peers {
		r.Cross(t, out, peer)
	}
}

// MarkFlooded marks the exits from first on as those of a flood.
func (r *Run) MarkFlooded(first int) {
	for _, x := range r.Exits[first:] {
		x.Steering = ByFlood
	}
}

// Cross sends t's packets over a link. The packet's mark survives only a patch port.
func (r *Run) Cross(t *Thread, out uint32, peer model.End) {
	next, keep := Place{Node: peer.Node, Port: peer.Port}, KeepFrame
	if facts.IsPatch(r.At.Node.Ports[out]) {
		// The translation goes on there, one level deeper. Sets would need a vertex for each depth.
		if keep = keepMark; r.Concrete {
			next.Resume.Depth = r.Depth + 1
		}
	}
	next.Packet = r.Leaving(t, keep)
	r.AddExit(t, Exit{Out: out, Next: next})
}

// Deliver sends t's packets out of an edge port.
func (r *Run) Deliver(t *Thread, out uint32) {
	at, astray := model.End{Node: r.At.Node, Port: out}, bdd.Empty
	if len(r.HostIndex.At[at]) > 0 {
		astray = r.forHostsElsewhere(t.Packet, at, t.By)
	}
	wrong, right := r.Split(t, astray)
	if right != nil {
		r.Finish(right, End{Why: EdgePort, Number: out, ToGateway: t.ToGateway}).Out = out
	}
	if wrong != nil {
		r.Finish(wrong, End{Why: WrongHost, Number: out}).Out = out
	}
}

// A Way is what two exits have in common if they differ only in their packets.
type Way struct {
	end      End
	out      uint32
	steering Steering
	by       facts.Address
	next     Place
	assigns  symbolic.Assignment
	nests    bool
	notFrom  uint32
}

// Way returns that of an exit.
func (x *Exit) Way() Way {
	return Way{x.End, x.Out, x.Steering, x.by, x.Next, x.Assigns, x.Nests, x.NotFrom}
}

// SameWay reports whether two exits differ only in their packets.
func (x *Exit) SameWay(y *Exit) bool { return x.Out == y.Out && x.Why == y.Why && x.Way() == y.Way() }
