package model

import (
	"runtime"
	"slices"
	"sync"

	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// fillRoutes is loadRoutes for a router that holds no route. With nothing to compare, it can make
// the routes on every core, and index each table in one go.
func (e *routerEdit) fillRoutes(dumped, implied []routing.Route) {
	routes := make([]*Route, len(dumped)+len(implied))
	inShares(len(routes), func(from, to int) {
		for i := from; i < to; i++ {
			r := &Route{Order: int64(i), Implied: i >= len(dumped), Origin: e.origin}
			if r.Implied {
				r.Route = implied[i-len(dumped)]
			} else {
				r.Route = dumped[i]
			}
			r.Match, routes[i] = RouteMatch(&r.Route), r
		}
	})
	tables := map[uint32][]*Route{}
	e.changes = slices.Grow(e.changes, len(routes)+1)
	for len(routes) > 0 {
		run := 0
		for ; run < len(routes) && routes[run].Table == routes[0].Table; run++ {
			e.numberLinks(routes[run].Hops)
			e.changes = append(e.changes, Change{Node: e.node, New: routes[run]})
		}
		tables[routes[0].Table], routes = append(tables[routes[0].Table], routes[:run]...), routes[run:]
	}
	for id, routes := range tables {
		e.Tables[id] = new(classifier.Build(routes, func(r *Route) flow.Match { return r.Match }))
	}
}

// inShares divides the numbers below n among the cores, if they are many.
func inShares(n int, work func(from, to int)) {
	const leastShare = 1 << 12
	shares := max(1, min(runtime.GOMAXPROCS(0), n/leastShare))
	var group sync.WaitGroup
	for i := 1; i < shares; i++ {
		group.Go(func() { work(n*i/shares, n*(i+1)/shares) })
	}
	work(0, n/shares)
	group.Wait()
}
