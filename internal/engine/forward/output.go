package forward

import (
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

func inPort(t *thread) uint32 { return uint32(t.packet.value.Get(flow.InPort).Lo) }

// isReserved reports whether a number stands for something other than a port.
func isReserved(port uint32) bool { return port >= flow.PortUnset && port != flow.PortLocal }

func isPatch(port *model.Port) bool { return port != nil && port.Interface.Type == "patch" }

// portLive reports whether a port can carry packets. One that no list could have named is taken to.
func portLive(node *model.Node, number uint32) bool {
	if port := node.Ports[number]; port != nil {
		return !port.Dead
	}
	return !node.Status.PortsListed
}

// output sends a copy of t's packets to a port, reserved or not, and keeps t.
func (r *run) output(t *thread, port uint32, at frame) {
	r.depth = at.depth
	switch port {
	case flow.PortTable:
		at.last = false
		r.enterTable(t, t.packet, 0, at, true)
		return
	case flow.PortController:
		r.toController(t, End{Why: SentToController})
	case flow.PortInPort:
		r.readInPort = true
		if back := inPort(t); isReserved(back) {
			t.end = End{Why: MissingPort, Number: back}
		} else {
			r.send(t, back, false)
		}
	case flow.PortNormal:
		defer r.markFlooded(len(r.exits))
		r.normal(t)
		return
	case flow.PortFlood, flow.PortAll:
		defer r.markFlooded(len(r.exits))
		r.flood(t, port == flow.PortAll)
	case flow.PortAny, flow.PortUnset:
	default:
		r.send(t, port, true)
	}
	r.keep(t)
}

// outputTruncated is output for the few kinds of port that take a part of a packet.
func (r *run) outputTruncated(t *thread, port uint32) {
	if isReserved(port) || isPatch(r.at.node.Ports[port]) {
		t.end = End{Why: NotForwarded, Name: "port " + flow.PortID(port) + " takes no truncated packets"}
	} else {
		r.send(t, port, true)
	}
	r.keep(t)
}

func (r *run) markFlooded(first int) {
	for _, x := range r.exits[first:] {
		x.Steering = ByFlood
	}
}

func (r *run) toController(t *thread, end End) {
	r.markSent(t)
	r.onWire(t, func(t *thread) { r.finish(t, end) })
}

// floods reports whether a flood includes a port.
func floods(node *model.Node, number uint32, all bool) bool {
	port := node.Ports[number]
	return portLive(node, number) && (port == nil || port.Config&flow.NoForward == 0 &&
		port.State&flow.Blocked == 0 && (all || port.Config&flow.NoFlood == 0))
}

func (r *run) flood(t *thread, all bool) {
	t.end = End{Why: NotForwarded, Name: "there is no other port to flood to"}
	for _, port := range r.of(r.at.node).ports {
		if floods(r.at.node, port, all) {
			r.send(t, port, true)
		}
	}
}

// outputField sends to the port that a field names, which for a set of packets may be any.
func (r *run) outputField(t *thread, src flow.Slice, at frame) {
	number := r.load(t, src)
	if number.free.IsZero() {
		if number.value.Shr(16).IsZero() {
			r.output(t, flow.WidenPort(uint16(number.value.Lo)), at)
		} else {
			t.end = End{Why: MissingPort, Number: uint32(number.value.Lo)}
			r.keep(t)
		}
		return
	}
	reserved := []uint32{flow.PortInPort, flow.PortTable, flow.PortNormal, flow.PortFlood, flow.PortAll, flow.PortController}
	for _, port := range append(reserved, r.of(r.at.node).ports...) {
		if src.Bits < 16 && uint16(port)>>src.Bits != 0 {
			continue
		}
		var named *thread
		if named, t = r.split(t, t.packet.having(r.Sets, src.Span(), flow.Uint(uint64(uint16(port))))); named != nil {
			r.output(named, port, at)
		}
		if t == nil {
			return
		}
	}
	t.end = End{Why: NotForwarded, Name: "the field " + src.Field.String() + " names no known port"}
	r.keep(t)
}

// send puts a copy of t's packets on a port. With guard, that must not be the input port.
func (r *run) send(t *thread, number uint32, guard bool) {
	again := guard && t.sent && t.sentTo == number
	if sole := guard && !t.sent; !again {
		if r.markSent(t); sole {
			t.sentTo = number
		}
	}
	first := len(r.exits)
	r.transmit(t, number)
	notFrom := number
	if t.inPortWritten && inPort(t) != theEntry {
		guard, notFrom = guard && inPort(t) == number, fromNoPort
	}
	if !guard || number == 0 {
		return
	}
	for i, x := range r.exits[first:] {
		if x.notFrom = notFrom; x.next.packet == nil {
			x.next.packet = r.leaving(t, keepFrame)
		}
		if i == 0 && !again {
			x.alone = t.set
		}
	}
}

func (r *run) transmit(t *thread, number uint32) {
	node := r.at.node
	port, wire := node.Ports[number], node.Wires[number]
	switch {
	case number == flow.PortLocal:
		r.onWire(t, func(t *thread) { r.toLocal(t, port, wire) })
	case port == nil && node.Status.PortsListed:
		r.finish(t, End{Why: MissingPort, Number: number})
	case port != nil && port.Dead:
		r.finish(t, End{Why: DeadPort, Number: number})
	case port != nil && (port.Config&flow.NoForward != 0 || port.State&flow.Blocked != 0):
		r.finish(t, End{Why: NotForwarded, Name: "the output port is blocked or set to no-forward"})
	case wire == nil && isTunnel(port):
		r.onWire(t, func(t *thread) { r.tunnel(t, port) })
	case wire == nil:
		r.onWire(t, func(t *thread) { r.deliver(t, number) })
	case isPatch(port):
		r.crossAll(r.translated(t), number, wire.Peers)
	default:
		r.onWire(t, func(t *thread) { r.crossAll(t, number, wire.Peers) })
	}
}

// toLocal delivers t's packets to the switch's own machine. Where that is a router of the source,
// the IP packets that are addressed to it go on there.
func (r *run) toLocal(t *thread, port *model.Port, wire *model.Wire) {
	if port != nil && wire != nil && !port.Dead {
		addressed := t.packet.having(r.Sets, flow.EthDst.Span(), flow.FromBytes(port.MAC[:]))
		var routed *thread
		if routed, t = r.split(t, r.Sets.And(addressed, r.holding(t, flow.IPTTL))); routed != nil {
			r.crossAll(routed, flow.PortLocal, wire.Peers)
		}
	}
	if t != nil {
		r.finish(t, End{Why: LocalPort}).Out = flow.PortLocal
	}
}

// onWire calls do with t's packets as a port sends them. do may change its thread.
func (r *run) onWire(t *thread, do func(*thread)) {
	t = r.translated(t)
	r.withCleanTags(r.fork(t, t.set), 0, do)
}

// cross sends t's packets over a link. The packet's mark survives only a patch port.
func (r *run) cross(t *thread, out uint32, peer model.End) {
	next, keep := place{node: peer.Node, port: peer.Port}, keepFrame
	if isPatch(r.at.node.Ports[out]) {
		// The translation goes on there, one level deeper. Sets would need a vertex for each depth.
		if keep = keepMark; r.concrete {
			next.resume.depth = r.depth + 1
		}
	}
	next.packet = r.leaving(t, keep)
	r.exit(t, Exit{Out: out, next: next})
}

// deliver sends t's packets out of an edge port.
func (r *run) deliver(t *thread, out uint32) {
	at, astray := model.End{Node: r.at.node, Port: out}, bdd.Empty
	if len(r.hosts.at[at]) > 0 {
		astray = r.forHostsElsewhere(t.packet, at, t.by)
	}
	wrong, right := r.split(t, astray)
	if right != nil {
		r.finish(right, End{Why: EdgePort, Number: out}).Out = out
	}
	if wrong != nil {
		r.finish(wrong, End{Why: WrongHost, Number: out}).Out = out
	}
}
