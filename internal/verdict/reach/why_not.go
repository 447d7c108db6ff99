package reach

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
)

// A NearMiss is the rule or route that would have carried a packet, with what kept it from that.
type NearMiss struct {
	verdict.NodeRule
	Why string `json:"why"`
}

// nearMiss returns what came closest to carrying a leg's packet where that ended, or nil.
func nearMiss(leg *Leg) *NearMiss {
	last := leg.Last()
	var decided step.Use
	if uses := trace.LastUse(last); uses != nil {
		decided = uses[0].Use
	}
	switch {
	case leg.Fault != nil, leg.Why == step.Filtered: // no route would have helped
		return nil
	case last.Node.Router != nil:
		return nearRoute(last.Node, leg.Packet, decided.Route)
	case leg.Why == step.TableMiss || leg.Why == step.MissToController:
		decided.Rule = nil
	case leg.Why != step.DropRule && leg.Why != step.DefaultDrop:
		return nil
	}
	header := *leg.Packet
	header.Set(flow.InPort, flow.Uint(uint64(last.In)))
	return nearRule(last.Node, uint8(leg.Number), &header, decided.Rule)
}

// nearRoute returns the longest route to a packet's destination that leads somewhere, and was not used.
func nearRoute(node *model.Node, header *flow.Header, used *model.Route) *NearMiss {
	var routes []*model.Route
	for _, id := range slices.Sorted(maps.Keys(node.Router.Tables)) {
		routes = node.Router.Tables[id].AppendMeeting(routes, header, &flow.Header{})
	}
	routes = slices.DeleteFunc(routes, func(r *model.Route) bool {
		return r == used || r.Type != routing.Unicast || used != nil && used.Type == routing.Unicast && r.Dst.Bits() == 0
	})
	if len(routes) == 0 {
		return nil
	}
	route := slices.MaxFunc(routes, func(a, b *model.Route) int { return cmp.Or(a.Dst.Bits()-b.Dst.Bits(), cmp.Compare(b.Metric, a.Metric)) })
	why := "no ip rule looks its table up for this packet"
	switch {
	case len(route.Hops) > 0 && !slices.ContainsFunc(route.Hops, func(hop routing.Hop) bool { return !hop.Dead }):
		why = "every next hop of it is dead"
	case used == nil:
	case used.Table != route.Table:
		why = "an earlier ip rule finds a route in another table"
	case used.Dst.Bits() > route.Dst.Bits():
		why = fmt.Sprintf("%s is more specific", used.Dst)
	default:
		why = "the route that was used has a lower metric"
	}
	return &NearMiss{verdict.NodeRule{Node: node.Name, Rule: route.Describe()}, why}
}

// nearRule returns the rule of a table that does something with packets, and that differs from a
// packet in the fewest fields. The packet's registers are gone by now, so of those it asks only that
// the rule agrees with the one that decided.
func nearRule(node *model.Node, id uint8, header *flow.Header, decided *model.Rule) *NearMiss {
	const mostDiffering = 2
	if node.Switch.Tables[id] == nil {
		return nil
	}
	var best *model.Rule
	var wanted []flow.Field
	bestShared := 0
	for rule := range node.Switch.Tables[id].Rules.All() {
		if !carries(rule) || decided != nil && !registersOf(rule.Match).Overlaps(decided.Match) {
			continue
		}
		differing, shared := compareFrame(rule.Match, header)
		if len(differing) > mostDiffering || slices.Contains(differing, flow.EthType) || len(differing) == 0 && (decided == nil || rule.Priority >= decided.Priority) {
			continue
		}
		if best == nil || cmp.Or(len(differing)-len(wanted), bestShared-shared, int(best.Priority)-int(rule.Priority), cmp.Compare(rule.Origin.Event, best.Origin.Event)) < 0 {
			best, wanted, bestShared = rule, differing, shared
		}
	}
	if best == nil {
		return nil
	}
	var demands []string
	for _, f := range wanted {
		value, mask := best.Match.Get(f)
		demands = append(demands, fmt.Sprintf("it wants %s=%s, and the packet has %s", f, ofctl.FormatValue(f, value, mask), ofctl.FormatValue(f, header.Get(f), flow.Ones(f.Span().Bits))))
	}
	if demands == nil {
		demands = []string{fmt.Sprintf("its priority %d is below the %d of the rule that drops", best.Priority, decided.Priority)}
	}
	return &NearMiss{trace.NodeRules([]trace.Use{{Node: node, Use: step.Use{Rule: best}}})[0], strings.Join(demands, "; ")}
}

func carries(rule *model.Rule) bool { return len(rule.Actions) > 0 && !table.IsClause(rule) }

func registersOf(m flow.Match) flow.Match {
	return flow.Match{Terms: slices.DeleteFunc(slices.Clone(m.Terms), func(t flow.Term) bool { return t.Word <= flow.PipelineWord })}
}

// compareFrame returns the fields of the frame in which a packet fails a match, and how many of the
// match's bits it meets before the first that it fails in each word.
func compareFrame(m flow.Match, header *flow.Header) (differing []flow.Field, shared int) {
	for f := range flow.Fields() {
		value, mask := m.Get(f)
		inFrame := f.Span().Start/64 < flow.TunnelWord || f == flow.InPort
		if inFrame && f.Info().Traits&flow.View == 0 && f.Info().Needs.MetBy(m) && header.Get(f).And(mask) != value {
			differing = append(differing, f)
		}
	}
	for _, t := range m.Terms {
		if t.Word < flow.TunnelWord {
			shared += bits.OnesCount64(t.Mask >> bits.Len64((header[t.Word]^t.Value)&t.Mask))
		}
	}
	return differing, shared
}
