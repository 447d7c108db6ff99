package debugger

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/med/med/internal/bdd"
	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
	"github.com/med/med/internal/playback"
)

// burst is how close in time two changes must be to count as parts of one.
const burst = time.Second

// maxNotes bounds the notes on traffic that was stopped on purpose.
const maxNotes = 20

// A ledger holds the findings of a check.
type ledger struct {
	open, closed []*finding
	// keeps, if set, says whether what ends now is still to be reported.
	keeps func(at playback.Moment) bool
	// changed, if set, is told of each finding that opens or closes.
	changed func(*finding)

	notes     []string
	moreNotes int
}

// A finding is a Finding with the sets behind it.
type finding struct {
	Finding
	sites   []site // the first is where it began
	nodes   []*model.Node
	senders []model.End // as in a symptom
	// packets are those affected now, and headers the same for any entry.
	packets       traffic
	headers, ever bdd.Set
	// witness holds just the witness's header.
	witness bdd.Set
	entry   forward.Entry
	opened  playback.Moment
	grown   time.Time
	// foldable says that a message of a recording began it.
	foldable bool
	// prior says that it stood before the change that is being checked, so it takes no more packets.
	prior bool
}

// reconcile ends what is over within the reviewed packets, and opens or extends a finding for what
// is new. It leaves alone the findings whose site covers rejects.
func (c *checker) reconcile(t trigger, reviewed bdd.Set, found *assessment, covers func(site) bool) {
	sets := c.engine.Sets
	symptoms := slices.DeleteFunc(found.sorted(), func(s *symptom) bool { return hingesOnLinks(c.net, s.site) })
	var touched []*finding
	for _, f := range c.open {
		if covers(f.sites[0]) && sets.Meets(f.headers, reviewed) {
			c.shrink(t, f, reviewed, symptoms)
			touched = append(touched, f)
		}
	}
	var opened []*finding
	for _, s := range symptoms {
		if !c.wants(s.kind) || s.doubted != "" && !c.wants(s.doubted) {
			continue
		}
		if c.hingesOnNAT(s) {
			continue
		}
		fresh := maps.Clone(s.packets)
		for _, f := range touched {
			if f.claims(s.site) {
				fresh.update(func(entry forward.Entry, set bdd.Set) bdd.Set { return sets.Minus(set, f.packets[entry]) })
			}
		}
		if len(fresh) == 0 {
			continue
		}
		headers := fresh.headers(sets)
		f := c.heir(t, s.site, headers, opened)
		if f == nil {
			f = c.begin(t, s, fresh)
			c.open, opened = append(c.open, f), append(opened, f)
		}
		f.include(s)
		f.packets.add(sets, fresh)
		f.headers, f.ever, f.grown = sets.Or(f.headers, headers), sets.Or(f.ever, headers), t.at.Time
	}
	for _, f := range touched {
		if len(f.packets) == 0 {
			c.end(t, f)
		}
	}
	for _, f := range opened {
		c.announce(f)
	}
}

// claims reports whether a finding's packets are still its own when they go wrong at a site.
func (f *finding) claims(at site) bool {
	return at.kind == f.Kind && (!at.fixed() || slices.Contains(f.sites, at))
}

func (f *finding) include(s *symptom) {
	if !slices.Contains(f.sites, s.site) {
		f.sites = append(f.sites, s.site)
	}
	f.nodes, f.senders = withNodes(f.nodes, s.nodes), withNodes(f.senders, s.senders)
}

// shrink takes from a finding the reviewed packets that are well again. A lost packet is not, while
// it loops or cannot be followed.
func (c *checker) shrink(t trigger, f *finding, reviewed bdd.Set, symptoms []*symptom) {
	sets, still := c.engine.Sets, traffic{}
	for _, s := range symptoms {
		claimed := f.claims(s.site)
		if !claimed && (s.fixed() && s.kind != KindUnknown || f.sites[0].fixed() || s.kind == KindBlackhole ||
			f.Kind == KindLoop && s.doubted == KindBlackhole) {
			continue
		}
		for entry, set := range s.packets {
			if shared := sets.And(set, f.packets[entry]); shared != bdd.Empty {
				still[entry] = sets.Or(still[entry], shared)
				if claimed && f.Kind != KindLoop {
					f.include(s)
				}
			}
		}
	}
	f.packets.update(func(entry forward.Entry, set bdd.Set) bdd.Set {
		return sets.Or(sets.Minus(set, reviewed), still[entry])
	})
	f.headers = f.packets.headers(sets)
	if t.step != nil && f.opened.Event != 0 && f.opened.Time.Equal(t.at.Time) && !sets.Meets(f.packets[f.entry], f.witness) {
		f.Witness.At = "@" + strconv.FormatUint(f.opened.Event, 10)
	}
}

// heir returns the open finding that newly affected packets belong to, or nil if they have a cause
// of their own. opened holds those that the same trigger has begun.
func (c *checker) heir(t trigger, at site, headers bdd.Set, opened []*finding) *finding {
	for _, f := range opened {
		first := f.sites[0]
		alike := at.kind == KindUnknown && first.doubted == at.doubted && (at.doubted != "" || first.why == at.why && first.name == at.name)
		if f.Kind == at.kind && (!t.dump && !at.fixed() || alike) {
			return f
		}
	}
	for _, f := range c.open {
		if f.Kind != at.kind || f.prior {
			continue
		}
		here := slices.Contains(f.sites, at)
		if here && (at.fixed() || at.why == forward.DeadPort || t.dump) {
			return f
		}
		recent := t.step != nil && !t.dump && t.at.Time.Sub(f.grown) < burst
		moves := !at.fixed() || at.doubted == f.sites[0].doubted && !(site{kind: at.doubted}).fixed()
		if moves && (here || recent) && c.engine.Sets.Meets(f.ever, headers) {
			return f
		}
	}
	return nil
}

func (c *checker) end(t trigger, f *finding) {
	f.Until = new(t.at.Time)
	c.open = slices.DeleteFunc(c.open, func(other *finding) bool { return other == f })
	if c.keeps == nil || c.keeps(t.at) {
		c.closed = append(c.closed, f)
		c.announce(f)
	}
}

func (c *checker) announce(f *finding) {
	if c.changed != nil {
		c.changed(f)
	}
}

// giveUp opens the one finding for packets that were too complex to check. It never ends.
func (c *checker) giveUp(t trigger, scopes []flow.Match) {
	at := site{kind: KindUnknown, why: forward.TooComplex}
	i := slices.IndexFunc(c.open, func(f *finding) bool { return f.sites[0] == at })
	if i < 0 {
		cause := t.cause(nil)
		if t.dump {
			cause.Text, cause.Replaced = "the dump as a whole", ""
		}
		i, c.open = len(c.open), append(c.open, &finding{sites: []site{at}, opened: t.at, Finding: Finding{
			Kind: KindUnknown, From: t.at.Time, Cause: cause, Rules: []NodeRule{},
			Reason: fmt.Sprintf("not checked: %v, past MED's limit of %d nodes in a decision diagram; med trace still follows single packets", bdd.ErrTooLarge, c.engine.Sets.Allowed()),
		}})
		defer c.announce(c.open[i])
	}
	f := c.open[i]
	f.ever = c.engine.Sets.Or(f.ever, forward.SetOf(c.engine.Sets, scopes...))
	if f.nodes = present(c.net); t.node != nil {
		f.nodes = []*model.Node{t.node}
	}
}

// noteIntended notes traffic that a trigger has stopped, evidently on purpose.
func (c *checker) noteIntended(t trigger, found *assessment) {
	note := func(set bdd.Set, what string) {
		if set == bdd.Empty || c.keeps != nil && !c.keeps(t.at) {
			return
		}
		if set = c.engine.Sets.And(set, forward.Possible(c.engine.Sets)); set == bdd.Empty {
			return
		}
		if len(c.notes) == maxNotes {
			c.moreNotes++
			return
		}
		var paths []forward.Path
		if len(t.changes) > 1 {
			for _, entry := range c.engine.Entries() {
				p := probe{at: entry, header: c.engine.Witness(set, entry)}
				if paths = p.follow(c.engine); slices.ContainsFunc(paths, func(p forward.Path) bool { return p.Outcome() == forward.Dropped }) {
					break
				}
			}
		}
		cause, when := t.cause(paths), "from "+t.at.Time.UTC().Format(time.RFC3339Nano)
		by := cause.Node + ": " + cause.Text
		switch {
		case cause.Line != 0:
			when, by = fmt.Sprint("from line ", cause.Line), cause.Text
		case t.step == nil:
			when = "after the change"
		}
		c.notes = append(c.notes, fmt.Sprintf("%s, traffic for %s %s (%s)", when, describeDestinations(c.engine.Sets, set), what, by))
	}
	note(found.dropped, "that was delivered is dropped")
	note(found.retired, "has no destination any more")
}

func describeDestinations(sets *bdd.Space, set bdd.Set) string {
	text := "no IP address"
	if prefixes := forward.Destinations(sets, set); len(prefixes) > 0 {
		text = brief(prefixes)
	}
	if match := sharedMatch(sets, set); match != "" {
		text += " (only " + match + ")"
	}
	return text
}
