package playback

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// Bounds on what is learnt from packets, whose sources anybody can forge.
const (
	maxStations  = 1 << 17
	maxAddresses = 16 // of one station
)

// A station is a source MAC address at a port.
type station struct {
	At  network.Endpoint
	MAC [6]byte
	// Stay counts the times that it has been at the port before.
	Stay int
}

type stationFacts struct {
	Seen sighting
	// Claimed holds the addresses that it gave as its own by ARP or neighbour discovery, and Used
	// those that it only sent from.
	Claimed, Used map[netip.Addr]*sighting
	Forwards      bool // it sent a packet that had been routed
}

type placedHost struct {
	network.Host
	*tenure
}

// The types of the frames that controllers send to find links.
const (
	ethLLDP = 0x88cc
	ethBDDP = 0x8942
)

// packet learns from a frame that came in at a port.
func (s *survey) packet(f *nodeFacts, port string, data []byte, e *store.Event) {
	at := network.Endpoint{Node: f.Name, Port: port}
	if from, ok := frame.ParseLLDP(data); ok {
		sight(s.Links, sightedLink{network.Link{{Port: flow.PortID(from.Port)}, at}, from.DatapathID}, sightingAt(e))
		return
	}
	h, err := frame.Parse(data)
	if err == nil && port != "" && h.Get(flow.EthType).Lo == ethLLDP {
		f.Adjacency.hear(heardMAC{port, [6]byte(data[6:12]), true}, e)
	}
	if ethType := h.Get(flow.EthType).Lo; err != nil || port == "" || ethType == ethLLDP || ethType == ethBDDP {
		return
	}
	key := station{At: at, MAC: [6]byte(data[6:12])}
	if key.MAC[0]&1 != 0 || key.MAC == [6]byte{} {
		return
	}
	if e.Kind == store.FromSwitch {
		f.Asked = e.Time
	}
	key = s.stayOf(key, e)
	facts := s.Stations[key]
	if facts == nil {
		if len(s.Stations) >= maxStations {
			s.note("only the first %d source addresses of packets were tried as hosts", maxStations)
			return
		}
		facts = &stationFacts{Seen: *sightingAt(e)}
		s.Stations[key] = facts
	}
	facts.Seen.Last = e.Time
	facts.learn(&h, sightingAt(e))
}

func (f *stationFacts) learn(h *flow.Header, now *sighting) {
	address := func(field flow.Field) netip.Addr {
		var b [16]byte
		a, _ := netip.AddrFromSlice(h.Get(field).AppendBytes(b[:0], field.Info().Bytes))
		return a
	}
	list := &f.Used
	var a netip.Addr
	switch ethType := h.Get(flow.EthType).Lo; {
	case ethType == flow.EthARP:
		list, a = &f.Claimed, address(flow.ARPSPA)
	case ethType != flow.EthIPv4 && ethType != flow.EthIPv6:
	case wasRouted(h.Get(flow.IPTTL).Lo):
		f.Forwards = true
	case ethType == flow.EthIPv4:
		a = address(flow.IPSrc)
	case flow.IsND.Holds(h):
		list, a = &f.Claimed, address(flow.IPv6Src)
	default:
		a = address(flow.IPv6Src)
	}
	switch {
	case !a.IsGlobalUnicast():
	case (*list)[a] != nil:
		(*list)[a].merge(now)
	case len(*list) < maxAddresses:
		put(list, a, now)
	}
}

// wasRouted reports whether a TTL is a little below one that hosts start with.
func wasRouted(ttl uint64) bool {
	const hops = 30
	return slices.ContainsFunc([]uint64{64, 128, 255}, func(start uint64) bool { return ttl < start && ttl >= start-hops })
}

// placeHosts merges the hosts that the user gave, those that events named, and those that sent packets.
func (w *wiring) placeHosts(r resolver, given []network.Host) error {
	for _, h := range given {
		var err error
		if h.At, err = r.resolve(h.At, true); err != nil && w.growing {
			w.notes = addNote(w.notes, "the host %s is left out so far: %v", h.Name, err)
			continue
		} else if err != nil {
			return fmt.Errorf("the host %s: %w", h.Name, err)
		}
		w.hosts = append(w.hosts, &placedHost{h, &tenure{until: math.MaxUint64, given: true}})
	}
	var named []*placedHost
	for h, seen := range r.NamedHosts {
		var err error
		if h.At, err = r.resolve(h.At, false); err != nil {
			w.notes = addNote(w.notes, "the host %s is left out: %v", h.Name, err)
		} else {
			named = append(named, &placedHost{h, always(*seen)})
		}
	}
	w.mergeHosts(settleRivals(named, false))
	senders := settleRivals(w.senders(r), true)
	for _, h := range senders {
		r.Stays.confine(h)
	}
	w.mergeHosts(senders)
	slices.SortFunc(w.hosts, compareHosts)
	return nil
}

func compareHosts(a, b *placedHost) int {
	return cmp.Or(CompareNames(a.Name, b.Name), a.IP.Addr().Compare(b.IP.Addr()), cmp.Compare(a.Event, b.Event),
		compareEndpoints(a.At, b.At), cmp.Compare(a.MAC, b.MAC))
}

// senders returns a host for each address of each station that is at an edge port and is no router.
func (w *wiring) senders(r resolver) []*placedHost {
	routers, tunnels := map[[6]byte]bool{}, map[network.Endpoint]bool{}
	for _, f := range r.Nodes {
		if f.Router {
			maps.Copy(routers, f.MACs)
		}
		for name := range f.Tunnels {
			tunnels[f.endpoint(name)] = true
		}
	}
	var hosts []*placedHost
	for key, facts := range r.Stations {
		at, err := r.resolve(key.At, false)
		if err != nil || w.inner[at] || tunnels[at] || routers[key.MAC] {
			continue
		}
		mac := net.HardwareAddr(key.MAC[:]).String()
		for a, seen := range facts.addresses() {
			host := network.Host{Name: a.String(), At: at, IP: netip.PrefixFrom(a, a.BitLen()), MAC: mac}
			hosts = append(hosts, &placedHost{host, always(*seen)})
		}
		// A machine's own stack chatters on the switch's interfaces, from their addresses.
		if len(facts.Claimed)+len(facts.Used) == 0 && !facts.Forwards && !r.Nodes[r.index(at.Node)].MACs[key.MAC] {
			hosts = append(hosts, &placedHost{network.Host{Name: mac, At: at, MAC: mac}, always(facts.Seen)})
		}
	}
	return hosts
}

// addresses returns a station's own. One that sends from several of a family may be a router, so
// then only those count that it has claimed.
func (f *stationFacts) addresses() map[netip.Addr]*sighting {
	own := maps.Clone(f.Claimed)
	family := map[bool]int{}
	for a := range f.Claimed {
		family[a.Is4()]++
	}
	for a := range f.Used {
		if f.Claimed[a] == nil {
			family[a.Is4()]++
		}
	}
	for a, seen := range f.Used {
		if claimed := f.Claimed[a]; claimed != nil {
			own[a] = new(*claimed)
			own[a].merge(seen)
		} else if !f.Forwards && family[a.Is4()] == 1 {
			put(&own, a, seen)
		}
	}
	return own
}

// settleRivals lets a host that turns up elsewhere end its earlier self. With flooded, a host that is
// in several places at once is where it was seen first: the others are copies on undiscovered links.
func settleRivals(hosts []*placedHost, flooded bool) []*placedHost {
	slices.SortFunc(hosts, compareHosts)
	var kept []*placedHost
	for len(hosts) > 0 {
		var group []*placedHost
		var rivals []*tenure
		for first := hosts[0]; len(hosts) > 0 && hosts[0].Name == first.Name && hosts[0].IP == first.IP; hosts = hosts[1:] {
			h := hosts[0]
			if !flooded || !slices.ContainsFunc(group, func(old *placedHost) bool { return old.MAC == h.MAC && !h.supersedes(old.tenure) }) {
				group, rivals = append(group, h), append(rivals, h.tenure)
			}
		}
		contradict(rivals)
		kept = append(kept, group...)
	}
	return kept
}

// mergeHosts adds hosts that are less well known than those placed already. Where one of those is the
// same host, it gives the name and the place, and gains what it lacks.
func (w *wiring) mergeHosts(hosts []*placedHost) {
	byIP, byMAC, byPort := map[netip.Addr]*placedHost{}, map[[6]byte]*placedHost{}, map[network.Endpoint]*placedHost{}
	for _, h := range w.hosts {
		byIP[h.IP.Addr()], byMAC[parseMAC(h.MAC)] = h, h
		if !h.IP.IsValid() && h.MAC == "" {
			byPort[h.At] = h
		}
	}
	delete(byIP, netip.Addr{})
	delete(byMAC, [6]byte{})
	for _, h := range hosts {
		known := cmp.Or(byIP[h.IP.Addr()], byMAC[parseMAC(h.MAC)], byPort[h.At])
		switch {
		case known == nil:
			w.hosts = append(w.hosts, h)
		case known.At != h.At:
		case known.IP.IsValid() && h.IP.IsValid() && known.IP.Addr() != h.IP.Addr():
			h.Name = known.Name
			w.hosts = append(w.hosts, h)
		default:
			known.IP, known.MAC = cmp.Or(known.IP, h.IP), cmp.Or(known.MAC, h.MAC)
		}
	}
}
