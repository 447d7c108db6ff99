package races

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/ordering"
	"github.com/med/med/internal/verdict/scope"
)

// A remainder is what was left unchecked for one reason.
type remainder struct {
	first  *ordering.Message
	scopes []flow.Match
	nodes  map[string]bool
	until  time.Time
}

func (r *racer) leave(j *job) {
	rest := r.unchecked[j.unchecked]
	if rest == nil {
		rest = &remainder{first: j.Messages[0], nodes: map[string]bool{}}
		r.unchecked[j.unchecked] = rest
	}
	rest.scopes, rest.until = append(rest.scopes, j.Scope), j.Messages[len(j.Messages)-1].Time
	for _, m := range j.Messages {
		rest.nodes[m.Node.Name] = true
	}
}

// remainders returns an unknown finding for each reason that orders were left unchecked.
func (r *racer) remainders() (findings []verdict.Finding) {
	sets := bdd.NewSpace(bdd.MaxNodes)
	for _, why := range slices.Sorted(maps.Keys(r.unchecked)) {
		rest := r.unchecked[why]
		findings = append(findings, verdict.Finding{
			Kind: verdict.KindUnknown, From: rest.first.Time, Until: &rest.until, Nodes: slices.Sorted(maps.Keys(rest.nodes)),
			Destinations: symbolic.Destinations(sets, symbolic.SetOf(sets, rest.scopes...)),
			Reason:       "not every order was checked for these packets: " + why, Rules: []verdict.NodeRule{}, Cause: causeOf(rest.first),
			Race: &verdict.Race{Order: []verdict.Message{}, Concurrent: []verdict.Message{}},
		})
	}
	return findings
}

// complete adds the racer's findings to the checker's report, and makes one of those with one cause.
func (r *racer) complete(report verdict.Report) verdict.Report {
	var races []*race
	for _, f := range report.Findings {
		known := r.recorded[f.Race]
		if known == nil {
			known = &race{happened: true}
		}
		known.Finding = f
		races = append(races, known)
	}
	for _, found := range r.races {
		found.From, found.Until, found.Cause = found.early.Time, found.over(), causeOf(found.early)
		races = append(races, found)
	}
	slices.SortStableFunc(races, func(a, b *race) int { return cmp.Or(a.From.Compare(b.From), a.Cause.Line-b.Cause.Line) })
	report.Findings = []verdict.Finding{}
	for _, repeats := range byMistake(r.byCause(races)) {
		f := joinRaces(slices.Concat(repeats...))
		if len(repeats) > 1 {
			f.Folded = len(repeats) - 1
			f.Reason = fmt.Sprintf("%s, %d times%s", overtaking, len(repeats), strings.TrimPrefix(f.Reason, overtaking))
		}
		report.Findings = append(report.Findings, f)
	}
	report.Findings = append(report.Findings, r.remainders()...)
	taken := verdict.IDs{}
	for _, f := range report.Findings {
		taken[f.ID] = true
	}
	for i := range report.Findings {
		if f := &report.Findings[i]; f.ID == "" {
			taken.Give(f)
			f.Impact = append([]verdict.Impact{}, f.Impact...)
		}
	}
	return report
}

// over returns when the harmful order was first ruled out, or nil if that is not known.
func (r *race) over() (until *time.Time) {
	for _, m := range r.concurrent {
		needed := slices.Contains(r.late, m) || r.late == nil || m == r.early && m.Packet != nil
		if needed && !m.Done.IsZero() && !m.Done.Before(r.From) && (until == nil || m.Done.Before(*until)) {
			until = &m.Done
		}
	}
	return until
}

// byCause groups races of one kind that share a message, or lack a wait at one site and time.
func (r *racer) byCause(races []*race) [][]*race {
	type key struct {
		kind    verdict.Kind
		message *ordering.Message
		site    string
	}
	joined, earlier := ordering.NewPartition(len(races)), map[key]int{}
	for i, one := range races {
		if one.early == nil || one.happened && one.late == nil {
			continue
		}
		keys := []key{{kind: one.Kind, site: one.site}}
		for _, m := range slices.Concat(one.order, one.late, one.rivals) {
			if keys = append(keys, key{kind: one.Kind, message: m}); one.Kind == verdict.KindPolicy {
				keys[len(keys)-1].site = one.site
			}
		}
		for _, k := range keys {
			if j, ok := earlier[k]; ok && (k.message != nil || r.together(races[j].early, one.early)) {
				joined.Join(i, j)
			}
			earlier[k] = i
		}
	}
	return ordering.Groups(joined, races)
}

// byMistake joins the groups in which a packet-out overtakes its rule, and its packet has the same fate.
// A controller that does so does it for each new flow, and one barrier in its code mends them all.
func byMistake(groups [][]*race) [][][]*race {
	joined, first := ordering.NewPartition(len(groups)), map[verdict.Kind]int{}
	for i, group := range groups {
		if slices.ContainsFunc(group, func(r *race) bool { return r.fate == "" }) {
			continue
		}
		if j, ok := first[group[0].fate]; ok {
			joined.Join(i, j)
		} else {
			first[group[0].fate] = i
		}
	}
	return ordering.Groups(joined, groups)
}

func (r *racer) together(a, b *ordering.Message) bool {
	if a.Line != 0 {
		return a.Epoch == b.Epoch
	}
	return b.Time.Sub(a.Time) <= r.options.Settle
}

// joinRaces makes one finding of races with one cause. It shows one that happened, and else the simplest.
func joinRaces(races []*race) verdict.Finding {
	rank := func(r *race) int {
		switch {
		case r.Kind == verdict.KindUnknown && r.fate != "": // a repeat that is sure comes first
			return 1<<30 + len(r.order)
		case r.happened:
			return 0
		}
		return len(r.order)
	}
	shown := slices.MinFunc(races, func(a, b *race) int { return rank(a) - rank(b) })
	f := shown.Finding
	concurrent := slices.SortedFunc(slices.Values(shown.concurrent), bySending)
	f.Race = &verdict.Race{Order: publish(shown.order), Fix: describeFix(shown, races), Happened: shown.happened, Concurrent: publish(concurrent)}
	if len(races) == 1 {
		return f
	}
	f.From, f.Nodes = races[0].From, nil
	var destinations []netip.Prefix
	for _, r := range races {
		f.Nodes, destinations = append(f.Nodes, r.Nodes...), append(destinations, r.Destinations...)
		for _, impact := range r.Impact {
			if !slices.ContainsFunc(f.Impact, func(known verdict.Impact) bool { return reflect.DeepEqual(known, impact) }) {
				f.Impact = append(slices.Clip(f.Impact), impact)
			}
		}
		if r.Match != f.Match {
			f.Match = ""
		}
		if f.Until != nil && (r.Until == nil || r.Until.After(*f.Until)) {
			f.Until = r.Until
		}
	}
	slices.Sort(f.Nodes)
	f.Nodes, f.Destinations = slices.Compact(f.Nodes), mergePrefixes(destinations)
	return f
}

func mergePrefixes(prefixes []netip.Prefix) []netip.Prefix {
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	prefixes = slices.Compact(prefixes)
	matches := make([]flow.Match, len(prefixes))
	for i, prefix := range prefixes {
		symbolic.Narrow(&matches[i], prefix, true)
	}
	sets := bdd.NewSpace(bdd.MaxNodes)
	return symbolic.Destinations(sets, symbolic.SetOf(sets, matches...))
}

func bySending(a, b *ordering.Message) int { return a.Seq - b.Seq }

// describeFix says which waits would prevent some races, starting with that for the one shown.
func describeFix(shown *race, races []*race) string {
	const most = 2
	switch {
	case shown.Kind == verdict.KindUnknown && shown.late == nil:
		return ""
	case shown.late == nil && shown.happened:
		return "no wait: it is not a matter of order"
	case shown.late == nil:
		return "put a barrier between the updates to the same rules, which may otherwise be swapped"
	}
	hasty, awaited := []*ordering.Message{shown.early}, map[*ordering.Message][]*ordering.Message{}
	for _, r := range races {
		if r.late != nil && awaited[r.early] == nil && r.early != shown.early {
			hasty = append(hasty, r.early)
		}
		awaited[r.early] = append(awaited[r.early], r.late...)
	}
	var waits []string
	for _, early := range hasty[:min(most, len(hasty))] {
		slices.SortFunc(awaited[early], bySending)
		waits = append(waits, describeWait(early, slices.Compact(awaited[early])))
	}
	if more := len(hasty) - most; more > 0 {
		waits = append(waits, fmt.Sprintf("and likewise for %d more", more))
	}
	return strings.Join(waits, "; ")
}

func describeWait(early *ordering.Message, late []*ordering.Message) string {
	name := func(m *ordering.Message) string {
		if m.Line != 0 {
			return fmt.Sprintf("line %d (%s)", m.Line, m.Node.Name)
		}
		return fmt.Sprintf("@%d (%s)", m.Event, m.Node.Name)
	}
	names := make([]string, len(late))
	for i, m := range late {
		names[i] = name(m)
	}
	first, then, last := verdict.Brief(names), name(early), late[len(late)-1]
	switch sentBefore := last.Seq < early.Seq; {
	case !sentBefore && last.Node == early.Node && early.Packet == nil && ordering.Depends(early, last):
		return fmt.Sprintf("no wait: %s undoes %s, so make them one update or one bundle", name(last), then)
	case early.Line != 0 && sentBefore:
		return fmt.Sprintf("put a barrier between %s and %s", first, then)
	case early.Line != 0:
		return fmt.Sprintf("move %s above %s, with a barrier between", first, then)
	case early.Node.Router != nil:
		return fmt.Sprintf("hold %s back until %s has taken effect", then, first)
	case sentBefore:
		return fmt.Sprintf("wait for the reply to a barrier after %s, before sending %s", first, then)
	}
	return fmt.Sprintf("send %s first, and wait for the reply to a barrier, before sending %s", first, then)
}

func causeOf(m *ordering.Message) verdict.Cause {
	return verdict.Cause{Event: m.Event, Node: m.Node.Name, XID: m.XID, Line: m.Line, Text: m.String()}
}

func publish(messages []*ordering.Message) []verdict.Message {
	published := make([]verdict.Message, len(messages))
	for i, m := range messages {
		if published[i] = (verdict.Message{Event: m.Event, Node: m.Node.Name, XID: m.XID, Line: m.Line, Time: m.Time, Text: m.String()}); m.Line != 0 {
			published[i].Time = time.Time{}
		}
	}
	return published
}

// destinationsOf returns those of the rules and routes that some messages change.
func destinationsOf(messages []*ordering.Message) []netip.Prefix {
	var matches []flow.Match
	for _, m := range messages {
		matches = append(matches, scope.TouchedMatches(m.Changes)...)
	}
	sets := bdd.NewSpace(bdd.MaxNodes)
	return symbolic.Destinations(sets, symbolic.SetOf(sets, matches...))
}
