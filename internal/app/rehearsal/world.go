package rehearsal

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

// A world is the part of a network that no control plane has a say in, as the outside events change it.
type world struct {
	*model.Network
	faults []network.Fault
}

// change makes an action that changes a port, a router or a fault. It returns the node of a port or router.
func (w *world) change(action any) (*model.Node, error) {
	switch a := action.(type) {
	case portChange:
		n, err := w.Node(a.node)
		if err != nil {
			return nil, err
		}
		change := model.Change{Node: n}
		if old := n.Ports[a.number]; old != nil {
			change.Old = old
		}
		if a.port != nil {
			change.New = unconfigured(a.port)
		}
		model.Redo([]model.Change{change})
		return n, nil
	case routerChange:
		n, err := w.Node(a.node)
		if err != nil {
			return nil, err
		}
		if !a.update.Typed {
			n.AcceptRouting(a.update, model.Origin{})
		} else if _, err := n.ApplyRouting(a.update, model.Origin{}); err != nil {
			return nil, fmt.Errorf("%s would refuse it: %w", n.Name, err)
		}
		return n, nil
	case network.Fault:
		w.faults = slices.DeleteFunc(w.faults, func(f network.Fault) bool { return f.ID == a.ID })
		if a.State != network.FaultEnded {
			w.faults = append(w.faults, a)
		}
	}
	return nil, nil
}

// unconfigured returns a port without the settings that a controller gives it.
func unconfigured(port *model.Port) *model.Port {
	plain := *port
	if plain.Config &= flow.PortDown; !plain.Dead {
		plain.Config, plain.State = 0, plain.State&^flow.LinkDown
	} else if plain.Config == 0 {
		plain.State |= flow.LinkDown
	}
	return &plain
}

// answers reports whether a network's controller is known to answer the hosts' packets.
func answers(w *model.Network) bool {
	return slices.ContainsFunc(w.Nodes, func(n *model.Node) bool { return n.ControllerAnswers })
}

// traceOf returns the events by which a recording shows an action that no watcher would see.
func traceOf(action any) []store.Event {
	switch a := action.(type) {
	case network.Fault:
		return []store.Event{live.Event(a.Node, store.Fault, a)}
	case packet:
		return []store.Event{live.Event(a.at.Node, store.Sample, payload.Sample{InPort: a.at.Port, Rate: 1, Length: len(a.frame), Frame: a.frame})}
	case restart:
		return []store.Event{live.Event("", store.Notice, payload.Notice{What: payload.Restarted, Text: "the rehearsal restarts " + a.node, Nodes: []string{a.node}})}
	}
	return nil
}

func stopped() store.Event {
	return live.Event("", store.Notice, payload.Notice{What: payload.Stopped, Text: "the rehearsal ended"})
}
