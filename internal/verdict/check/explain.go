package check

import (
	"slices"
	"time"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/outage"
	"github.com/med/med/internal/verdict/symptom"
	"github.com/med/med/internal/verdict/trace"
)

// begin makes the finding for a symptom's newly affected packets, and explains it by tracing one.
func (c *Checker) begin(t cause.Trigger, s *symptom.Symptom, fresh symptom.Traffic) *Finding {
	var avoid []*model.Node
	if s.Kind == verdict.KindBlackhole {
		avoid = s.Nodes
	}
	p := symptom.PickWitness(c.Engine, fresh, avoid)
	paths := p.Follow(c.Engine)
	shown := slices.DeleteFunc(slices.Clone(paths), func(path engine.Path) bool { return !s.ShownBy(&path) })
	if len(shown) == 0 {
		shown = paths
	}
	f := &Finding{packets: symptom.Traffic{}, probe: p, opened: t.At, foldable: t.Step != nil && !t.Dump}
	f.floods = slices.ContainsFunc(paths, func(path engine.Path) bool { return path.Steering == step.ByFlood })
	f.WitnessSet = symbolic.SetOf(c.Engine.Sets, symptom.Exactly(&p.Header))
	f.Finding = verdict.Finding{
		Kind: s.Kind, From: t.At.Time,
		Witness: verdict.Witness{Node: p.At.Node.Name, Packet: p.Text(), At: t.At.Time.UTC().Format(time.RFC3339Nano)},
	}
	var guilty []trace.Use
	f.Reason, guilty = symptom.Explain(s.Site, &shown[0], paths)
	f.Rules = trace.NodeRules(guilty)
	if len(t.Changes) > 0 && (!t.Dump || c.Known[shown[0].Last().Node]) {
		f.Cause, f.edge = outage.Blame(t, shown), edgeOf(t.Culprit(shown))
	} else {
		f.Cause, f.From = standingCause(t, &shown[0], guilty)
	}
	if why := shown[0].Last().Node.WhyUnknown(); why != "" {
		f.Cause.Node, f.Cause.Text, f.Cause.Replaced = shown[0].Last().Node.Name, why, ""
	}
	return f
}

// standingCause blames what no change was seen to bring about: the newest of the guilty rules, or
// the port that the path dies at. It also returns since when that has stood.
func standingCause(t cause.Trigger, path *engine.Path, guilty []trace.Use) (verdict.Cause, time.Time) {
	last := path.Last().Node
	node, origin, text := last, last.Status.Origin, path.Reason(last)
	found := false
	consider := func(holder *model.Node, object any) {
		if own := cause.OriginOf(object); !found || own.Event > origin.Event || own.Line > origin.Line {
			node, origin, text, found = holder, own, cause.DescribeObject(holder, object), true
		}
	}
	for _, u := range guilty {
		if u.Rule != nil {
			consider(u.Node, u.Rule)
		} else if u.Filter != nil {
			consider(u.Node, u.Filter)
		} else {
			consider(u.Node, u.Route)
		}
	}
	if port := last.Ports[path.Number]; port != nil && (path.Why == step.DeadPort || path.Why == step.DeadIngress) {
		consider(last, port)
	}
	if origin.Time.IsZero() {
		origin.Time = t.At.Time
	}
	return verdict.Cause{Event: origin.Event, Node: node.Name, XID: origin.XID, Line: origin.Line, Text: text}, origin.Time
}
