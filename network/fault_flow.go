package network

import (
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
	"slices"
)

// A Protocol is an IP protocol number.
type Protocol int

// The protocols that faults know by name.
const (
	ICMP   Protocol = 1
	TCP    Protocol = 6
	UDP    Protocol = 17
	ICMPv6 Protocol = 58
	SCTP   Protocol = 132
)

// HasPorts reports whether ports are part of a flow of this protocol.
func (p Protocol) HasPorts() bool { return p == TCP || p == UDP || p == SCTP }

// A Flow is the 5-tuple of packets that go one way. Both addresses are of one family. The ports
// count only where the protocol has them.
type Flow struct {
	Protocol            Protocol
	Source, Destination netip.AddrPort
}

// Reverse returns the flow of the replies.
func (f Flow) Reverse() Flow { return Flow{f.Protocol, f.Destination, f.Source} }

// Lanes is the number of lanes that flows are hashed over.
const Lanes = 1_000_000

// LanePrefix starts the names of the interfaces that carry a fault's lanes while it lasts. They are
// no part of the network.
const LanePrefix = "medlane"

// ImpairedLanes returns how many lanes, counted from 0, the fault impairs. A symmetric fault hits a
// flow only if its reverse is in such a lane too, so it impairs the square root of its share.
func (f *Fault) ImpairedLanes() uint32 {
	share := f.Share
	if f.Symmetric {
		share = math.Sqrt(share)
	}
	return uint32(math.Round(share * Lanes))
}

// Hits reports whether the fault impairs a flow that crosses an interface of its node, going In or
// Out. It gives the same answer on every platform, and does not look at State or For.
func (f *Fault) Hits(iface string, way Direction, flow Flow) bool {
	return slices.Contains(f.Interfaces, iface) && f.Direction.Includes(way) && f.Chooses(flow)
}

// Chooses reports whether the fault impairs the flow wherever the two meet.
func (f *Fault) Chooses(flow Flow) bool {
	if _, spared := f.Spares(flow); spared || !f.AimsAt(flow) {
		return false
	}
	impaired := f.ImpairedLanes()
	return flow.Lane(f.Seed) < impaired && (!f.Symmetric || flow.Reverse().Lane(f.Seed) < impaired)
}

// Spares returns the spared service that the flow belongs to, if there is one.
func (f *Fault) Spares(flow Flow) (Service, bool) {
	for _, s := range f.Spared {
		at := func(end netip.AddrPort) bool {
			return end.Port() == s.Port && (!s.Address.IsValid() || end.Addr() == s.Address)
		}
		if flow.Protocol.HasPorts() && (at(flow.Source) || at(flow.Destination)) {
			return s, true
		}
	}
	return Service{}, false
}

// AimsAt reports whether the flow matches the aim, and is of a kind that the impairment acts on.
func (f *Fault) AimsAt(flow Flow) bool {
	const dnsPort = 53
	query := (flow.Protocol == UDP || flow.Protocol == TCP) && flow.Destination.Port() == dnsPort
	switch {
	case !f.Impairment.DNS.IsZero() && !query:
		return false
	case f.Impairment.RefuseNew && !f.Impairment.AffectsEveryPacket() && flow.Protocol != TCP:
		return false
	}
	source, destination := flow.Source.Addr(), flow.Destination.Addr()
	return anyOf(f.Aim.From, func(p netip.Prefix) bool { return p.Contains(source) }) &&
		anyOf(f.Aim.To, func(p netip.Prefix) bool { return p.Contains(destination) }) &&
		anyOf(f.Aim.Addresses, func(p netip.Prefix) bool { return p.Contains(source) || p.Contains(destination) }) &&
		anyOf(f.Aim.Protocols, func(p Protocol) bool { return p == flow.Protocol }) &&
		anyOf(f.Aim.Ports, func(r PortRange) bool {
			return flow.Protocol.HasPorts() && (r.Contains(flow.Source.Port()) || r.Contains(flow.Destination.Port()))
		})
}

// AffectsEveryPacket reports whether i does more than refuse new connections or act on DNS.
func (i Impairment) AffectsEveryPacket() bool {
	return i.Loss > 0 || i.Delay > 0 || i.Corrupt > 0 || i.Duplicate > 0 || i.Rate > 0
}

// Contains reports whether the port is in the range.
func (r PortRange) Contains(port uint16) bool { return r.First <= port && port <= r.Last }

// anyOf is slices.ContainsFunc, except that an empty list matches.
func anyOf[T any](list []T, matches func(T) bool) bool {
	return len(list) == 0 || slices.ContainsFunc(list, matches)
}

// Lane returns the flow's lane, below [Lanes], under a seed. It is what nftables computes on a
// little-endian machine for "jhash saddr . daddr . l4proto . sport . dport mod Lanes seed SEED",
// where each part is padded to 4 bytes, and the ports are left out for a protocol that has none.
func (f Flow) Lane(seed uint32) uint32 {
	key := append(f.Source.Addr().AsSlice(), f.Destination.Addr().AsSlice()...)
	key = append(key, byte(f.Protocol), 0, 0, 0)
	if f.Protocol.HasPorts() {
		key = binary.BigEndian.AppendUint32(key, uint32(f.Source.Port())<<16)
		key = binary.BigEndian.AppendUint32(key, uint32(f.Destination.Port())<<16)
	}
	return uint32(uint64(lookup3(key, seed)) * Lanes >> 32)
}

// lookup3 is Bob Jenkins's hash of that name, which the kernel calls jhash, for a key that is not empty.
func lookup3(key []byte, seed uint32) uint32 {
	start := 0xdeadbeef + uint32(len(key)) + seed
	state := [3]uint32{start, start, start}
	for {
		var block [12]byte
		key = key[copy(block[:], key):]
		for i := range state {
			state[i] += binary.LittleEndian.Uint32(block[4*i:])
		}
		if len(key) == 0 {
			break
		}
		for i, turn := range [...]int{4, 6, 8, 16, 19, 4} {
			x, y, z := &state[i%3], &state[(i+1)%3], &state[(i+2)%3]
			*x = (*x - *z) ^ bits.RotateLeft32(*z, turn)
			*z += *y
		}
	}
	for i, turn := range [...]int{14, 11, 25, 16, 4, 14, 24} {
		x, y := &state[(i+2)%3], state[(i+1)%3]
		*x = (*x ^ y) - bits.RotateLeft32(y, turn)
	}
	return state[2]
}
