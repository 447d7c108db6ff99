package check

import (
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/outage"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/internal/verdict/symptom"
	"github.com/med/med/internal/verdict/trace"
)

// burst is how close in time two changes must be to count as parts of one.
const burst = outage.Burst

// maxNotes bounds the notes on traffic that was stopped on purpose.
const maxNotes = 20

// A ledger holds the findings of a check.
type ledger struct {
	Open, Closed []*Finding
	index        openIndex
	// Keeps, if set, says whether what ends now is still to be reported.
	Keeps func(at playback.Moment) bool
	// Changed, if set, is told of each finding that opens or closes.
	Changed func(*Finding)
	// Reported, if set, is told of each incident as it opens, hurts more hosts and closes.
	Reported func(verdict.Finding)
	// changed holds the findings that the present trigger has altered, and opened those that it has begun.
	changed, opened []*Finding
	ids             verdict.IDs
	// contradictions holds the open findings of package mismatch.
	contradictions []*Finding

	Notes     []string
	moreNotes int
	// newNotes counts the notes of the present trigger, and noted holds their packets.
	newNotes int
	noted    bdd.Set
}

// A Finding is a Finding with the sets behind it.
type Finding struct {
	verdict.Finding
	Sites []symptom.Site // the first is where it began
	nodes []*model.Node
	// packets are those affected now, and headers the same for any entry.
	packets       symptom.Traffic
	headers, ever bdd.Set
	// WitnessSet holds just the witness's header.
	WitnessSet bdd.Set
	probe      trace.Probe // the witness
	opened     playback.Moment
	grown      time.Time
	// foldable says that a message of a recording began it.
	foldable bool
	// Prior says that it stood before the change that is being checked, so it takes no more packets.
	Prior bool
	// floods says that its packets are flooded, so that a copy may arrive whatever becomes of others.
	floods bool
	// edge is the port that its cause concerns, if there is one.
	edge model.End
	// obligation is set for a policy's finding about connections.
	obligation *policy.Obligation
	membership
	filing
}

// reconcile ends what is over within the reviewed packets, and opens or extends a finding for what
// is new. It leaves alone the findings whose site covers rejects.
func (c *Checker) reconcile(t cause.Trigger, reviewed bdd.Set, found *symptom.Assessment, covers func(symptom.Site) bool) {
	sets := c.Engine.Sets
	symptoms := slices.DeleteFunc(found.Sorted(), func(s *symptom.Symptom) bool { return symptom.HingesOnLinks(c.Net, s.Site) })
	var touched []*Finding
	for _, f := range c.index.near(sets, reviewed) {
		if covers(f.Sites[0]) && sets.Meets(f.headers, reviewed) {
			c.shrink(t, f, reviewed, symptoms)
			c.index.file(sets, f)
			touched, c.changed = append(touched, f), append(c.changed, f)
		}
	}
	var opened []*Finding
	for _, s := range symptoms {
		if !c.Wants(s.Kind) || s.Doubted != "" && !c.Wants(s.Doubted) {
			continue
		}
		fresh := maps.Clone(s.Packets)
		for _, f := range touched {
			if f.claims(s.Site) {
				fresh.Update(func(entry facts.Entry, set bdd.Set) bdd.Set { return sets.Minus(set, f.packets[entry]) })
			}
		}
		if len(fresh) == 0 {
			continue
		}
		headers := fresh.Headers(sets)
		f := c.owner(t, s.Site, headers, opened)
		if f == nil {
			f = c.begin(t, s, fresh)
			c.Open, opened = append(c.Open, f), append(opened, f)
		}
		f.include(s)
		f.packets.Add(sets, fresh)
		f.headers, f.ever, f.grown = sets.Or(f.headers, headers), sets.Or(f.ever, headers), t.At.Time
		c.index.file(sets, f)
		c.changed = append(c.changed, f)
	}
	for _, f := range touched {
		if len(f.packets) == 0 {
			// A subnet is withdrawn before it is removed.
			f.counts = f.counts && (f.Kind != verdict.KindBlackhole || t.At.Time.Sub(f.From) >= outage.Retiring || !sets.Meets(found.Retired, f.ever))
			c.end(t, f)
		}
	}
	for _, f := range opened {
		c.announce(f)
	}
}

// claims reports whether a finding's packets are still its own when they go wrong at a site.
func (f *Finding) claims(at symptom.Site) bool {
	return at.Kind == f.Kind && (!at.Pinned() || slices.Contains(f.Sites, at))
}

func (f *Finding) include(s *symptom.Symptom) {
	if !slices.Contains(f.Sites, s.Site) {
		f.Sites = append(f.Sites, s.Site)
	}
	f.nodes = verdict.Union(f.nodes, s.Nodes)
}

// shrink takes from a finding the reviewed packets that are well again. A lost packet is not, while
// it loops or cannot be followed.
func (c *Checker) shrink(t cause.Trigger, f *Finding, reviewed bdd.Set, symptoms []*symptom.Symptom) {
	sets, still := c.Engine.Sets, symptom.Traffic{}
	for _, s := range symptoms {
		claimed := f.claims(s.Site)
		if !claimed && (s.Pinned() && s.Kind != verdict.KindUnknown || f.Sites[0].Pinned() || s.Kind == verdict.KindBlackhole ||
			f.Kind == verdict.KindLoop && s.Doubted == verdict.KindBlackhole) {
			continue
		}
		for entry, set := range s.Packets {
			if shared := sets.And(set, f.packets[entry]); shared != bdd.Empty {
				still[entry] = sets.Or(still[entry], shared)
				if claimed && f.Kind != verdict.KindLoop {
					f.include(s)
				}
			}
		}
	}
	f.packets.Update(func(entry facts.Entry, set bdd.Set) bdd.Set {
		return sets.Or(sets.Minus(set, reviewed), still[entry])
	})
	f.headers = f.packets.Headers(sets)
	if t.Step != nil && f.opened.Event != 0 && f.opened.Time.Equal(t.At.Time) && !sets.Meets(f.packets.At(sets, f.probe.At), f.WitnessSet) {
		f.Witness.At = "@" + strconv.FormatUint(f.opened.Event, 10)
	}
}

// owner returns the open finding that newly affected packets belong to, or nil if they have a cause
// of their own. opened holds those that the same trigger has begun.
func (c *Checker) owner(t cause.Trigger, at symptom.Site, headers bdd.Set, opened []*Finding) *Finding {
	for _, f := range opened {
		first := f.Sites[0]
		alike := at.Kind == verdict.KindUnknown && first.Doubted == at.Doubted && (at.Doubted != "" || first.Why == at.Why && first.Name == at.Name)
		if f.Kind == at.Kind && (!t.Dump && !at.Pinned() || alike) {
			return f
		}
	}
	candidates := c.index.near(c.Engine.Sets, headers)
	// One place that stays broken is one cause, whichever packets it takes.
	stays := at.Pinned() || at.Why == step.DeadPort || t.Dump
	if stays {
		candidates = c.index.withThoseAt(at, candidates)
	}
	for _, f := range candidates {
		if f.Kind != at.Kind || f.Prior {
			continue
		}
		here := slices.Contains(f.Sites, at)
		if here && stays {
			return f
		}
		recent := t.Step != nil && !t.Dump && t.At.Time.Sub(f.grown) < burst
		moves := !at.Pinned() || at.Doubted == f.Sites[0].Doubted && !(symptom.Site{Kind: at.Doubted}).Pinned()
		if moves && (here && c.Engine.Sets.Meets(f.headers, headers) || recent && c.Engine.Sets.Meets(f.ever, headers)) {
			return f
		}
	}
	return nil
}

func (c *Checker) end(t cause.Trigger, f *Finding) {
	if f.Until = new(t.At.Time); f.EndedBy == nil || f.outage == nil && f.countedUntil == nil {
		f.EndedBy = c.ending(t, f)
	}
	i := slices.Index(c.Open, f)
	c.Open = slices.Delete(c.Open, i, i+1)
	if f.number != 0 {
		c.index.remove(f)
	}
	if c.Keeps == nil || c.Keeps(t.At) {
		c.Closed = append(c.Closed, f)
		c.announce(f)
	} else {
		f.ever = bdd.Empty // its incident may outlast it, and nothing carries the set to a new Space
	}
}

// ending returns a trigger as what ends a finding.
func (c *Checker) ending(t cause.Trigger, f *Finding) *verdict.Ending {
	if len(t.Changes) < 2 || f.probe.At.Node == nil {
		return outage.Ending(t, nil)
	}
	return outage.Ending(t, f.probe.Follow(c.Engine))
}

func (c *Checker) announce(f *Finding) {
	if c.changed = append(c.changed, f); f.incident == nil {
		c.admit(f)
		c.opened = append(c.opened, f)
	}
	if c.Changed != nil {
		c.Changed(f)
	}
}

// giveUp opens the one finding for packets that outgrew a limit: that on memory, or else so many nodes.
// It never ends.
func (c *Checker) giveUp(t cause.Trigger, scopes []flow.Match, why error, nodes int) {
	limit := fmt.Sprintf("MED's limit of %d nodes in a decision diagram", nodes)
	if errors.Is(why, errMemory) {
		limit = fmt.Sprintf("half of the %d MiB that MED may use", debug.SetMemoryLimit(-1)>>20)
	}
	at := symptom.Site{Kind: verdict.KindUnknown, Why: step.TooComplex}
	i := slices.IndexFunc(c.Open, func(f *Finding) bool { return f.Sites[0] == at })
	if i < 0 {
		cause := t.Blame(nil)
		if t.Dump {
			cause.Text, cause.Replaced = "the dump as a whole", ""
		}
		i, c.Open = len(c.Open), append(c.Open, &Finding{Sites: []symptom.Site{at}, opened: t.At, Finding: verdict.Finding{
			Kind: verdict.KindUnknown, From: t.At.Time, Cause: cause, Rules: []verdict.NodeRule{},
			Reason: fmt.Sprintf("not checked: %v, past %s; med trace still follows single packets", why, limit),
		}})
		defer c.announce(c.Open[i])
	}
	f := c.Open[i]
	f.ever = c.Engine.Sets.Or(f.ever, symbolic.SetOf(c.Engine.Sets, scopes...))
	if f.nodes = verdict.Present(c.Net); t.Node != nil {
		f.nodes = []*model.Node{t.Node}
	}
}

// noteIntended notes traffic that a trigger has stopped, evidently on purpose.
func (c *Checker) noteIntended(t cause.Trigger, found *symptom.Assessment) {
	note := func(set bdd.Set, what string) {
		if set == bdd.Empty || c.Keeps != nil && !c.Keeps(t.At) {
			return
		}
		if set = c.Engine.Sets.And(set, symbolic.Possible(c.Engine.Sets)); set == bdd.Empty {
			return
		}
		if c.noted = c.Engine.Sets.Or(c.noted, set); len(c.Notes) == maxNotes {
			c.moreNotes++
			return
		}
		var paths []engine.Path
		if len(t.Changes) > 1 {
			for _, entry := range c.Engine.Entries() {
				p := trace.Probe{At: entry, Header: c.Engine.Witness(set, entry)}
				if paths = p.Follow(c.Engine); slices.ContainsFunc(paths, func(p engine.Path) bool { return p.Outcome() == step.Dropped }) {
					break
				}
			}
		}
		cause, when := t.Blame(paths), "from "+t.At.Time.UTC().Format(time.RFC3339Nano)
		by := cause.Node + ": " + cause.Text
		switch {
		case cause.Line != 0:
			when, by = fmt.Sprint("from line ", cause.Line), cause.Text
		case t.Step == nil:
			when = "after the change"
		}
		c.newNotes++
		c.Notes = append(c.Notes, fmt.Sprintf("%s, traffic for %s %s (%s)", when, describeDestinations(c.Engine.Sets, set), what, by))
	}
	note(found.Dropped, "that was delivered is dropped")
	note(found.Retired, "has no destination any more")
}

func describeDestinations(sets *bdd.Space, set bdd.Set) string {
	text := "no IP address"
	if prefixes := symbolic.Destinations(sets, set); len(prefixes) > 0 {
		text = verdict.Brief(verdict.DescribePrefixes(prefixes))
	}
	if match := symptom.SharedMatch(sets, set); match != "" {
		text += " (only " + match + ")"
	}
	return text
}
