package model

import (
	"fmt"
	"reflect"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

func saysDown(p *flow.Port) bool { return p.Config&flow.PortDown != 0 || p.State&flow.LinkDown != 0 }

// SetPort takes a switch's report of one port.
func (n *Node) SetPort(report flow.Port, origin Origin) []Change {
	e := edit{node: n, origin: origin}
	p := n.reported(report)
	if old := n.Ports[report.Number]; old != nil {
		p.NotLive = old.NotLive && report.State&flow.Live == 0
	}
	e.putPort(p)
	return e.changes
}

// SetPortStatus is SetPort for a report in an OpenFlow version that has the given states.
func (n *Node) SetPortStatus(report flow.Port, states flow.PortState, origin Origin) []Change {
	var shown flow.PortState
	for _, other := range n.Ports {
		shown |= other.State
	}
	e, p := edit{node: n, origin: origin}, n.reported(report)
	if old := n.Ports[report.Number]; old != nil {
		p.NotLive, p.Listening = old.NotLive, old.Listening
	}
	p.compare(shown&states, states)
	e.putPort(p)
	return e.changes
}

// compare draws conclusions from the states that a port lacks, of those asked about, and that its switch shows.
func (p *Port) compare(shown, asked flow.PortState) {
	if asked&flow.Live != 0 {
		p.NotLive = shown&^p.State&flow.Live != 0 && !saysDown(&p.Port)
	}
	if asked&flow.Forwarding != 0 {
		p.Listening = shown&flow.Forwarding != 0 && p.State&(flow.Forwarding|flow.Blocked) == 0 && !saysDown(&p.Port)
	}
}

// reported returns the port that a report describes. Evidence that it works holds for as long as
// it goes on saying that it is down.
func (n *Node) reported(report flow.Port) Port {
	p := Port{Port: report, Dead: saysDown(&report)}
	if old := n.Ports[report.Number]; old != nil && old.Name == report.Name {
		p.Interface = old.Interface
		if saysDown(&old.Port) && !old.Dead || p.Interface.Works {
			p.Dead = false
		}
	}
	return p
}

// putPort holds p, unless the node holds the same already.
func (e *edit) putPort(p Port) {
	old := e.node.Ports[p.Number]
	if old != nil && old.Port == p.Port && old.Dead == p.Dead && old.NotLive == p.NotLive && old.Listening == p.Listening &&
		reflect.DeepEqual(old.Interface, p.Interface) {
		return
	}
	p.Origin = e.origin
	swap(e, old, &p)
}

// RemovePort takes a switch's report that a port is gone.
func (n *Node) RemovePort(number uint32) []Change {
	e := edit{node: n}
	swap(&e, n.Ports[number], nil)
	return e.changes
}

// PortWorks takes evidence that a port is up, whatever it says.
func (n *Node) PortWorks(number uint32, origin Origin) []Change {
	e := edit{node: n, origin: origin}
	if old := n.Ports[number]; old != nil {
		p := *old
		p.Dead = false
		e.putPort(p)
	}
	return e.changes
}

// SetPortUp sets a switch's port or a router's link up or down, with all that follows on that node.
func (n *Node) SetPortUp(number uint32, up bool, origin Origin) ([]Change, error) {
	p, err := n.portToChange(number)
	if err != nil {
		return nil, err
	}
	if n.Router != nil {
		link := n.Router.link(n.PortID(number))
		link.Down, link.NoCarrier = !up, false
		return n.ApplyRouting(routing.Update{Op: routing.Replace, Link: &link}, origin)
	}
	if p.Dead = !up; up {
		p.Config, p.State = p.Config&^flow.PortDown, p.State&^flow.LinkDown
	} else {
		p.Config |= flow.PortDown
	}
	e := edit{node: n, origin: origin}
	e.putPort(p)
	return e.changes, nil
}

// portToChange returns a copy of a port, which is blank if ports were never listed.
func (n *Node) portToChange(number uint32) (Port, error) {
	if old := n.Ports[number]; old != nil {
		return *old, nil
	}
	if n.Status.PortsListed {
		return Port{}, fmt.Errorf("%s has no port %s", n.Name, n.PortID(number))
	}
	return Port{Port: flow.Port{Number: number}}, nil
}

func (e *switchEdit) portMod(m *flow.PortMod) error {
	p, err := e.node.portToChange(m.Port)
	if err != nil {
		return err
	}
	if none := [6]byte{}; m.MAC != none && p.MAC != none && m.MAC != p.MAC && !e.accepted {
		return fmt.Errorf("port %s has another MAC address", flow.PortID(m.Port))
	}
	if p.Interface.Type == "patch" { // it cannot be set down
		m = &flow.PortMod{Config: m.Config, Mask: m.Mask &^ flow.PortDown}
	}
	was := p.Config
	p.Config = p.Config&^m.Mask | m.Config&m.Mask
	if (was^p.Config)&flow.PortDown != 0 {
		p.Dead = saysDown(&p.Port)
	}
	e.putPort(p)
	return nil
}
