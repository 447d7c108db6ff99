// Package ovs does with packets what Open vSwitch does.
package ovs

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/engine/conntrack"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// Open vSwitch's limits on the translation of one packet. Past one, it drops every copy.
const (
	maxDepth = 64 // groups, and resubmits to the same or an earlier table
	// maxPasses ends a packet that keeps returning from the connection tracker of the kernel's datapath.
	maxPasses = 32
)

// A frame is where in a pipeline an action list runs.
type frame struct {
	table, depth uint8
	// last says that nothing is done with the packet after this list.
	last bool
}

// A Pipeline runs packets through the tables and groups of a switch.
type Pipeline struct {
	*step.Run
	Tables   *table.Lookup
	ct       conntrack.Tracker
	rewriter rewriter
	ports    ports
}

// NewPipeline returns a pipeline that takes part in the steps of r.
func NewPipeline(r *step.Run) *Pipeline {
	ct := conntrack.Tracker{Run: r}
	edit := rewriter{r, ct}
	return &Pipeline{r, &table.Lookup{Run: r}, ct, edit, ports{r, ct, edit}}
}

// Forward runs t through a switch's tables and then its action set.
func (r *Pipeline) Forward(t *step.Thread, actions []flow.Action) {
	from := r.At.Resume
	if from.Active {
		t.Entered, t.By, t.Stack, t.ActionSet, t.InPortWritten = nil, from.By, from.Stack, from.ActionSet, true
	} else {
		r.SetField(t, flow.InPort, flow.Uint(uint64(r.At.Port)))
		r.SetField(t, flow.InPhyPort, flow.Uint(uint64(r.At.Port)))
		r.SetField(t, flow.ActsetOutput, flow.Uint(flow.PortUnset))
	}
	if actions != nil {
		t.End = step.End{Why: step.DropRule}
		r.apply(t, actions, frame{})
	} else if from.Depth <= maxDepth || !r.exhausted(t, frame{depth: from.Depth}) {
		start := func(t *step.Thread) {
			r.runTable(t, t.Packet, frame{table: from.Table, depth: from.Depth, last: r.separable()}, !from.Resubmitted)
		}
		if from.Active {
			start(t)
		} else {
			r.admit(t, start)
		}
	}
	r.runActionSets(0, frame{table: from.Table, depth: from.Depth})
	r.endCopy(0, 0)
	if r.Aborted != bdd.Empty && !r.behindPatch() {
		r.Exits = slices.DeleteFunc(r.Exits, func(x *step.Exit) bool {
			if x.Why != step.Exhausted {
				x.When, x.Alone = r.Sets.Minus(x.When, r.Aborted), r.Sets.Minus(x.Alone, r.Aborted)
			}
			return x.When == bdd.Empty
		})
	}
}

// behindPatch reports whether the step goes on with a translation that another bridge began. A
// failure there takes back none of the copies that were sent before it.
func (r *Pipeline) behindPatch() bool {
	r.ReadInPort = true
	return !r.At.Resume.Active && facts.IsPatch(r.At.Node.Ports[r.At.Port])
}

// runActionSets runs and empties the action sets of the threads from base up. Whatever its manual
// says, Open vSwitch runs none after an exit.
func (r *Pipeline) runActionSets(base int, at frame) {
	at.last = false
	r.Each(base, func(t *step.Thread) {
		if set := t.ActionSet; set != nil {
			t.ActionSet = nil
			r.apply(t, facts.InSetOrder(set.OldestFirst(nil)), at)
		} else {
			r.Keep(t)
		}
	})
}

// endCopy ends a copy of the packet, whose threads lie from base up and whose exits from firstExit.
func (r *Pipeline) endCopy(base, firstExit int) {
	for _, x := range r.Exits[firstExit:] {
		if !x.Ended {
			x.Alone, x.Ended = r.Sets.Minus(x.Alone, r.Multiple), true
		}
	}
	for _, t := range r.Threads[base:] {
		if !t.Sent {
			t.End.Excused = t.Packet.Guessed
			r.Finish(t, t.End)
		}
	}
}

// apply performs actions on t, and keeps the threads that come of it.
func (r *Pipeline) apply(t *step.Thread, actions []flow.Action, at frame) {
	base := len(r.Threads)
	r.Keep(t)
	flood := floodIn(t, actions)
	for i, action := range actions {
		if flood.left > 0 && steers(action) {
			r.beforeCopy(base, &flood)
		}
		if !r.Concrete && len(r.Threads) > base+1 && steers(action) {
			r.forgetDead(base, actions[i:], at)
			r.Merge(base)
		}
		here := at
		here.last = at.last && i == len(actions)-1 && flood.sent == bdd.Empty
		r.Each(base, func(t *step.Thread) {
			if r.Performed++; r.Performed > step.MaxActions {
				return
			}
			if t.Skips != step.SkipNothing {
				r.Keep(t)
			} else if check, ok := action.(flow.CheckPacketLarger); ok {
				r.checkLength(t, check, actions[i+1:], at)
			} else {
				r.perform(t, action, here)
			}
		})
	}
	r.afterFlood(base, &flood)
	for _, t := range r.Threads[base:] {
		if t.Skips == step.SkipList {
			t.Skips = step.SkipNothing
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

func (r *Pipeline) perform(t *step.Thread, action flow.Action, at frame) {
	switch a := action.(type) {
	case flow.Output:
		r.output(t, a.Port, at)
	case flow.Enqueue:
		r.output(t, a.Port, at)
	case flow.OutputTruncated:
		r.ports.outputTruncated(t, a.Port)
	case flow.OutputField:
		r.outputField(t, a.Src, at)
	case flow.Controller:
		r.ports.toController(t, step.Request(a.Pause, len(a.Userdata) > 0))
		if a.Pause {
			t.Skips = step.SkipCopy
		}
		r.Keep(t)
	case flow.ToGroup:
		r.group(t, a.ID, at)
	case flow.Bundle:
		r.bundle(t, a, at)
	case flow.GotoTable:
		r.enterTable(t, t.Packet, a.Table, at, true)
	case flow.Resubmit:
		r.resubmit(t, a, at)
	case flow.Clone:
		r.onCopy(t, a.Actions, at, asClone)
	case flow.CT:
		r.track(t, a)
	case flow.Opaque:
		r.GiveUp(t, step.End{Why: step.NotModelled, Name: "the action " + a.Name})
	default:
		if r.control(t, action) {
			r.Keep(t)
		} else {
			r.rewriter.rewrite(t, action)
		}
	}
}

// control performs an action that neither sends nor rewrites the frame, if it is one.
func (r *Pipeline) control(t *step.Thread, action flow.Action) bool {
	switch a := action.(type) {
	case flow.Exit:
		t.Skips = step.SkipAll
	case flow.ClearActions:
		t.ActionSet = nil
		r.SetField(t, flow.ActsetOutput, flow.Uint(flow.PortUnset))
	case flow.WriteActions:
		for _, written := range a.Actions {
			t.ActionSet = t.ActionSet.With(written)
		}
		r.SetField(t, flow.ActsetOutput, flow.Uint(uint64(actionSetOutput(t.ActionSet))))
	case flow.WriteMetadata:
		r.Write(t, flow.Metadata.Span(), symbolic.BitString{Value: flow.Uint(a.Value)}, flow.Uint(a.Mask))
	case flow.CTClear:
		r.ct.Untrack(t)
	case flow.ToMeter:
		r.Assume(r.At.Node, step.MeterPasses, "")
	case flow.Learn:
		r.Assume(r.At.Node, step.LearnIgnored, "")
		if a.Result.Field != flow.NoField {
			r.Write(t, a.Result.Span(), symbolic.BitString{Value: flow.Uint(1)}, symbolic.AllBits)
		}
	case flow.SetQueue, flow.PopQueue, flow.Note, flow.FinTimeout, flow.Sample, flow.Conjunction:
	default:
		return false
	}
	return true
}

func (r *Pipeline) resubmit(t *step.Thread, a flow.Resubmit, at frame) {
	if a.Table == flow.TableAll {
		a.Table = at.table
	}
	if a.Port == flow.PortInPort && !a.CT {
		r.enterTable(t, t.Packet, a.Table, at, false)
		return
	}
	at.last = false
	lookup := func(t *step.Thread) {
		key := r.ShapeArena.CopyOf(t.Packet)
		if a.Port != flow.PortInPort {
			key.Set(flow.InPort, flow.Uint(uint64(a.Port)))
		}
		if a.CT {
			conntrack.UseOriginalTuple(key)
		}
		r.enterTable(t, key, a.Table, at, false)
	}
	if a.CT {
		r.Where(t, r.Sets.Minus(t.Packet.Meeting(r.Sets, conntrack.TrackedAndValid.Terms), t.Packet.Having(r.Sets, flow.CTState.Span(), flow.Value{})), lookup)
	} else {
		lookup(t)
	}
}

// exhausted aborts t if it may enter no further table or group.
func (r *Pipeline) exhausted(t *step.Thread, at frame) bool {
	switch {
	case at.depth >= maxDepth:
		r.Abort(t, fmt.Sprint(maxDepth, " nested resubmits and groups"))
	case t.Resubmits >= step.MaxResubmits:
		r.Abort(t, fmt.Sprint(step.MaxResubmits, " resubmits"))
	default:
		return false
	}
	return true
}

// enterTable goes from one table to another, within Open vSwitch's limits.
func (r *Pipeline) enterTable(t *step.Thread, key *symbolic.Shape, table uint8, at frame, honourMiss bool) {
	if r.exhausted(t, at) {
		return
	}
	t.Resubmits++
	next := frame{table: table, depth: at.depth, last: at.last}
	if table <= at.table {
		next.depth++
	}
	if at.last && t.Unseen == nil && t.ActionSet == nil && !t.Sent && r.handsOver(t, at, next) {
		r.MarkSent(t)
		r.handOver(t, step.Resume{SameTranslation: true, Resubmitted: !honourMiss, Table: table, Depth: next.depth, Passes: r.At.Resume.Passes})
		r.Keep(t)
		return
	}
	r.runTable(t, key, next, honourMiss)
}
