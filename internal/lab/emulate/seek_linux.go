package emulate

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/network"
)

// Seek moves the lab forward or back to a moment, by applying only the difference. So it leaves what
// others have changed in the lab, unless the recording changes the same. When it returns, packets
// meet the new state.
func (l *Lab) Seek(ctx context.Context, at playback.Moment) error {
	return l.do(ctx, func(ctx context.Context) error { return l.seek(ctx, at) })
}

func (l *Lab) seek(ctx context.Context, to playback.Moment) error {
	close(l.moved)
	l.moved, l.held = make(chan struct{}), !to.Time.IsZero() && to.Time.Before(l.recording.End)
	return l.move(ctx, to)
}

func (l *Lab) move(ctx context.Context, to playback.Moment) error {
	if err := l.timeline.Move(ctx, to); err != nil {
		return err
	}
	l.at = l.timeline.Now()
	w := l.timeline.Network()
	untouched := func(n *model.Node) bool { return l.loaded == w && l.timeline.Untouched(n) }
	err := l.apply(w, l.timeline.Faults(), untouched)
	if err == nil {
		l.loaded = w
		l.timeline.Mark()
	}
	return err
}

// Set is Seek for any state of the lab's recording, such as one that another order of messages would
// have led to. The state must stay valid until the next Seek or Set.
func (l *Lab) Set(ctx context.Context, state *playback.State) error {
	return l.do(ctx, func(ctx context.Context) error {
		if state.Recording() != l.recording {
			return errors.New("the state is of another recording than the lab")
		}
		var faults []network.Fault
		l.loaded = nil
		if l.at = state.Moment(); l.recording.Counts["fault"] > 0 {
			if err := l.timeline.Move(ctx, l.at); err != nil {
				return err
			}
			faults = l.timeline.Faults()
		}
		return l.apply(state.Network(), faults, nil)
	})
}

// apply makes the lab a network. Only the lab's end stops it, as nobody could tell where it had stopped.
// Untouched, if not nil, spares it reading the rules of switches that have not changed.
func (l *Lab) apply(w *model.Network, faults []network.Fault, untouched func(*model.Node) bool) error {
	ctx := l.life
	p, err := l.planner.Plan(w)
	if err != nil {
		return err
	}
	l.network, l.plan = w, p
	if err := l.box.SetHosts(l.hostsFile()); err != nil {
		return err
	}
	// Rules are loaded while cables are laid. Open vSwitch is also quicker before it has ports to poll.
	var removed map[plan.Iface]bool
	var refusedRules []string
	var work errgroup.Group
	work.Go(func() (err error) {
		removed, err = l.fabric.Lay(p)
		return err
	})
	work.Go(func() (err error) {
		refusedRules, err = l.loadSwitches(ctx, p, untouched)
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
func (l *Lab) loadSwitches(ctx context.Context, p *plan.Plan, untouched func(*model.Node) bool) (refused []string, err error) {
	if l.bridges.OVS == nil && len(p.Bridges) > 0 {
		options := ovs.Options{Dir: l.entry.Dir, Datapath: ovs.Dummy, Launch: func(cmd *exec.Cmd) error { return l.box.Start(cmd, l.box.Hub) }}
		if l.planner.Taps {
			options.Datapath = ovs.Netdev
		}
		if l.bridges.OVS, err = ovs.Start(ctx, options); err != nil {
			return nil, err
		}
		go func(ended <-chan struct{}) {
			<-ended
			l.end()
		}(l.bridges.OVS.Ended())
	}
	if err := l.bridges.AddBridges(ctx, p); err != nil {
		return nil, err
	}
	return l.bridges.Load(ctx, p, untouched)
}
