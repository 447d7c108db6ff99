package ovs

import (
	"fmt"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// runTable looks t's packets up as if they had the header key, and performs what each meets.
func (r *Pipeline) runTable(t *step.Thread, key *symbolic.Shape, at frame, honourMiss bool) {
	config := r.At.Node.Switch.Config
	if config.Fragments == "drop" {
		t = r.dropFragments(t)
	}
	if t != nil && at.table == 0 {
		t = r.runHidden(t, key, at)
	}
	if t == nil {
		return
	}
	if config.Incomplete[at.table] {
		r.GiveUp(t, step.End{Why: step.NotDumped, Name: fmt.Sprintf("table %d may have other flows: %s", at.table, config.Partial)})
		return
	}
	base := len(r.Tables.Claims)
	missed := r.lookup(key, at.table, t.Set)
	for i, end := base, len(r.Tables.Claims); i < end; i++ {
		c, u := r.Tables.Claims[i], t
		if c.Set != t.Set {
			u = r.Fork(t, c.Set)
		}
		r.runRule(u, c, at)
	}
	r.Tables.Claims = r.Tables.Claims[:base]
	if missed != bdd.Empty {
		t.Set = missed
		r.miss(t, at, honourMiss)
	}
}

// lookupKey returns a header as rules see it.
func (r *Pipeline) lookupKey(key *symbolic.Shape, withInPort bool) *symbolic.Shape {
	if withInPort && key.Value.Get(flow.InPort).Lo == facts.AnyEntry {
		key = r.ShapeArena.CopyOf(key)
		key.Value.Set(flow.InPort, flow.Value{})
		key.Free.Set(flow.InPort, symbolic.AllBits)
	}
	if key.Shallow {
		key = r.ShapeArena.CopyOf(key)
		key.Set(flow.EthType, flow.Uint(ethVLAN))
	}
	if frag, ok := key.Constant(flow.IPFrag.Span()); ok && frag.Lo&flow.FragAny != 0 && r.At.Node.Switch.Config.Fragments != "nx-match" {
		// Open vSwitch looks every fragment up without its ports, so that all go one way.
		key = r.ShapeArena.CopyOf(key)
		key.Set(flow.TCPSrc, flow.Value{})
		key.Set(flow.TCPDst, flow.Value{})
	}
	return key
}

// lookup leaves the claims on some packets on their stack, and returns the packets that meet no rule.
func (r *Pipeline) lookup(key *symbolic.Shape, id uint8, packets bdd.Set) (missed bdd.Set) {
	readsInPort := r.Concrete // for one packet the facts would cost most
	if !readsInPort {
		matched := r.Of(r.At.Node).Matched[id]
		readsInPort = matched != nil && !matched.Get(flow.InPort).IsZero()
	}
	key, r.ReadInPort = r.lookupKey(key, readsInPort), r.ReadInPort || readsInPort
	flows := r.At.Node.Switch.Tables[id]
	switch {
	case r.Steady:
		return r.Tables.Divide(id, key, packets)
	case flows == nil:
		return packets
	}
	defer r.Tables.JoinClaims(len(r.Tables.Claims))
	return r.Tables.Match(flows, key, packets, true)
}

func (r *Pipeline) runRule(t *step.Thread, c table.Claim, at frame) {
	if r.Concrete {
		t.Trail = t.Trail.With(step.Use{Rule: c.Rule, Rival: c.Rival})
	}
	if opaque := c.Rule.Match.Opaque; len(opaque) > 0 {
		r.GiveUp(t, step.End{Why: step.NotModelled, Name: "the match field " + opaque[0].Name})
		return
	}
	t.By |= c.By
	t.End = step.End{Why: step.DropRule, Number: uint32(at.table)}
	if c.Rule.Priority == 0 {
		t.End.Why = step.DefaultDrop
	}
	if len(c.Rule.Actions) == 0 && r.At.Node.Switch.Config.OpenFlow10 {
		r.Assume(r.At.Node, step.DropIsWhole, "")
	}
	if r.Concrete && c.Rule.Older && !r.At.Node.Switch.Config.Inspected {
		r.rewriter.noteDumpedTags(t, c.Rule.Actions)
	}
	r.apply(t, c.Rule.Actions, at)
}

// miss handles packets that meet no rule. A resubmit ignores the table's configuration.
func (r *Pipeline) miss(t *step.Thread, at frame, honour bool) {
	node := r.At.Node
	t.End = step.End{Why: step.TableMiss, Number: uint32(at.table)}
	switch config := node.Switch.Config.Miss[at.table]; {
	case !honour:
	case config == flow.MissContinue && at.table < flow.TableAll-2:
		at.table++
		r.runTable(t, t.Packet, at, true)
		return
	case config == flow.MissController, config == flow.MissDefault && node.Status.MissToController:
		r.ports.toController(t, step.End{Why: step.MissToController, Number: uint32(at.table)})
	case config == flow.MissDefault && node.Switch.Config.MayAskOnMiss:
		if node.Switch.Config.Bridge.Versions != "old" {
			r.Assume(node, step.AsksOnMiss, "")
		}
		r.ports.toController(t, step.End{Why: step.MissToController, Number: uint32(at.table)})
	}
	r.Keep(t)
}
