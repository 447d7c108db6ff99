package sample

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// flightTime parts the two readings of one dump.
const flightTime = 20 * time.Millisecond

// Counters is a [live.Source] of the counters of the other sources' ports. It reads them at the start,
// with each dump and at the end, and twice each time: what one end of a link sent between two dumps can
// then be held against what the other received in a slightly longer time.
type Counters struct{}

// Name names the source.
func (Counters) Name() string { return "counters" }

// Run reads until ctx ends.
func (Counters) Run(ctx context.Context, sink live.Sink) error {
	var ports []live.Port
	read := func() {
		sink.Emit(readCounters(ports)...)
		time.Sleep(flightTime)
		sink.Emit(readCounters(ports)...)
	}
	defer read()
	for nodes := map[string]bool{}; ; {
		now, stale := sink.Ports()
		if ctx.Err() != nil { // nodes take their ports away as they end
			return nil
		}
		ports = slices.SortedFunc(maps.Keys(oneForEachInterface(now)), func(a, b live.Port) int { return strings.Compare(a.ID, b.ID) })
		if slices.ContainsFunc(ports, func(p live.Port) bool { return !nodes[p.Node] }) {
			read()
		}
		clear(nodes)
		for _, port := range ports {
			nodes[port.Node] = true
		}
		sink.Ready()
		select {
		case <-ctx.Done():
		case <-stale:
		case <-sink.Dumps():
			read()
		}
	}
}

// readCounters returns an event for each node. It leaves out the interfaces that are gone.
func readCounters(ports []live.Port) (events []store.Event) {
	namespaces, nodes := map[string]map[int]*netlink.LinkStatistics{}, map[string][]payload.PortCounters{}
	for _, port := range ports {
		if namespaces[port.Namespace] == nil {
			namespaces[port.Namespace] = statisticsIn(port.Namespace)
		}
		s := namespaces[port.Namespace][port.Index]
		if s == nil {
			continue
		}
		c := payload.PortCounters{
			Port:     port.ID,
			Received: payload.Counter{Packets: s.RxPackets, Bytes: s.RxBytes, Errors: s.RxErrors, Dropped: s.RxDropped + s.RxMissedErrors},
			Sent:     payload.Counter{Packets: s.TxPackets, Bytes: s.TxBytes, Errors: s.TxErrors, Dropped: s.TxDropped},
		}
		if port.Internal {
			c.Received, c.Sent = c.Sent, c.Received
		}
		nodes[port.Node] = append(nodes[port.Node], c)
	}
	for _, node := range slices.Sorted(maps.Keys(nodes)) {
		events = append(events, live.Event(node, store.Counters, payload.Counters{Ports: nodes[node]}))
	}
	return events
}

func statisticsIn(namespace string) map[int]*netlink.LinkStatistics {
	byIndex := map[int]*netlink.LinkStatistics{}
	_ = inNamespace(namespace, func() error { // the node's own source tells of one that is gone
		links, err := netlink.LinkList()
		for _, link := range links {
			byIndex[link.Attrs().Index] = link.Attrs().Statistics
		}
		return err
	})
	return byIndex
}
