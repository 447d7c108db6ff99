package proof

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/network"
)

// A call is the TCP connections that put a finding to the test.
type call struct {
	from, to string
	client   party
	port     uint16
	servers  []party
	ports    []uint16
	count    int
}

// A party is an end of a call, with the other end as it sees it, and the MAC address that it sends to.
type party struct {
	Name string
	Peer netip.Addr
	Via  [6]byte
}

// confirmOutage opens real connections between two of the hosts that a finding names: in the state before
// it, where they must work, and in the one that shows it. decisive is false if the finding names no such
// hosts, or if the connections do not work in the lab even before.
func (p *Prover) confirmOutage(ctx context.Context, before, during *playback.State, f verdict.Finding) (confirmed, decisive bool, reason string, err error) {
	c := planCall(ctx, before, during, f)
	if c == nil {
		return false, false, "", ctx.Err()
	}
	worked, err := p.hosts.connect(ctx, before, c, true)
	if err != nil || worked < c.count {
		return false, false, "", ctx.Err()
	}
	works, err := p.hosts.connect(ctx, during, c, false)
	if err != nil {
		return false, false, "", ctx.Err()
	}
	reason = fmt.Sprintf("of %d real connections from %s to %s on tcp/%d, all worked before and %d now", c.count, c.from, c.to, c.port, works)
	// Every flow may happen to be hashed to the ways that work.
	return works < c.count, works < c.count || f.Impact[0].Result == verdict.Fails, reason, nil
}

// planCall picks a connection that works in one state and not in the other, or returns nil.
func planCall(ctx context.Context, before, during *playback.State, f verdict.Finding) *call {
	const mostTries, manyFlows = 8, 24
	tries := 0
	for _, impact := range f.Impact {
		port, ok := tcpPortOf(impact.Services)
		for _, from := range impact.From {
			for _, to := range impact.To {
				if !ok || from == to || from == reach.Outside || to == reach.Outside {
					continue
				}
				if tries++; tries > mostTries {
					return nil
				}
				q := reach.Question{From: from, To: to, Service: fmt.Sprint("tcp/", port)}
				was, err := reach.Ask(ctx, before, q)
				if err != nil || was.Result != verdict.Works {
					continue
				}
				if is, err := reach.Ask(ctx, during, q); err == nil && (is.Result == verdict.Fails || is.Result == verdict.Partly) {
					c := callOf(was)
					if c.from, c.to, c.client.Name, c.port, c.count = from, to, from, port, 2; is.Result == verdict.Partly {
						c.count = manyFlows
					}
					return c
				}
			}
		}
	}
	return nil
}

// tcpPortOf returns a TCP port that is among some services.
func tcpPortOf(services []string) (port uint16, ok bool) {
	const anyPort = 8443
	for _, service := range services {
		if ports, named := strings.CutPrefix(service, "tcp/"); named {
			first, _, _ := strings.Cut(ports, "-")
			number, _ := strconv.ParseUint(first, 10, 16)
			return uint16(max(number, 1)), true
		} else if service == reach.AllServices || strings.HasPrefix(service, "tcp") {
			return anyPort, true
		}
	}
	return 0, false
}

// callOf reads the addresses of a call off the packets of a connection that works.
func callOf(answer reach.Answer) *call {
	read := func(text network.Packet) (h flow.Header, tuple network.Flow) {
		parsed, _ := ofctl.ParsePacket(string(text)) // MED has written it
		tuple, _ = parsed.Header.FiveTuple()
		return parsed.Header, tuple
	}
	macIn := func(h flow.Header, f flow.Field) [6]byte { return [6]byte(h.Get(f).AppendBytes(nil, 6)) }
	first, tuple := read(answer.Packet)
	c := &call{client: party{Peer: tuple.Destination.Addr(), Via: macIn(first, flow.EthDst)}}
	for _, path := range answer.Forward {
		if name, reached := strings.CutPrefix(path.Reason, "reached "); reached && !slices.ContainsFunc(c.servers, func(p party) bool { return p.Name == name }) {
			got, tuple := read(path.Packet)
			c.servers, c.ports = append(c.servers, party{name, tuple.Source.Addr(), macIn(got, flow.EthSrc)}), append(c.ports, tuple.Destination.Port())
		}
	}
	return c
}
