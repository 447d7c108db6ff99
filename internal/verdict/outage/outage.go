package outage

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/logical"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/internal/verdict/trace"
)

// An Outage is a finding with the connections behind it.
type Outage struct {
	verdict.Finding
	// Grown is when it last lost more.
	Grown time.Time

	// lost holds the connections that do not work now, ever all that it has lost, and failed those of
	// them that have failed for every choice.
	lost, ever, failed reach.Connections
	// gained holds those that its cause made work. To lose them again is to go back, and no outage.
	gained reach.Connections
	// filtered says that it began with a rule that was added, and with a drop.
	filtered bool
	// change is the part of the cause that did the harm.
	change model.Change
	// successor is what is still wrong since the cause was mended, if that is known.
	successor *verdict.Finding
	mended    time.Time
}

// OneBatch is how close in time a node's changes are when a daemon makes them in one go.
const OneBatch = 50 * time.Millisecond

// byCause divides the connections that a trigger has lost. A dump may bring many causes to light at
// once, so its losses are told apart by their destination, as long as those are few.
func (w *Watch) byCause(t cause.Trigger, lost reach.Connections) (parts []reach.Connections) {
	const mostParts = 64
	sets := w.explorer.Sets()
	for len(lost) > 0 && t.Dump && len(parts) < mostParts {
		one := reach.OneDestination(sets, lost.FromAnyone(sets))
		part := maps.Clone(lost)
		part.Update(func(_ reach.Source, set bdd.Set) bdd.Set { return sets.And(set, one) })
		parts, lost = append(parts, part), lost.Minus(sets, part)
	}
	if len(lost) > 0 {
		parts = append(parts, lost)
	}
	return parts
}

// lose gives newly lost connections to the outage that they are part of, or to a new one.
func (w *Watch) lose(ctx context.Context, t cause.Trigger, lost reach.Connections) (err error) {
	sets := w.explorer.Sets()
	o := w.begin(t, lost)
	if o.filtered && t.Step != nil {
		if lost, err = w.established(ctx, t, lost); err != nil || len(lost) == 0 {
			return err
		}
		o = w.begin(t, lost)
	}
	if i := slices.IndexFunc(w.Open, func(other *Outage) bool { return w.continues(t, other, o, lost) }); i >= 0 {
		w.Open[i].Nodes = reach.SortNames(slices.Concat(w.Open[i].Nodes, o.Nodes))
		o = w.Open[i]
	} else {
		w.Open = append(w.Open, o)
	}
	o.Grown = t.At.Time
	o.lost.Add(sets, lost)
	o.ever.Add(sets, lost)
	w.tell(o)
	return nil
}

// continues reports whether the loss that next begins with is part of an earlier outage.
func (w *Watch) continues(t cause.Trigger, earlier, next *Outage, lost reach.Connections) bool {
	sets, since := w.explorer.Sets(), t.At.Time.Sub(earlier.Grown)
	switch {
	case since >= Burst:
		return false
	case earlier.Cause == next.Cause:
		return true
	case t.Step == nil:
		return false
	case t.Dump:
		return earlier.Kind == next.Kind && earlier.Reason == next.Reason || next.Cause.Origin != "" && next.Cause.Origin == earlier.Cause.Origin
	case next.Cause.Origin != "" && next.Cause.Origin == earlier.Cause.Origin:
		return true
	case since < OneBatch && next.Cause.Node == earlier.Cause.Node && slices.Equal(next.Nodes, earlier.Nodes):
		return true
	}
	return sets.Meets(lost.FromAnyone(sets), earlier.ever.FromAnyone(sets))
}

// example follows one of some connections. Of the first few sources it prefers one whose first packet is lost.
func (w *Watch) example(connections reach.Connections) (found *reach.Attempt) {
	const mostTries = 4
	sources := slices.SortedFunc(maps.Keys(connections), reach.CompareSources)
	for _, source := range sources[:min(len(sources), mostTries)] {
		attempt := w.explorer.Try(source, connections[source])
		if found = cmp.Or(found, attempt); attempt == nil {
			continue
		}
		if culprit := attempt.Culprit(); culprit == nil || !culprit.IsReply {
			return attempt
		}
	}
	return found
}

// begin makes the outage of some connections, and explains it by following one.
func (w *Watch) begin(t cause.Trigger, lost reach.Connections) *Outage {
	o := &Outage{lost: reach.Connections{}, ever: reach.Connections{}, failed: reach.Connections{}, gained: reach.Connections{}}
	attempt := w.example(lost)
	paths := attempt.Paths()
	o.change = t.Culprit(paths)
	o.Finding = verdict.Finding{Kind: verdict.KindBlackhole, From: t.At.Time, Cause: Blame(t, paths), Rules: []verdict.NodeRule{}}
	o.Reason, o.Nodes = "no port leads to it any more", []string{o.Cause.Node}
	if attempt != nil {
		if leg := attempt.Culprit(); leg != nil {
			w.explain(&o.Finding, leg, t)
			o.filtered = leg.Outcome() == step.Dropped && o.change.Old == nil
			if len(t.Changes) == 0 && leg.Fault == nil {
				o.Cause = cause.Last(&leg.Path)
			}
		}
	}
	if t.KillsPort() && o.Kind == verdict.KindBlocked {
		o.Kind = verdict.KindBlackhole // nobody meant that, whatever drops the packets in the end
	}
	return o
}

// explain says in a finding how a leg fails.
func (w *Watch) explain(f *verdict.Finding, leg *reach.Leg, t cause.Trigger) {
	probe := trace.Probe{At: leg.Entry(), Header: *leg.Hops[0].Packet}
	if leg.IsReply && w.explorer.Stateful() {
		probe.Header.Set(flow.CTNextState, flow.Uint(flow.CTTracked|flow.CTEstablished|flow.CTReply))
	}
	f.Witness = verdict.Witness{Node: probe.At.Node.Name, Packet: probe.Text(), At: t.At.Time.UTC().Format(time.RFC3339Nano)}
	f.Kind, f.Reason, f.Nodes = verdict.KindBlackhole, leg.Explain(), []string{leg.Last().Node.Name}
	if leg.IsReply {
		f.Reason += " (the reply)"
	}
	guilty := trace.LastUse(leg.Last())
	switch {
	case leg.Fault != nil:
		f.Kind, f.Share, f.Nodes, guilty = verdict.KindLoss, reach.LossShare(leg.Fault), []string{leg.FaultAt.Node.Name}, nil
		if wire := leg.FaultAt.Node.Wires[leg.FaultAt.Port]; wire != nil {
			f.Nodes = reach.SortNames(append(f.Nodes, wire.Peers[0].Node.Name))
		}
	case leg.Outcome() == step.Loop:
		f.Kind, f.Reason, f.Nodes, guilty = verdict.KindLoop, leg.Sentence(), nil, nil
		for _, hop := range trace.CycleOf(&leg.Path) {
			f.Nodes, guilty = reach.SortNames(append(f.Nodes, hop.Node.Name)), append(guilty, trace.LastUse(hop)...)
		}
	case leg.Outcome() == step.Dropped && leg.Why != step.DefaultDrop && leg.Why != step.NotForwarded:
		f.Kind = verdict.KindBlocked
	}
	f.Rules = trace.NodeRules(guilty)
}

func (w *Watch) close(t cause.Trigger, o *Outage, paths []engine.Path) {
	o.Until, o.EndedBy = new(t.At.Time), Ending(t, paths)
	w.Open = slices.DeleteFunc(w.Open, func(other *Outage) bool { return other == o })
	w.closed = append(w.closed, o)
	w.tell(o)
}

// passBlame looks for what is still wrong, if a trigger mends the cause of an outage that goes on.
// That is the newest rule on the way of a lost packet, if it came after the cause and someone wrote
// it. A routing daemon's routes only follow from the cause, and will follow from the repair.
func (w *Watch) passBlame(t cause.Trigger, o *Outage) {
	if t.Step == nil || !t.Mends(o.change) {
		return
	}
	attempt := w.example(o.lost)
	if attempt == nil || attempt.Culprit() == nil {
		return
	}
	leg := attempt.Culprit()
	change, origin := cause.Newest(&leg.Path)
	if origin.Event <= o.Cause.Event || t.At.Time.Sub(origin.Time) < Burst {
		return
	}
	next := verdict.Finding{From: origin.Time, Cause: cause.Standing(change.Node, change.New)}
	if w.explain(&next, leg, t); origin.Time.Sub(o.Grown) < Burst {
		o.change, o.successor, o.mended = change, &next, t.At.Time
		return
	}
	// It is a cause of its own, which the first has hidden.
	second := &Outage{Finding: next, Grown: origin.Time, change: change, lost: o.lost, ever: maps.Clone(o.lost), failed: reach.Connections{}, gained: reach.Connections{}}
	o.lost = reach.Connections{}
	w.close(t, o, nil)
	w.Open = append(w.Open, second)
	w.tell(second)
}

// reblamed reports whether the outage has outlasted the repair of its first cause, and is blamed on another.
func (o *Outage) reblamed() bool {
	return o.successor != nil && (o.Until == nil || o.Until.Sub(o.mended) >= Burst)
}

// Reblame gives the outage's finding what is still wrong, if it has outlasted the repair of its first cause.
func (o *Outage) Reblame(f *verdict.Finding) {
	if next := o.successor; o.reblamed() {
		f.Kind, f.Cause, f.Reason, f.Rules, f.Witness = next.Kind, next.Cause, next.Reason, next.Rules, next.Witness
	}
}

// Places returns the nodes at which the outage's packets are lost.
func (o *Outage) Places() []string {
	if o.reblamed() {
		return o.successor.Nodes
	}
	return o.Nodes
}

// Void reports whether all that the outage lost was of hosts that were being removed.
func (o *Outage) Void() bool { return len(o.ever) == 0 }

// Blame is t.Blame, with the change in OVN's databases that led to it, if there is one.
func Blame(t cause.Trigger, paths []engine.Path) verdict.Cause {
	c := t.Blame(paths)
	if t.Step != nil {
		c.Origin = cmp.Or(logical.Origin(t.Changes, t.At.Time), c.Origin)
	}
	return c
}

// Ending returns a trigger as what ended a finding, for a packet that now takes these paths.
func Ending(t cause.Trigger, paths []engine.Path) *verdict.Ending {
	c := t.Blame(paths)
	ending := &verdict.Ending{Event: c.Event, Node: c.Node, Line: c.Line, Text: c.Text}
	if t.Step != nil {
		ending.Origin = logical.Origin(t.Changes, t.At.Time)
	}
	return ending
}

// Impact says who could not reach whom at some time of some outages.
func (w *Watch) Impact(outages []*Outage) []verdict.Impact {
	if len(outages) == 0 {
		return []verdict.Impact{}
	}
	sets, ever, failed := w.explorer.Sets(), reach.Connections{}, reach.Connections{}
	for _, o := range outages {
		ever.Add(sets, o.ever)
		failed.Add(sets, o.failed)
	}
	d := reach.NewDescriber(sets, w.names)
	return slices.Concat([]verdict.Impact{}, d.Describe(failed, verdict.Fails), d.Describe(ever.Minus(sets, failed), verdict.Partly))
}

// Destinations returns the addresses that the connections of some outages are for.
func (w *Watch) Destinations(outages []*Outage) []netip.Prefix {
	sets, all := w.explorer.Sets(), bdd.Empty
	for _, o := range outages {
		all = sets.Or(all, o.ever.FromAnyone(sets))
	}
	return reach.Destinations(sets, all)
}

// Parties returns the addresses at either end of the connections that an outage has lost, in order.
func (w *Watch) Parties(o *Outage) []netip.Prefix {
	sets := w.explorer.Sets()
	all := bdd.Empty
	for source, set := range o.ever {
		all = sets.Or(all, sets.Or(set, reach.To(sets, source.Addr)))
	}
	return symbolic.Destinations(sets, all)
}
