package ovs

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A copyKind says what outlasts a copy of a packet. Its header and registers never do.
type copyKind uint8

const (
	// asClone runs the action set at its end, and an exit in it holds for the original too.
	asClone copyKind = iota
	// asBucket shares the stack and the action set with the original, and keeps an exit to itself.
	asBucket
)

// A leftover is what a copy leaves to the original, for some of its packets.
type leftover struct {
	stack     *pool.List[symbolic.BitString]
	actionSet *pool.List[flow.Action]
	skips     step.Skip
	sent      bool
}

// onCopy performs actions on a copy of t's packets, and keeps t. A copy that meets other rules ends
// by itself, so that a path shows where it was dropped.
func (r *Pipeline) onCopy(t *step.Thread, actions []flow.Action, at frame, kind copyKind) {
	base, firstExit := len(r.Threads), len(r.Exits)
	child, apart := r.Fork(t, t.Set), slices.ContainsFunc(actions, steers)
	at.last = apart && t.ActionSet == nil && r.separable()
	if apart {
		r.MarkSent(t)
		defer func(multiple bdd.Set) { r.Multiple = multiple }(r.Multiple)
		r.Multiple, child.Sent, child.End = bdd.Empty, false, step.End{Why: step.DropRule, Number: uint32(at.table)}
	}
	r.apply(child, actions, at)
	if kind == asClone {
		r.runActionSets(base, at)
	}
	if apart {
		r.endCopy(base, firstExit)
	}
	r.inherit(t, base, kind)
}

// inherit replaces the threads of a copy, which lie from base up, by t with what they leave to it.
func (r *Pipeline) inherit(t *step.Thread, base int, kind copyKind) {
	type heir struct {
		leftover
		set bdd.Set
	}
	heirs := make([]heir, 0, 2)
	for _, child := range r.Threads[base:] {
		left := leftover{t.Stack, t.ActionSet, t.Skips, t.Sent || child.Sent}
		if kind == asBucket {
			left.stack, left.actionSet = child.Stack, child.ActionSet
		} else if child.Skips == step.SkipAll {
			left.skips = step.SkipAll
		}
		if !child.Sent && child.End.Outcome() == step.Blackhole {
			t.End = child.End
		}
		t.Resubmits = max(t.Resubmits, child.Resubmits)
		if i := slices.IndexFunc(heirs, func(h heir) bool { return h.leftover == left }); i >= 0 {
			heirs[i].set = r.Sets.Or(heirs[i].set, child.Set)
		} else {
			heirs = append(heirs, heir{left, child.Set})
		}
	}
	r.Threads = r.Threads[:base]
	for i, h := range heirs {
		u := t
		if i < len(heirs)-1 {
			u = r.Fork(t, h.set)
		}
		if len(heirs) > 1 {
			r.Remark(u, "choice %d of %d: what the choices within the copy left behind", i+1, len(heirs))
		}
		u.Set, u.Stack, u.ActionSet, u.Skips, u.Sent = h.set, h.stack, h.actionSet, h.skips, h.sent
		r.Keep(u)
	}
}

// checkLength performs check_pkt_larger and the rest of its list. Open vSwitch runs that rest as a
// clone for each answer, and the first, for the larger packet, uses the action set up.
func (r *Pipeline) checkLength(t *step.Thread, a flow.CheckPacketLarger, rest []flow.Action, at frame) {
	what := func(i int) string {
		return fmt.Sprintf("the packet is %s %d bytes", [...]string{"at most", "over"}[i], a.Length)
	}
	r.Choose(t, 2, what, func(t *step.Thread, larger int) {
		base, actionSet := len(r.Threads), t.ActionSet
		if larger == 0 {
			t.ActionSet = nil
		}
		shift := a.Dst.Offset
		answer := flow.SetField{Field: a.Dst.Field, Value: flow.Uint(uint64(larger)).Shl(shift), Mask: flow.Uint(1).Shl(shift)}
		r.onCopy(t, append([]flow.Action{answer}, rest...), at, asClone)
		for _, t := range r.Threads[base:] {
			t.ActionSet, t.Skips = actionSet, max(t.Skips, step.SkipList)
		}
	})
}
