package kernel

import (
	"maps"
	"slices"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// datapath is the master of each interface that Open vSwitch's kernel module has taken from the router.
const datapath = "ovs-system"

// publishPorts tells the other sources of the router's links, and looks for what they lead to.
func (s *session) publishPorts() {
	var ports []live.Port
	for _, l := range s.tables.allLinks() {
		if l.Kind != "loopback" && l.Master != datapath {
			ports = append(ports, live.Port{
				Node: s.Node, ID: l.Name, Interface: l.Name, Index: l.Index, Namespace: s.Namespace, PeerIndex: l.PeerIndex,
			})
		}
	}
	s.sink.SetPorts(s.Node, ports)
	s.wire()
}

// wire emits the links to other nodes that have not been emitted since the last dump.
func (s *session) wire() {
	if !s.dumped {
		return
	}
	directory, _ := s.sink.Ports()
	w := wiring{session: s, directory: directory, ids: map[string]int{}}
	var found network.Topology
	for _, index := range slices.Sorted(maps.Keys(s.tables.links)) {
		l := s.tables.links[index]
		peer, ok := w.peerOf(l)
		link := network.Link{{Node: s.Node, Port: l.Name}, {Node: peer.Node, Port: peer.ID}}
		if ok && !s.wired[link] {
			s.wired[link], found.Links = true, append(found.Links, link)
		}
	}
	if len(found.Links) > 0 {
		s.sink.Emit(live.Event("", store.Wiring, found))
	}
}

// A wiring is one search of the directory of ports.
type wiring struct {
	*session
	directory []live.Port
	ids       map[string]int // what idOf has found
}

// Besides the numbers that the kernel gives to other namespaces, idOf returns these.
const (
	thisNamespace = -1
	unrelated     = -2
)

// idOf returns what a link's namespace is if its other end lies in the named one. Interface
// indexes alone would not do, as every namespace counts them from 1.
func (w *wiring) idOf(name string) int {
	id, known := w.ids[name]
	if !known {
		id = w.lookUp(name)
		w.ids[name] = id
	}
	return id
}

func (w *wiring) lookUp(name string) int {
	other, err := open(name)
	if err != nil {
		return unrelated // It is gone, and its ports will be.
	}
	defer other.Close()
	if sameNamespace(w.ns, other) {
		return thisNamespace
	}
	id := unrelated
	c, err := dial(w.entered)
	if err == nil {
		defer c.Close()
		id, err = c.namespaceID(other)
	}
	if err != nil {
		w.sink.Warn("%s: looking for links to other namespaces: %v", w.Name(), err)
	}
	if err != nil || id < 0 {
		return unrelated
	}
	return id
}

// find returns the port at an interface. A switch's port goes before a router's link, as the switch
// gets the packets that come in there.
func (w *wiring) find(index, namespace int) (found live.Port, ok bool) {
	for _, port := range w.directory {
		if port.Index == index && (!ok || port.OfSwitch()) && w.idOf(port.Namespace) == namespace {
			found, ok = port, true
		}
	}
	return found, ok
}

func (w *wiring) peerOf(l link) (live.Port, bool) {
	if l.Kind == "veth" {
		if own, _ := w.find(l.Index, thisNamespace); own.OfSwitch() || w.tables.linkName(l.master) == datapath {
			return live.Port{}, false
		}
		return w.find(l.parent, l.namespace)
	}
	// A switch's internal port is an interface that the router uses. The userspace datapath makes it a
	// tap, which only an address tells from that of a virtual machine.
	if l.Kind != "openvswitch" && (l.Kind != "tun" || !w.tables.hasAddress(l.Name)) {
		return live.Port{}, false
	}
	var named []live.Port
	for _, port := range w.directory {
		if port.OfSwitch() && port.Interface == l.Name {
			named = append(named, port)
		}
	}
	if len(named) != 1 {
		return live.Port{}, false
	}
	return named[0], true
}

func (t *tables) hasAddress(link string) bool {
	for own := range t.addresses {
		if own.Link == link && !own.Prefix.Addr().IsLinkLocalUnicast() {
			return true
		}
	}
	return false
}
