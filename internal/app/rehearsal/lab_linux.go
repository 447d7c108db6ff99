package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/lab/daemon"
	"github.com/med/med/internal/lab/emulate"
	"github.com/med/med/internal/lab/frr"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/source/kernel"
	"github.com/med/med/internal/source/ovswatch"
	"github.com/med/med/internal/source/switches"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
)

// A labSite is the lab of "med emulate", with a controller beside its switches or FRR on its routers.
type labSite struct {
	run   *run
	lab   *emulate.Lab
	world world
	// handed holds the switches that the controller gets.
	handed []string
	frozen []string // what keeps the state that a control plane had given it
}

func (s *labSite) start(ctx context.Context, r *run) (err error) {
	start := r.script.start
	s.run, s.world = r, world{start.Network().Clone(), start.Faults()}
	if err := s.clear(); err != nil {
		return err
	}
	state := start.Recording().StateOf(s.world.Network, start.Moment())
	options := emulate.Options{NoHosts: !slices.ContainsFunc(r.script.Events, isPacket)}
	if s.lab, err = emulate.BuildRouted(ctx, state, options, slices.Collect(maps.Keys(r.FRR))); err != nil {
		return err
	}
	r.haltOn(s.lab.Done())
	work, starting := errgroup.WithContext(ctx)
	work.SetLimit(16)
	work.Go(func() error { return s.startSwitches(starting) })
	for _, n := range s.world.Nodes {
		if n.Router != nil {
			work.Go(func() error { return s.startRouter(starting, n) })
		}
	}
	return work.Wait()
}

// clear takes from the world what the control plane is to install again, and works out its pace.
func (s *labSite) clear() error {
	r := s.run
	r.pace = pace{idle: 60 * time.Millisecond, settled: 400 * time.Millisecond}
	someControlled := slices.Contains(slices.Collect(maps.Values(r.script.controlled)), true)
	for _, n := range s.world.Nodes {
		config, routed := r.FRR[n.Name]
		switch {
		case n.Switch != nil && r.Command != nil && (r.script.controlled[n.Name] || !someControlled && !standsAlone(n)):
			s.handed = append(s.handed, n.Name)
			n.Load(&model.SwitchDump{Rules: []model.HeldRule{}, Groups: []flow.Group{}, Meters: []flow.Meter{}}, model.Origin{})
			n.Configure(func(c *model.SwitchConfig) { c.TLVs, c.Miss = nil, [256]flow.Miss{} })
			for number, port := range n.Ports {
				n.Ports[number] = unconfigured(port)
			}
			r.pace.patience = max(r.pace.patience, 5*time.Second)
		case n.Router != nil && routed:
			for _, route := range slices.DeleteFunc(n.Router.Routes(), func(route *model.Route) bool { return !route.OfDaemon() }) {
				model.Redo([]model.Change{{Node: n, Old: route}})
			}
			r.pace.settled = max(r.pace.settled, config.Throttle()+time.Second)
			r.pace.idle, r.pace.patience = r.pace.settled, max(r.pace.patience, config.LongestSilence())
		case n.Router != nil && len(daemonRoutes(n)) > 0:
			s.frozen = append(s.frozen, n.Name+" has no configuration of FRR, so it keeps its daemon's routes as they were")
		}
	}
	if r.Command != nil && s.handed == nil {
		return errors.New("the source has no switch for the controller")
	}
	return nil
}

// standsAlone reports whether a switch is a plain learning bridge, which has no controller.
func standsAlone(n *model.Node) bool {
	rules := n.Switch.Rules()
	return len(rules) == 1 && slices.Equal(rules[0].Actions, []flow.Action{flow.Output{Port: flow.PortNormal}})
}

func (s *labSite) startSwitches(ctx context.Context) error {
	r, actual := s.run, map[string]*model.Node{}
	for bridge, name := range s.lab.Switches() {
		actual[bridge], _ = r.script.start.Network().Node(name) // the world is a clone
	}
	if len(actual) == 0 {
		return nil
	}
	if r.Command != nil {
		cmd := exec.Command(r.Command[0], r.Command[1:]...)
		if _, err := r.daemons.Start("the controller", cmd, func(cmd *exec.Cmd) error { return s.lab.Exec("", cmd) }); err != nil {
			return err
		}
	}
	if err := r.watch(ctx, &ovswatch.Source{Dir: s.lab.Dir(), Roster: switches.NewRoster(nil, 0)}, feed{switches: actual}); err != nil || r.Command == nil {
		return err
	}
	if err := daemon.Await(ctx, func() bool { return s.lab.Listens(r.Controller) }); err != nil {
		return fmt.Errorf("nothing listens at %s: %w", r.Controller, err)
	}
	return s.lab.Hand(ctx, r.Controller, s.handed...)
}

// ControllerAddress reads the address of a controller that runs in the lab, where only loopback is.
func ControllerAddress(text string) (string, error) {
	address, err := emulate.ControllerAddress(text)
	if at, _ := netip.ParseAddrPort(address); err == nil && !at.Addr().IsLoopback() && !at.Addr().IsUnspecified() {
		err = fmt.Errorf("the controller runs inside the lab, which has no address %s; have it listen on 127.0.0.1", text)
	}
	return address, err
}

func (s *labSite) startRouter(ctx context.Context, n *model.Node) error {
	if err := s.run.watch(ctx, &kernel.Router{Node: n.Name, Machine: n.Machine, Namespace: s.lab.Namespace(n.Name)}, feed{}); err != nil {
		return err
	}
	config, routed := s.run.FRR[n.Name]
	if !routed {
		return nil
	}
	router := frr.Router{Name: n.Name, Config: config, Dir: filepath.Join(s.lab.Dir(), fmt.Sprint("frr", n.Index))}
	router.Launch = func(cmd *exec.Cmd) error { return s.lab.Exec(n.Name, cmd) }
	return router.Start(ctx, s.run.daemons)
}

func (s *labSite) play(ctx context.Context, actions []any) (err error) {
	changed := false
	for _, action := range actions {
		s.run.tape.add(traceOf(action)...)
		switch a := action.(type) {
		case packet:
			err = s.lab.Arrive(ctx, a.at, a.frame)
		case restart:
			if slices.Contains(s.handed, a.node) {
				err = s.lab.Hand(ctx, s.run.Controller, a.node)
			}
		case switchChange:
			err = s.lab.Inject(ctx, a.node, a.line)
		case nbctl:
			err = errors.New("ovn-nbctl needs OVN, which is rehearsed without --controller and --frr")
		case ovsdb.Transaction:
		default:
			_, err = s.world.change(action)
			changed = true
		}
		if err != nil {
			return err
		}
	}
	if !changed {
		return nil
	}
	return s.lab.Become(ctx, s.world.Network, s.world.faults)
}

func (s *labSite) sync(context.Context) error { return nil }

func (s *labSite) complete(now *playback.State) bool {
	for _, before := range s.run.script.start.Network().Nodes {
		n, err := now.Network().Node(before.Name)
		switch {
		case err != nil:
			return false
		case n.Switch != nil && len(n.Switch.Rules()) == 0 && len(before.Switch.Rules()) > 0:
			return false
		case n.Router != nil:
			hops := daemonRoutes(n)
			for prefix, count := range daemonRoutes(before) {
				if hops[prefix] < count {
					return false
				}
			}
		}
	}
	return true
}

// daemonRoutes counts the next hops that a router's daemon has installed for each prefix.
func daemonRoutes(n *model.Node) map[netip.Prefix]int {
	hops := map[netip.Prefix]int{}
	for route := range n.Router.All() {
		if route.OfDaemon() {
			count := len(route.Hops)
			if object := n.Router.Nexthops[route.NexthopID]; object != nil {
				count = len(object.Group)
			}
			hops[route.Dst] = max(hops[route.Dst], count, 1)
		}
	}
	return hops
}

func (s *labSite) omissions() []string { return append(s.lab.Omissions(), s.frozen...) }

func (s *labSite) close() error {
	if s.lab == nil {
		return nil
	}
	return s.lab.Close()
}
