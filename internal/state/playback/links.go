package playback

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// A sighting says from when to when something was seen.
type sighting struct {
	Event       uint64 // the first
	Since, Last time.Time
}

func sightingAt(e *store.Event) *sighting { return &sighting{e.ID, e.Time, e.Time} }

func sight[K comparable](seen map[K]*sighting, key K, now *sighting) {
	if s := seen[key]; s != nil {
		s.merge(now)
	} else {
		seen[key] = new(*now)
	}
}

func (s *sighting) merge(other *sighting) {
	if other.Event < s.Event {
		s.Event, s.Since = other.Event, other.Since
	}
	if other.Last.After(s.Last) {
		s.Last = other.Last
	}
}

// A sightedLink is a link as an event gave it. LLDP names the far node by its datapath id.
type sightedLink struct {
	Ends       network.Link
	DatapathID uint64
}

// A tenure is the events during which a link or a host holds: from one, and before another.
type tenure struct {
	sighting
	from, until uint64
	given       bool // by the user, so that nothing contradicts it
}

func always(s sighting) *tenure { return &tenure{sighting: s, until: math.MaxUint64} }

func (t *tenure) holdsAt(event uint64) bool { return t.from <= event && event < t.until }

// supersedes reports whether t was first seen only after the last of old.
func (t *tenure) supersedes(old *tenure) bool {
	return !t.given && !old.given && t.Since.Sub(old.Last) > time.Second
}

// contradict ends each of some rivals when one that supersedes it is first seen, and starts that then.
func contradict(rivals []*tenure) {
	for _, old := range rivals {
		for _, t := range rivals {
			if t.supersedes(old) {
				old.until, t.from = min(old.until, t.Event), t.Event
			}
		}
	}
}

// A wiring is the links and hosts of a whole recording. Their switches' ports are numbers.
type wiring struct {
	links map[network.Link]*tenure
	hosts []*placedHost
	turns []uint64 // the events at which something begins or ends, in order
	// inner holds the ports that lead to another node, whether or not it is in the recording.
	inner   map[network.Endpoint]bool
	notes   []string
	growing bool
}

func (s *survey) declared(_ *nodeFacts, e *store.Event) error {
	t, err := Payload[network.Topology](e)
	for _, link := range t.Links {
		sight(s.Links, sightedLink{Ends: link}, sightingAt(e))
	}
	for _, host := range t.Hosts {
		sight(s.NamedHosts, host, sightingAt(e))
	}
	return err
}

// sightPatches pairs the patch ports of each machine. It waits for the end of a snapshot, since a
// port's number may differ from the last.
func (s *survey) sightPatches() {
	type key struct{ machine, port string }
	owners := map[key]*nodeFacts{}
	for _, f := range s.Nodes {
		for name := range f.Patches {
			owners[key{f.Machine, name}] = f
		}
	}
	for k, f := range owners {
		peer := f.Patches[k.port]
		if other := owners[key{k.machine, peer}]; other != nil && other.Patches[peer] == k.port {
			sight(s.Links, sightedLink{Ends: ordered(f.endpoint(k.port), other.endpoint(peer))}, s.patchesDue)
		}
	}
	s.patchesDue = nil
}

// endpoint returns a switch's port by its present number, or by its name if it has none.
func (f *nodeFacts) endpoint(name string) network.Endpoint {
	const longest = 15 // OpenFlow cuts longer names
	if number, ok := f.Ports[name]; ok {
		name = flow.PortID(number)
	} else if number, ok := f.Ports[name[:min(len(name), longest)]]; ok {
		name = flow.PortID(number)
	}
	return network.Endpoint{Node: f.Name, Port: name}
}

func ordered(a, b network.Endpoint) network.Link {
	if compareEndpoints(a, b) > 0 {
		return network.Link{b, a}
	}
	return network.Link{a, b}
}

func compareEndpoints(a, b network.Endpoint) int {
	return cmp.Or(CompareNames(a.Node, b.Node), CompareNames(a.Port, b.Port))
}

func compareLinks(a, b network.Link) int { return slices.CompareFunc(a[:], b[:], compareEndpoints) }

// CompareNames orders names as people do: s2 before s10.
func CompareNames(a, b string) int {
	if a == b {
		return 0
	}
	if order := strings.Compare(trimDigits(a), trimDigits(b)); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func trimDigits(name string) string {
	for name != "" && name[len(name)-1]-'0' <= 9 {
		name = name[:len(name)-1]
	}
	return name
}

// A resolver turns endpoints as they were written into those of a wiring.
type resolver struct {
	*survey
	skeleton *model.Network // the nodes, each with every port that it ever listed
}

func (s *survey) resolver() resolver {
	r := resolver{s, model.NewNetwork()}
	for _, f := range s.Nodes {
		n := f.addTo(r.skeleton)
		for _, name := range slices.Sorted(maps.Keys(f.Ports)) {
			number := f.Ports[name]
			if f.Router {
				number = n.Router.PortNumber(name)
			}
			n.Ports[number] = &model.Port{Port: flow.Port{Number: number, Name: name}}
		}
		n.Status.PortsListed = f.PortsListed
	}
	return r
}

// resolve is strict of a port that the user gave, which must exist at some time.
func (r resolver) resolve(e network.Endpoint, strict bool) (network.Endpoint, error) {
	i := r.index(e.Node)
	if i < 0 {
		n, err := r.skeleton.Node(e.Node)
		if err != nil {
			return e, err
		}
		i = n.Index
	}
	n, f := r.skeleton.Nodes[i], r.Nodes[i]
	e.Node = n.Name
	if _, err := strconv.ParseUint(e.Port, 10, 32); err != nil && !f.Router {
		e = f.endpoint(e.Port)
	}
	number, ok := n.NamedPort(e.Port)
	if strict || !ok && !f.Router {
		var err error
		if number, err = n.Port(e.Port); err != nil {
			return e, err
		}
	}
	if !f.Router {
		e.Port = flow.PortID(number)
	}
	return e, nil
}

// wire works out the links and hosts. An error is in the topology that the user gave; of a
// growing source, it is a note.
func (s *survey) wire(given network.Topology, growing bool) (*wiring, error) {
	w := &wiring{growing: growing, links: map[network.Link]*tenure{}, inner: map[network.Endpoint]bool{}}
	r := s.resolver()
	for _, link := range given.Links {
		if err := w.addLink(r, link, &tenure{until: math.MaxUint64, given: true}); err != nil && growing {
			w.notes = addNote(w.notes, "the link %s - %s is left out so far: %v", link[0], link[1], err)
		} else if err != nil {
			return nil, fmt.Errorf("the link %s - %s: %w", link[0], link[1], err)
		}
	}
	w.addSightedLinks(r)
	w.addAdjacentLinks(r)
	w.yieldToSwitches(r)
	rivals := map[network.Endpoint][]*tenure{}
	for link, t := range w.links {
		rivals[link[0]], rivals[link[1]] = append(rivals[link[0]], t), append(rivals[link[1]], t)
	}
	for _, group := range rivals {
		contradict(group)
	}
	if err := w.placeHosts(r, given.Hosts); err != nil {
		return nil, err
	}
	for _, t := range w.links {
		w.turns = append(w.turns, t.from, t.until)
	}
	for _, h := range w.hosts {
		w.turns = append(w.turns, h.from, h.until)
	}
	slices.Sort(w.turns)
	slices.Sort(w.notes)
	w.turns = slices.Compact(w.turns)
	return w, nil
}

func (w *wiring) addSightedLinks(r resolver) {
	names := map[uint64]string{}
	for _, f := range slices.Backward(r.Nodes) {
		names[f.DatapathID] = f.Name
	}
	for link, seen := range r.Links {
		if link.Ends[0].Node == "" {
			w.inner[link.Ends[1]] = true
			if link.Ends[0].Node = names[link.DatapathID]; link.Ends[0].Node == "" {
				w.notes = addNote(w.notes, "%s leads to datapath %016x, which is not in the source", link.Ends[1], link.DatapathID)
				continue
			}
		}
		if err := w.addLink(r, link.Ends, always(*seen)); err != nil {
			w.notes = addNote(w.notes, "the link %s - %s is left out: %v", link.Ends[0], link.Ends[1], err)
		}
	}
}

func (w *wiring) addLink(r resolver, link network.Link, t *tenure) error {
	for i := range link {
		var err error
		if link[i], err = r.resolve(link[i], t.given); err != nil {
			return err
		}
	}
	link = ordered(link[0], link[1])
	if old := w.links[link]; old != nil {
		old.merge(&t.sighting)
	} else if link[0] != link[1] {
		w.links[link], w.inner[link[0]], w.inner[link[1]] = t, true, true
	}
	return nil
}

// Topology returns every link and host that holds at some time. VMs and pods are as at the end.
func (r *Recording) Topology() network.Topology {
	t := r.wiring.topology(r.survey, func(*tenure) bool { return true })
	t.Hosts = r.withLastVMs(t.Hosts)
	return t
}

func (w *wiring) topology(s *survey, include func(*tenure) bool) network.Topology {
	shown := func(e network.Endpoint) network.Endpoint {
		if number, err := strconv.ParseUint(e.Port, 10, 32); err == nil {
			e.Port = cmp.Or(s.Nodes[s.index(e.Node)].MadeUp[uint32(number)], e.Port)
		}
		return e
	}
	t := network.Topology{Links: []network.Link{}, Hosts: []network.Host{}}
	for _, link := range slices.SortedFunc(maps.Keys(w.links), compareLinks) {
		if include(w.links[link]) {
			t.Links = append(t.Links, network.Link{shown(link[0]), shown(link[1])})
		}
	}
	for _, h := range w.hosts {
		if host := h.Host; include(h.tenure) {
			host.At = shown(host.At)
			t.Hosts = append(t.Hosts, host)
		}
	}
	t.Hosts = slices.Compact(t.Hosts) // stays in a row at one port
	return t
}

// rewire gives the network the links and hosts that hold after the last event played.
func (p *Player) rewire() {
	w := p.wiring
	end := func(e network.Endpoint) model.End {
		n := p.Network.Nodes[p.survey.index(e.Node)]
		if n.Router != nil {
			return model.End{Node: n, Port: n.Router.PortNumber(e.Port)}
		}
		number, _ := n.NamedPort(e.Port)
		return model.End{Node: n, Port: number}
	}
	var ends []model.End
	peers := map[model.End][]model.End{}
	for _, link := range slices.SortedFunc(maps.Keys(w.links), compareLinks) {
		a, b := end(link[0]), end(link[1])
		if ends = append(ends, a, b); w.links[link].holdsAt(p.Event) {
			peers[a], peers[b] = append(peers[a], b), append(peers[b], a)
		}
	}
	for _, n := range p.Network.Nodes {
		for _, port := range slices.Sorted(maps.Keys(n.Wires)) {
			ends = append(ends, model.End{Node: n, Port: port})
		}
	}
	for _, e := range ends {
		p.changed(e.Node.SetWire(e.Port, peers[e]))
	}
	var hosts []model.Host
	for _, h := range w.hosts {
		if h.holdsAt(p.Event) {
			hosts = append(hosts, model.Host{Name: h.Name, At: end(h.At), IP: h.IP, MAC: parseMAC(h.MAC)})
		}
	}
	p.changed(p.Network.SetHosts(p.withVMs(hosts)))
	p.nextTurn = math.MaxUint64
	if i, _ := slices.BinarySearch(w.turns, p.Event+1); i < len(w.turns) {
		p.nextTurn = w.turns[i]
	}
}

// Directory returns a network for looking up names. Its nodes hold nothing, and have every port
// that they ever listed.
func (r *Recording) Directory() *model.Network { return r.survey.resolver().skeleton }
