package emulator

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/emulator/internal/plan"
	"github.com/med/med/internal/model"
	"github.com/med/med/internal/ovs"
	"github.com/med/med/internal/playback"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

// Seek moves the lab forward or back to a moment, by applying only the difference. So it leaves what
// others have changed in the lab, unless the recording changes the same. When it returns, packets
// meet the new state.
func (l *Lab) Seek(ctx context.Context, at replay.Moment) error {
	return l.do(ctx, func(ctx context.Context) error {
		close(l.moved)
		l.moved = make(chan struct{})
		return l.move(ctx, playback.Moment(at))
	})
}

func (l *Lab) move(ctx context.Context, to playback.Moment) error {
	if err := l.timeline.Move(ctx, to); err != nil {
		return err
	}
	l.at = replay.Moment(l.timeline.Now())
	return l.apply(ctx, l.timeline.Network(), l.timeline.Faults())
}

// Set is Seek for any state of the lab's recording, such as one that another order of messages would
// have led to. The state must stay valid until the next Seek or Set.
func (l *Lab) Set(ctx context.Context, state *replay.State) error {
	return l.do(ctx, func(ctx context.Context) error {
		if playback.Of(state.Recording()) != l.recording {
			return errors.New("the state is of another recording than the lab")
		}
		var faults []network.Fault
		if l.at = state.Moment(); l.recording.Counts["fault"] > 0 {
			if err := l.timeline.Move(ctx, playback.Moment(l.at)); err != nil {
				return err
			}
			faults = l.timeline.Faults()
		}
		return l.apply(ctx, playback.NetworkOf(state), faults)
	})
}

// apply makes the lab a network.
func (l *Lab) apply(ctx context.Context, w *model.Network, faults []network.Fault) error {
	p, err := l.planner.Plan(w)
	if err != nil {
		return err
	}
	l.network, l.plan = w, p
	// Rules are loaded while cables are laid. Open vSwitch is also quicker before it has ports to poll.
	var removed map[plan.Iface]bool
	var refusedRules []string
	var work errgroup.Group
	work.Go(func() (err error) {
		removed, err = l.fabric.Lay(p)
		return err
	})
	work.Go(func() (err error) {
		refusedRules, err = l.loadSwitches(ctx, p)
		return err
	})
	if err := work.Wait(); err != nil {
		return err
	}
	refusedPorts, err := l.bridges.AttachPorts(ctx, p, removed)
	if err != nil {
		return err
	}
	refusedRoutes, err := l.fabric.Finish(ctx, p)
	if err != nil {
		return err
	}
	if err := l.bridges.SetUnderlay(ctx, p.Underlay, l.fabric.AddUnderlay); err != nil {
		return fmt.Errorf("joining the tunnels: %w", err)
	}
	if err := l.bridges.Settle(ctx, p); err != nil {
		return err
	}
	l.omissions = slices.Concat(p.Omissions, refusedPorts, l.setFaults(faults, removed), refusedRules, refusedRoutes)
	return nil
}

// loadSwitches starts Open vSwitch for the first switch, so that a lab of routers does without it.
func (l *Lab) loadSwitches(ctx context.Context, p *plan.Plan) (refused []string, err error) {
	if l.bridges.OVS == nil && len(p.Bridges) > 0 {
		options := ovs.Options{Dir: l.entry.Dir, Datapath: ovs.Dummy, Launch: func(cmd *exec.Cmd) error { return l.box.Start(cmd, l.box.Hub) }}
		if l.planner.Taps {
			options.Datapath = ovs.Netdev
		}
		if l.bridges.OVS, err = ovs.Start(ctx, options); err != nil {
			return nil, err
		}
	}
	if err := l.bridges.AddBridges(ctx, p); err != nil {
		return nil, err
	}
	return l.bridges.Load(ctx, p)
}
