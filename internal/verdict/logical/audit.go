package logical

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/state/playback"
)

const (
	// settling is how long a change may be on its way to a chassis without counting as a drift.
	settling = time.Second
	// maxCompared bounds the flows that are compared at earlier moments, in all.
	maxCompared = 5_000_000
)

// An Audit compares what OVN's databases intend with what the chassis have installed.
type Audit struct {
	// Drifts are those at the moment that was asked about.
	Drifts []Drift `json:"drifts"`
	// Episodes are the earlier times when a chassis stayed adrift for a second or more.
	Episodes []Episode `json:"episodes"`
	// Delays has each change that led to flows, in order.
	Delays []Delay `json:"delays"`
	// Bridges counts those that were compared.
	Bridges int `json:"bridges"`

	Notes   []string `json:"-"`
	Unknown []string `json:"-"`
}

// An Episode is a time during which a chassis had drifts of one kind.
type Episode struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	Count int       `json:"count"`
	// Example is the first of them.
	Example Drift `json:"example"`
}

// A Delay is how long one change took to reach the chassis that it concerned.
type Delay struct {
	Event  uint64    `json:"event"`
	At     time.Time `json:"at"`
	Change string    `json:"change"`
	// Seconds has, by chassis, the time until its last flow changed. It includes the difference between two clocks.
	Seconds map[string]float64 `json:"seconds"`
}

// Compare audits a recording up to a moment. The result is nil if the recording has no databases.
func Compare(ctx context.Context, recording *playback.Recording, until playback.Moment) (*Audit, error) {
	if !recording.OVN().Latest().Exists() {
		return nil, nil
	}
	a := &Audit{Drifts: []Drift{}, Episodes: []Episode{}, Delays: []Delay{}}
	player := recording.Begin()
	lulls, err := a.measure(ctx, player, until)
	if err != nil {
		return nil, err
	}
	a.compareNow(player)
	return a, a.findEpisodes(ctx, recording.Begin(), lulls)
}

// A lull is a time in which nothing changed.
type lull struct {
	from  playback.Moment
	until time.Time
}

// measure plays the recording to find the delays, and returns its lulls.
func (a *Audit) measure(ctx context.Context, player *playback.Player, until playback.Moment) (lulls []lull, err error) {
	var last playback.Moment
	places := map[*ovn.Commit]int{}
	for step, err := range player.Steps(ctx, until) {
		if err != nil {
			return nil, err
		}
		view := player.Network.OVN
		if c := view.Commit(); len(step.Changes) == 0 && (c == nil || c.Event != step.Event.ID || !view.ChangedFlows()) {
			continue
		}
		if last.Event != 0 && step.Moment.Time.Sub(last.Time) >= settling {
			lulls = append(lulls, lull{last, step.Moment.Time})
		}
		last = step.Moment
		if step.Cause == playback.Dumped || !slices.ContainsFunc(step.Changes, changesRule) {
			continue
		}
		origin, chassis := originOf(step.Changes, step.Moment.Time)
		if origin.Commit == nil || !chassis.Exists() {
			continue
		}
		if _, ok := places[origin.Commit]; !ok {
			places[origin.Commit] = len(a.Delays)
			a.Delays = append(a.Delays, Delay{origin.Commit.Event, origin.Commit.Time, origin.Text, map[string]float64{}})
		}
		a.Delays[places[origin.Commit]].Seconds[chassis.Name()] = step.Moment.Time.Sub(origin.Commit.Time).Round(time.Millisecond).Seconds()
	}
	slices.SortStableFunc(a.Delays, func(x, y Delay) int { return x.At.Compare(y.At) })
	return lulls, nil
}

func changesRule(c model.Change) bool {
	_, removed := c.Old.(*model.Rule)
	_, added := c.New.(*model.Rule)
	return removed || added
}

func (a *Audit) compareNow(player *playback.Player) {
	a.Unknown = Notes(player.Network)
	var all []Drift
	all, a.Bridges = compareAll(player, func(why string) { a.Unknown = append(a.Unknown, why) })
	for _, d := range all {
		if player.Moment().Time.Sub(d.changed) >= settling {
			a.Drifts = append(a.Drifts, d)
		}
	}
	if young := len(all) - len(a.Drifts); young > 0 {
		a.Notes = append(a.Notes, fmt.Sprintf("not counted: %d differences from OVN's databases, which changed less than %v before", young, settling))
	}
}

func compareAll(player *playback.Player, unknown func(why string)) (all []Drift, bridges int) {
	view := player.Network.OVN
	if why := view.WhyUnknown(); why != "" {
		unknown(why)
		return nil, 0
	}
	ports := view.Ports()
	for _, n := range player.Network.Nodes {
		switch {
		case !isIntegrationBridge(n) || !n.FollowsOVN():
		case n.WhyIncomplete() != "":
			unknown(n.Name + ": " + n.WhyIncomplete())
		default:
			if !n.Chassis().Exists() {
				unknown("which chassis " + n.Name + " runs on; name its machine, or its folder, as the chassis or its host is named")
			}
			all, bridges = append(all, drifts(player, n, ports)...), bridges+1
		}
	}
	return all, bridges
}

func (a *Audit) findEpisodes(ctx context.Context, player *playback.Player, lulls []lull) error {
	type key struct{ node, kind string }
	open, compared := map[key]int{}, 0
	for _, l := range lulls {
		if err := player.Advance(ctx, l.from); err != nil {
			return err
		}
		if compared += player.Network.Size(); compared > maxCompared {
			a.Notes = append(a.Notes, "after "+l.from.Time.Format(time.RFC3339)+" only the end was compared with OVN's databases; --at compares any moment")
			break
		}
		if player.Network.OVN.Commit() == nil || player.Network.OVN.Commit().Event > l.from.Event {
			continue // the databases' history begins later
		}
		all, _ := compareAll(player, func(string) {})
		counts, still := map[key]int{}, map[key]int{}
		for _, d := range all {
			k := key{d.Node, d.Kind}
			if _, ok := open[k]; !ok {
				open[k], a.Episodes = len(a.Episodes), append(a.Episodes, Episode{From: l.from.Time, Example: d})
			}
			e := &a.Episodes[open[k]]
			counts[k]++
			e.Until, e.Count, still[k] = l.until, max(e.Count, counts[k]), open[k]
		}
		open = still
	}
	return nil
}
