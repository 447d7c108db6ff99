package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/sys/netns"
)

// A dump is what the kernel answered, which may mix the states from before and after a change.
type dump struct {
	routing.Dump
	tables *tables
	// expired has the routes that the kernel still lists, and no longer uses.
	expired []routing.Route
	// doubtful says that it may be wrong even once it has caught up.
	doubtful bool
	took     time.Duration
	err      error
}

func takeDump(ctx context.Context, ns *netns.Namespace) *dump {
	began := time.Now()
	d := &dump{Dump: emptyDump(), tables: newTables()}
	c, err := dial(ns)
	if err != nil {
		return &dump{err: err}
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	for _, table := range []struct {
		name       string
		request    uint16
		headerSize int
	}{
		{"links", unix.RTM_GETLINK, unix.SizeofIfInfomsg},
		{"addresses", unix.RTM_GETADDR, unix.SizeofIfAddrmsg},
		{"neighbours", unix.RTM_GETNEIGH, unix.SizeofNdMsg},
		{"nexthop objects", unix.RTM_GETNEXTHOP, sizeofNexthop},
		{"rules", unix.RTM_GETRULE, unix.SizeofRtMsg},
		{"routes", unix.RTM_GETROUTE, unix.SizeofRtMsg},
	} {
		torn, err := c.ask(table.request, unix.NLM_F_DUMP, make([]byte, table.headerSize), d.add)
		if err != nil && !errors.Is(err, unix.EOPNOTSUPP) { // A kernel may be built without a table.
			return &dump{err: fmt.Errorf("dumping %s: %w", table.name, err)}
		}
		d.doubtful = d.doubtful || torn
	}
	ofBridges := append([]byte{unix.AF_BRIDGE}, make([]byte, unix.SizeofIfInfomsg-1)...)
	if _, err := c.ask(unix.RTM_GETNEIGH, unix.NLM_F_DUMP, ofBridges, d.add); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return &dump{err: fmt.Errorf("dumping forwarding entries: %w", err)}
	}
	p := takePoll(ns, d.tables.linkNames(), func(string) bool { return true })
	d.tables.sysctls, d.tables.vlans, d.tables.diversions = p.sysctls, p.vlans, p.diversions
	d.Links, d.took = d.tables.allLinks(), time.Since(began)
	return d
}

// emptyDump says that every table was dumped, and held nothing.
func emptyDump() routing.Dump {
	return routing.Dump{
		Links: []routing.Link{}, Addresses: []routing.Address{}, Neighbours: []routing.Neighbour{},
		Nexthops: []routing.Nexthop{}, Routes: []routing.Route{}, Rules: []routing.Rule{},
	}
}

func (d *dump) add(m message) {
	switch u, _ := d.tables.translate(m); {
	case u.Op == routing.Delete:
	case u.Route != nil && d.tables.noteExpiry(m):
		d.expired = append(d.expired, *u.Route)
	case u.Route != nil:
		d.Routes = append(d.Routes, *u.Route)
	case u.Address != nil:
		d.Addresses = append(d.Addresses, *u.Address)
	case u.Neighbour != nil:
		d.Neighbours = append(d.Neighbours, *u.Neighbour)
	case u.Nexthop != nil:
		d.Nexthops = append(d.Nexthops, *u.Nexthop)
	case u.Rule != nil:
		d.Rules = append(d.Rules, *u.Rule)
	}
}

// catchUp makes the changes that were announced while the dump was taken, of which it may hold any
// already. That leaves the state after the last of them, unless one had silent effects.
func (d *dump) catchUp(announced []message) {
	changes := map[routing.RouteKey][]routing.Update{}
	var keys []routing.RouteKey
	for _, m := range announced {
		d.doubtful = d.doubtful || unsettles(m)
		if d.tables.noteExpiry(m); m.Header.Type == unix.RTM_NEWNETCONF {
			d.tables.changeSysctls(d.tables.netconf(m.Data))
		}
		switch u, _ := d.tables.translate(m); {
		case u.Route != nil:
			key := u.Route.Key()
			if changes[key] == nil {
				keys = append(keys, key)
			}
			changes[key] = append(changes[key], u)
		case u.Address != nil:
			d.Addresses = put(d.Addresses, u.Op, *u.Address, func(a routing.Address) routing.Address { return a })
		case u.Neighbour != nil:
			d.Neighbours = put(d.Neighbours, u.Op, *u.Neighbour, func(n routing.Neighbour) neighbourKey { return neighbourKey{n.Link, n.Addr} })
		case u.Nexthop != nil:
			d.Nexthops = put(d.Nexthops, u.Op, *u.Nexthop, func(n routing.Nexthop) uint32 { return n.ID })
		case u.Rule != nil:
			d.Rules = put(d.Rules, u.Op, *u.Rule, func(r routing.Rule) routing.Rule { return r })
		}
	}
	d.Links, d.Sysctls, d.VLANs, d.Diversions = d.tables.allLinks(), d.tables.sysctls, d.tables.vlans, d.tables.diversions
	d.Forwarding = slices.AppendSeq([]routing.Forwarding{}, maps.Keys(d.tables.forwarding))
	slices.SortFunc(d.Forwarding, func(a, b routing.Forwarding) int {
		return cmp.Or(cmp.Compare(a.Link, b.Link), cmp.Compare(a.MAC, b.MAC), cmp.Compare(a.VLAN, b.VLAN), a.Remote.Compare(b.Remote))
	})
	held := map[routing.RouteKey][]routing.Route{}
	d.Routes = slices.DeleteFunc(d.Routes, func(r routing.Route) bool {
		key := r.Key()
		if changes[key] != nil {
			held[key] = append(held[key], r)
		}
		return changes[key] != nil
	})
	for _, key := range keys {
		d.Routes = append(d.Routes, d.changeRoutes(held[key], changes[key])...)
	}
}

func put[T any, K comparable](list []T, op routing.Op, item T, key func(T) K) []T {
	switch at := slices.IndexFunc(list, func(held T) bool { return key(held) == key(item) }); {
	case op == routing.Delete && at >= 0:
		return slices.Delete(list, at, at+1)
	case at >= 0:
		list[at] = item
	case op != routing.Delete:
		return append(list, item)
	}
	return list
}

// changeRoutes applies updates to the routes of one key.
func (d *dump) changeRoutes(routes []routing.Route, updates []routing.Update) []routing.Route {
	for _, u := range updates {
		at := slices.IndexFunc(routes, func(held routing.Route) bool {
			return held.Type == u.Route.Type && held.NexthopID == u.Route.NexthopID && slices.EqualFunc(held.Hops, u.Route.Hops, routing.Hop.SameWay)
		})
		// The dump may be ahead of this update, so that the first route is not the one that it replaced.
		d.doubtful = d.doubtful || u.Op == routing.Replace && len(routes) > 1
		switch {
		case u.Op == routing.Delete && at >= 0:
			routes = slices.Delete(routes, at, at+1)
		case u.Op == routing.Delete:
		case at >= 0 || u.Op == routing.Replace && len(routes) > 0:
			routes[max(at, 0)] = *u.Route
		case u.Op == routing.Prepend:
			routes = slices.Insert(routes, 0, *u.Route)
		default:
			routes = append(routes, *u.Route)
		}
	}
	// A route that was added and then replaced may now be there in both forms.
	d.doubtful = d.doubtful || len(routes) > 1 && len(updates) > 1
	return routes
}

// unsettles reports whether a message may have effects that the kernel keeps to itself.
func unsettles(m message) bool {
	switch m.Header.Type {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK, unix.RTM_DELADDR, unix.RTM_DELNEXTHOP:
		return true
	case unix.RTM_NEWADDR:
		return len(m.Data) > 0 && m.Data[0] == unix.AF_INET // It revives dead hops.
	case unix.RTM_NEWNEXTHOP:
		return m.Header.Flags&unix.NLM_F_REPLACE != 0
	case unix.RTM_NEWNETCONF:
		const headerSize, index, ignoreRoutesWithLinkDown, defaults = 4, 1, 6, -2
		_, a, _ := split(m.Data, headerSize)
		return a[ignoreRoutesWithLinkDown] != nil || int32(number(a[index])) == defaults // which some links take on
	}
	return false
}
