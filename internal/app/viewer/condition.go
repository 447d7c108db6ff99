package viewer

import (
	"context"
	"slices"

	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/app/proof"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// Condition returns how the nodes and links stand at the viewer's moment.
func (v *Viewer) Condition() picture.Condition { return v.conditionOf(v.network()) }

// Witness moves to a witness, and returns its paths in the network as it meets it.
func (v *Viewer) Witness(ctx context.Context, w proof.Witnesses, witness verdict.Witness) (picture.Scene, error) {
	err := v.MoveTo(ctx, witness.At)
	if err != nil {
		return picture.Scene{}, err
	}
	state := v.state()
	if w.Change != nil || witness.Order != "" {
		if state, err = w.State(ctx, witness); err != nil {
			return picture.Scene{}, err
		}
	}
	traced, err := trace.Packet(state, witness.Node, witness.Packet)
	return picture.Scene{Condition: v.conditionOf(state.Network()), Paths: traced.Paths}, err
}

func (v *Viewer) conditionOf(net *model.Network) picture.Condition {
	c := picture.Condition{Unknown: map[string]string{}}
	nodes := map[string]*model.Node{}
	for _, n := range net.Nodes {
		if nodes[n.Name] = n; n.Status.Absent {
			c.Absent = append(c.Absent, n.Name)
		} else if n.Status.Unknown != "" {
			c.Unknown[n.Name] = n.Status.Unknown
		}
	}
	for _, link := range v.Wiring.Links {
		a, b := findPort(nodes, link[0]), findPort(nodes, link[1])
		if !wired(a, b) {
			c.Unwired = append(c.Unwired, link)
			continue
		}
		for i, end := range [...]model.End{a, b} {
			if isDead(end) {
				c.Dead = append(c.Dead, link[i])
			}
		}
	}
	for _, host := range v.Wiring.Hosts {
		if end := findPort(nodes, host.At); isDead(end) && !slices.Contains(c.Dead, host.At) {
			c.Dead = append(c.Dead, host.At)
		}
	}
	for _, fault := range v.faults() {
		for _, name := range fault.Interfaces {
			at := network.Endpoint{Node: fault.Node, Port: name}
			if end := findPort(nodes, at); end.Node != nil {
				at = end.Endpoint()
			}
			c.Impaired = append(c.Impaired, picture.Impairment{At: at, Share: fault.Share, Effect: fault.Impairment.String()})
		}
	}
	return c
}

// findPort finds a port. The result has no Node if there is none such.
func findPort(nodes map[string]*model.Node, at network.Endpoint) model.End {
	if n := nodes[at.Node]; n != nil {
		if port, ok := n.NamedPort(at.Port); ok {
			return model.End{Node: n, Port: port}
		}
	}
	return model.End{}
}

func wired(a, b model.End) bool {
	if a.Node == nil || b.Node == nil || a.Node.Status.Absent || b.Node.Status.Absent {
		return false
	}
	if isMissing(a) && isMissing(b) { // its ports are made later, or are gone
		return false
	}
	wire := a.Node.Wires[a.Port]
	return wire != nil && slices.Contains(wire.Peers, b)
}

func isMissing(end model.End) bool {
	return end.Node.Status.PortsListed && end.Node.Ports[end.Port] == nil
}

func isDead(end model.End) bool {
	if end.Node == nil || end.Node.Status.Absent {
		return false
	}
	if port := end.Node.Ports[end.Port]; port != nil {
		return port.Dead
	}
	return end.Node.Status.PortsListed
}

// faults returns those in force at the viewer's moment.
func (v *Viewer) faults() []network.Fault {
	var faults []network.Fault
	for _, span := range v.Timeline.Faults {
		if !span.From.After(v.at.Time) && (span.Until == nil || span.Until.After(v.at.Time)) {
			faults = append(faults, span.fault)
		}
	}
	return faults
}
