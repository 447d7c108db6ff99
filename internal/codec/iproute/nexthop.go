package iproute

import (
	"strings"

	"github.com/med/med/internal/packet/routing"
)

// nexthop takes a nexthop object as ip prints it or is given it.
func (w *words) nexthop(family Family) routing.Nexthop {
	var n routing.Nexthop
	for w.more() {
		switch {
		case w.accept("id"):
			n.ID = w.number(32)
		case w.accept("group"):
			n.Group = w.members()
		case w.accept("blackhole"):
			n.Blackhole = true
		case w.accept("scope", "proto", "protocol", "type", "buckets", "idle_timer", "unbalanced_timer", "unbalanced_time"):
			w.value()
		case w.accept("fdb", "offload", "trap"):
		case w.accept("hw_stats", "stats:"):
			w.until()
		case !w.hopWord(&n.Hop, &family):
			w.unknown("a nexthop")
		}
	}
	if n.ID == 0 {
		w.failf(`a nexthop needs an "id" from 1 up`)
	}
	n.IPv6 = family == IPv6
	return n
}

// members takes a group, such as 1,5/2: nexthop 1 with weight 5, and nexthop 2 with weight 1.
func (w *words) members() []routing.Member {
	var group []routing.Member
	for member := range strings.SplitSeq(w.value(), "/") {
		id, weight, weighted := strings.Cut(member, ",")
		if !weighted {
			weight = "1"
		}
		group = append(group, routing.Member{ID: w.asNumber(id, 32), Weight: int(w.asNumber(weight, 16))})
	}
	return group
}

// FormatNexthop writes a nexthop object as "ip nexthop" does, without its scope and protocol.
func FormatNexthop(n routing.Nexthop) string {
	members := make([]string, len(n.Group))
	for i, m := range n.Group {
		members[i] = decimal(m.ID) + when(m.Weight > 1, ","+decimal(m.Weight))
	}
	return join("id", decimal(n.ID), attribute("group", strings.Join(members, "/")),
		formatWay(n.Hop, true), when(n.Blackhole, "blackhole"), formatHopFlags(n.Hop))
}
