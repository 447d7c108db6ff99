package ovs

import (
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A pipeline such as OVN's takes the packets of thousands of ports through the same few dozen tables.
// To follow them once and not once for each port, a step hands its packets over to another vertex
// wherever that lets it forget how they got there.

// separable reports whether what follows a packet's last resubmit may be a step of its own.
func (r *Pipeline) separable() bool {
	return !r.Concrete && !r.Of(r.At.Node).CopiesInteract && !r.Recursive[r.At.Node]
}

// forgets reports whether t's packets hold anything that a table and those after it never read.
func (r *Pipeline) forgets(t *step.Thread, table uint8) bool {
	live := r.liveFor(t, table)
	for word := flow.PipelineWord + 1; word < flow.ActsetOutput.Span().Start/64; word++ {
		if (t.Packet.Value[word]|t.Packet.Free[word])&^live[word] != 0 {
			return true
		}
	}
	return false
}

// liveFor returns the bits of t's packets that matter from a table on.
func (r *Pipeline) liveFor(t *step.Thread, table uint8) (live flow.Header) {
	facts := r.Of(r.At.Node)
	tables := facts.Liveness.Tables
	if facts.Rewritten.Get(flow.EthType).IsZero() && !r.Sets.Meets(t.Set, r.Holding(t, flow.IPTTL)) {
		tables = facts.NonIP.Tables
	}
	if use := tables[table]; use != nil {
		live = use.Live
	}
	// A later ct in the same zone finds the marks that exec has set.
	if r.ct.Marked(t) {
		live.Write(flow.CTState.Span(), symbolic.AllBits, flow.Uint(flow.CTTracked))
		for _, f := range [...]flow.Field{flow.CTZone, flow.CTMark, flow.CTLabel} {
			live.Set(f, symbolic.AllBits)
		}
	} else if live.Get(flow.CTState).Lo&flow.CTTracked != 0 { // cleared marks would pass for such
		live.Set(flow.CTMark, symbolic.AllBits)
		live.Set(flow.CTLabel, symbolic.AllBits)
	}
	return live
}

// handOver sends t's packets to a step of their own, which many others may lead to as well.
func (r *Pipeline) handOver(t *step.Thread, to step.Resume) {
	to.Active, to.By, to.Bound = true, t.By, r.At.Resume.Bound
	r.ReadInPort = true
	packet, binds := t.Packet, bdd.Empty
	if r.separable() && to.ActionSet == nil {
		live := r.liveFor(t, to.Table)
		packet = r.ShapeArena.CopyOf(packet)
		packet.KeepOnly(&live, flow.PipelineWord+1, flow.AnswerWord)
		if r.Entering && inPort(t) == r.At.Port && r.At.Port < flow.PortMax && live.Get(flow.InPort).IsZero() {
			to.Bound, binds = true, r.bind(packet, &live)
		}
	}
	next := step.Place{Node: r.At.Node, Port: uint32(packet.Value.Get(flow.InPort).Lo), Packet: r.KeepShape(packet), Resume: to}
	r.AddExit(t, step.Exit{Out: flow.PortAny, Next: next, Binds: binds})
}
