package loss

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/network"
)

const (
	// maxStrangers is how many addresses of no known host are named, before all count as outside.
	maxStrangers = 64
	// maxServices is how many ports of a pair of hosts are named, before only their protocols are.
	maxServices = 5
	// firstEphemeral is where Linux begins the ports of clients.
	firstEphemeral = 32768
)

// impactOf says who lost packets to whom, and returns the destinations of those.
func impactOf(net *model.Network, hurt map[network.Flow]bool, total bool) (impacts []verdict.Impact, destinations []netip.Prefix) {
	names, strangers, targets := hostNames(net), map[netip.Addr]bool{}, map[netip.Addr]bool{}
	for f := range hurt {
		targets[f.Destination.Addr()] = true
		for _, a := range []netip.Addr{f.Source.Addr(), f.Destination.Addr()} {
			if names[a] == "" {
				strangers[a] = true
			}
		}
	}
	for a := range strangers {
		if names[a] = a.String(); len(strangers) > maxStrangers {
			names[a] = "outside"
		}
	}
	for _, a := range slices.SortedFunc(maps.Keys(targets), netip.Addr.Compare) {
		destinations = append(destinations, netip.PrefixFrom(a, a.BitLen()))
	}

	services := map[[2]string]map[service]bool{}
	for f := range hurt {
		if f.Destination.Port() >= firstEphemeral && f.Source.Port() < firstEphemeral { // a reply
			f = f.Reverse()
		}
		pair := [2]string{names[f.Source.Addr()], names[f.Destination.Addr()]}
		if services[pair] == nil {
			services[pair] = map[service]bool{}
		}
		services[pair][service{f.Protocol, f.Destination.Port()}] = true
	}
	result := map[bool]verdict.Result{true: verdict.Fails, false: verdict.Partly}[total]
	for pair, set := range services {
		impacts = append(impacts, verdict.Impact{From: []string{pair[0]}, To: []string{pair[1]}, Services: serviceNames(set), Result: result})
	}
	impacts = merge(impacts, func(i *verdict.Impact) (alike, differ *[]string) { return &i.To, &i.From })
	impacts = merge(impacts, func(i *verdict.Impact) (alike, differ *[]string) { return &i.From, &i.To })
	slices.SortFunc(impacts, func(a, b verdict.Impact) int {
		return cmp.Or(playback.CompareNames(a.From[0], b.From[0]), playback.CompareNames(a.To[0], b.To[0]))
	})
	return impacts, destinations
}

type service struct {
	protocol network.Protocol
	port     uint16
}

func serviceNames(set map[service]bool) (names []string) {
	for s := range set {
		if s.protocol.HasPorts() && len(set) <= maxServices {
			names = append(names, fmt.Sprintf("%s/%d", s.protocol, s.port))
		} else {
			names = append(names, s.protocol.String())
		}
	}
	slices.SortFunc(names, playback.CompareNames)
	return slices.Compact(names)
}

// merge joins the impacts that have the same services and one side alike.
func merge(impacts []verdict.Impact, sides func(*verdict.Impact) (alike, differ *[]string)) (merged []verdict.Impact) {
	places := map[string]int{}
	for _, impact := range impacts {
		alike, differ := sides(&impact)
		key := fmt.Sprintf("%q%q", *alike, impact.Services)
		if i, ok := places[key]; ok {
			_, all := sides(&merged[i])
			*all = append(*all, *differ...)
		} else {
			places[key], merged = len(merged), append(merged, impact)
		}
	}
	for i := range merged {
		_, all := sides(&merged[i])
		slices.SortFunc(*all, playback.CompareNames)
	}
	return merged
}
