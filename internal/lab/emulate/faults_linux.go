package emulate

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/network"
)

// A fault is a recorded one that is on in the lab.
type fault struct {
	network.Fault
	injection *inject.Injection
	ifaces    []plan.Iface
}

// setFaults turns faults on, changes them and ends the rest. Removed are the interfaces that have
// been made anew. It names the faults that cannot be had.
func (l *Lab) setFaults(recorded []network.Fault, removed map[plan.Iface]bool) (omissions []string) {
	for id, f := range l.faults {
		i := slices.IndexFunc(recorded, func(r network.Fault) bool { return r.ID == id })
		if i < 0 || f.hasEnded() || slices.ContainsFunc(f.ifaces, func(i plan.Iface) bool { return removed[i] }) || f.change(standing(recorded[i])) != nil {
			_ = f.injection.Stop() // its lease ends it, if this does not
			delete(l.faults, id)
		}
	}
	for _, r := range recorded {
		if l.faults[r.ID] == nil {
			if err := l.startFault(standing(r)); err != nil {
				omissions = append(omissions, fmt.Sprintf("the fault %s: %v", r.String(), err))
			}
		}
	}
	return omissions
}

// standing returns a fault that lasts as long as any may, so that the lab's clock ends it. Links that
// were down lose all packets.
func standing(f network.Fault) network.Fault {
	f.Impairment.Down = f.Impairment.Flap > 0
	f.For, f.State = network.Duration(7*24*time.Hour), ""
	return f
}

func (f *fault) hasEnded() bool {
	select {
	case <-f.injection.Done():
		return true
	default:
		return false
	}
}

func (f *fault) change(to network.Fault) error {
	if reflect.DeepEqual(f.Fault, to) {
		return nil
	}
	f.Fault = to
	return f.injection.Change(to)
}

func (l *Lab) startFault(recorded network.Fault) (err error) {
	f := &fault{Fault: recorded}
	f.injection, err = inject.Start(recorded, inject.Options{Locate: func(port string, way network.Direction) (inject.Site, error) {
		iface, way, err := l.locate(recorded.Node, port, way)
		if err != nil {
			return inject.Site{}, err
		}
		f.ifaces = append(f.ifaces, iface)
		return l.site(iface, way), nil
	}})
	if err == nil {
		l.faults[recorded.ID] = f
	}
	return err
}

func (l *Lab) site(iface plan.Iface, way network.Direction) inject.Site {
	return inject.Site{Namespace: l.fabric.Space(iface.Space).Path(), Interface: iface.Name, Way: way}
}

// Locate returns the function that [inject.Options] needs to put a fault on the ports of a switch,
// a router or a host of the lab.
func (l *Lab) Locate(node string) func(port string, way network.Direction) (inject.Site, error) {
	return func(port string, way network.Direction) (inject.Site, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.life.Err() != nil {
			return inject.Site{}, ErrClosed
		}
		iface, way, err := l.locate(node, port, way)
		if err != nil {
			return inject.Site{}, err
		}
		return l.site(iface, way), nil
	}
}

// locate finds where the kernel sees the packets that cross a port one way.
func (l *Lab) locate(node, id string, way network.Direction) (plan.Iface, network.Direction, error) {
	if space, err := l.space(node); err == nil && space != plan.Hub {
		return plan.Iface{Space: space, Name: id}, way, nil
	}
	n, err := l.network.Node(node)
	if err != nil {
		return plan.Iface{}, way, err
	}
	port, err := l.port(n, id)
	switch {
	case err != nil:
		return plan.Iface{}, way, err
	case port.Kind != plan.Veth:
		return plan.Iface{}, way, fmt.Errorf("%s is inside Open vSwitch, where no fault can be put", port)
	case way == network.In: // the switch reads its ports before any hook of the kernel
		return port.Far, network.Out, nil
	}
	return port.Near, way, nil
}

// longestDelay bounds the time that the faults hold a packet on one link.
func (l *Lab) longestDelay() (longest time.Duration) {
	for _, f := range l.faults {
		longest += time.Duration(f.Impairment.Delay + 4*f.Impairment.Jitter + f.Impairment.DNS.Delay)
	}
	return longest
}
