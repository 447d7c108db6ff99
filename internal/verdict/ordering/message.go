// Package ordering works out which states of a network are possible while messages are pending.
//
// A [Queue] holds the pending messages, and cuts the packets that they touch into slices. Few
// messages concern one slice, and a [Worlds] gives each node's states under them a few variables of
// a decision diagram, so that one forwarding graph answers for every order. A [Tracker] fills a
// Queue from a recording, and [Schedule] searches for rounds that are safe in every order.
//
// Between calls, a network is always in the state where every pending message has applied.
package ordering

import (
	"strings"
	"time"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// A Message is what a node applies all at once: an update, a bundle or a packet-out.
type Message struct {
	model.Origin
	Node *model.Node
	// Seq rises in the order that messages were sent.
	Seq int
	// Conn is the connection, and Epoch counts the barriers that were sent on it before.
	Conn  uint32
	Epoch int

	Updates []flow.Update
	Routing []routing.Update
	Port    *PortState
	Packet  *Packet
	// Written is a change file's line.
	Written string
	// Changes are what it did in the order that it was sent in.
	Changes []model.Change
	// Done is when it was known to have applied. It is zero until then.
	Done time.Time

	parts []*part
	sends *part // the Packet
	// quiet says that it takes part in no race with others that are quiet.
	quiet bool
	// revisit holds scopes to check again once it has applied.
	revisit []flow.Match
	gone    bool
}

// A PortState takes a port down, or brings it up.
type PortState struct {
	Number uint32
	Up     bool
	// Carrier says that the switch at the other end of the link notices.
	Carrier bool
}

// A Packet is what a packet-out puts into the network.
type Packet struct {
	InPort  uint32
	Header  flow.Header
	Actions []flow.Action // never nil
}

// Apply makes the message's updates in a network. The error is that of the first which is refused;
// the changes are those of the rest.
func (m *Message) Apply(net *model.Network) (changes []model.Change, refusal error) {
	node := net.Nodes[m.Node.Index]
	take := func(more []model.Change, err error) {
		if changes == nil {
			changes = more
		} else {
			changes = append(changes, more...)
		}
		if refusal == nil {
			refusal = err
		}
	}
	for _, update := range m.Updates {
		take(node.Apply(update, m.Origin))
	}
	for _, update := range m.Routing {
		take(node.ApplyRouting(update, m.Origin))
	}
	if p := m.Port; p != nil {
		take(node.SetPortUp(p.Number, p.Up, m.Origin))
		if p.Carrier {
			peer := node.Wires[p.Number].Peers[0]
			report := peer.Node.Ports[peer.Port].Port
			if report.State &^= flow.LinkDown; !p.Up {
				report.State |= flow.LinkDown
			}
			take(peer.Node.SetPort(report, m.Origin), nil)
		}
	}
	return changes, refusal
}

// String says what the message does. Of a bundle, it gives the first few updates.
func (m *Message) String() string {
	const most = 3
	if m.Written != "" {
		return m.Written
	}
	var texts []string
	for _, update := range m.Updates[:min(most, len(m.Updates))] {
		texts = append(texts, ofctl.FormatUpdate(update))
	}
	for _, update := range m.Routing[:min(most, len(m.Routing))] {
		texts = append(texts, iproute.FormatUpdate(update))
	}
	if len(m.Updates)+len(m.Routing) > most {
		texts = append(texts, "…")
	}
	if p := m.Packet; p != nil {
		texts = append(texts, "packet_out "+ofctl.FormatPacket(&p.Header, flow.PortID(p.InPort))+" actions="+ofctl.FormatActions(p.Actions))
	}
	return strings.Join(texts, "; ")
}

// A Precedence reports whether a must apply before b, which was sent later to the same node.
type Precedence func(a, b *Message) bool

// KeepsOrder is the Precedence of Open vSwitch, which applies one connection's messages in order.
func KeepsOrder(a, b *Message) bool { return a.Conn == b.Conn }

// Reorders is the Precedence of the OpenFlow specification, in which only a barrier orders.
func Reorders(a, b *Message) bool {
	return a.Conn == b.Conn && (a.Epoch < b.Epoch || a.Node.Router != nil)
}

// objectOf returns what a change adds, or else what it removes.
func objectOf(c model.Change) any {
	if c.New != nil {
		return c.New
	}
	return c.Old
}

// matchOf returns the packets of a rule or a route. Any other object may concern all, and so may a
// local route, whose address the neighbours' next hops lead to.
func matchOf(object any) (m flow.Match, ok bool) {
	switch o := object.(type) {
	case *model.Rule:
		return o.Match, true
	case *model.Route:
		if o.Type != routing.Local {
			return o.Match, true
		}
	}
	return m, false
}

// idOf returns the number by which rules and routes refer to a group or a nexthop object.
func idOf(object any) (id uint32, ok bool) {
	switch o := object.(type) {
	case *model.Group:
		return o.ID, true
	case *routing.Nexthop:
		return o.ID, true
	}
	return 0, false
}

// referred calls visit with each group or nexthop object that an object or an update leads to.
func referred(object any, visit func(id uint32)) {
	switch o := object.(type) {
	case []flow.Action:
		flow.Walk(o, func(action flow.Action) {
			if to, ok := action.(flow.ToGroup); ok {
				visit(to.ID)
			}
		})
	case []flow.Bucket:
		for _, bucket := range o {
			if referred(bucket.Actions, visit); bucket.WatchGroup != flow.GroupAny {
				visit(bucket.WatchGroup)
			}
		}
	case *model.Rule:
		referred(o.Actions, visit)
	case *flow.FlowMod:
		referred(o.Actions, visit)
	case *model.Group:
		referred(o.Buckets, visit)
	case *flow.GroupMod:
		referred(o.Buckets, visit)
	case *model.Route:
		if o.NexthopID != 0 {
			visit(o.NexthopID)
		}
	case *routing.Nexthop:
		for _, member := range o.Group {
			visit(member.ID)
		}
	}
}

// refers calls visit with each group or nexthop object that the message names or moves packets off.
func (m *Message) refers(visit func(id uint32)) {
	for _, c := range m.Changes {
		referred(c.Old, visit)
		referred(c.New, visit)
	}
	for _, update := range m.Updates {
		referred(update, visit)
	}
	if m.Packet != nil {
		referred(m.Packet.Actions, visit)
	}
}

// defines calls visit with each group or nexthop object that the message changes, or tries to.
func (m *Message) defines(visit func(id uint32)) {
	for _, c := range m.Changes {
		if id, ok := idOf(objectOf(c)); ok {
			visit(id)
		}
	}
	for _, update := range m.Updates {
		if mod, ok := update.(*flow.GroupMod); ok {
			visit(mod.ID)
		}
	}
}
