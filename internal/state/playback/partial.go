package playback

import (
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// qualify tells a switch, which has just loaded a dump, what that dump lacks.
func (p *Player) qualify(n *model.Node, d *payload.SwitchDump) {
	if d.Partial == nil && !d.OpenFlow10 {
		return
	}
	p.changed(n.Configure(func(c *model.SwitchConfig) {
		if c.OpenFlow10 = d.OpenFlow10; d.Partial == nil {
			return
		}
		c.GroupsUnknown, c.Partial = c.GroupsUnknown || d.Partial.Groups, d.Partial.Reason
		for table := range c.Incomplete {
			c.Incomplete[table] = c.Partial != "" && !slices.Contains(d.Partial.Whole, table)
		}
	}))
	if n.Switch.Config.Partial != "" { // what it lacks is no drift
		p.step.Compared = slices.DeleteFunc(p.step.Compared, func(other *model.Node) bool { return other == n })
	}
}

func partialOf(c *model.SwitchConfig) *payload.Partial {
	if c.Partial == "" {
		return nil
	}
	partial := &payload.Partial{Reason: c.Partial}
	for table, incomplete := range c.Incomplete {
		if !incomplete {
			partial.Whole = append(partial.Whole, table)
		}
	}
	return partial
}

// A Handshake is what a recording shows of whether a switch was empty when it first connected. One
// in secure mode keeps its flows from one connection to the next.
type Handshake struct {
	// TakenForEmpty is when it connected. It is zero once a dump, a wipe or HeldRules has settled the matter.
	TakenForEmpty time.Time
	// Told says that it was sent something that can make it hand over a packet.
	Told bool
	// HeldRules, if not zero, is the event that shows a rule from before the handshake.
	HeldRules uint64
}

func (h *Handshake) whyNotEmpty() string {
	return fmt.Sprintf("event %d shows that it held flows before it connected, and no dump has listed them", h.HeldRules)
}

// testEmptiness looks in a switch's message for a rule that is older than the connection.
func (f *nodeFacts) testEmptiness(e *store.Event) {
	kind := openflow.TypeOf(e.Data)
	if f.TakenForEmpty.IsZero() || kind != openflow.TypeFlowRemoved && kind != openflow.TypeFlowStatsReply && (kind != openflow.TypePacketIn || f.Told) {
		return
	}
	older := func(s openflow.FlowStats) bool {
		return !f.Told && s.Duration > e.Time.Sub(f.TakenForEmpty) || s.Duration > e.Time.Sub(f.TakenForEmpty)+raceTime
	}
	held := false
	message, _ := openflow.Decode(e.Data) // one that does not decode has no Body
	switch m := message.Body.(type) {
	case *openflow.FlowRemoved:
		held = older(m.FlowStats)
	case *openflow.FlowStatsReply:
		held = slices.ContainsFunc(m.Flows, older)
	case *openflow.PacketIn:
		held = m.Reason == openflow.PacketInAction
	}
	if held {
		f.MidStream, f.HeldRules, f.TakenForEmpty = true, e.ID, time.Time{}
	}
}

// asksController reports whether a packet-out may bring its packet straight back.
func asksController(packetOut []byte) bool {
	message, _ := openflow.Decode(packetOut) // one that does not decode has no Body
	out, ok := message.Body.(*openflow.PacketOut)
	return ok && slices.ContainsFunc(out.Actions, func(a flow.Action) bool {
		output, plain := a.(flow.Output)
		return !plain || output.Port == flow.PortController
	})
}
