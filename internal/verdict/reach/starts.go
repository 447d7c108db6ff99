package reach

import (
	"slices"

	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// destinations returns the addresses that connections of a family are for. With NAT any address may
// be a service's.
func (x *Explorer) destinations(f *family) bdd.Set {
	sets := x.g.Sets
	if x.rewrites(f.dst) || x.g.routersAnswer {
		return sets.Minus(having(sets, flow.EthType, f.ethType), symbolic.SetOf(sets, slices.Concat(symbolic.Martians, symbolic.LinkScoped)...))
	}
	set := x.senders.of(f).hosts
	for _, addr := range x.g.outside {
		if familyOf(addr) == f && x.rewrites(flow.EthDst) { // without a router there is no way out
			set = sets.Or(set, To(sets, addr))
		}
	}
	return set
}

// A start is where the first packets of one source are put in, with what becomes of them.
type start struct {
	model.Host
	v *graph.Vertex
	// sent holds those packets. Unless own says that the source has its steps to itself, it holds any
	// source address.
	sent bdd.Set
	own  bool
	// packets holds those that lead to a working connection, as the sets of a Table do, and rows the connections.
	packets, rows [3]bdd.Set
}

func (x *Explorer) newStart(host model.Host) *start {
	sets, f := x.g.Sets, familyOf(host.IP.Addr())
	s := &start{Host: host, sent: sets.And(x.senders.sent(&host), x.setting.domain), own: x.setting.apart || host.Name == Outside}
	if host.Name == Outside && !x.g.routersAnswer {
		s.sent = sets.Minus(s.sent, sets.Or(x.hidden(), To(sets, host.IP.Addr())))
	}
	if x.focus != nil {
		s.sent = sets.And(s.sent, x.focus[SourceOf(host)])
	}
	packet := f.firstPacket()
	if s.own {
		s.sent = sets.And(s.sent, sentBy(sets, &host))
		if packet.Set(f.src, valueOf(host.IP.Addr())); host.MAC != [6]byte{} {
			packet.Set(flow.EthSrc, flow.FromBytes(host.MAC[:]))
		}
	}
	if plainRouterPort(host.At) {
		packet.Set(flow.EthDst, flow.Value{}) // for whoever gets it
	}
	s.v = x.live.VertexAt(step.Place{Node: host.At.Node, Port: host.At.Port, Packet: packet})
	return s
}

// tabulate adds the connections of some hosts to a table.
func (x *Explorer) tabulate(table Table, hosts []model.Host) {
	x.catchUp()
	var all, fresh []*start
	for _, host := range hosts {
		if x.focus != nil && x.focus[SourceOf(host)] == bdd.Empty {
			continue
		}
		if x.starts[host] == nil {
			x.starts[host] = x.newStart(host)
			fresh = append(fresh, x.starts[host])
		}
		all = append(all, x.starts[host])
	}
	if len(fresh) > 0 {
		x.solve(fresh)
	}
	for _, s := range all {
		for i, into := range [...]Connections{table.Works, table.Hoped, table.Some} {
			into.Put(SourceOf(s.Host), x.g.Sets.Or(into[SourceOf(s.Host)], s.rows[i]))
		}
	}
}

// solve follows the packets of some starts, and gives each its answer.
func (x *Explorer) solve(starts []*start) {
	sets, live := x.g.Sets, x.live
	vertices, packets := make([]*graph.Vertex, len(starts)), make([]bdd.Set, len(starts))
	for i, s := range starts {
		if vertices[i], packets[i] = s.v, s.sent; x.setting.shared && !s.own {
			packets[i] = x.setting.domain
		}
	}
	live.ShowFrom(vertices, packets)
	sure := live.Surely(works)
	hope, some := sure, sure
	doubtful := live.HasEnd(unknown)
	if doubtful {
		hope = live.Surely(hoped)
	}
	if doubtful || slices.ContainsFunc(live.Vertices, hasChoice) {
		some = live.Possibly(mayWork, nil)
	}
	for _, s := range starts {
		at := s.v.Index
		s.packets = [...]bdd.Set{sets.Always(sure[at], symbolic.FirstWorld), sets.Sometimes(hope[at], symbolic.FirstWorld), sets.Sometimes(some[at], symbolic.FirstWorld)}
		local := bdd.Empty
		for _, other := range x.g.hosts.At(s.At) {
			if other.IP.IsValid() && (s.Name != Outside || x.g.routersAnswer) {
				local = sets.Or(local, To(sets, other.IP.Addr()))
			}
		}
		for i, set := range s.packets {
			if i > 0 && set == s.packets[i-1] {
				s.rows[i] = s.rows[i-1]
				continue
			}
			row := x.senders.rowOf(&s.Host, sets.And(set, s.sent), !s.own)
			s.rows[i] = sets.Or(row, sets.And(local, x.senders.rowOf(&s.Host, s.sent, !s.own)))
		}
	}
	x.noteLeaving()
}

func hasChoice(v *graph.Vertex) bool {
	return slices.ContainsFunc(v.Edges, func(e graph.Edge) bool { return e.When != e.May })
}
