package ovs

import (
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
)

// A pipeline such as OVN's takes the packets of thousands of ports through the same few dozen tables.
// To follow them once and not once for each port, a step hands its packets over to another vertex
// wherever that lets it forget how they got there.

// separable reports whether what follows a packet's last resubmit may be a step of its own.
func (r *Pipeline) separable() bool {
	return !r.Concrete && !r.Of(r.At.Node).CopiesInteract && !r.Inline && !r.At.Resume.Inline
}

// uncounted reports whether the step leaves it to its caller to count resubmits and passes through ct.
// A vertex for each count would multiply the graph, and hardly any packet gets near the limits.
func (r *Pipeline) uncounted() bool {
	return r.Generalises == step.AddressesToo && r.separable() && !r.Of(r.At.Node).CountsPasses()
}

// assumedDepth is where an uncounted translation is taken to be when it is handed over. If it fails
// within the levels that are left, the graph follows it again from its start.
const assumedDepth = step.MaxUncounted + 1

// handsOver reports whether t's packets, which do nothing after a table, take a step of their own there.
func (r *Pipeline) handsOver(t *step.Thread, from, to frame) bool {
	if deeper := to.depth - r.At.Resume.Depth; r.uncounted() && deeper > 0 {
		return deeper == 1
	}
	return to.table < from.table || r.merges(t, to.table)
}

// liveFor returns the bits of t's packets that matter from a table on.
func (r *Pipeline) liveFor(t *step.Thread, table uint8) (live flow.Header) {
	known := r.Of(r.At.Node)
	if known.Rewritten.Get(flow.EthType).IsZero() && !r.Sets.Meets(t.Set, r.Holding(t, flow.IPTTL)) {
		live = known.NonIP.Live(table)
	} else {
		live = known.Liveness.Live(table)
	}
	// The frame and the mark outlast the pipeline, and a step knows its input port.
	for word := range flow.TunnelWord {
		live[word] = symbolic.Whole
	}
	live[flow.MarkWord], live[flow.PipelineWord] = symbolic.Whole, symbolic.Whole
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

// varied returns those of the live bits that are to be variables between steps.
func (r *Pipeline) varied(live *flow.Header) (varied flow.Header) {
	first := 0
	switch r.Generalises {
	case step.Nothing:
		return varied
	case step.OnlyRegisters:
		first = flow.PipelineWord
	}
	all := &r.Of(r.At.Node).Varied
	for word := first; word < flow.AnswerWord; word++ {
		varied[word] = all[word] & live[word]
	}
	return varied
}

// merges reports whether t's packets would have a more general shape if they were handed over at a
// table: they hold something that is never read again, or a constant that others differ in.
func (r *Pipeline) merges(t *step.Thread, table uint8) bool {
	live := r.liveFor(t, table)
	for word := flow.TunnelWord; word < flow.ActsetOutput.Span().Start/64; word++ {
		if (t.Packet.Value[word]|t.Packet.Free[word])&^live[word] != 0 {
			return true
		}
	}
	for word, bits := range r.varied(&live) {
		if bits&^t.Packet.Free[word]&t.Packet.Value[word]&^r.At.Packet.Value[word] != 0 {
			return true
		}
	}
	return false
}

// handOver sends t's packets to a step of their own, which many others may lead to as well.
func (r *Pipeline) handOver(t *step.Thread, to step.Resume) {
	to.Active, to.By = true, t.By
	r.ReadInPort = true
	x, packet := step.Exit{Out: flow.PortAny}, t.Packet
	if !r.Concrete && !r.Of(r.At.Node).CopiesInteract && to.ActionSet == nil {
		live := r.liveFor(t, to.Table)
		packet = r.ShapeArena.CopyOf(packet)
		if packet.KeepOnly(&live, flow.TunnelWord, flow.AnswerWord); r.Generalises == step.AddressesToo {
			x.Assigns = r.normalise(packet, &live)
		} else {
			x.Assigns = packet.Generalise(r.Sets, new(r.varied(&live)))
		}
	}
	if !r.uncounted() {
		to.Inline = !r.Concrete && r.Generalises == step.AddressesToo
	} else if x.Nests, to.Passes = !to.SameTranslation || to.Depth > r.At.Resume.Depth, 0; to.SameTranslation {
		to.Depth = assumedDepth
	}
	x.Next = step.Place{Node: r.At.Node, Port: uint32(packet.Value.Get(flow.InPort).Lo), Packet: r.KeepShape(packet), Resume: to}
	r.AddExit(t, x)
}

// normalise makes variables of all the live bits of a packet that can be, and of its input port.
func (r *Pipeline) normalise(packet *symbolic.Shape, live *flow.Header) symbolic.Assignment {
	known := r.Of(r.At.Node)
	var loose flow.Header
	for word := range flow.AnswerWord {
		loose[word] = known.Variable[word] & r.Rewritten[word] & live[word]
	}
	if ttl, constant := packet.Constant(flow.IPTTL.Span()); constant && ttl.Lo > step.UsualTTL {
		loose.Set(flow.IPTTL, symbolic.AllBits)
	}
	port, constant := packet.Constant(flow.InPort.Span())
	if !constant || port.Lo == facts.AnyEntry || facts.IsReserved(uint32(port.Lo)) || known.CopiesInPort {
		return packet.Normalise(r.Sets, &loose)
	}
	loose.Set(flow.InPort, symbolic.AllBits)
	assigns := packet.Normalise(r.Sets, &loose)
	packet.Set(flow.InPort, flow.Uint(facts.AnyEntry))
	return assigns
}
