package testbed

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/testkit/netnstest"
)

// A Path is the addresses of the client and of the server, in one family.
type Path struct{ Client, Server netip.Addr }

// The paths across a Bed. Other leads to a second address of the server.
var (
	IPv4  = Path{netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("198.51.100.2")}
	Other = Path{IPv4.Client, netip.MustParseAddr("198.51.100.3")}
	IPv6  = Path{netip.MustParseAddr("2001:db8:1::2"), netip.MustParseAddr("2001:db8:2::2")}
)

// A Bed is client:eth0 - left:router:right - eth0:server. The router filters by reverse path, as
// many do. A Bed's methods fail its test.
type Bed struct {
	Client, Router, Server *netnstest.Namespace

	t testing.TB
}

// New builds a Bed.
func New(t testing.TB) *Bed {
	t.Helper()
	b := &Bed{netnstest.New(t, "client"), netnstest.New(t, "router"), netnstest.New(t, "server"), t}
	for _, ns := range []*netnstest.Namespace{b.Client, b.Router, b.Server} {
		b.set(ns, "ipv6/conf/default/accept_dad", "0")
	}
	for _, switchOn := range []string{"ipv4/ip_forward", "ipv6/conf/all/forwarding", "ipv4/conf/all/rp_filter"} {
		b.set(b.Router, switchOn, "1")
	}
	b.attach("left", b.Client, IPv4.Client, IPv6.Client)
	b.attach("right", b.Server, IPv4.Server, IPv6.Server)
	b.must(b.Server.Do(func() error { return configure("eth0", Other.Server) }))
	for _, path := range []Path{IPv4, Other, IPv6} { // so that no test's packets wait for a neighbour
		b.Listen(path, 9)
		b.Await(b.Connect(path, 9, 1), All)
	}
	return b
}

func (b *Bed) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *Bed) set(ns *netnstest.Namespace, sysctl, value string) {
	b.must(ns.Do(func() error { return os.WriteFile("/proc/sys/net/"+sysctl, []byte(value), 0) }))
}

// attach links a host to the router, which takes the addresses just below the host's.
func (b *Bed) attach(name string, host *netnstest.Namespace, v4, v6 netip.Addr) {
	b.must(b.Router.Do(func() error {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName, veth.PeerNamespace = name, "eth0", netlink.NsFd(host.Fd())
		return errors.Join(netlink.LinkAdd(veth), configure(name, v4.Prev(), v6.Prev()))
	}))
	b.must(host.Do(func() error {
		return errors.Join(configure("eth0", v4, v6),
			netlink.RouteAdd(&netlink.Route{Gw: v4.Prev().AsSlice()}), netlink.RouteAdd(&netlink.Route{Gw: v6.Prev().AsSlice()}))
	}))
}

func configure(name string, addresses ...netip.Addr) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	err = netlink.LinkSetUp(link)
	for _, address := range addresses {
		network := &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(address.BitLen()-8, address.BitLen())}
		err = errors.Join(err, netlink.AddrAdd(link, &netlink.Addr{IPNet: network, Flags: unix.IFA_F_NODAD}))
	}
	return err
}

// Settings returns the router's links, routes, rules, qdiscs, firewall and sysctls, as its tools show them.
func (b *Bed) Settings() string {
	return b.Router.Run("sh", "-ec", `ip -br link; ip route show table all; ip -6 route show table all; ip rule; tc qdisc; nft list ruleset
		grep -rs . /proc/sys/net/ipv4/conf /proc/sys/net/ipv6/conf /proc/sys/net/ipv4/fib_* | cksum`)
}
