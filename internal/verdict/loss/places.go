package loss

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store/payload"
)

// Times here are nanoseconds since 1970, as there are millions of them.
const (
	millisecond, second = int64(time.Millisecond), int64(time.Second)
	forever             = math.MaxInt64

	// A router forwards by a change at once. A switch's datapath cache lags behind its tables.
	routerLag, switchLag = 100 * millisecond, 1500 * millisecond
	// maxRecent bounds the changes of routes and neighbours that are told apart.
	maxRecent = 64
)

// A node is what is known of a model's node besides its state.
type node struct {
	*model.Node
	machine string
	ports   map[uint32]*port
	byID    map[string]*port
	// through is the time up to which all its samples have been read.
	through int64
	// awaited is since when a journey has waited for it to get past awaitedAt.
	awaited, awaitedAt int64
	// told says that an event has said which ports are sampled, or that some samples are missing.
	told bool
	// inside is the way from its ports to the next that are sampled.
	inside segment

	// settled is from when its present state has held, but for the recent changes. linked is the same for its links.
	settled, linked int64
	recent          []recentChange
}

// A recentChange is one that concerns only some packets: those for a prefix, or to a neighbour.
type recentChange struct {
	settled int64
	prefix  netip.Prefix
	mac     string
}

// A port is one that is or was sampled.
type port struct {
	node   *node
	number uint32
	// spells are the last two times in which it was sampled.
	spells [2]spell
	// link is the way from it to its peers.
	link segment
}

// A spell is a time of sampling. The zero spell holds none.
type spell struct {
	from, until int64
	rate        uint32
}

// A point is one direction of a port.
type point struct {
	*port
	leaving bool
}

func (p *port) String() string { return model.End{Node: p.node.Node, Port: p.number}.String() }

func (p *port) sampled() bool { return p.spells[0].until == forever }

func (p *port) begin(at int64, rate uint32) {
	if !p.sampled() || p.spells[0].rate != rate {
		p.end(at)
		p.spells = [2]spell{{at, forever, rate}, p.spells[0]}
	}
}

func (p *port) end(at int64) { p.spells[0].until = min(p.spells[0].until, at) }

// covers reports whether the trace has every sample of the port between two times.
func (p *port) covers(from, until int64, rate uint32) bool {
	return until <= p.node.through && slices.ContainsFunc(p.spells[:], func(s spell) bool { return s.rate == rate && s.from <= from && until <= s.until })
}

// counts reports whether a port's samples tell where a packet is. Those of an interface that lies on
// others, or is a tunnel's, do not: the packet has yet to cross those.
func (p *port) counts() bool {
	r := p.node.Router
	if r == nil || p.node.Wires[p.number] != nil {
		return true
	}
	link := r.Links[p.node.PortID(p.number)]
	return link != nil && (link.Kind == "" || link.Kind == "veth" || link.Kind == "tun")
}

// places holds the nodes by their Index.
type places []*node

func (all *places) of(n *model.Node) *node {
	for len(*all) <= n.Index {
		*all = append(*all, nil)
	}
	if (*all)[n.Index] == nil {
		(*all)[n.Index] = &node{Node: n, ports: map[uint32]*port{}, byID: map[string]*port{}}
	}
	return (*all)[n.Index]
}

// at returns nil for a port that was never sampled.
func (all *places) at(end model.End) *port {
	if p := all.of(end.Node).ports[end.Port]; p != nil && p.spells[0].rate != 0 && p.counts() {
		return p
	}
	return nil
}

// port returns nil for an id that the model does not know.
func (n *node) port(id string) *port {
	if p := n.byID[id]; p != nil {
		return p
	}
	number, ok := n.NamedPort(id)
	if !ok {
		return nil
	}
	if n.ports[number] == nil {
		n.ports[number] = &port{node: n, number: number}
	}
	n.byID[id] = n.ports[number]
	return n.ports[number]
}

// sampling takes the news of which ports are sampled.
func (n *node) sampling(s payload.Sampling, at int64) {
	listed := map[*port]bool{}
	for _, id := range s.Ports {
		if p := n.port(id); p != nil {
			p.begin(at, s.Rate)
			listed[p] = true
		}
	}
	for _, p := range n.ports {
		if !listed[p] {
			p.end(at)
		}
	}
	n.told, n.through = true, max(n.through, at)
}

// awaits reports whether it is worth waiting for the node's samples up to a time.
func (n *node) awaits(until, now int64) bool {
	if n.awaitedAt != n.through {
		n.awaited, n.awaitedAt = now, n.through
	}
	return n.through < until && now-n.awaited < mostWait
}

// blind takes a gap. Nothing is known to be sampled from the node's last sample until it says so again.
func (n *node) blind() {
	for _, p := range n.ports {
		p.end(n.through)
	}
	n.told = true
}

// changed takes one of a step's changes to the node.
func (n *node) changed(c model.Change, step *playback.Step) {
	at := step.Moment.Time.UnixNano()
	settled := at + switchLag
	if step.Cause == playback.Dumped && !slices.Contains(step.Compared, n.Node) { // it only shows what was there
		settled = at
	} else if n.Router != nil {
		settled = at + routerLag
	}
	for _, object := range []any{c.Old, c.New} {
		switch o := object.(type) {
		case nil, *model.Host, *routing.Address: // an address acts through its routes
		case *model.Wire: // it was found, and not made
			if c.Old != nil {
				n.settled, n.linked = max(n.settled, at), max(n.linked, at)
			}
		case *model.Route:
			n.note(recentChange{settled: settled, prefix: o.Dst})
		case *routing.Neighbour:
			n.note(recentChange{settled: at, mac: o.MAC})
		case *model.Port, *model.Status, *routing.Link:
			n.settled, n.linked = max(n.settled, settled), max(n.linked, settled)
		default:
			n.settled = max(n.settled, settled)
		}
	}
}

func (n *node) note(c recentChange) {
	if len(n.recent) == maxRecent {
		n.settled, n.recent = max(n.settled, n.recent[0].settled), n.recent[1:]
	}
	n.recent = append(n.recent, c)
}

// steady reports whether the node treated a packet at a time as it would now. The packet has two
// destinations if it is translated, and leaves for a MAC address.
func (n *node) steady(at int64, before, after netip.Addr, mac string) bool {
	return at >= n.settled && !slices.ContainsFunc(n.recent, func(c recentChange) bool {
		return at < c.settled && (c.prefix.Contains(before) || c.prefix.Contains(after) || c.mac != "" && c.mac == mac)
	})
}

// shared reports whether a linked port has others to talk to than its one peer, as on a LAN.
func shared(end model.End) bool {
	if wire := end.Node.Wires[end.Port]; wire == nil || len(wire.Peers) != 1 {
		return true
	}
	r, first := end.Node.Router, ""
	if r == nil {
		return false
	}
	name := end.Node.PortID(end.Port)
	for key, neighbour := range r.Neighbours {
		link := r.Links[key.Link]
		if key.Link != name && (link == nil || link.Parent != name) || neighbour.MAC == "" || key.Addr.IsMulticast() {
			continue
		}
		if first != "" && neighbour.MAC != first {
			return true
		}
		first = neighbour.MAC
	}
	return false
}
