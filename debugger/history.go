package debugger

import (
	"context"
	"slices"
	"time"

	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/playback"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

// A Period is a time during which a packet's paths stayed the same.
type Period struct {
	From time.Time `json:"from"`
	// Cause is what began it. It is nil for the first.
	Cause *Cause `json:"cause"`
	Paths
}

// History returns the paths of a packet at since, and again each time that they changed, up to until.
// A zero since is the start, and a zero until the end. A path has changed when its nodes, ports,
// outcome or final packet have, or the faults on it.
func History(ctx context.Context, recording *replay.Recording, node string, packet network.Packet, since, until replay.Moment) ([]Period, error) {
	source := playback.Of(recording)
	last, err := source.Seek(ctx, playback.Moment(until))
	if err != nil {
		return nil, err
	}
	// A port's name may be known only later, so the packet is read where the span ends.
	p, err := parseProbe(last.Network, node, packet)
	if err != nil {
		return nil, err
	}
	player, from := source.Begin(), source.Start
	if since != (replay.Moment{}) {
		if player, err = source.Seek(ctx, playback.Moment(since)); err != nil {
			return nil, err
		}
		from = player.Moment().Time
	}
	port := p.at.Node.PortID(p.at.Port)
	if p.at.Node = player.Network.Nodes[p.at.Node.Index]; p.at.Node.Router != nil && p.at.Port != forward.OwnPackets {
		p.at.Port = p.at.Node.Router.PortNumber(port)
	}

	engine := forward.NewEngine(forward.NewFacts(player.Network))
	periods := []Period{{From: from, Paths: p.trace(engine, player.Faults())}}
	paths := p.follow(engine)
	faults := faultNotes(player.Faults(), paths)
	for step, err := range player.Steps(ctx, playback.Moment(until)) {
		if err != nil {
			return nil, err
		}
		if len(step.Changes) == 0 && step.Cause != playback.Faulted {
			continue
		}
		engine.Learn(step.Changes)
		now := p.follow(engine)
		faultsNow := faultNotes(player.Faults(), now)
		if !slices.EqualFunc(paths, now, sameWay) || !slices.Equal(faults, faultsNow) {
			cause := stepTrigger(step).cause(append(now, paths...))
			periods = append(periods, Period{step.Moment.Time, &cause, p.trace(engine, player.Faults())})
		}
		paths, faults = now, faultsNow
	}
	if first := periods[0]; since == (replay.Moment{}) && len(periods) > 1 && first.From.Equal(periods[1].From) {
		periods = periods[1:]
	}
	return periods, nil
}

func sameWay(a, b forward.Path) bool {
	return a.Outcome() == b.Outcome() && *a.Packet == *b.Packet && slices.EqualFunc(a.Hops, b.Hops, func(a, b forward.Hop) bool {
		return a.Node == b.Node && a.In == b.In && a.Out == b.Out
	})
}
