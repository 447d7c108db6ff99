package forward

import (
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A pipeline such as OVN's takes the packets of thousands of ports through the same few dozen tables.
// To follow them once and not once for each port, a step hands its packets over to another vertex
// wherever that lets it forget how they got there.

// separable reports whether what follows a packet's last resubmit may be a step of its own.
func (r *run) separable() bool {
	return !r.concrete && !r.of(r.at.node).entangled && !r.recursive[r.at.node]
}

// forgets reports whether t's packets hold anything that a table and those after it never read.
func (r *run) forgets(t *thread, table uint8) bool {
	live := r.liveFor(t, table)
	for word := flow.PipelineWord + 1; word < flow.ActsetOutput.Span().Start/64; word++ {
		if (t.packet.value[word]|t.packet.free[word])&^live[word] != 0 {
			return true
		}
	}
	return false
}

// liveFor returns the bits of t's packets that matter from a table on.
func (r *run) liveFor(t *thread, table uint8) (live flow.Header) {
	facts := r.of(r.at.node)
	tables := facts.liveness.tables
	if facts.rewritten.Get(flow.EthType).IsZero() && !r.Sets.Meets(t.set, r.holding(t, flow.IPTTL)) {
		tables = facts.nonIP.tables
	}
	if use := tables[table]; use != nil {
		live = use.live
	}
	// A later ct in the same zone finds the marks that exec has set.
	if r.marked(t) {
		live.Write(flow.CTState.Span(), allBits, flow.Uint(flow.CTTracked))
		for _, f := range [...]flow.Field{flow.CTZone, flow.CTMark, flow.CTLabel} {
			live.Set(f, allBits)
		}
	} else if live.Get(flow.CTState).Lo&flow.CTTracked != 0 { // cleared marks would pass for such
		live.Set(flow.CTMark, allBits)
		live.Set(flow.CTLabel, allBits)
	}
	return live
}

// handOver sends t's packets to a step of their own, which many others may lead to as well.
func (r *run) handOver(t *thread, to resume) {
	to.active, to.by, to.bound = true, t.by, r.at.resume.bound
	r.readInPort = true
	packet, binds := t.packet, bdd.Empty
	if r.separable() && to.actionSet == nil {
		live := r.liveFor(t, to.table)
		packet = r.shapeArena.copyOf(packet)
		packet.keepOnly(&live, flow.PipelineWord+1, flow.AnswerWord)
		if r.entering && inPort(t) == r.at.port && r.at.port < flow.PortMax && live.Get(flow.InPort).IsZero() {
			to.bound, binds = true, r.bind(packet, &live)
		}
	}
	next := place{r.at.node, uint32(packet.value.Get(flow.InPort).Lo), r.keepShape(packet), to}
	r.exit(t, Exit{Out: flow.PortAny, next: next, binds: binds})
}
