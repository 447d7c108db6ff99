package debugger

import (
	"errors"
	"fmt"
	"slices"

	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
	"github.com/med/med/internal/ofctl"
	"github.com/med/med/internal/playback"
	"github.com/med/med/network"
	"github.com/med/med/replay"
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

// Trace returns every path of a packet that comes in at a node. The connection tracker takes it for
// new, unless the packet has the field ct_next, as in "ct_next=+trk+est".
func Trace(state *replay.State, node string, packet network.Packet) (Paths, error) {
	net := playback.NetworkOf(state)
	p, err := parseProbe(net, node, packet)
	if err != nil {
		return Paths{}, err
	}
	return p.trace(forward.NewEngine(forward.NewFacts(net)), state.Faults()), nil
}

// A probe is a packet at the port where it comes in.
type probe struct {
	at     model.End
	header flow.Header
	// actions, if not nil, are those of a packet-out.
	actions []flow.Action
}

func parseProbe(net *model.Network, name string, text network.Packet) (probe, error) {
	node, err := net.Node(name)
	if err != nil {
		return probe{}, err
	}
	packet, err := ofctl.ParsePacket(string(text))
	if err != nil {
		return probe{}, fmt.Errorf("packet %q: %w", text, err)
	}
	p := probe{at: model.End{Node: node}, header: packet.Header}
	if state := p.header.Get(flow.CTState); !state.IsZero() && p.header.Get(flow.CTNextState).IsZero() {
		return probe{}, errors.New("a packet comes in untracked: give the connection tracker's answer as ct_next or --ct-state, not as ct_state")
	}
	switch {
	case node.Router != nil && (packet.InPort == "" || packet.InPort == flow.PortID(forward.OwnPackets)):
		p.at.Port = forward.OwnPackets
	case packet.InPort == "":
		p.at.Port = flow.PortAny
	default:
		if p.at.Port, err = ofctl.ParsePort(packet.InPort, nil); err != nil || p.at.Port < flow.PortMax || node.Router != nil {
			p.at.Port, err = node.Port(packet.InPort)
		}
	}
	return p, err
}

// text returns the probe's packet as parseProbe reads it.
func (p *probe) text() network.Packet {
	port := p.at.Node.PortID(p.at.Port)
	if p.at.Port == flow.PortAny || p.at.Node.Router != nil && p.at.Port == forward.OwnPackets {
		port = ""
	}
	return network.Packet(ofctl.FormatPacket(&p.header, port))
}

func (p *probe) follow(engine *forward.Engine) []forward.Path {
	return engine.Trace(p.at, &p.header, p.actions)
}

func (p *probe) trace(engine *forward.Engine, faults []network.Fault) Paths {
	clear(engine.Assumed)
	paths := p.follow(engine)
	result := Paths{Paths: make([]Path, len(paths))}
	var visited []*model.Node
	for i := range paths {
		result.Paths[i] = describePath(&paths[i])
		for _, hop := range paths[i].Hops {
			if !slices.Contains(visited, hop.Node) {
				visited = append(visited, hop.Node)
			}
		}
	}
	result.Notes = append(assumptionNotes(engine.Assumed), portNotes(visited)...)
	result.Notes = append(result.Notes, faultNotes(faults, paths)...)
	if p.at.Port == flow.PortAny {
		result.Notes = append(result.Notes, "the packet has no in_port, so no rule for an input port matches it")
	}
	if net := engine.Network; lacksLinks(net) {
		result.Notes = append(result.Notes, "no link between the nodes is known, so every port is taken for an edge port; give --topology")
	}
	return result
}

func describePath(path *forward.Path) Path {
	ended := *path.Packet
	clear(ended[flow.PipelineWord:])
	described := Path{
		Outcome: Outcome(path.Outcome().String()),
		Reason:  path.Reason(path.Last().Node),
		Packet:  network.Packet(ofctl.FormatPacket(&ended, "")),
		Hops:    make([]Hop, len(path.Hops)),
	}
	for i, hop := range path.Hops {
		described.Hops[i] = describeHop(hop)
	}
	return described
}

func describeHop(hop forward.Hop) Hop {
	described := Hop{Node: hop.Node.Name, InPort: hop.Node.PortID(hop.In), Rules: []network.Rule{}}
	if hop.Out != flow.PortAny {
		described.OutPort = new(hop.Node.PortID(hop.Out))
	}
	for _, use := range hop.Uses() {
		if rule, ok := ruleOf(use); ok {
			described.Rules = append(described.Rules, rule)
		}
		if use.Rival != nil {
			use.Remark = "a tie: the switch may use this rule instead: " + use.Rival.Describe().Text
		}
		if use.Remark != "" {
			described.Remarks = append(described.Remarks, Remark{len(described.Rules), use.Remark})
		}
	}
	return described
}

func ruleOf(use forward.Use) (network.Rule, bool) {
	switch {
	case use.Rule != nil:
		return use.Rule.Describe(), true
	case use.Route != nil:
		return use.Route.Describe(), true
	}
	return network.Rule{}, false
}
