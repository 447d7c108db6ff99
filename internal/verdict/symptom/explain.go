package symptom

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
)

// Exactly returns the match of a witness, whose connection state was left out if it is the usual one.
func Exactly(header *flow.Header) (m flow.Match) {
	for word, value := range header[:flow.PipelineWord] {
		m.Terms = append(m.Terms, flow.Term{Word: word, Value: value, Mask: ^uint64(0)})
	}
	return m
}

// PickWitness prefers a packet that a known host sends, and then one that enters at none of the nodes to avoid.
func PickWitness(engine *engine.Engine, packets Traffic, avoid []*model.Node) trace.Probe {
	merit := func(entry facts.Entry) (points int) {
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
	const perfect = 7
	best, most := facts.Entry{}, -1
	for _, entry := range packets.Entries() {
		ports := []facts.Entry{entry}
		if entry.Port == facts.AnyEntry {
			ports = engine.AppendEntries(nil, entry.Node)
		}
		for _, port := range ports {
			if points := merit(port); points > most && (port == entry || engine.Sets.Meets(packets[entry], facts.EnteredAt(engine.Sets, port.Port))) {
				best, most = port, points
			}
		}
		if most == perfect {
			break
		}
	}
	return trace.Probe{At: best, Header: engine.Witness(packets.At(engine.Sets, best), best)}
}

// ShownBy reports whether a path is one of those that go wrong at the site.
func (s Site) ShownBy(path *engine.Path) bool {
	kind := s.Kind
	if s.Doubted != "" {
		kind = s.Doubted
	}
	switch kind {
	case verdict.KindLoop:
		return path.Outcome() == step.Loop
	case verdict.KindAmbiguous:
		return len(tiedRules(path, s)) > 0
	case verdict.KindPolicy:
		return s.Policy.BrokenBy(path)
	}
	at := EndSite(s.Kind, path.Last().Node, path.End)
	at.Doubted = s.Doubted
	return at == s
}

func tiedRules(path *engine.Path, at Site) []trace.Use {
	for _, hop := range path.Hops {
		for _, u := range hop.Uses() {
			if u.Rival != nil && hop.Node == at.Node && tieSite(hop.Node, u.Rule).number == at.number {
				return []trace.Use{{Node: hop.Node, Use: u}, {Node: hop.Node, Use: step.Use{Rule: u.Rival}}}
			}
		}
	}
	return nil
}

// Explain says what happens on a path, which is one of all, and by which rules.
func Explain(at Site, path *engine.Path, all []engine.Path) (reason string, guilty []trace.Use) {
	if at.Doubted != "" {
		at.Kind, at.Doubted = at.Doubted, ""
		reason, _ = Explain(at, path, all)
		for _, other := range all {
			for _, hop := range other.Hops {
				for _, u := range hop.Uses() {
					if u.Rule != nil && u.Rule.Uncertain != "" {
						return fmt.Sprintf("a rule may be gone (%s), and on one side there is a %s: %s", u.Rule.Uncertain, at.Kind, reason), []trace.Use{{Node: hop.Node, Use: u}}
					}
				}
			}
		}
		return "a rule may be gone, and on one side: " + reason, nil
	}

	last := path.Last()
	reason = last.Node.Name + ": " + path.Reason(last.Node)
	switch {
	case at.Kind == verdict.KindAmbiguous:
		return fmt.Sprintf("%s: rules of priority %d overlap in table %d, and the switch may use either", at.Node.Name, uint16(at.number), at.number>>16), tiedRules(path, at)
	case at.Kind == verdict.KindPolicy:
		reason = at.Name + ": " + trace.DescribeWay(path.Hops) + ", " + path.Reason(last.Node)
	case at.Kind == verdict.KindBlackhole && path.Arrives() && path.Steering == step.ByFlood:
		reason = last.Node.Name + ": they are only flooded here, and no longer sent through a tunnel"
	case path.Outcome() == step.Loop:
		cycle := trace.CycleOf(path)
		for _, hop := range cycle {
			guilty = append(guilty, trace.LastUse(hop)...)
		}
		return "packets go round " + trace.DescribeWay(append(slices.Clone(cycle), cycle[0])), guilty
	}
	if guilty = trace.LastUse(last); guilty == nil && len(path.Hops) > 1 {
		guilty = trace.LastUse(path.Hops[len(path.Hops)-2])
	}
	return reason, guilty
}
