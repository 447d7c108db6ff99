// Package trace follows one packet, and puts its paths into words.
package trace

import (
	"errors"
	"slices"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/logical"
	"github.com/med/med/network"
)

// An Outcome is how a path ends.
type Outcome string

// The outcomes.
const (
	Delivered  Outcome = "delivered"  // left by an edge port, or reached a node itself
	Dropped    Outcome = "dropped"    // met a rule or route that drops it
	Blackhole  Outcome = "blackhole"  // lost otherwise: a table miss, a dead port, no route
	Loop       Outcome = "loop"       // came back to a node and port with the same header, TTL aside
	Controller Outcome = "controller" // sent to the controller
	Unknown    Outcome = "unknown"    // met something that the model cannot follow
)

// Paths is every way that one packet may go.
type Paths struct {
	Paths []Path   `json:"paths"`
	Notes []string `json:"notes"`
}

// A Path is the way of one copy of a packet, for one choice wherever there are several: a select
// group, an ECMP route, a tie between rules, a rule that may have expired.
type Path struct {
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason"`
	// Packet is the packet as it ended.
	Packet network.Packet `json:"packet"`
	// Hops is never empty. For a loop, it ends just before the packet is back.
	Hops []Hop `json:"hops"`
	// Logical is the same way in OVN's names, where the source has its databases.
	Logical []logical.Step `json:"logical,omitempty"`
}

// A Hop is a path's way through one node. Ports are ids, as in [network.Port].
type Hop struct {
	Node string `json:"node"`
	// InPort is "LOCAL" for a router's own packet.
	InPort string `json:"in_port"`
	// OutPort is nil where the packet did not leave.
	OutPort *string `json:"out_port"`
	// Rules are those that the packet met, in order.
	Rules []network.Rule `json:"rules"`
	// Remarks name the choices that the path stands for, and the like.
	Remarks []Remark `json:"remarks,omitempty"`
}

// A Remark is something that happened within a hop.
type Remark struct {
	// After is the number of the hop's rules that came before it.
	After int    `json:"after"`
	Text  string `json:"text"`
}

// Packet returns every path of a packet that comes in at a node. The connection tracker takes it for
// new, unless the packet has the field ct_next, as in "ct_next=+trk+est".
func Packet(state *playback.State, node string, packet network.Packet) (Paths, error) {
	net := state.Network()
	p, err := ParseProbe(net, node, packet)
	if err != nil {
		return Paths{}, err
	}
	return p.Trace(engine.New(facts.New(net)), state.Faults()), nil
}

// A Probe is a packet at the port where it comes in.
type Probe struct {
	At     model.End
	Header flow.Header
	// Actions, if not nil, are those of a packet-out.
	Actions []flow.Action
}

// ParseProbe reads a packet that comes in at a named node.
func ParseProbe(net *model.Network, name string, text network.Packet) (Probe, error) {
	node, err := net.Node(name)
	if err != nil {
		return Probe{}, err
	}
	packet, err := ofctl.ParsePacket(string(text))
	if err != nil {
		return Probe{}, err
	}
	p := Probe{At: model.End{Node: node}, Header: packet.Header}
	if state := p.Header.Get(flow.CTState); !state.IsZero() && p.Header.Get(flow.CTNextState).IsZero() {
		return Probe{}, errors.New("a packet comes in untracked: give the connection tracker's answer as ct_next or --ct-state, not as ct_state")
	}
	for _, src := range [...]flow.Field{flow.IPSrc, flow.IPv6Src} {
		if value, mask := packet.Given.Get(src); value.IsZero() && !mask.IsZero() {
			p.Header.Write(symbolic.ZeroSource, symbolic.AllBits, symbolic.AllBits)
		}
	}
	switch {
	case node.Router != nil && (packet.InPort == "" || packet.InPort == "lo" || packet.InPort == flow.PortID(facts.OwnPackets)):
		p.At.Port = facts.OwnPackets
	case packet.InPort == "":
		p.At.Port = flow.PortAny
	default:
		if p.At.Port, err = ofctl.ParsePort(packet.InPort, nil); err != nil || p.At.Port < flow.PortMax || node.Router != nil {
			p.At.Port, err = node.Port(packet.InPort)
		}
	}
	return p, err
}

// Text returns the probe's packet as parseProbe reads it.
func (p *Probe) Text() network.Packet {
	port := p.At.Node.PortID(p.At.Port)
	if p.At.Port == flow.PortAny || p.At.Node.Router != nil && p.At.Port == facts.OwnPackets {
		port = ""
	}
	return network.Packet(ofctl.FormatPacket(&p.Header, port))
}

// Follow returns the probe's paths as the engine gives them.
func (p *Probe) Follow(engine *engine.Engine) []engine.Path {
	return engine.Trace(p.At, &p.Header, p.Actions)
}

// Trace returns the probe's paths as users see them, with the faults that they meet.
func (p *Probe) Trace(engine *engine.Engine, faults []network.Fault) Paths {
	clear(engine.Assumed)
	paths := p.Follow(engine)
	result := Paths{Paths: make([]Path, len(paths))}
	var visited []*model.Node
	for i := range paths {
		result.Paths[i] = DescribePath(&paths[i])
		for _, hop := range paths[i].Hops {
			if !slices.Contains(visited, hop.Node) {
				visited = append(visited, hop.Node)
			}
		}
	}
	result.Notes = append(AssumptionNotes(engine.Assumed), PortNotes(visited)...)
	result.Notes = append(result.Notes, faultNotes(faults, paths)...)
	result.Notes = append(result.Notes, logical.Notes(engine.Network)...)
	if p.At.Port == flow.PortAny {
		result.Notes = append(result.Notes, "the packet has no in_port, so no rule for an input port matches it")
	}
	if net := engine.Network; LacksLinks(net) {
		result.Notes = append(result.Notes, "no link between the nodes is known, so every port is taken for an edge port; give --topology")
	}
	return result
}

// DescribePath returns a path as users see it.
func DescribePath(path *engine.Path) Path {
	ended := *path.Packet
	clear(ended[flow.PipelineWord:])
	described := Path{
		Outcome: Outcome(path.Outcome().String()),
		Reason:  path.Reason(path.Last().Node),
		Packet:  network.Packet(ofctl.FormatPacket(&ended, "")),
		Hops:    make([]Hop, len(path.Hops)),
		Logical: logical.Way(path),
	}
	for i, hop := range path.Hops {
		described.Hops[i] = DescribeHop(hop)
	}
	return described
}

// DescribeHop returns a hop as users see it.
func DescribeHop(hop engine.Hop) Hop {
	described := Hop{Node: hop.Node.Name, InPort: hop.Node.PortID(hop.In), Rules: []network.Rule{}}
	if hop.Out != flow.PortAny {
		described.OutPort = new(hop.Node.PortID(hop.Out))
	}
	for _, use := range hop.Uses() {
		if rule, ok := (Use{hop.Node, use}).describe(); ok {
			described.Rules = append(described.Rules, rule)
		}
		if use.Rival != nil {
			use.Remark = "a tie: the switch may use this rule instead: " + hop.Node.DescribeRule(use.Rival).Text
		}
		if use.Remark != "" {
			described.Remarks = append(described.Remarks, Remark{len(described.Rules), use.Remark})
		}
	}
	return described
}

// RuleOf returns the rule or route of a use, if it has one.
func RuleOf(use step.Use) (network.Rule, bool) {
	switch {
	case use.Rule != nil:
		return use.Rule.Describe(), true
	case use.Filter != nil:
		return use.Filter.Describe(), true
	case use.Route != nil:
		return use.Route.Describe(), true
	}
	return network.Rule{}, false
}
