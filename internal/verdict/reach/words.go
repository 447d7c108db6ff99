package reach

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/network"
)

// AllServices is the one service of connections that fare alike on every protocol and port.
const AllServices = "all"

var portedProtocols = []network.Protocol{network.TCP, network.UDP, network.SCTP}

// ParseService reads tcp/443, udp/53, tcp, icmp or a match. It returns the first packets of that service.
func ParseService(text string) ([]flow.Match, error) {
	name, port, hasPort := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "/")
	var m flow.Match
	if i := slices.IndexFunc(portedProtocols, func(p network.Protocol) bool { return p.String() == name }); i >= 0 {
		m.SetExact(flow.IPProto, flow.Uint(uint64(portedProtocols[i])))
		if number, err := strconv.ParseUint(port, 10, 16); err == nil {
			m.SetExact(flow.TCPDst, flow.Uint(number))
		} else if hasPort {
			return nil, fmt.Errorf("%q is not a service: the port must be a number up to 65535, as in %s/443", text, name)
		}
		return []flow.Match{m}, nil
	}
	if name == "icmp" && !hasPort {
		return []flow.Match{symbolic.Matching(flow.IPProto, flow.ProtoICMP, symbolic.Whole), symbolic.Matching(flow.IPProto, flow.ProtoICMPv6, symbolic.Whole)}, nil
	}
	packets, err := ofctl.ParsePackets(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a service, such as tcp/443, udp/53, icmp or a match: %w", text, err)
	}
	return []flow.Match{packets.Given}, nil
}

// describeServices puts a set of protocols and destination ports into words.
func describeServices(sets *bdd.Space, f *family, services bdd.Set) (words []string) {
	portsOf := func(p network.Protocol) bdd.Set {
		return forget(sets, sets.And(services, having(sets, flow.IPProto, uint64(p))), flow.IPProto)
	}
	tcp, udp, pings := portsOf(network.TCP), portsOf(network.UDP), portsOf(network.Protocol(f.icmp)) != bdd.Empty
	for _, p := range portedProtocols {
		ports := portsOf(p)
		with, without := portRanges(sets, ports), portRanges(sets, sets.Not(ports))
		switch {
		case p == network.SCTP && (ports == udp || ports == bdd.Full && (tcp == bdd.Full || pings)): // few use it, and few rules name it
		case ports == bdd.Full:
			words = append(words, p.String())
		case len(without) < len(with):
			words = append(words, fmt.Sprintf("%s except %s", p, verdict.Brief(without)))
		default:
			for _, r := range with {
				words = append(words, fmt.Sprintf("%s/%s", p, r))
			}
		}
	}
	switch {
	case pings && tcp == bdd.Full && udp == bdd.Full:
		return []string{AllServices}
	case pings:
		return append(words, "icmp")
	}
	return words
}

// portRanges lists a set of destination ports.
func portRanges(sets *bdd.Space, ports bdd.Set) (ranges []network.PortRange) {
	var walk func(first, size uint64)
	walk = func(first, size uint64) {
		block := symbolic.WithField(sets, flow.TCPDst, first, ^(size - 1))
		switch last := len(ranges) - 1; {
		case !sets.Meets(block, ports):
		case sets.Minus(block, ports) != bdd.Empty:
			walk(first, size/2)
			walk(first+size/2, size/2)
		case last >= 0 && uint64(ranges[last].Last)+1 == first:
			ranges[last].Last = uint16(first + size - 1)
		default:
			ranges = append(ranges, network.PortRange{First: uint16(first), Last: uint16(first + size - 1)})
		}
	}
	walk(0, 1<<16)
	return ranges
}

// Names tells who has which address.
type Names map[netip.Addr][]string

// Learn adds the names of hosts.
func (n Names) Learn(hosts []model.Host) {
	for _, host := range hosts {
		if addr := host.IP.Addr(); addr.IsValid() && !slices.Contains(n[addr], host.Name) {
			n[addr] = append(n[addr], host.Name)
		}
	}
}

// A Describer puts sets of connections into words.
type Describer struct {
	sets      *bdd.Space
	names     Names
	addresses []netip.Addr // those of names, in order
}

// NewDescriber returns a Describer for the sets of a Space.
func NewDescriber(sets *bdd.Space, names Names) *Describer {
	names = maps.Clone(names)
	for _, addr := range outsideAddresses {
		pool.Put((*map[netip.Addr][]string)(&names), addr, []string{Outside})
	}
	return &Describer{sets, names, slices.SortedFunc(maps.Keys(names), netip.Addr.Compare)}
}

// destinations names the hosts that a set of connections is for. A prefix that holds no
// host stands for itself.
func (d *Describer) destinations(set bdd.Set) (names []string) {
	var nameless []netip.Prefix
	for _, prefix := range symbolic.Destinations(d.sets, set) {
		first, _ := slices.BinarySearchFunc(d.addresses, prefix.Addr(), netip.Addr.Compare)
		i := first
		for ; i < len(d.addresses) && prefix.Contains(d.addresses[i]); i++ {
			names = append(names, d.names[d.addresses[i]]...)
		}
		if i == first {
			nameless = append(nameless, prefix)
		}
	}
	if slices.Contains(names, Outside) && len(nameless) > 8 {
		nameless = nil // a default route, with whatever is cut out of it
	}
	return append(SortNames(names), verdict.DescribePrefixes(nameless)...)
}

// SortNames orders names as people do, and drops repeats.
func SortNames(names []string) []string {
	slices.SortFunc(names, playback.CompareNames)
	return slices.Compact(names)
}

// maxGroups is how many sets of services are told apart for one source. Any others count with the last.
const maxGroups = 64

// Describe returns connections in groups, each from some sources to some destinations on some services.
// The largest groups come first.
func (d *Describer) Describe(connections Connections, result verdict.Result) (groups []verdict.Impact) {
	sets, sources := d.sets, map[bdd.Set][]string{}
	for source, set := range connections {
		sources[set] = append(sources[set], source.Name)
	}
	for set, from := range sources {
		from, set = SortNames(from), sets.And(set, sets.Or(having(sets, flow.EthType, flow.EthIPv4), having(sets, flow.EthType, flow.EthIPv6)))
		for n := 1; set != bdd.Empty; n++ {
			sample := symbolic.HeaderOf(sets.Least(set))
			f := familyIn(&sample)
			alike := sets.And(set, having(sets, flow.EthType, f.ethType))
			if n < maxGroups {
				services := sets.Forget(sets.And(set, To(sets, addressIn(&sample, f.dst))), 0, firstOfService)
				alike = sets.Minus(alike, sets.Sometimes(sets.Differ(set, services), firstOfService))
			}
			group := verdict.Impact{From: from, To: d.destinations(alike), Services: describeServices(sets, f, sets.Forget(alike, 0, firstOfService)), Result: result}
			if set = sets.Minus(set, alike); len(group.Services) > 0 && len(group.To) > 0 && (len(from) > 1 || !slices.Equal(from, group.To)) {
				groups = append(groups, group)
			}
		}
	}
	groups = join(groups, func(g *verdict.Impact) (same, joined *[]string) { return &g.From, &g.To })
	groups = join(groups, func(g *verdict.Impact) (same, joined *[]string) { return &g.To, &g.From })
	slices.SortFunc(groups, func(a, b verdict.Impact) int {
		return cmp.Or(len(b.From)*len(b.To)-len(a.From)*len(a.To), len(b.From)-len(a.From),
			slices.CompareFunc(a.From, b.From, playback.CompareNames), slices.Compare(a.To, b.To), slices.Compare(a.Services, b.Services))
	})
	return groups
}

// join makes one of the groups that have the same services, and the same names at one end.
func join(groups []verdict.Impact, ends func(*verdict.Impact) (same, joined *[]string)) (kept []verdict.Impact) {
	places := map[string]int{}
	for _, group := range groups {
		same, more := ends(&group)
		key := strings.Join(slices.Concat(*same, []string{""}, group.Services), "\x00")
		if i, seen := places[key]; seen {
			_, joined := ends(&kept[i])
			*joined = append(*joined, *more...)
		} else {
			*more = slices.Clone(*more)
			places[key], kept = len(kept), append(kept, group)
		}
	}
	for i := range kept {
		_, joined := ends(&kept[i])
		*joined = SortNames(*joined)
	}
	return kept
}
