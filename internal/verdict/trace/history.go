package trace

import (
	"context"
	"slices"
	"time"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/network"
)

// A Period is a time during which a packet's paths stayed the same.
type Period struct {
	From time.Time `json:"from"`
	// Cause is what began it. It is nil for the first.
	Cause *verdict.Cause `json:"cause"`
	Paths
}

// History returns the paths of a packet at since, and again each time that they changed, up to until.
// A zero since is the start, and a zero until the end. A path has changed when its nodes, ports,
// outcome or final packet have, or the faults on it.
func History(ctx context.Context, recording *playback.Recording, node string, packet network.Packet, since, until playback.Moment) ([]Period, error) {
	source := recording
	last, err := source.Seek(ctx, until)
	if err != nil {
		return nil, err
	}
	// A port's name may be known only later, so the packet is read where the span ends.
	p, err := ParseProbe(last.Network, node, packet)
	if err != nil {
		return nil, err
	}
	player, from := source.Begin(), source.Start
	if since != (playback.Moment{}) {
		if player, err = source.Seek(ctx, since); err != nil {
			return nil, err
		}
		from = player.Moment().Time
	}
	port := p.At.Node.PortID(p.At.Port)
	if p.At.Node = player.Network.Nodes[p.At.Node.Index]; p.At.Node.Router != nil && p.At.Port != facts.OwnPackets {
		p.At.Port = p.At.Node.Router.PortNumber(port)
	}

	engine := engine.New(facts.New(player.Network))
	periods := []Period{{From: from, Paths: p.Trace(engine, player.Faults())}}
	paths := p.Follow(engine)
	faults := faultNotes(player.Faults(), paths)
	for step, err := range player.Steps(ctx, until) {
		if err != nil {
			return nil, err
		}
		if len(step.Changes) == 0 && step.Cause != playback.Faulted {
			continue
		}
		engine.Learn(step.Changes)
		now := p.Follow(engine)
		faultsNow := faultNotes(player.Faults(), now)
		if !slices.EqualFunc(paths, now, SameWay) || !slices.Equal(faults, faultsNow) {
			cause := cause.StepTrigger(step).Blame(append(now, paths...))
			periods = append(periods, Period{step.Moment.Time, &cause, p.Trace(engine, player.Faults())})
		}
		paths, faults = now, faultsNow
	}
	if first := periods[0]; since == (playback.Moment{}) && len(periods) > 1 && first.From.Equal(periods[1].From) {
		periods = periods[1:]
	}
	return periods, nil
}

// SameWay reports whether two paths have the same hops and end alike.
func SameWay(a, b engine.Path) bool {
	return a.Outcome() == b.Outcome() && *a.Packet == *b.Packet && slices.EqualFunc(a.Hops, b.Hops, func(a, b engine.Hop) bool {
		return a.Node == b.Node && a.In == b.In && a.Out == b.Out
	})
}
