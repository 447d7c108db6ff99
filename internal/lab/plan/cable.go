package plan

// hubMTU leaves room for the tags and labels that switches add to a full frame.
const hubMTU = 1600

func (p *Plan) findPeers() {
	for _, port := range p.ordered {
		wire := port.Node.Wires[port.Port]
		if wire == nil {
			continue
		}
		for _, end := range wire.Peers {
			if peer := p.Ports[end.Endpoint()]; peer != nil && peer != port {
				port.Peers = append(port.Peers, peer)
			}
		}
		if port.Kind == Patch && len(port.Peers) == 1 {
			port.Interface.Options = map[string]string{"peer": port.Peers[0].Near.Name}
		}
	}
}

// cable gives each port a far end: its peer, its host, or else a loose end in the hub.
func (pl *Planner) cable(p *Plan) {
	mtu := hubMTU
	for _, port := range p.ordered {
		mtu = max(mtu, min(port.link.MTU+100, 0xffff))
	}
	for _, port := range p.ordered {
		if port.Near.Space == Hub {
			port.link.MTU = mtu
		}
	}
	var relayed []*Port
	for _, port := range p.ordered {
		switch {
		case port.Kind == Local && pl.Taps && !port.Missing:
			port.Far = port.Near
			p.Links[port.Near] = Link{Up: port.link.Up}
			relayed = append(relayed, port)
		case port.Kind != Veth:
			if len(port.hosts) > 0 || port.Kind == Local && len(port.Peers) > 0 {
				p.omit("%s: nothing can be plugged into this port", port)
			}
		case port.Far != Iface{}: // its peer came first
		case port.joinsDirectly():
			p.join(port, port.Peers[0])
		case len(port.Peers) == 0 && len(port.hosts) == 1:
			nic := port.hosts[0]
			port.Far = nic.Iface
			p.lay(port.Near, port.link, nic.Iface, Link{MAC: nic.MAC, Up: !port.lacksCarrier()})
		default:
			port.Far = pl.looseEnd(port.Near)
			p.lay(port.Near, port.link, port.Far, Link{MTU: mtu, Up: !port.lacksCarrier()})
			relayed = append(relayed, port)
		}
	}
	for _, port := range relayed {
		pl.relay(p, port, mtu)
	}
}

func (port *Port) lacksCarrier() bool { return port.Dead && port.link.Up }

// joinsDirectly reports whether one veth pair can be the port and its peer. A veth loses its
// carrier only when its other end is set down, which would cost a router there its routes.
func (port *Port) joinsDirectly() bool {
	if len(port.Peers) != 1 {
		return false
	}
	fits := func(a, b *Port) bool {
		return a.Kind == Veth && len(a.Peers) == 1 && a.Peers[0] == b && len(a.hosts) == 0 &&
			(a.Node.Router == nil || !a.lacksCarrier() || !b.link.Up)
	}
	return fits(port, port.Peers[0]) && fits(port.Peers[0], port)
}

func (p *Plan) join(a, b *Port) {
	a.Far, b.Far = b.Near, a.Near
	aLink, bLink := a.link, b.link
	if aLink.Up && bLink.Up { // a switch's port that is dead all the same has to be set down
		aLink.Up, bLink.Up = !a.Dead, !b.Dead
	}
	p.lay(a.Near, aLink, b.Near, bLink)
}

func (p *Plan) lay(a Iface, aLink Link, b Iface, bLink Link) {
	p.Cables = append(p.Cables, Cable{a, b})
	p.Links[a], p.Links[b] = aLink, bLink
}

func (pl *Planner) looseEnd(near Iface) Iface {
	wish := near.Name + "-far"
	if near.Space != Hub {
		wish = near.Space + "-" + near.Name
	}
	return Iface{Hub, pl.ifaceName("far "+near.Space+"/"+near.Name, "far", wish)}
}

// relay joins a port to its peers and hosts by their loose ends. The hosts also reach each other.
func (pl *Planner) relay(p *Plan, port *Port, mtu int) {
	for _, peer := range port.Peers {
		if peer.Far != (Iface{}) {
			p.Relays[port.Far.Name] = append(p.Relays[port.Far.Name], peer.Far.Name)
		}
	}
	segment := []string{port.Far.Name}
	for _, nic := range port.hosts {
		far := pl.looseEnd(nic.Iface)
		p.lay(nic.Iface, Link{MAC: nic.MAC, Up: true}, far, Link{MTU: mtu, Up: true})
		for _, other := range segment {
			p.Relays[other] = append(p.Relays[other], far.Name)
			p.Relays[far.Name] = append(p.Relays[far.Name], other)
		}
		segment = append(segment, far.Name)
	}
}
