package iproute

import (
	"net/netip"
	"strings"

	"github.com/med/med/internal/packet/routing"
)

// neighbour takes a line of "ip neigh". An entry that is unresolved, or not Ethernet's, has no MAC.
func (w *words) neighbour() routing.Neighbour {
	n := routing.Neighbour{Addr: w.addr()}
	if !w.accept("dev") && (w.peek() == "lladdr" || !w.more()) {
		w.failf(`the neighbour has no interface; dump them without "dev"`)
	}
	n.Link = w.value()
	for w.more() {
		switch {
		case w.accept("lladdr"):
			n.MAC = ethernet(w.value())
		case w.accept("permanent"):
			n.Permanent = true
		case w.accept("ref", "used", "probes", "proto"):
			if strings.HasSuffix(w.value(), "probes") { // ip 6.1 prints "used 0/0/0probes 0"
				w.value()
			}
		case w.accept("router", "proxy", "managed", "extern_learn", "extern_valid", "offload", "none",
			"incomplete", "reachable", "stale", "delay", "probe", "failed", "noarp"):
		case ethernet(w.peek()) != "": // ip -br
			n.MAC = ethernet(w.value())
		default:
			w.unknown("a neighbour")
		}
	}
	return n
}

// typedNeighbour takes what follows "ip neigh add".
func (w *words) typedNeighbour() routing.Neighbour {
	n := routing.Neighbour{Permanent: true}
	for w.more() {
		switch {
		case w.accept("dev"):
			n.Link = w.value()
		case w.accept("lladdr"):
			n.MAC = w.mac()
		case w.accept("nud"):
			n.Permanent = w.keyword() == "permanent"
		case w.accept("to", "router", "extern_learn"):
		case n.Addr == netip.Addr{}:
			n.Addr = w.addr()
		default:
			w.unknown("a neighbour")
		}
	}
	if !n.Addr.IsValid() || n.Link == "" {
		w.failf(`a neighbour needs an address and "dev"`)
	}
	return n
}
