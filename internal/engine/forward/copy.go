package forward

import (
	"fmt"
	"slices"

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

// A legacy is what a copy leaves to the original, for some of its packets.
type legacy struct {
	stack     *list[bitString]
	actionSet *list[flow.Action]
	skips     skip
	sent      bool
}

// onCopy performs actions on a copy of t's packets, and keeps t. A copy that meets other rules ends
// by itself, so that a path shows where it was dropped.
func (r *run) onCopy(t *thread, actions []flow.Action, at frame, kind copyKind) {
	base, firstExit := len(r.threads), len(r.exits)
	child, apart := r.fork(t, t.set), slices.ContainsFunc(actions, steers)
	at.last = apart && t.actionSet == nil && r.separable()
	if apart {
		r.markSent(t)
		defer func(multiple bdd.Set) { r.multiple = multiple }(r.multiple)
		r.multiple, child.sent, child.end = bdd.Empty, false, End{Why: DropRule, Number: uint32(at.table)}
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
func (r *run) inherit(t *thread, base int, kind copyKind) {
	type heir struct {
		legacy
		set bdd.Set
	}
	heirs := make([]heir, 0, 2)
	for _, child := range r.threads[base:] {
		left := legacy{t.stack, t.actionSet, t.skips, t.sent || child.sent}
		if kind == asBucket {
			left.stack, left.actionSet = child.stack, child.actionSet
		} else if child.skips == skipAll {
			left.skips = skipAll
		}
		if !child.sent && child.end.Outcome() == Blackhole {
			t.end = child.end
		}
		t.resubmits = max(t.resubmits, child.resubmits)
		if i := slices.IndexFunc(heirs, func(h heir) bool { return h.legacy == left }); i >= 0 {
			heirs[i].set = r.Sets.Or(heirs[i].set, child.set)
		} else {
			heirs = append(heirs, heir{left, child.set})
		}
	}
	r.threads = r.threads[:base]
	for i, h := range heirs {
		u := t
		if i < len(heirs)-1 {
			u = r.fork(t, h.set)
		}
		if len(heirs) > 1 {
			r.remark(u, "choice %d of %d: what the choices within the copy left behind", i+1, len(heirs))
		}
		u.set, u.stack, u.actionSet, u.skips, u.sent = h.set, h.stack, h.actionSet, h.skips, h.sent
		r.keep(u)
	}
}

// checkLength performs check_pkt_larger and the rest of its list. Open vSwitch runs that rest as a
// clone for each answer, and the first, for the larger packet, uses the action set up.
func (r *run) checkLength(t *thread, a flow.CheckPacketLarger, rest []flow.Action, at frame) {
	what := func(i int) string {
		return fmt.Sprintf("the packet is %s %d bytes", [...]string{"at most", "over"}[i], a.Length)
	}
	r.choose(t, 2, what, func(t *thread, larger int) {
		base, actionSet := len(r.threads), t.actionSet
		if larger == 0 {
			t.actionSet = nil
		}
		shift := a.Dst.Offset
		answer := flow.SetField{Field: a.Dst.Field, Value: flow.Uint(uint64(larger)).Shl(shift), Mask: flow.Uint(1).Shl(shift)}
		r.onCopy(t, append([]flow.Action{answer}, rest...), at, asClone)
		for _, t := range r.threads[base:] {
			t.actionSet, t.skips = actionSet, max(t.skips, skipList)
		}
	})
}
