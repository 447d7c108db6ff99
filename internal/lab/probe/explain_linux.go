package probe

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/lab/bridges"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/model"
)

// counters are what one switch has counted.
type counters struct {
	rules map[string]openflow.FlowStats // those that have been hit, by their text
	ports map[uint32]bridges.Count
	heard []*openflow.PacketIn
}

// count reads the switches' counters, and starts or stops listening as their controller.
func (r *run) count(ctx context.Context, listen bool) (map[*model.Node]*counters, error) {
	if err := r.Bridges.Purge(ctx); err != nil {
		return nil, err
	}
	all := map[*model.Node]*counters{}
	work, ctx := errgroup.WithContext(ctx)
	for _, planned := range r.Plan.Bridges {
		b, c := r.Bridges.Bridge(planned.Name), &counters{rules: map[string]openflow.FlowStats{}}
		all[planned.Node] = c
		work.Go(func() (err error) {
			if c.heard, err = b.Listen(ctx, listen); err != nil {
				return err
			}
			if slices.ContainsFunc(planned.Ports, isHidden) {
				if c.ports, err = b.Counts(ctx); err != nil {
					return err
				}
			}
			flows, err := b.HitFlows(ctx)
			for _, f := range flows {
				c.rules[ofctl.FormatRule(&f.Rule)] = f
			}
			return err
		})
	}
	return all, work.Wait()
}

// crossed returns the packets that crossed a hidden port during the probe.
func (r *run) crossed(port *plan.Port) bridges.Count {
	before, after := r.before[port.Node].ports[port.Port], r.after[port.Node].ports[port.Port]
	return bridges.Count{In: after.In - before.In, Out: after.Out - before.Out}
}

// explain gives each visit its rules, and each end its outcome.
func (r *run) explain(ctx context.Context, t *tree) error {
	if !t.entered {
		t.root.Exits = nil
		t.root.end(blackhole, "lost on its way in at %s", t.root.In)
		return nil
	}
	for node, visits := range t.visits {
		for _, v := range visits {
			if v.stray {
				continue
			}
			v.settleExits()
			if node.Switch != nil {
				r.explainSwitch(v, len(visits) > 1 || r.disturbed[node])
			} else if err := r.explainRouter(ctx, v); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *Visit) settleExits() {
	for _, exit := range v.Exits {
		switch {
		case exit.Outcome != "" || len(exit.Next) > 0 && !isForNobody(v, exit):
		case exit.port.Edge() || exit.port.Kind == plan.Local || isForNobody(v, exit):
			exit.Outcome, exit.Reason, exit.Next = delivered, "left by "+exit.port.String(), nil
		default:
			exit.Outcome, exit.Reason = blackhole, "lost on the link from "+exit.port.String()
		}
	}
}

func (v *Visit) end(outcome, format string, args ...any) *Exit {
	exit := &Exit{Header: v.header, Outcome: outcome, Reason: fmt.Sprintf(format, args...)}
	v.Exits = append(v.Exits, exit)
	return exit
}

// explainSwitch takes the rules whose counters moved. If the switch saw other packets too, it takes
// those that fit this one.
func (r *run) explainSwitch(v *Visit, shared bool) {
	var hit []*flow.Rule
	for text, f := range r.after[v.Node].rules {
		if f.Packets != r.before[v.Node].rules[text].Packets && (!shared || v.fits(&f.Rule)) {
			hit = append(hit, &f.Rule)
		}
	}
	slices.SortFunc(hit, func(a, b *flow.Rule) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(b.Priority, a.Priority), cmp.Compare(ofctl.FormatRule(a), ofctl.FormatRule(b)))
	})
	for _, rule := range hit {
		recorded := v.Node.Switch.Find(rule)
		if recorded == nil || ofctl.ActionsKey(rule.Match, recorded.Actions) != ofctl.ActionsKey(rule.Match, rule.Actions) { // learnt, or injected
			recorded = &model.Rule{Rule: *rule}
		}
		v.Rules = append(v.Rules, recorded.Describe())
	}
	for _, in := range r.after[v.Node].heard {
		// A rule may send too few bytes to hold the token.
		if in.InPort == v.In.Port && (bytes.Contains(in.Data, r.token) || len(in.Data) < int(in.TotalLen)) {
			v.end(controller, "sent to the controller by %s", v.Node.Name).Header, _ = frame.Parse(in.Data)
			break
		}
	}
	if len(v.Exits) == 0 {
		v.explainLoss(hit)
	}
}

// fits reports whether a rule can have matched the copy, as it came or as it left.
func (v *Visit) fits(rule *flow.Rule) bool {
	if port, mask := rule.Match.Get(flow.InPort); !mask.IsZero() && rule.Table == 0 && uint32(port.Lo) != v.In.Port {
		return false
	}
	ofFrame := flow.Match{Terms: slices.DeleteFunc(slices.Clone(rule.Match.Terms), func(t flow.Term) bool { return t.Word >= flow.TunnelWord })}
	return ofFrame.Holds(&v.header) || rule.Table != 0 && slices.ContainsFunc(v.Exits, func(e *Exit) bool { return ofFrame.Holds(&e.Header) })
}

// explainLoss says why nothing left a switch, by the rules that were hit.
func (v *Visit) explainLoss(hit []*flow.Rule) {
	var ports []uint32
	drops, sends := false, false
	for _, rule := range hit {
		steers := false
		flow.Walk(rule.Actions, func(a flow.Action) {
			ports = append(ports, plan.PortsOf(a)...)
			switch a.(type) {
			case flow.ToGroup, flow.OutputField:
				sends = true
			case flow.GotoTable, flow.Resubmit, flow.CT:
				steers = true
			}
		})
		drops = drops || len(rule.Actions) == 0 || rule == hit[len(hit)-1] && !steers
	}
	switch name := v.Node.Name; {
	case len(hit) == 0:
		v.end(blackhole, "no rule of %s counted it", name)
	case slices.Contains(ports, flow.PortLocal) && v.In.Port != flow.PortLocal: // its tap is down or imaginary
		v.end(delivered, "left by %s:LOCAL", name).Port = flow.PortID(flow.PortLocal)
	case len(ports) > 0:
		v.end(blackhole, "%s sent it to port %s, and nothing left", name, v.Node.PortID(ports[len(ports)-1]))
	case drops && !sends:
		v.end(dropped, "met a drop rule at %s", name)
	default:
		v.end(blackhole, "nothing left %s", name)
	}
}
