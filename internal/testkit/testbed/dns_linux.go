package testbed

import (
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

// TrueAnswer is the address that ServeDNS gives for every name.
const TrueAnswer = "203.0.113.1"

// ServeDNS answers queries on the server, over UDP and TCP.
func (b *Bed) ServeDNS(path Path) {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(TrueAnswer)}}
		_ = w.WriteMsg(reply)
	})
	address := netip.AddrPortFrom(path.Server, 53).String()
	udp, tcp := &dns.Server{Handler: handler}, &dns.Server{Handler: handler}
	b.must(b.Server.Do(func() (err error) {
		if udp.PacketConn, err = net.ListenPacket("udp", address); err == nil {
			tcp.Listener, err = net.Listen("tcp", address)
		}
		return err
	}))
	for _, server := range []*dns.Server{udp, tcp} {
		go func() { _ = server.ActivateAndServe() }()
	}
	b.t.Cleanup(func() {
		udp.PacketConn.Close()
		tcp.Listener.Close()
	})
}

// LookUp asks from the client, over "udp" or "tcp", for a name's IPv4 address. It is "" if none came.
func (b *Bed) LookUp(path Path, transport, name string, timeout time.Duration) (address string, took time.Duration) {
	b.must(b.Client.Do(func() error {
		client := dns.Client{Net: transport, Timeout: timeout}
		reply, rtt, err := client.Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA), netip.AddrPortFrom(path.Server, 53).String())
		if err == nil && len(reply.Answer) == 1 {
			address, took = dns.Field(reply.Answer[0], 1), rtt
		}
		return nil
	}))
	return address, took
}
