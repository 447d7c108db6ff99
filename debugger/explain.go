package debugger

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
)

// begin makes the finding for a symptom's newly affected packets, and explains it by tracing one.
func (c *checker) begin(t trigger, s *symptom, fresh traffic) *finding {
	var avoid []*model.Node
	if s.kind == KindBlackhole {
		avoid = s.nodes
	}
	p := pickWitness(c.engine, fresh, avoid)
	paths := p.follow(c.engine)
	shown := slices.DeleteFunc(slices.Clone(paths), func(path forward.Path) bool { return !s.shownBy(&path) })
	if len(shown) == 0 {
		shown = paths
	}
	f := &finding{packets: traffic{}, entry: p.at, opened: t.at, foldable: t.step != nil && !t.dump}
	f.witness = forward.SetOf(c.engine.Sets, exactly(&p.header))
	f.Finding = Finding{
		Kind: s.kind, From: t.at.Time,
		Witness: Witness{Node: p.at.Node.Name, Packet: p.text(), At: t.at.Time.UTC().Format(time.RFC3339Nano)},
	}
	var guilty []use
	f.Reason, guilty = c.explain(s.site, &shown[0], paths)
	f.Rules = nodeRules(guilty)
	if len(t.changes) > 0 && (!t.dump || c.known[shown[0].Last().Node]) {
		f.Cause = t.cause(shown)
	} else {
		f.Cause, f.From = standingCause(t, &shown[0], guilty)
	}
	if why := shown[0].Last().Node.WhyUnknown(); why != "" {
		f.Cause.Node, f.Cause.Text, f.Cause.Replaced = shown[0].Last().Node.Name, why, ""
	}
	return f
}

// exactly returns the match of a witness, whose connection state was left out if it is the usual one.
func exactly(header *flow.Header) (m flow.Match) {
	for word, value := range header[:flow.PipelineWord] {
		m.Terms = append(m.Terms, flow.Term{Word: word, Value: value, Mask: ^uint64(0)})
	}
	return m
}

// pickWitness prefers a packet that a known host sends, and then one that enters at none of the nodes to avoid.
func pickWitness(engine *forward.Engine, packets traffic, avoid []*model.Node) probe {
	merit := func(entry forward.Entry) (points int) {
		if len(engine.HostsAt(entry)) > 0 {
			points += 4
		}
		if entry.Port < flow.PortMax {
			points += 2
		}
		if !slices.Contains(avoid, entry.Node) {
			points++
		}
		return points
	}
	entry := slices.MaxFunc(packets.entries(), func(a, b forward.Entry) int { return merit(a) - merit(b) })
	return probe{at: entry, header: engine.Witness(packets[entry], entry)}
}

// shownBy reports whether a path is one of those that go wrong at the site.
func (s site) shownBy(path *forward.Path) bool {
	kind := s.kind
	if s.doubted != "" {
		kind = s.doubted
	}
	switch kind {
	case KindLoop:
		return path.Outcome() == forward.Loop
	case KindAmbiguous:
		return len(tiedRules(path, s)) > 0
	case KindPolicy:
		return s.policy.brokenBy(path)
	}
	at := endSite(s.kind, path.Last().Node, path.End)
	at.doubted = s.doubted
	return at == s
}

// A use is a rule at the node that holds it.
type use struct {
	node *model.Node
	forward.Use
}

func nodeRules(uses []use) []NodeRule {
	rules := make([]NodeRule, len(uses))
	for i, u := range uses {
		rule, _ := ruleOf(u.Use)
		rules[i] = NodeRule{u.node.Name, rule}
	}
	return rules
}

// lastUse returns the last rule that a packet met in a hop, if any.
func lastUse(hop forward.Hop) []use {
	for _, u := range slices.Backward(hop.Uses()) {
		if u.Rule != nil || u.Route != nil {
			return []use{{hop.Node, u}}
		}
	}
	return nil
}

func tiedRules(path *forward.Path, at site) []use {
	for _, hop := range path.Hops {
		for _, u := range hop.Uses() {
			if u.Rival != nil && hop.Node == at.node && tieSite(hop.Node, u.Rule).number == at.number {
				return []use{{hop.Node, u}, {hop.Node, forward.Use{Rule: u.Rival}}}
			}
		}
	}
	return nil
}

// explain says what happens on a path, which is one of all, and by which rules.
func (c *checker) explain(at site, path *forward.Path, all []forward.Path) (reason string, guilty []use) {
	if at.doubted != "" {
		at.kind, at.doubted = at.doubted, ""
		reason, _ = c.explain(at, path, all)
		for _, other := range all {
			for _, hop := range other.Hops {
				for _, u := range hop.Uses() {
					if u.Rule != nil && u.Rule.Uncertain != "" {
						return fmt.Sprintf("a rule may be gone (%s), and on one side there is a %s: %s", u.Rule.Uncertain, at.kind, reason), []use{{hop.Node, u}}
					}
				}
			}
		}
		return "a rule may be gone, and on one side: " + reason, nil
	}

	last := path.Last()
	reason = last.Node.Name + ": " + path.Reason(last.Node)
	switch {
	case at.kind == KindAmbiguous:
		return fmt.Sprintf("%s: rules of priority %d overlap in table %d, and the switch may use either", at.node.Name, uint16(at.number), at.number>>16), tiedRules(path, at)
	case at.kind == KindPolicy:
		reason = at.name + ": " + describeWay(path.Hops) + ", " + path.Reason(last.Node)
	case path.Outcome() == forward.Loop:
		cycle := cycleOf(path)
		for _, hop := range cycle {
			guilty = append(guilty, lastUse(hop)...)
		}
		return "packets go round " + describeWay(append(slices.Clone(cycle), cycle[0])), guilty
	}
	if guilty = lastUse(last); guilty == nil && len(path.Hops) > 1 {
		guilty = lastUse(path.Hops[len(path.Hops)-2])
	}
	return reason, guilty
}

// cycleOf returns the hops that a looping path goes round.
func cycleOf(path *forward.Path) []forward.Hop {
	first := len(path.Hops) - 1
	for path.Hops[first].Node != path.Again.Node || path.Hops[first].In != path.Again.Port {
		first--
	}
	return path.Hops[first:]
}

func describeWay(hops []forward.Hop) string {
	names := make([]string, len(hops))
	for i, hop := range hops {
		names[i] = hop.Node.Name
	}
	return strings.Join(names, " → ")
}

// standingCause blames what no change was seen to bring about: the newest of the guilty rules, or
// the port that the path dies at. It also returns since when that has stood.
func standingCause(t trigger, path *forward.Path, guilty []use) (Cause, time.Time) {
	last := path.Last().Node
	node, origin, text := last, last.Status.Origin, path.Reason(last)
	found := false
	consider := func(holder *model.Node, object any) {
		if own := originOf(object); !found || own.Event > origin.Event || own.Line > origin.Line {
			node, origin, text, found = holder, own, describeObject(holder, object), true
		}
	}
	for _, u := range guilty {
		if u.Rule != nil {
			consider(u.node, u.Rule)
		} else {
			consider(u.node, u.Route)
		}
	}
	if port := last.Ports[path.Number]; port != nil && (path.Why == forward.DeadPort || path.Why == forward.DeadIngress) {
		consider(last, port)
	}
	if origin.Time.IsZero() {
		origin.Time = t.at.Time
	}
	return Cause{Event: origin.Event, Node: node.Name, XID: origin.XID, Line: origin.Line, Text: text}, origin.Time
}
