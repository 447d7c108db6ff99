package loss

import (
	"net"
	"net/netip"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/network"
)

// maxRemembered bounds the flows whose way is remembered between two changes.
const maxRemembered = 1 << 17

// An oracle asks the model where packets go.
type oracle struct {
	places
	facts  *facts.Facts
	engine *engine.Engine
	ways   map[flowAt]*way
	fates  map[flowAt][]fate
	// passed holds the flows that got through a node with a connection tracker.
	passed map[flowAt]bool
}

type flowAt struct {
	point
	flow network.Flow
}

// A way is where a packet should be seen next.
type way struct {
	// next holds the first sampled point of each path.
	next []point
	// legs are its passages through nodes before those.
	legs []leg
	// sure says that every path has such a point, and local that each ends at the node's own address.
	sure, local bool
	// tracked says that it rests on the packet's connection being established.
	tracked bool
	// even says that the node shares flows equally among next.
	even bool
}

// A leg is a passage through a node: with the destination on the way in and out, and the MAC address that it leaves for.
type leg struct {
	node          *node
	before, after netip.Addr
	mac           string
}

// A fate is how one path of a packet goes.
type fate struct {
	nodes   []string
	arrives bool
}

func newOracle(net *model.Network) *oracle {
	return &oracle{facts: facts.New(net), ways: map[flowAt]*way{}, fates: map[flowAt][]fate{}, passed: map[flowAt]bool{}}
}

func (o *oracle) learn(changes []model.Change) {
	o.facts.Learn(changes)
	o.forget()
}

// forget drops what rests on the state, or on which ports are sampled.
func (o *oracle) forget() {
	if o.engine = nil; len(o.ways)+len(o.fates) > 0 {
		o.ways, o.fates = map[flowAt]*way{}, map[flowAt][]fate{}
	}
}

func (o *oracle) trace(at model.End, header *flow.Header) []engine.Path {
	if o.engine == nil || len(o.ways)+len(o.fates) > maxRemembered {
		o.forget()
		o.engine = engine.New(o.facts)
	}
	clear(o.engine.Assumed)
	return o.engine.Trace(at, header, nil)
}

// usualWay returns the way of a sighting's flow, which another of its packets may have shown.
func (o *oracle) usualWay(s *sighting, f network.Flow) *way {
	key := flowAt{s.point, f}
	if o.ways[key] == nil {
		w := o.way(s)
		o.ways[key] = w
	}
	return o.ways[key]
}

// way returns the way of the very packet, whose TTL or flags may differ from its flow's.
func (o *oracle) way(s *sighting) *way {
	header, err := frame.Parse(s.frame)
	if err != nil || s.frame[0]&1 != 0 { // any device on the way may keep a multicast
		return &way{}
	}
	here := model.End{Node: s.node.Node, Port: s.number}
	if s.leaving {
		return o.wayAcross(here, &header, [6]byte(s.frame))
	}
	return o.wayFrom(here, &header)
}

// wayAcross is for a packet that leaves by a linked port.
func (o *oracle) wayAcross(here model.End, header *flow.Header, mac [6]byte) *way {
	wire := here.Node.Wires[here.Port]
	if wire == nil {
		return &way{}
	}
	peers := wire.Peers
	if shared(here) {
		peers = slices.DeleteFunc(slices.Clone(peers), func(peer model.End) bool {
			port := peer.Node.Ports[peer.Port]
			return peer.Node.Router != nil && (port == nil || port.MAC != mac)
		})
	}
	if len(peers) != 1 || !facts.PortLive(peers[0].Node, peers[0].Port) {
		return &way{}
	}
	peer := peers[0]
	if port := peer.Node.Ports[peer.Port]; peer.Node.Router != nil && port != nil && port.MAC != mac {
		// It is for a device that is not recorded, which passes it on only if the peer has a use for it.
		header.Set(flow.EthDst, flow.FromBytes(port.MAC[:]))
		if !slices.ContainsFunc(o.trace(peer, header), func(p engine.Path) bool {
			return p.Why == step.OwnAddress && len(p.Hops) == 1 || p.Hops[0].Out != flow.PortAny && p.Hops[0].Out != peer.Port
		}) {
			return &way{}
		}
	}
	if p := o.at(peer); p != nil {
		return &way{next: []point{{p, false}}, sure: true}
	}
	return o.wayFrom(peer, header)
}

// wayFrom is for a packet that comes in at a port. A sample does not tell its connection's state.
func (o *oracle) wayFrom(at model.End, header *flow.Header) *way {
	const finOrReset = 0x05 // the tracker may have forgotten their connections
	w, tracks := o.follow(at, header)
	if tracks && header.Get(flow.IPProto).Lo == flow.ProtoTCP && header.Get(flow.TCPFlags).Lo&finOrReset != 0 {
		w.sure = false
	} else if tracks && !w.sure {
		for _, state := range []uint64{flow.CTEstablished, flow.CTEstablished | flow.CTReply} {
			if header.Set(flow.CTNextState, flow.Uint(flow.CTTracked|state)); !w.sure {
				w, _ = o.follow(at, header)
				w.tracked = true
			}
		}
	}
	return w
}

func (o *oracle) follow(at model.End, header *flow.Header) (w *way, tracks bool) {
	paths := o.trace(at, header)
	w = &way{sure: true, local: true, even: at.Node.Router != nil}
	for i := range paths {
		path := &paths[i]
		w.local = w.local && path.Why == step.OwnAddress && len(path.Hops) == 1
		if next, ok := o.walk(path, w); !ok {
			w.sure = false
		} else if !slices.Contains(w.next, next) {
			w.next = append(w.next, next)
		}
		for _, use := range path.Hops[0].Uses() {
			if r := use.Route; r != nil && len(r.Hops) > 1 {
				for _, hop := range r.Hops {
					w.even = w.even && hop.Weight == r.Hops[0].Weight
				}
			}
		}
	}
	for a := range o.engine.Assumed {
		if slices.ContainsFunc(w.legs, func(l leg) bool { return l.node.Node == a.Node }) {
			tracks = tracks || a.What == step.ConnectionState
			w.sure = w.sure && a.What != step.MeterPasses
		}
	}
	return w, tracks
}

// walk adds a path's legs to a way, up to its first sampled point.
func (o *oracle) walk(path *engine.Path, w *way) (next point, ok bool) {
	for i, hop := range path.Hops {
		if p := o.at(model.End{Node: hop.Node, Port: hop.In}); p != nil && i > 0 {
			return point{p, false}, flow.IsIP.Holds(hop.Packet)
		}
		leaving, last := path.Packet, i == len(path.Hops)-1
		if !last {
			leaving = path.Hops[i+1].Packet
		}
		before, _ := hop.Packet.FiveTuple()
		after, _ := leaving.FiveTuple()
		l := leg{o.of(hop.Node), before.Destination.Addr(), after.Destination.Addr(), net.HardwareAddr(leaving.Get(flow.EthDst).AppendBytes(nil, 6)).String()}
		if !slices.Contains(w.legs, l) {
			w.legs = append(w.legs, l)
		}
		if p := o.at(model.End{Node: hop.Node, Port: hop.Out}); p != nil {
			return point{p, true}, flow.IsIP.Holds(leaving) && (!last || resolved(hop.Node, l.mac))
		}
	}
	return point{}, false
}

// resolved reports whether a node can send to a MAC address at its edge. A router sends nothing to a
// host that does not answer ARP.
func resolved(n *model.Node, mac string) bool {
	if n.Router != nil {
		for _, neighbour := range n.Router.Neighbours {
			if neighbour.MAC == mac {
				return true
			}
		}
	}
	return n.Router == nil
}

// fatesOf returns how the paths of an arriving packet go.
func (o *oracle) fatesOf(s *sighting, header *flow.Header) []fate {
	tuple, isIP := header.FiveTuple()
	key := flowAt{s.point, tuple}
	fates := o.fates[key]
	if fates != nil {
		return fates
	}
	for _, path := range o.trace(model.End{Node: s.node.Node, Port: s.number}, header) {
		f := fate{arrives: path.Arrives()}
		for _, hop := range path.Hops {
			f.nodes = append(f.nodes, hop.Node.Name)
		}
		fates = append(fates, f)
	}
	if isIP {
		o.fates[key] = fates
	}
	return fates
}
