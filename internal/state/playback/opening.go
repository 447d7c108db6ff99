package playback

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// A finding rests on history: what worked before it, and the change that began it. So a trace that is
// cut keeps an excerpt around the beginning of each finding that is still open, and a check of it
// finds the same again.
const (
	// excerptTime is how much is kept before and after a beginning, unless that is over maxExcerpt events.
	excerptTime = time.Second
	maxExcerpt  = 5000
	// maxExcerpts bounds the copies of the state. Later beginnings seem to be at the cut.
	maxExcerpts = 16
)

// An excerpt is the state at one time, and the events up to another.
type excerpt struct{ from, to time.Time }

// Opening returns the events that are to stand for all up to a moment, and the ID of the last of
// those. They lead to the state at that moment, by way of what happened at each of beginnings.
func (r *Recording) Opening(ctx context.Context, at Moment, beginnings []time.Time) (events []store.Event, through uint64, err error) {
	if at, err = r.Resolve(at); err != nil {
		return nil, 0, err
	}
	o := opening{Recording: r, cut: at}
	for _, x := range o.excerpts(beginnings) {
		if err := o.addExcerpt(ctx, x); err != nil {
			return nil, 0, err
		}
	}
	excerpted := len(o.events) > 0
	p, err := o.addState(ctx, at)
	if err != nil {
		return nil, 0, err
	}
	if excerpted {
		o.add(p.at.Time, "", store.Notice, payload.Notice{What: payload.Cut, Text: "history was dropped up to here, but for the beginnings of open findings"})
	}
	return o.events, p.Event, nil
}

type opening struct {
	*Recording
	cut    Moment
	events []store.Event
}

func (o *opening) excerpts(beginnings []time.Time) (all []excerpt) {
	for _, t := range slices.SortedFunc(slices.Values(beginnings), time.Time.Compare) {
		switch x, last := (excerpt{t.Add(-excerptTime), t.Add(excerptTime)}), len(all)-1; {
		case last >= 0 && !x.from.After(all[last].to):
			all[last].to = x.to
		case len(all) < maxExcerpts:
			all = append(all, x)
		}
	}
	return all
}

func (o *opening) addExcerpt(ctx context.Context, x excerpt) error {
	// In a flood, the excerpt shrinks to the beginnings themselves.
	for _, margin := range []time.Duration{0, excerptTime - 1} {
		before := len(o.events)
		p, err := o.addState(ctx, Moment{Time: x.from.Add(margin)})
		if err != nil {
			return err
		}
		whole, err := o.copyEvents(p.Event, x.to.Add(-margin))
		if whole || err != nil || margin != 0 {
			return err
		}
		o.events = o.events[:before]
	}
	return nil
}

func (o *opening) copyEvents(after uint64, until time.Time) (whole bool, err error) {
	count := 0
	for e, err := range o.Source.Events(after) {
		if err != nil || e.Time.After(until) || !o.cut.Includes(&e) {
			return true, err
		}
		if count++; count > maxExcerpt {
			return false, nil
		}
		if !IsTraffic(e.Kind) && e.ID != o.Cut {
			o.events = append(o.events, e)
		}
	}
	return true, nil
}

// addState adds the events that lead, from wherever the last left off, to the state at a moment.
func (o *opening) addState(ctx context.Context, at Moment) (*Player, error) {
	p, err := o.Seek(ctx, at)
	if err != nil || p.Event == 0 && len(o.events) == 0 && at != o.cut {
		return p, err
	}
	state, err := p.Rebuild()
	if earlier := o.events; len(earlier) > 0 {
		o.add(p.at.Time, "", store.Notice, payload.Notice{What: payload.Skipped, Text: "history was dropped here"})
		for _, n := range p.Network.Nodes {
			if n.Switch != nil && n.Status.Absent && slices.ContainsFunc(earlier, func(e store.Event) bool { return e.Node == n.Name }) {
				o.add(p.at.Time, n.Name, store.SwitchDump, payload.SwitchDump{Gone: true})
			}
		}
	}
	o.events = append(o.events, state...)
	return p, err
}

func (o *opening) add(at time.Time, node string, kind store.Kind, value any) {
	data, _ := json.Marshal(value) // of plain fields
	o.events = append(o.events, store.Event{Time: at, Node: node, Source: rebuiltSource, Kind: kind, Data: data})
}
