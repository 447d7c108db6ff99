package ovs

import (
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// runTable looks t's packets up as if they had the header key, and performs what each meets.
func (r *Pipeline) runTable(t *step.Thread, key *symbolic.Shape, at frame, honourMiss bool) {
	base := len(r.Tables.Claims)
	missed := t.Set
	if table := r.At.Node.Switch.Tables[at.table]; table != nil && table.Rules.Len() > 0 {
		r.ReadInPort = r.ReadInPort || table.InPortRules > 0
		if frag, ok := key.Constant(flow.IPFrag.Span()); ok && frag.Lo&flow.FragAny != 0 {
			// Open vSwitch looks every fragment up without its ports, so that all go one way.
			key = r.ShapeArena.CopyOf(key)
			key.Set(flow.TCPSrc, flow.Value{})
			key.Set(flow.TCPDst, flow.Value{})
		}
		if r.Steady && at.table > 0 {
			missed = r.Tables.Divide(table, at.table, key, t.Set)
		} else {
			missed = r.Tables.Match(table, key, t.Set, true)
			r.Tables.JoinClaims(base)
		}
	}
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
	}
	r.Keep(t)
}
