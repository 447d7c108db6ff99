package experiment

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/network"
)

// A probe makes attempts at a steady pace, each on a flow of its own where the protocol allows.
type probe struct {
	url      string
	ns       *netns.Namespace
	source   netip.Addr
	target   netip.AddrPort
	question string // of a DNS probe
	every    time.Duration
	try      func(context.Context, *attempt) error
	// The interfaces of the faulty node that lead to the source and to the target; "" if it is that node.
	toSource, toTarget string
	node               string // its name
	routed             bool   // those are known
}

type attempt struct {
	flow    network.Flow
	start   time.Time
	took    time.Duration
	failed  bool
	answers []string
}

func newProbe(ctx context.Context, text string, ns *netns.Namespace) (*probe, error) {
	const anyPort = 9
	u, targets, err := resolve(ctx, text, map[string]uint16{"ping": anyPort, "tcp": 0, "dns": 53})
	if err != nil {
		return nil, fmt.Errorf("probe: %w", err)
	}
	p := &probe{url: text, ns: ns, target: targets[0], every: 50 * time.Millisecond}
	switch u.Scheme {
	case "ping":
		p.try = p.ping
	case "tcp":
		p.try, p.every = p.connect, 10*time.Millisecond
	default:
		p.question = strings.TrimPrefix(u.Path, "/")
		if _, ok := dns.IsDomainName(p.question); !ok {
			return nil, fmt.Errorf("probe: %s needs a name to ask for, as in dns://192.0.2.53/example.com", text)
		}
		p.try = p.lookUp
	}
	return p, ns.Do(func() error {
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(p.target)) // sends nothing
		if err != nil {
			return fmt.Errorf("probe %s: %w", text, err)
		}
		p.source = localEnd(conn).Addr()
		return conn.Close()
	})
}

func localEnd(conn net.Conn) netip.AddrPort {
	end, _ := netip.ParseAddrPort(conn.LocalAddr().String()) // that of a UDP socket
	return end
}

// run makes attempts until ctx ends. It leaves out all that began too late to have timed out:
// keeping just the quick ones among them would flatter the network.
func (p *probe) run(ctx context.Context, timeout time.Duration) []*attempt {
	const mostAtOnce = 200
	var attempts []*attempt
	var running sync.WaitGroup
	slots := make(chan struct{}, mostAtOnce)
	for ok := true; ok; ok = sleep(ctx, max(p.every, timeout/mostAtOnce)) {
		slots <- struct{}{}
		a := &attempt{start: time.Now()}
		attempts = append(attempts, a)
		running.Go(func() {
			defer func() { <-slots }()
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			a.failed = p.ns.Do(func() error {
				a.start = time.Now()
				defer func() { a.took = time.Since(a.start) }()
				return p.try(ctx, a)
			}) != nil
		})
	}
	latest := time.Now().Add(-timeout)
	running.Wait()
	for len(attempts) > 0 && attempts[len(attempts)-1].start.After(latest) {
		attempts = attempts[:len(attempts)-1]
	}
	return attempts
}

func (p *probe) connect(ctx context.Context, a *attempt) error {
	// The port is bound first, so that the flow is known also when the connection fails.
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (failure error) {
		err := raw.Control(func(fd uintptr) {
			var port uint16
			port, failure = bindAnyPort(int(fd), p.source.Is4())
			a.flow = network.Flow{Protocol: network.TCP, Source: netip.AddrPortFrom(p.source, port), Destination: p.target}
		})
		return errors.Join(err, failure)
	}}
	conn, err := dialer.DialContext(ctx, "tcp", p.target.String())
	if err != nil {
		return err
	}
	return conn.Close()
}

func bindAnyPort(fd int, is4 bool) (uint16, error) {
	var wildcard unix.Sockaddr = &unix.SockaddrInet6{}
	if is4 {
		wildcard = &unix.SockaddrInet4{}
	}
	// A reset at the close leaves no port waiting, at a hundred connections a second.
	if err := errors.Join(unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Bind(fd, wildcard)); err != nil {
		return 0, err
	}
	switch bound, err := unix.Getsockname(fd); bound := bound.(type) {
	case *unix.SockaddrInet4:
		return uint16(bound.Port), nil
	case *unix.SockaddrInet6:
		return uint16(bound.Port), nil
	default:
		return 0, err
	}
}

func (p *probe) ping(ctx context.Context, a *attempt) error {
	a.flow = network.Flow{Protocol: network.ICMP, Source: netip.AddrPortFrom(p.source, 0), Destination: netip.AddrPortFrom(p.target.Addr(), 0)}
	var request, reply icmp.Type = ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply
	socket := "ip4:1"
	if p.source.Is6() {
		a.flow.Protocol, request, reply, socket = network.ICMPv6, ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply, "ip6:58"
	}
	conn, err := net.ListenIP(socket, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	token := []byte(rand.Text())
	packet, err := (&icmp.Message{Type: request, Body: &icmp.Echo{Data: token}}).Marshal(nil)
	if err == nil {
		_, err = conn.WriteTo(packet, &net.IPAddr{IP: p.target.Addr().AsSlice(), Zone: p.target.Addr().Zone()})
	}
	for buffer := make([]byte, 256); err == nil; {
		var n int
		n, _, err = conn.ReadFrom(buffer)
		if message, bad := icmp.ParseMessage(reply.Protocol(), buffer[:n]); bad == nil && message.Type == reply && bytes.HasSuffix(buffer[:n], token) {
			return nil
		}
	}
	return err
}

func (p *probe) lookUp(ctx context.Context, a *attempt) error {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(p.target))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	a.flow = network.Flow{Protocol: network.UDP, Source: localEnd(conn), Destination: p.target}
	kind := dns.TypeA
	if p.source.Is6() {
		kind = dns.TypeAAAA
	}
	client := dns.Client{Timeout: time.Hour} // ctx sets the real one
	reply, _, err := client.ExchangeWithConnContext(ctx, new(dns.Msg).SetQuestion(dns.Fqdn(p.question), kind), &dns.Conn{Conn: conn})
	if err != nil {
		return err
	}
	for _, record := range reply.Answer {
		a.answers = append(a.answers, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	if len(a.answers) == 0 {
		a.answers = []string{dns.RcodeToString[reply.Rcode]}
	}
	return nil
}
