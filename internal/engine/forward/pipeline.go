package forward

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// Open vSwitch's limits on the translation of one packet. Past one, it drops every copy.
const (
	maxDepth     = 64 // groups, and resubmits to the same or an earlier table
	maxResubmits = 4096
	// maxPasses ends a packet that keeps returning from the connection tracker. Datapaths end it
	// sooner, each at a number of its own.
	maxPasses = 32
)

// A frame is where in a pipeline an action list runs.
type frame struct {
	table, depth uint8
	// last says that nothing is done with the packet after this list.
	last bool
}

// pipeline runs t through a switch's tables and then its action set.
func (r *run) pipeline(t *thread, actions []flow.Action) {
	from := r.at.resume
	if from.active {
		t.entered, t.by, t.stack, t.actionSet, t.inPortWritten = nil, from.by, from.stack, from.actionSet, true
	} else {
		r.set(t, flow.InPort, flow.Uint(uint64(r.at.port)))
		r.set(t, flow.InPhyPort, flow.Uint(uint64(r.at.port)))
		r.set(t, flow.ActsetOutput, flow.Uint(flow.PortUnset))
	}
	if actions != nil {
		t.end = End{Why: DropRule}
		r.apply(t, actions, frame{})
	} else if from.depth <= maxDepth || !r.exhausted(t, frame{depth: from.depth}) {
		r.runTable(t, t.packet, frame{table: from.table, depth: from.depth, last: r.separable()}, !from.resubmitted)
	}
	r.runActionSets(0, frame{table: from.table, depth: from.depth})
	r.endCopy(0, 0)
	if r.aborted != bdd.Empty && !r.behindPatch() {
		r.exits = slices.DeleteFunc(r.exits, func(x *Exit) bool {
			if x.Why != Exhausted {
				x.When, x.alone = r.Sets.Minus(x.When, r.aborted), r.Sets.Minus(x.alone, r.aborted)
			}
			return x.When == bdd.Empty
		})
	}
}

// behindPatch reports whether the step goes on with a translation that another bridge began. A
// failure there takes back none of the copies that were sent before it.
func (r *run) behindPatch() bool {
	r.readInPort = true
	return !r.at.resume.active && isPatch(r.at.node.Ports[r.at.port])
}

// runActionSets runs and empties the action sets of the threads from base up. Whatever its manual
// says, Open vSwitch runs none after an exit.
func (r *run) runActionSets(base int, at frame) {
	at.last = false
	r.each(base, func(t *thread) {
		if set := t.actionSet; set != nil {
			t.actionSet = nil
			r.apply(t, inSetOrder(set.oldestFirst(nil)), at)
		} else {
			r.keep(t)
		}
	})
}

// endCopy ends a copy of the packet, whose threads lie from base up and whose exits from firstExit.
func (r *run) endCopy(base, firstExit int) {
	for _, x := range r.exits[firstExit:] {
		if !x.ended {
			x.alone, x.ended = r.Sets.Minus(x.alone, r.multiple), true
		}
	}
	for _, t := range r.threads[base:] {
		if !t.sent {
			t.end.Excused = t.packet.guessed
			r.finish(t, t.end)
		}
	}
}

// abort fails the translation of t's packets.
func (r *run) abort(t *thread, limit string) {
	if r.at.resume.continued {
		put(&r.recursive, r.at.node, true)
	}
	if t.set = r.Sets.Minus(t.set, r.aborted); t.set != bdd.Empty {
		r.aborted = r.Sets.Or(r.aborted, t.set)
		r.finish(t, End{Why: Exhausted, Name: limit})
	}
}

// giveUp ends t's packets at something that the model cannot follow.
func (r *run) giveUp(t *thread, end End) {
	r.markSent(t)
	r.finish(t, end)
	t.skips = skipCopy
	r.keep(t)
}

// apply performs actions on t, and keeps the threads that come of it.
func (r *run) apply(t *thread, actions []flow.Action, at frame) {
	base := len(r.threads)
	r.keep(t)
	for i, action := range actions {
		if !r.concrete && len(r.threads) > base+1 && steers(action) {
			r.merge(base)
		}
		here := at
		here.last = at.last && i == len(actions)-1
		r.each(base, func(t *thread) {
			if r.performed++; r.performed > maxActions {
				return
			}
			if t.skips != skipNothing {
				r.keep(t)
			} else if check, ok := action.(flow.CheckPacketLarger); ok {
				r.checkLength(t, check, actions[i+1:], at)
			} else {
				r.perform(t, action, here)
			}
		})
	}
	for _, t := range r.threads[base:] {
		if t.skips == skipList {
			t.skips = skipNothing
		}
	}
}

// steers reports whether an action leads to other rules.
func steers(action flow.Action) bool {
	switch a := action.(type) {
	case flow.Resubmit, flow.GotoTable, flow.ToGroup:
		return true
	case flow.Clone:
		return slices.ContainsFunc(a.Actions, steers)
	}
	return false
}

func (r *run) perform(t *thread, action flow.Action, at frame) {
	switch a := action.(type) {
	case flow.Output:
		r.output(t, a.Port, at)
	case flow.Enqueue:
		r.output(t, a.Port, at)
	case flow.OutputTruncated:
		r.outputTruncated(t, a.Port)
	case flow.OutputField:
		r.outputField(t, a.Src, at)
	case flow.Controller:
		r.toController(t, End{Why: SentToController})
		if a.Pause {
			t.skips = skipCopy
		}
		r.keep(t)
	case flow.ToGroup:
		r.group(t, a.ID, at)
	case flow.Bundle:
		r.bundle(t, a, at)
	case flow.GotoTable:
		r.enterTable(t, t.packet, a.Table, at, true)
	case flow.Resubmit:
		r.resubmit(t, a, at)
	case flow.Clone:
		r.onCopy(t, a.Actions, at, asClone)
	case flow.CT:
		r.track(t, a)
	case flow.Opaque:
		r.giveUp(t, End{Why: NotModelled, Name: "the action " + a.Name})
	default:
		if r.control(t, action) {
			r.keep(t)
		} else {
			r.rewrite(t, action)
		}
	}
}

// control performs an action that neither sends nor rewrites the frame, if it is one.
func (r *run) control(t *thread, action flow.Action) bool {
	switch a := action.(type) {
	case flow.Exit:
		t.skips = skipAll
	case flow.ClearActions:
		t.actionSet = nil
		r.set(t, flow.ActsetOutput, flow.Uint(flow.PortUnset))
	case flow.WriteActions:
		for _, written := range a.Actions {
			t.actionSet = t.actionSet.with(written)
		}
		r.set(t, flow.ActsetOutput, flow.Uint(uint64(actionSetOutput(t.actionSet))))
	case flow.WriteMetadata:
		r.write(t, flow.Metadata.Span(), bitString{value: flow.Uint(a.Value)}, flow.Uint(a.Mask))
	case flow.CTClear:
		r.untrack(t)
	case flow.ToMeter:
		r.assume(r.at.node, MeterPasses, "")
	case flow.Learn:
		r.assume(r.at.node, LearnIgnored, "")
		if a.Result.Field != flow.NoField {
			r.write(t, a.Result.Span(), bitString{value: flow.Uint(1)}, allBits)
		}
	case flow.SetQueue, flow.PopQueue, flow.Note, flow.FinTimeout, flow.Sample, flow.Conjunction:
	default:
		return false
	}
	return true
}

func (r *run) resubmit(t *thread, a flow.Resubmit, at frame) {
	if a.Table == flow.TableAll {
		a.Table = at.table
	}
	if a.Port == flow.PortInPort && !a.CT {
		r.enterTable(t, t.packet, a.Table, at, false)
		return
	}
	at.last = false
	lookup := func(t *thread) {
		key := r.shapeArena.copyOf(t.packet)
		if a.Port != flow.PortInPort {
			key.set(flow.InPort, flow.Uint(uint64(a.Port)))
		}
		if a.CT {
			useOriginalTuple(key)
		}
		r.enterTable(t, key, a.Table, at, false)
	}
	if a.CT {
		r.where(t, r.Sets.Minus(t.packet.meeting(r.Sets, trackedAndValid.Terms), t.packet.having(r.Sets, flow.CTState.Span(), flow.Value{})), lookup)
	} else {
		lookup(t)
	}
}

// exhausted aborts t if it may enter no further table or group.
func (r *run) exhausted(t *thread, at frame) bool {
	switch {
	case at.depth >= maxDepth:
		r.abort(t, fmt.Sprint(maxDepth, " nested resubmits and groups"))
	case t.resubmits >= maxResubmits:
		r.abort(t, fmt.Sprint(maxResubmits, " resubmits"))
	default:
		return false
	}
	return true
}

// enterTable goes from one table to another, within Open vSwitch's limits.
func (r *run) enterTable(t *thread, key *shape, table uint8, at frame, honourMiss bool) {
	if r.exhausted(t, at) {
		return
	}
	t.resubmits++
	next := frame{table: table, depth: at.depth, last: at.last}
	if table <= at.table {
		next.depth++
	}
	if at.last && t.unseen == nil && t.actionSet == nil && !t.sent && (table < at.table || r.forgets(t, table)) {
		r.markSent(t)
		r.handOver(t, resume{continued: true, resubmitted: !honourMiss, table: table, depth: next.depth, passes: r.at.resume.passes})
		r.keep(t)
		return
	}
	r.runTable(t, key, next, honourMiss)
}
