package rehearsal

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/lab/ovnlab"
	"github.com/med/med/internal/source/live"
	databases "github.com/med/med/internal/source/ovn"
	"github.com/med/med/internal/source/ovswatch"
	"github.com/med/med/internal/source/switches"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// A cloudSite is OVN on copies of its databases. The nodes that OVN has nothing to do with, such as
// the underlay, are in no lab: what happens to them is only written into the recording.
type cloudSite struct {
	run   *run
	cloud ovnlab.Cloud
	world world
	// interfaces holds each payload.Interface that a dummy stands for, by node and name.
	interfaces sync.Map
}

func (s *cloudSite) start(ctx context.Context, r *run) error {
	s.run, s.world = r, world{Network: r.script.start.Network().Clone()}
	r.pace = pace{idle: 100 * time.Millisecond, settled: 300 * time.Millisecond}
	for _, n := range s.world.Nodes {
		for _, port := range n.Ports {
			s.remember(n, port)
		}
	}
	if err := s.cloud.Start(ctx, r.script.start.Network(), r.daemons); err != nil {
		return err
	}
	r.haltOn(s.cloud.Halted())
	for _, name := range []string{ovn.Northbound, ovn.Southbound} {
		if err := r.watch(ctx, databases.Server{Database: name, Remotes: []string{s.cloud.Remote(name)}}, feed{}); err != nil {
			return err
		}
	}
	roster := switches.NewRoster(nil, 0)
	for _, ch := range s.cloud.Chassis {
		if err := r.watch(ctx, &ovswatch.Source{Dir: ch.Dir, Roster: roster}, feed{switches: ch.Bridges, describe: s.describe}); err != nil {
			return err
		}
	}
	return nil
}

func (s *cloudSite) remember(n *model.Node, port *model.Port) {
	if port != nil && port.Interface.Name != "" && !ovn.MakesPort(port.Name) {
		s.interfaces.Store([2]string{n.Name, port.Interface.Name}, port.Interface)
	}
}

// describe gives dummies the types, bonds and VLANs of the interfaces that they stand for.
func (s *cloudSite) describe(n *model.Node, interfaces []payload.Interface) {
	for i, dummy := range interfaces {
		if actual, known := s.interfaces.Load([2]string{n.Name, dummy.Name}); known {
			interfaces[i] = actual.(payload.Interface)
		}
	}
}

// find returns where a switch is in the lab, or nil.
func (s *cloudSite) find(node string) (*ovnlab.Chassis, string) {
	for _, ch := range s.cloud.Chassis {
		for bridge, n := range ch.Bridges {
			if n.Name == node {
				return ch, bridge
			}
		}
	}
	return nil, ""
}

func (s *cloudSite) play(ctx context.Context, actions []any) (err error) {
	for _, action := range actions {
		s.run.tape.add(traceOf(action)...)
		switch a := action.(type) {
		case nbctl:
			err = s.cloud.Nbctl(ctx, a...)
		case ovsdb.Transaction:
			err = s.cloud.Transact(ctx, a)
		case restart:
			if ch, bridge := s.find(a.node); ch != nil {
				err = ch.Restart(ctx, bridge)
			}
		case switchChange:
			ch, bridge := s.find(a.node)
			if ch == nil {
				return fmt.Errorf("OVN has nothing to do with %s, so it is not in the lab", a.node)
			}
			err = ch.Update(ctx, bridge, a.line)
		case portChange:
			err = s.changePort(ctx, a)
		case routerChange:
			var n *model.Node
			if n, err = s.world.change(a); err == nil {
				s.run.tape.add(live.Event(n.Name, store.RouterDump, n.DumpRouting()))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *cloudSite) changePort(ctx context.Context, a portChange) error {
	n, err := s.world.Node(a.node)
	if err != nil {
		return err
	}
	old := n.Ports[a.number]
	if _, err := s.world.change(a); err != nil {
		return err
	}
	s.remember(n, a.port)
	switch ch, bridge := s.find(a.node); {
	case ch == nil:
		held := n.Dump()
		s.run.tape.add(live.Event(n.Name, store.SwitchDump, payload.SwitchDump{Machine: n.Machine, Ports: held.Ports, Interfaces: held.Interfaces}))
	case a.port != nil && ovn.MakesPort(a.port.Name):
		return fmt.Errorf("%s is ovn-controller's own port, which cannot be set up or down", a.port.Name)
	case a.port != nil:
		return ch.Plug(ctx, bridge, a.port)
	case old != nil:
		return ch.Unplug(ctx, bridge, old)
	}
	return nil
}

func (s *cloudSite) sync(ctx context.Context) error { return s.cloud.Sync(ctx) }
func (s *cloudSite) complete(*playback.State) bool  { return true }
func (s *cloudSite) omissions() []string            { return slices.Clone(s.cloud.Omissions) }
func (s *cloudSite) close() error                   { return s.cloud.Close() }
