package steer

import (
	"net"
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/fault/nft"
	"github.com/med/med/network"
)

// The comments by which counters are found again.
const (
	countAimed   = "aimed at"
	countChosen  = "in an impaired lane"
	countDropped = "dropped"
)

// An end is the source or the destination of a packet.
type end uint32

const (
	source end = iota
	destination
)

// An ipVersion says where a header keeps its two addresses.
type ipVersion struct {
	etherType    uint16
	offset, size uint32
}

var (
	ipv4      = ipVersion{unix.ETH_P_IP, 12, 4}
	ipv6      = ipVersion{unix.ETH_P_IPV6, 8, 16}
	withPorts = []network.Protocol{network.TCP, network.UDP, network.SCTP}
)

// A chooser writes one point's chains. A packet goes from each chain to the next if it matches one
// of its rules, and is left alone otherwise. Fragments after the first have no ports, and so are
// left alone too: a datagram shares the fate of its first fragment.
type chooser struct {
	batch *nft.Batch
	fault *network.Fault
	point int
}

// write writes the chains, last first, and returns the name of the first.
func (c chooser) write(entry int) string {
	aim := c.fault.Aim
	next := c.hash(c.hit(entry))
	next = c.require("from", next, addresses(aim.From, source))
	next = c.require("to", next, addresses(aim.To, destination))
	next = c.require("address", next, addresses(aim.Addresses, source, destination))
	next = c.require("port", next, ports(aim.Ports))
	next = c.require("protocol", next, protocols(aim.Protocols))
	next = c.require("kind", next, kinds(c.fault.Impairment))
	return c.spare(next)
}

func (c chooser) chain(stage string) string {
	name := chainName(stage, c.point)
	c.batch.Chain(name)
	return name
}

func (c chooser) require(stage, next string, alternatives []nft.Expr) string {
	if len(alternatives) == 0 {
		return next
	}
	chain := c.chain(stage)
	for _, match := range alternatives {
		c.batch.Rule(chain, match, nft.Goto(next))
	}
	return chain
}

func (c chooser) spare(next string) string {
	const listenerQuery, redirect, listenerReport = 130, 137, 143
	chain, services := c.chain("spare"), c.chain("spare-ports")
	for _, p := range withPorts {
		c.batch.Rule(chain, protocol(p), nft.Goto(services))
	}
	// Neighbour discovery, with the multicast that it rests on, is IPv6's ARP: without it, every flow would fail.
	icmpType := nft.Join(ipv6.match(), protocol(network.ICMPv6), transport(0, 1, nft.Register))
	c.batch.Rule(chain, icmpType, nft.Within([]byte{listenerQuery}, []byte{redirect}), nft.Accept())
	c.batch.Rule(chain, icmpType, nft.Is([]byte{listenerReport}), nft.Accept())
	for _, service := range c.fault.Spared {
		for _, at := range []end{source, destination} {
			var host nft.Expr
			if service.Address.IsValid() {
				host = address(netip.PrefixFrom(service.Address, service.Address.BitLen()), at)
			}
			c.batch.Rule(services, port(at, nft.Register), nft.Is(nft.Big16(service.Port)), host, nft.Accept())
		}
	}
	c.batch.Rule(services, nft.Goto(next))
	c.batch.Rule(chain, nft.Goto(next))
	return chain
}

func (c chooser) hash(hit string) string {
	chain, flows := c.chain("hash"), c.chain("hash-ports")
	c.batch.NamedRule(chain, countAimed, nft.Count())
	for _, p := range withPorts {
		c.batch.Rule(chain, protocol(p), nft.Goto(flows))
	}
	for _, version := range []ipVersion{ipv4, ipv6} {
		c.batch.Rule(flows, version.match(), c.impaired(version, true), nft.Goto(hit))
		c.batch.Rule(chain, version.match(), c.impaired(version, false), nft.Goto(hit))
	}
	return chain
}

func (c chooser) impaired(version ipVersion, ported bool) nft.Expr {
	lane := func(first, second end) nft.Expr {
		words := version.size / 4
		key := []nft.Expr{
			version.address(first, unix.NFT_REG32_00), version.address(second, unix.NFT_REG32_00+words),
			nft.Of(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: unix.NFT_REG32_00 + 2*words}),
		}
		words = 2*words + 1
		if ported {
			key = append(key, port(first, unix.NFT_REG32_00+words), port(second, unix.NFT_REG32_00+words+1))
			words += 2
		}
		return nft.Join(nft.Join(key...), nft.Hash(4*words, network.Lanes, c.fault.Seed), nft.ToBig(),
			nft.Of(&expr.Cmp{Op: expr.CmpOpLt, Register: nft.Register, Data: nft.Big32(c.fault.ImpairedLanes())}))
	}
	if c.fault.Symmetric {
		return nft.Join(lane(source, destination), lane(destination, source))
	}
	return lane(source, destination)
}

func (c chooser) hit(entry int) string {
	const tcpFlags, syn, ack = 13, 0x02, 0x10
	chain := c.chain("hit")
	c.batch.NamedRule(chain, countChosen, nft.Count())
	if c.fault.Impairment.RefuseNew {
		c.batch.NamedRule(chain, countDropped, protocol(network.TCP), transport(tcpFlags, 1, nft.Register),
			nft.Masked([]byte{syn | ack}), nft.Is([]byte{syn}), nft.Count(), nft.Drop())
	}
	if c.fault.Impairment.Loss == 1 {
		c.batch.NamedRule(chain, countDropped, nft.Count(), nft.Drop())
	} else if entry != 0 {
		lane := c.chain("lane")
		divert(c.batch, lane, entry)
		c.batch.Rule(chain, nft.Goto(lane))
	}
	return chain
}

// kinds matches the traffic that an impairment can act on, if that is not all.
func kinds(impairment network.Impairment) []nft.Expr {
	switch {
	case !impairment.DNS.IsZero():
		query := nft.Join(port(destination, nft.Register), nft.Is(nft.Big16(53)))
		return []nft.Expr{nft.Join(protocol(network.UDP), query), nft.Join(protocol(network.TCP), query)}
	case !impairment.AffectsEveryPacket():
		return []nft.Expr{protocol(network.TCP)}
	}
	return nil
}

func addresses(prefixes []netip.Prefix, ends ...end) (matches []nft.Expr) {
	for _, prefix := range prefixes {
		for _, at := range ends {
			matches = append(matches, address(prefix, at))
		}
	}
	return matches
}

func ports(ranges []network.PortRange) (matches []nft.Expr) {
	for _, r := range ranges {
		for _, p := range withPorts {
			for _, at := range []end{source, destination} {
				matches = append(matches, nft.Join(protocol(p), port(at, nft.Register), nft.Within(nft.Big16(r.First), nft.Big16(r.Last))))
			}
		}
	}
	return matches
}

func protocols(list []network.Protocol) (matches []nft.Expr) {
	for _, p := range list {
		matches = append(matches, protocol(p))
	}
	return matches
}

func address(prefix netip.Prefix, at end) nft.Expr {
	version := ipv6
	if prefix.Addr().Is4() {
		version = ipv4
	}
	return nft.Join(version.match(), version.address(at, nft.Register),
		nft.Masked(net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())), nft.Is(prefix.Masked().Addr().AsSlice()))
}

func (v ipVersion) match() nft.Expr {
	return nft.Join(nft.Meta(expr.MetaKeyPROTOCOL), nft.Is(nft.Big16(v.etherType)))
}

func (v ipVersion) address(at end, register uint32) nft.Expr {
	return nft.Of(&expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: v.offset + uint32(at)*v.size, Len: v.size, DestRegister: register})
}

func protocol(p network.Protocol) nft.Expr {
	return nft.Join(nft.Meta(expr.MetaKeyL4PROTO), nft.Is([]byte{byte(p)}))
}

func port(at end, register uint32) nft.Expr { return transport(2*uint32(at), 2, register) }

func transport(offset, length, register uint32) nft.Expr {
	return nft.Of(&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length, DestRegister: register})
}
