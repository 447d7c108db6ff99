package ovs

import (
	"github.com/med/med/internal/engine/conntrack"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// ports sends packets out of the ports of a switch: plain ones, patch ports, tunnels and NORMAL.
type ports struct {
	*step.Run
	ct       conntrack.Tracker
	rewriter rewriter
}

func inPort(t *step.Thread) uint32 { return uint32(t.Packet.Value.Get(flow.InPort).Lo) }

// output sends a copy of t's packets to a port, reserved or not, and keeps t.
func (r *Pipeline) output(t *step.Thread, port uint32, at frame) {
	r.Depth = at.depth
	switch port {
	case flow.PortTable:
		at.last = false
		r.enterTable(t, t.Packet, 0, at, true)
		return
	case flow.PortController:
		r.ports.toController(t, step.End{Why: step.SentToController})
	case flow.PortInPort:
		r.ports.eachInPort(t, r.ports.sendBack)
		return
	case flow.PortNormal:
		defer r.MarkFlooded(len(r.Exits))
		r.ports.normal(t)
		return
	case flow.PortFlood, flow.PortAll:
		defer r.MarkFlooded(len(r.Exits))
		r.ports.flood(t, port == flow.PortAll)
	case flow.PortAny, flow.PortUnset:
	default:
		r.ports.send(t, port, true)
	}
	r.Keep(t)
}

// eachInPort calls do with t's packets, for each port that they may have come in by. do keeps them.
func (r *ports) eachInPort(t *step.Thread, do func(*step.Thread)) {
	r.ReadInPort = true
	if inPort(t) != facts.AnyEntry {
		do(t)
		return
	}
	r.Reads.AllPorts = true
	for _, port := range r.Of(r.At.Node).Ports {
		var entered *step.Thread
		if entered, t = r.Split(t, facts.EnteredAt(r.Sets, port)); entered != nil {
			base := len(r.Threads)
			r.SetField(entered, flow.InPort, flow.Uint(uint64(port)))
			do(entered)
			for _, kept := range r.Threads[base:] {
				r.SetField(kept, flow.InPort, flow.Uint(facts.AnyEntry))
			}
		}
	}
	if t != nil { // no packet comes in by a port that the switch lacks
		r.Keep(t)
	}
}

// sendBack sends a copy of t's packets out of their input port, and keeps t.
func (r *ports) sendBack(t *step.Thread) {
	if back := inPort(t); facts.IsReserved(back) {
		t.End = step.End{Why: step.MissingPort, Number: back}
	} else {
		r.send(t, back, false)
	}
	r.Keep(t)
}

// outputTruncated is output for the few kinds of port that take a part of a packet.
func (r *ports) outputTruncated(t *step.Thread, port uint32) {
	r.Reads.Ports = append(r.Reads.Ports, port)
	if facts.IsReserved(port) || facts.IsPatch(r.At.Node.Ports[port]) {
		t.End = step.End{Why: step.NotForwarded, Name: "port " + flow.PortID(port) + " takes no truncated packets"}
	} else {
		r.send(t, port, true)
	}
	r.Keep(t)
}

func (r *ports) toController(t *step.Thread, end step.End) {
	r.MarkSent(t)
	r.onWire(t, func(t *step.Thread) { r.Finish(t, end) })
}

// floods reports whether a flood includes a port.
func floods(node *model.Node, number uint32, all bool) bool {
	port := node.Ports[number]
	return facts.PortLive(node, number) && (port == nil || port.Config&flow.NoForward == 0 &&
		!facts.Blocked(port) && port.Interface.NoPeer == "" && (all || port.Config&flow.NoFlood == 0 && !port.Interface.NoFlood))
}

func (r *ports) flood(t *step.Thread, all bool) {
	r.Reads.AllPorts = true
	t.End = step.End{Why: step.NotForwarded, Name: "there is no other port to flood to"}
	for _, port := range r.Of(r.At.Node).Ports {
		if r.noteListening(r.At.Node.Ports[port]); floods(r.At.Node, port, all) {
			r.send(t, port, true)
		}
	}
}

// outputField sends to the port that a field names, which for a set of packets may be any.
func (r *Pipeline) outputField(t *step.Thread, src flow.Slice, at frame) {
	number := r.rewriter.load(t, src)
	if number.Free.IsZero() {
		if number.Value.Shr(16).IsZero() {
			r.output(t, flow.WidenPort(uint16(number.Value.Lo)), at)
		} else {
			t.End = step.End{Why: step.MissingPort, Number: uint32(number.Value.Lo)}
			r.Keep(t)
		}
		return
	}
	r.Reads.AllPorts = true
	reserved := []uint32{flow.PortInPort, flow.PortTable, flow.PortNormal, flow.PortFlood, flow.PortAll, flow.PortController}
	for _, port := range append(reserved, r.Of(r.At.Node).Ports...) {
		if src.Bits < 16 && uint16(port)>>src.Bits != 0 {
			continue
		}
		var named *step.Thread
		if named, t = r.Split(t, t.Packet.Having(r.Sets, src.Span(), flow.Uint(uint64(uint16(port))))); named != nil {
			r.output(named, port, at)
		}
		if t == nil {
			return
		}
	}
	t.End = step.End{Why: step.NotForwarded, Name: "the field " + src.Field.String() + " names no known port"}
	r.Keep(t)
}

// send puts a copy of t's packets on a port. With guard, that must not be the input port.
func (r *ports) send(t *step.Thread, number uint32, guard bool) {
	again := guard && t.Sent && t.SentTo == number
	if sole := guard && !t.Sent; !again {
		if r.MarkSent(t); sole {
			t.SentTo = number
		}
	}
	if node := r.At.Node; guard && r.fromAnyPort(t) && (node.Wires[number] != nil || facts.IsTunnel(node.Ports[number])) {
		// The caller of the step takes only edge ports for input ports.
		var back *step.Thread
		if back, t = r.Split(r.Fork(t, t.Set), facts.EnteredAt(r.Sets, number)); back != nil {
			r.SetField(back, flow.InPort, flow.Uint(uint64(number)))
			r.sendCopy(back, number, guard, again)
		}
	}
	if t != nil {
		r.sendCopy(t, number, guard, again)
	}
}

// fromAnyPort reports whether t's input port is a variable that may name a link too.
func (r *ports) fromAnyPort(t *step.Thread) bool {
	return r.At.Resume.Active && r.Generalises == step.AddressesToo && inPort(t) == facts.AnyEntry
}

// sendCopy is the rest of send. again says that a copy has gone to the port before.
func (r *ports) sendCopy(t *step.Thread, number uint32, guard, again bool) {
	first := len(r.Exits)
	r.transmit(t, number)
	notFrom := number
	if t.InPortWritten && inPort(t) != facts.AnyEntry {
		guard, notFrom = guard && inPort(t) == number, step.FromNoPort
	}
	if !guard || number == 0 {
		return
	}
	for i, x := range r.Exits[first:] {
		if x.NotFrom = notFrom; x.Next.Packet == nil {
			x.Next.Packet = r.Leaving(t, step.KeepFrame)
		}
		if i == 0 && !again {
			x.Alone = t.Set
		}
	}
}

// transmit is output to one port, with no regard to where the packets came in.
func (r *ports) transmit(t *step.Thread, number uint32) {
	port := r.At.Node.Ports[number]
	r.Reads.Ports = append(r.Reads.Ports, number)
	if port != nil && port.Interface.Protected {
		var barred *step.Thread
		if barred, t = r.Split(r.Fork(t, t.Set), r.comingFrom(t, func(in *model.Port) bool { return in.Interface.Protected })); barred != nil {
			r.Finish(barred, step.End{Why: step.NotForwarded, Name: "both the input and the output port are protected"})
		}
	}
	if t == nil {
		return
	}
	if r.leave(t, number, port); port != nil && port.Interface.MirrorOut != "" {
		r.mirror(t)
	}
}

func (r *ports) leave(t *step.Thread, number uint32, port *model.Port) {
	node := r.At.Node
	wire, noPeer := node.Wires[number], facts.WhyNoPeer(node, port)
	switch {
	case number == flow.PortLocal:
		r.onWire(t, func(t *step.Thread) { r.toLocal(t, port, wire) })
	case port == nil && node.Status.PortsListed:
		r.Finish(t, step.End{Why: step.MissingPort, Number: number})
	case port != nil && port.Dead:
		r.Finish(t, step.End{Why: step.DeadPort, Number: number})
	case port != nil && (port.Config&flow.NoForward != 0 || facts.Blocked(port)):
		r.noteListening(port)
		r.Finish(t, step.End{Why: step.NotForwarded, Name: "the output port is blocked or set to no-forward"})
	case noPeer != "":
		r.Finish(t, step.End{Why: step.NoPeer, Number: number, Name: noPeer})
	case wire == nil && facts.IsTunnel(port):
		r.onWire(t, func(t *step.Thread) { r.tunnel(t, port) })
	case wire == nil:
		if facts.IsPatch(port) {
			r.Assume(node, step.PatchLeaves, "")
		}
		r.onWire(t, func(t *step.Thread) { r.Deliver(t, number) })
	case facts.IsPatch(port):
		r.CrossAll(r.ct.Translated(t), number, wire.Peers)
	default:
		r.onWire(t, func(t *step.Thread) { r.CrossAll(t, number, wire.Peers) })
	}
}

// toLocal delivers t's packets to the switch's own machine. Where that is a router of the source,
// the IP packets that are addressed to it go on there.
func (r *ports) toLocal(t *step.Thread, port *model.Port, wire *model.Wire) {
	if port != nil && wire != nil && !port.Dead {
		addressed := t.Packet.Having(r.Sets, flow.EthDst.Span(), flow.FromBytes(port.MAC[:]))
		var routed *step.Thread
		if routed, t = r.Split(t, r.Sets.And(addressed, r.Holding(t, flow.IPTTL))); routed != nil {
			r.CrossAll(routed, flow.PortLocal, wire.Peers)
		}
	}
	if t != nil {
		r.Finish(t, step.End{Why: step.LocalPort}).Out = flow.PortLocal
	}
}

// onWire calls do with t's packets as a port sends them. do may change its thread.
func (r *ports) onWire(t *step.Thread, do func(*step.Thread)) {
	t = r.ct.Translated(t)
	if t = r.Fork(t, t.Set); t.Packet.Shallow { // the next switch reads the frame anew
		r.Mutable(t, 0).Shallow = false
	}
	r.rewriter.withCleanTags(t, 0, do)
}

// noteListening notes that a port is taken to be blocked only because it shows no state.
func (r *ports) noteListening(port *model.Port) {
	if port != nil && port.Listening && port.Interface.STP == "" && facts.Blocked(port) {
		r.Assume(r.At.Node, step.PortListens, "")
	}
}
