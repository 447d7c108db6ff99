package playback

import (
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// No recorder sees both ends of a cable between two machines. Such a link shows in the MAC addresses
// that each end has learnt: two interfaces that have each other for a neighbour, or one that hears
// the other's LLDP.

// adjacency is what one node has shown of its own interfaces, and of those next to them.
type adjacency struct {
	// Sockets holds the interfaces that a cable can end at, by their MAC addresses.
	Sockets map[[6]byte]string
	// Parents holds the interface that carries each VLAN interface.
	Parents map[string]string
	Heard   map[heardMAC]*sighting
}

type heardMAC struct {
	Port string
	MAC  [6]byte
	LLDP bool
}

func (a *adjacency) link(l *routing.Link) {
	switch mac := parseMAC(l.MAC); {
	case l.Kind == "vlan":
		put(&a.Parents, l.Name, l.Parent)
	case (l.Kind == "" || l.Kind == "veth") && l.Master == "" && mac != [6]byte{}:
		put(&a.Sockets, mac, l.Name)
	}
}

func (a *adjacency) neighbour(n *routing.Neighbour, e *store.Event) {
	port := n.Link
	if parent := a.Parents[port]; parent != "" {
		port = parent
	}
	a.hear(heardMAC{Port: port, MAC: parseMAC(n.MAC)}, e)
}

func (a *adjacency) hear(h heardMAC, e *store.Event) {
	if a.Heard[h] == nil && len(a.Heard) < maxStations {
		put(&a.Heard, h, sightingAt(e))
	}
}

// addAdjacentLinks joins the ports that no other link is known at.
func (w *wiring) addAdjacentLinks(r resolver) {
	owners := map[[6]byte]network.Endpoint{}
	for _, f := range r.Nodes {
		for mac, name := range f.Adjacency.Sockets {
			at := network.Endpoint{Node: f.Name, Port: name}
			if _, shared := owners[mac]; shared {
				at = network.Endpoint{}
			}
			owners[mac] = at
		}
	}
	heard, found := map[network.Link]bool{}, map[network.Link]sighting{}
	for _, f := range r.Nodes {
		for h, seen := range f.Adjacency.Heard {
			here, there := network.Endpoint{Node: f.Name, Port: h.Port}, owners[h.MAC]
			if there.Node == "" || there.Node == f.Name || w.inner[here] || w.inner[there] {
				continue
			}
			if heard[network.Link{here, there}] = true; h.LLDP || heard[network.Link{there, here}] {
				found[ordered(here, there)] = sighting{seen.Event, r.Start, r.End} // several may share a segment
			}
		}
	}
	for link, seen := range found {
		if err := w.addLink(r, link, always(seen)); err != nil {
			w.notes = addNote(w.notes, "the link %s - %s is left out: %v", link[0], link[1], err)
		}
	}
}
