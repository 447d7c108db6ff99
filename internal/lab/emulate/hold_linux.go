package emulate

import (
	"context"
	"fmt"
	"time"

	"github.com/med/med/internal/lab/labctl"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/network"
)

// A hold is the interfaces that one fault keeps down. The lab brings them back when its lease is over,
// so that a fault whose process is killed or frozen ends as any other does.
type hold struct {
	ifaces []plan.Iface
	lapse  *time.Timer
}

// HoldDown is the function that inject.Options needs to take the lab's links down.
func (l *Lab) HoldDown(fault network.Fault, lease time.Duration) error {
	err := l.do(l.life, func(context.Context) error {
		return l.hold(fault.Node, labctl.Hold{Fault: fault.ID, Ports: fault.Interfaces, Lease: lease})
	})
	if lease == 0 && l.Err() != nil { // the links are gone
		return nil
	}
	return err
}

func (l *Lab) hold(node string, request labctl.Hold) error {
	h := &hold{}
	for _, id := range request.Ports {
		iface, _, err := l.locate(node, id, network.Out)
		if err != nil {
			return err
		} else if l.fabric.Index(iface) == 0 {
			return fmt.Errorf("%s has no link %q", node, id)
		}
		h.ifaces = append(h.ifaces, iface)
	}
	if old := l.holds[request.Fault]; old != nil {
		old.lapse.Stop()
	}
	if delete(l.holds, request.Fault); request.Lease > 0 {
		l.holds[request.Fault] = h
		h.lapse = time.AfterFunc(request.Lease, func() {
			_ = l.do(l.life, func(context.Context) error { // it fails only as the lab ends
				if l.holds[request.Fault] == h {
					delete(l.holds, request.Fault)
				}
				return l.applyHolds()
			})
		})
	}
	return l.applyHolds()
}

func (l *Lab) applyHolds() error {
	down := map[plan.Iface]bool{}
	for _, h := range l.holds {
		for _, iface := range h.ifaces {
			down[iface] = true
		}
	}
	return l.fabric.HoldDown(l.life, l.plan, down)
}
