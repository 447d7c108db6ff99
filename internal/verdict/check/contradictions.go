package check

import (
	"slices"
	"time"

	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/mismatch"
	"github.com/med/med/internal/verdict/symptom"
	"github.com/med/med/internal/verdict/trace"
)

// findContradictions brings the findings of package mismatch up to date. A network that is being
// configured contradicts itself for moments, so they begin only in a state that is meant to be settled.
func (c *Checker) findContradictions(t cause.Trigger) {
	settled := t.Snapshot || t.Dump && t.Step == nil
	if !c.Wants(verdict.KindMismatch) || !settled && (len(c.contradictions) == 0 || onlyRules(t.Changes)) {
		return
	}
	var standing []*Finding
	for _, found := range mismatch.Find(c.Engine.Facts) {
		at := symptom.Site{Kind: verdict.KindMismatch, Node: found.Node, Name: found.Key}
		if i := slices.IndexFunc(c.contradictions, func(f *Finding) bool { return f.Sites[0] == at }); i >= 0 {
			standing = append(standing, c.contradictions[i])
		} else if settled {
			standing = append(standing, c.contradict(t, at, &found))
		}
	}
	for _, f := range c.contradictions {
		if !slices.Contains(standing, f) {
			c.end(t, f)
		}
	}
	c.contradictions = standing
}

func (c *Checker) contradict(t cause.Trigger, at symptom.Site, found *mismatch.Contradiction) *Finding {
	sets := c.Engine.Sets
	f := &Finding{Sites: []symptom.Site{at}, nodes: []*model.Node{found.Node}, opened: t.At}
	f.Finding = verdict.Finding{
		Kind: verdict.KindMismatch, Reason: found.Reason, Rules: trace.NodeRules(found.Guilty),
		Witness: verdict.Witness{Node: found.Node.Name, Packet: found.Probe.Text(), At: t.At.Time.UTC().Format(time.RFC3339Nano)},
	}
	f.Cause, f.From = standingCause(t, &found.Path, found.Guilty)
	for _, prefix := range found.Destinations {
		f.ever = sets.Or(f.ever, symbolic.SetOf(sets, symbolic.Destined(prefix)))
	}
	c.open(f)
	return f
}
