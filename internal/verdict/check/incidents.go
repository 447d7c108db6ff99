package check

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/outage"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/internal/verdict/symptom"
	"github.com/med/med/internal/verdict/trace"
)

// One cause shows in several ways: some packets loop, others are lost, and hosts lose connections. The
// ledger follows each of those by itself, and a report gives one finding for the incident that they make.

// An incident is the findings that have one cause.
type incident struct {
	members []*Finding // the first gives its id
	// told is what Reported last got of it, or nil.
	told *verdict.Finding
}

// A membership is what a finding is to its incident.
type membership struct {
	incident *incident
	// outage is nil for a finding about packets. One about connections has no packets.
	outage *outage.Outage
	// adopted, if not nil, holds the connections that failed with its packets as it began, and that no outage has.
	adopted *outage.Outage
	// counts says that the finding is worth a report by itself: see weigh. It ceased to be so at
	// countedUntil, if that is not nil.
	counts, weighed bool
	countedUntil    *time.Time
}

// admit gives a new finding its id, and an incident of its own.
func (c *Checker) admit(f *Finding) {
	if c.ids == nil {
		c.ids = verdict.IDs{}
	}
	c.ids.Give(&f.Finding)
	f.counts, f.incident = true, &incident{members: []*Finding{f}}
}

// joins reports whether a finding may be one with an outage.
func (f *Finding) joins() bool {
	return !f.Prior && f.outage == nil && (f.Kind == verdict.KindLoop || f.Kind == verdict.KindBlackhole || f.Kind == verdict.KindMismatch)
}

func (i *incident) has(pick func(*Finding) bool) bool { return slices.ContainsFunc(i.members, pick) }

func isOutage(f *Finding) bool { return f.outage != nil }

// merge makes one incident of two. It keeps the id of one that was reported, and else of the older.
func merge(a, b *incident) {
	if a == b || a.told != nil && b.told != nil {
		return
	}
	if b.told != nil || a.told == nil && b.members[0].From.Before(a.members[0].From) {
		a, b = b, a
	}
	for _, f := range b.members {
		f.incident, a.members = a, append(a.members, f)
	}
}

// correlate takes in what a trigger has done to the outages, and joins those with the findings about packets.
func (c *Checker) correlate(ctx context.Context, t cause.Trigger) error {
	changed, opened := c.changed, c.opened
	c.changed, c.opened = nil, nil
	grown := c.enterOutages(t)
	for _, o := range grown {
		o.ever = c.Engine.Sets.Or(o.ever, c.noted)
		for _, f := range c.Open {
			if f.joins() && !f.incident.has(isOutage) && c.related(f, o) {
				merge(f.incident, o.incident)
			}
		}
	}
	for _, f := range opened {
		if !f.joins() || f.Until != nil || f.incident.has(isOutage) {
			continue
		}
		if i := slices.IndexFunc(c.Open, func(o *Finding) bool { return isOutage(o) && c.related(f, o) }); i >= 0 {
			merge(c.Open[i].incident, f.incident)
		} else if err := c.adopt(ctx, t, f); err != nil {
			return err
		}
	}
	for _, f := range changed {
		c.weigh(t, f)
	}
	for _, f := range slices.Concat(changed, c.changed) {
		c.tell(t, f.incident)
	}
	c.changed, c.opened = nil, nil
	return nil
}

// enterOutages brings the ledger up to date with the outages, and returns the findings of those that have grown.
func (c *Checker) enterOutages(t cause.Trigger) (grown []*Finding) {
	for _, o := range c.connections.News() {
		i := slices.IndexFunc(c.Open, func(f *Finding) bool { return f.outage == o })
		if i < 0 {
			i = len(c.Open)
			c.enter(t, o)
		}
		f := c.Open[i]
		if c.changed = append(c.changed, f); o.Until != nil {
			f.counts, f.EndedBy = !o.Void(), o.EndedBy
			c.end(t, f)
		} else if o.Grown.Equal(t.At.Time) {
			grown = append(grown, f)
		}
	}
	return grown
}

func (c *Checker) enter(t cause.Trigger, o *outage.Outage) *Finding {
	f := &Finding{Finding: o.Finding, Sites: []symptom.Site{{Kind: o.Kind}}, opened: t.At, foldable: t.Step != nil && !t.Dump}
	f.outage = o
	c.open(f)
	return f
}

// open enters a finding that has no packets to follow.
func (c *Checker) open(f *Finding) {
	var err error
	if f.probe, err = trace.ParseProbe(c.Net, f.Witness.Node, f.Witness.Packet); err == nil {
		f.WitnessSet = symbolic.SetOf(c.Engine.Sets, symptom.Exactly(&f.probe.Header))
	}
	c.Open = append(c.Open, f)
	c.announce(f)
}

// related reports whether a finding about packets has the cause of an outage: it began with that, or
// about then and for packets to one of its parties.
func (c *Checker) related(f, o *Finding) bool {
	switch grown := o.outage.Grown; {
	case o.Prior || f.From.Sub(grown) >= burst || o.From.Sub(f.From) >= burst:
		return false
	case f.opened == o.opened && f.Cause.Line == o.Cause.Line && (f.foldable || f.Cause.Line != 0) || f.Cause == o.Cause:
		return true
	case f.Cause.Line != o.Cause.Line:
		return false
	case f.foldable && f.Cause.Origin != "" && (f.Cause.Origin == o.Cause.Origin || !c.Net.OVN.Exists()):
		return true // routing daemons withdraw many routes for one reason
	case f.foldable && f.Cause.Node == o.Cause.Node && f.From.Sub(o.From).Abs() < outage.OneBatch:
		return true
	}
	sets := c.Engine.Sets
	return slices.ContainsFunc(c.connections.Parties(o.outage), func(party netip.Prefix) bool {
		return sets.Meets(f.ever, symbolic.SetOf(sets, symbolic.Destined(party)))
	})
}

// adopt finds the connections that fail with the packets of a finding that no outage explains.
func (c *Checker) adopt(ctx context.Context, t cause.Trigger, f *Finding) (err error) {
	// A loop that a change brings about has an outage, if it hurts a connection that worked.
	if c.blind || f.floods || f.Prior || f.Kind == verdict.KindLoop && (f.foldable || f.Cause.Line != 0) && c.wantsOutages() || len(c.connections.Hosts().Addressed()) < 2 {
		return nil
	}
	sets := c.Engine.Sets
	candidates := c.hostSets().senders.Among(f.packets.Lookup(sets))
	f.adopted, err = c.connections.Adopt(ctx, t, sets, candidates)
	return err
}

// tell gives Reported an incident that has opened, hurt more hosts or closed.
func (c *Checker) tell(t cause.Trigger, i *incident) {
	if c.Reported == nil || i.told == nil && !c.reports(i) {
		return
	}
	now := c.describe(i.members)
	if !c.reports(i) { // it has turned out to be routine
		now.Until = cmp.Or(now.Until, &t.At.Time)
	}
	if i.told == nil || (i.told.Until == nil) != (now.Until == nil) || fmt.Sprint(i.told.Impact) != fmt.Sprint(now.Impact) {
		i.told = &now
		c.Reported(now)
	}
}

// reports says whether an incident is worth a finding.
func (c *Checker) reports(i *incident) bool {
	return i.has(func(f *Finding) bool { return f.counts }) && c.Wants(face(i.members).Kind)
}

// face returns the one of some findings that tells most: a loop, else an outage, else one that counts.
func face(members []*Finding) *Finding {
	rank := func(f *Finding) int {
		switch {
		case !f.counts:
			return 3
		case f.Kind == verdict.KindLoop && f.outage == nil:
			return 0
		case f.outage != nil:
			return 1
		}
		return 2
	}
	return slices.MinFunc(members, func(a, b *Finding) int { return rank(a) - rank(b) })
}

// over returns when a finding ceased to count, or nil if it has not.
func (f *Finding) over() *time.Time { return cmp.Or(f.countedUntil, f.Until) }

// later returns the finding that lasts longer, and of two that end together an outage. a may be nil.
func later(a, b *Finding) *Finding {
	if a == nil || a.over() != nil && (b.over() == nil || b.over().After(*a.over()) || b.over().Equal(*a.over()) && b.outage != nil) {
		return b
	}
	return a
}

// describe returns the findings of one incident, or of several that are folded, as one.
func (c *Checker) describe(members []*Finding) verdict.Finding {
	shown := face(members)
	described := shown.Finding
	if shown.outage != nil {
		shown.outage.Reblame(&described)
	}
	described.ID, described.Until, described.EndedBy = members[0].ID, nil, nil
	var outages []*outage.Outage
	var nodes []string
	var last, hurt *Finding
	packets := bdd.Empty
	for _, f := range members {
		packets = c.Engine.Sets.Or(packets, f.ever)
		if !f.counts {
			continue
		}
		if o := cmp.Or(f.outage, f.adopted); o != nil {
			outages, hurt = append(outages, o), later(hurt, f)
		}
		if f.From.Before(described.From) {
			described.From = f.From
		}
		last = later(last, f)
		if f.outage != nil && shown.outage != nil {
			nodes = append(nodes, f.outage.Places()...)
		} else if f.Kind == shown.Kind && f.outage == nil {
			nodes = append(nodes, verdict.NamesOf(f.nodes)...)
		}
	}
	if last = cmp.Or(last, shown); last.over() != nil {
		described.Until, described.EndedBy = last.over(), last.EndedBy
	}
	if hurt != nil && hurt.over() != nil && (last.over() == nil || last.over().Sub(*hurt.over()) >= burst) {
		described.HurtUntil = hurt.over()
	}
	slices.Sort(nodes)
	described.Nodes = append([]string{}, slices.Compact(nodes)...)
	if shown.obligation != nil {
		described.Nodes = shown.Nodes
		return described
	}
	described.Impact = c.connections.Impact(outages)
	if packets == bdd.Empty && outages != nil {
		described.Destinations = c.connections.Destinations(outages)
		return described
	}
	if known := &c.worded; known.sets != c.Engine.Sets || known.packets != packets {
		*known = wording{c.Engine.Sets, packets, symbolic.Destinations(c.Engine.Sets, packets), symptom.SharedMatch(c.Engine.Sets, packets)}
	}
	if described.Destinations = slices.Clip(c.worded.destinations); shown.Kind != verdict.KindPolicy { // whose reason says which packets
		described.Match = c.worded.match
	}
	return described
}

// ImpactOf returns the connections between hosts whose first packets are among some that are lost.
// It takes those packets' word for it, and follows none.
func (c *Checker) ImpactOf(sets *bdd.Space, lost symptom.Traffic) []verdict.Impact {
	hosts, names := c.connections.Hosts(), reach.Names{}
	names.Learn(hosts.All)
	return append([]verdict.Impact{}, reach.NewDescriber(sets, names).Describe(reach.NewSenders(sets, hosts).Among(lost.Lookup(sets)), verdict.Fails)...)
}
