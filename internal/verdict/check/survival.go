package check

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/failure"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/internal/verdict/scope"
	"github.com/med/med/internal/verdict/trace"
)

// enforceSurvival keeps a finding open for each reach rule whose connections work, but would not outlast
// as many failed links as it asks.
func (c *Checker) enforceSurvival(ctx context.Context, t cause.Trigger) error {
	for i := 0; i < len(c.Policy) && !c.blind; i++ {
		o := &c.Policy[i]
		if o.Survives == 0 {
			continue
		}
		var found *failure.Survival
		switch from, wanted, ok := o.Connection(c.connections.Hosts().Addressed()); {
		case ok && !c.mayReroute(t, from.IP.Addr(), wanted):
			continue
		case ok:
			var err error
			if found, err = failure.Survives(ctx, c.Net, reach.SourceOf(from), wanted, o.Survives); err != nil {
				return err
			}
		case t.Snapshot || t.Dump && t.Step == nil:
			found = &failure.Survival{Result: verdict.Undecided, Reason: `"survives" needs a known host at each end`}
		}
		c.noteSurvival(t, o, found)
	}
	return nil
}

// mayReroute reports whether a trigger may change the ways of some connections, or of their replies.
func (c *Checker) mayReroute(t cause.Trigger, source netip.Addr, connections flow.Match) bool {
	touches, narrow := scope.AppendTouches(nil, t.Changes)
	if !narrow || t.Dump {
		return true
	}
	replies := symbolic.Destined(symbolic.Single(source))
	return slices.ContainsFunc(scope.AppendScopes(nil, c.Engine.Facts, touches), func(m flow.Match) bool {
		return m.Overlaps(connections) || m.Overlaps(replies)
	})
}

// noteSurvival brings an obligation's finding up to date. found is nil while its connections do not work at all.
func (c *Checker) noteSurvival(t cause.Trigger, o *policy.Obligation, found *failure.Survival) {
	var kind verdict.Kind
	switch {
	case found == nil:
	case found.Result == verdict.Works:
		c.survived[o] = true
	case found.Result == verdict.Fails || found.NeedsDaemon && c.survived[o]:
		kind = verdict.KindPolicy
	default:
		kind = verdict.KindUnknown
	}
	at := o.Site
	at.Why = step.DeadPort // any that sets it apart from the rule's other findings
	if i := slices.IndexFunc(c.Open, func(f *Finding) bool { return f.Sites[0] == at && f.obligation == o }); i >= 0 {
		if c.Open[i].Kind == kind {
			return
		}
		c.end(t, c.Open[i])
	}
	if kind == "" {
		return
	}
	f := &Finding{opened: t.At, obligation: o}
	f.Sites, f.Finding = append(f.Sites, at), verdict.Finding{
		Kind: kind, From: t.At.Time, Nodes: append([]string{}, found.Cut.Nodes...), Reason: at.Name + ": " + found.Reason,
		Impact: []verdict.Impact{}, Rules: []verdict.NodeRule{}, Destinations: o.Destinations(),
		Cause: verdict.Cause{Text: "the tables as they stand"}, If: found.Cut.Name,
	}
	if kind == verdict.KindUnknown {
		if f.Reason = "it is not known whether " + o.Rule + ", holds: " + found.Reason; found.NeedsDaemon {
			f.Reason += `, unless a routing daemon finds another way; "med rehearse --fail" runs FRR to tell`
		}
	}
	if c.survived[o] && len(t.Changes) > 0 {
		f.Cause = t.Blame(nil)
	}
	if len(found.Paths) > 0 {
		first := found.Paths[0].Hops[0]
		probe := trace.Probe{Header: *first.Packet}
		probe.At.Node, probe.At.Port = first.Node, first.In
		f.Witness = verdict.Witness{Node: first.Node.Name, Packet: probe.Text(), At: t.At.Time.UTC().Format(time.RFC3339Nano)}
	}
	c.open(f)
}
