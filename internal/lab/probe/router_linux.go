package probe

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/lab/fabric"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

const ethernetHeader = 14

// nobody is the MAC address of a neighbour that is not in the lab.
var nobody = [6]byte{0x02, 'M', 'E', 0xff, 0xff, 0xfe}

func (r *run) space(node *model.Node) *fabric.Space { return r.Fabric.Space(r.Plan.Spaces[node.Name]) }

// addresses are zero unless the packet is IP.
func addresses(h *flow.Header) (src, dst netip.Addr) {
	read := func(f flow.Field, size int) netip.Addr {
		addr, _ := netip.AddrFromSlice(h.Get(f).AppendBytes(nil, size))
		return addr
	}
	switch h.Get(flow.EthType).Lo {
	case unix.ETH_P_IP:
		return read(flow.IPSrc, 4), read(flow.IPDst, 4)
	case unix.ETH_P_IPV6:
		return read(flow.IPv6Src, 16), read(flow.IPv6Dst, 16)
	}
	return src, dst
}

// sendOwn hands a packet to a router's own IP layer. If that has no route, asking it later tells.
func (r *run) sendOwn(v *Visit, data []byte) error {
	src, dst := addresses(&v.header)
	if !dst.IsValid() {
		return errors.New("a router's own packet must be IP; give in_port for any other")
	}
	family, to := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: dst.As16()})
	if dst.Is4() {
		family, to = unix.AF_INET, &unix.SockaddrInet4{Addr: dst.As4()}
	}
	if src.IsUnspecified() { // the router gives its own
		if routes, _ := r.space(v.Node).Netlink.RouteGet(dst.AsSlice()); len(routes) > 0 && dst.Is4() {
			v.header.Set(flow.IPSrc, flow.FromBytes(routes[0].Src.To4()))
		} else if len(routes) > 0 {
			v.header.Set(flow.IPv6Src, flow.FromBytes(routes[0].Src))
		}
		h := v.header
		h.Set(flow.VLANTCI, flow.Value{})
		var err error
		if data, err = frame.Build(&h, r.token); err != nil {
			return err
		}
	}
	return r.space(v.Node).Do(func() error {
		socket, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
		if err != nil {
			return err
		}
		defer unix.Close(socket)
		_ = unix.Sendto(socket, data[ethernetHeader:], 0, to)
		return nil
	})
}

// answerNeighbours stands in for the addresses that routers are asking for in vain, so that the
// packet which waits for one leaves. It reports whether there were any.
func (r *run) answerNeighbours() (answered bool) {
	for _, router := range r.Plan.Routers {
		handle := r.space(router.Node).Netlink
		neighbours, _ := handle.NeighList(0, netlink.FAMILY_ALL)
		for _, n := range neighbours {
			if n.State != netlink.NUD_INCOMPLETE {
				continue
			}
			n.State, n.HardwareAddr = netlink.NUD_REACHABLE, nobody[:]
			if handle.NeighSet(&n) == nil {
				answered, r.undo = true, append(r.undo, func() { _ = handle.NeighDel(&n) })
			}
		}
	}
	return answered
}

// isForNobody reports whether a router sent the packet to an address that no node on the link holds.
// A switch beyond may still know the way.
func isForNobody(v *Visit, exit *Exit) bool {
	for _, peer := range exit.port.Peers {
		if peer.Node.Switch != nil {
			return false
		}
	}
	return v.Node.Router != nil && exit.Header.Get(flow.EthDst) == flow.FromBytes(nobody[:])
}

// explainRouter asks the kernel which route the packet takes, since routes count nothing.
func (r *run) explainRouter(ctx context.Context, v *Visit) error {
	name := v.Node.Name
	src, dst := addresses(&v.header)
	if !dst.IsValid() {
		v.end(blackhole, "%s forwards only IP", name)
		return nil
	}
	output, complaint, err := r.space(v.Node).IP(ctx, "", routeQuery(v, src, dst)...)
	if err != nil {
		return err
	}
	var routes []struct{ Type, Dst, Table, Dev string }
	if json.Unmarshal([]byte(output), &routes) == nil && len(routes) > 0 {
		v.findRoute(routes[0].Dst, routes[0].Table, dst)
	}
	refusal := strings.TrimSpace(strings.TrimPrefix(complaint, "RTNETLINK answers:"))
	passed, filtered := r.letIn(v.Node)
	switch {
	case len(v.Exits) > 0:
	case v.In != nil && !r.takes(v.In, &v.header):
		v.Rules = nil
		v.end(blackhole, "%s ignored it, as it is for another MAC address", name)
	case passed || !filtered && len(routes) > 0 && isOwn(routes[0].Type):
		v.end(delivered, "reached an address of %s", name)
	case filtered && len(routes) > 0 && (isOwn(routes[0].Type) || r.leavesLive(v.Node, routes[0].Dev)):
		v.end(dropped, "%s has a route, and its firewall let nothing through", name)
	case v.In != nil && !v.Node.Router.Sysctls().Forwards(dst.Is6(), v.In.Near.Name):
		v.end(blackhole, "%s does not forward", name)
	case len(routes) > 0:
		v.end(blackhole, "%s has a route, and nothing left", name)
	case refusal == "Network is unreachable":
		v.end(blackhole, "%s has no route", name)
	default: // a blackhole, unreachable or prohibit route, or an address that may not be routed
		v.end(dropped, "the kernel of %s refused it: %s", name, refusal)
	}
	return nil
}

// leavesLive is false if a router's link is a port that is down.
func (r *run) leavesLive(node *model.Node, link string) bool {
	port := r.Plan.Ports[model.End{Node: node, Port: node.Router.PortNumbers[link]}.Endpoint()]
	return port == nil || r.isLive(port)
}

// isOwn takes the type of a route as ip -Numeric prints it.
func isOwn(routeType string) bool {
	kind, _ := strconv.Atoi(routeType)
	return kind == unix.RTN_LOCAL || kind == unix.RTN_BROADCAST || kind == unix.RTN_ANYCAST
}

func routeQuery(v *Visit, src, dst netip.Addr) []string {
	args := []string{"-json", "-Numeric", "route", "get", "fibmatch", dst.String()}
	if v.In != nil {
		args = append(args, "from", src.String(), "iif", v.In.Near.Name)
	}
	number := func(f flow.Field) string { return strconv.FormatUint(v.header.Get(f).Lo, 10) }
	if proto := v.header.Get(flow.IPProto).Lo; proto == unix.IPPROTO_TCP || proto == unix.IPPROTO_UDP {
		args = append(args, "ipproto", number(flow.IPProto), "sport", number(flow.TCPSrc), "dport", number(flow.TCPDst))
	}
	return args
}

// findRoute names the recorded route that the kernel says it uses.
func (v *Visit) findRoute(prefix, table string, dst netip.Addr) {
	bits := dst.BitLen()
	if parsed, err := netip.ParsePrefix(prefix); err == nil {
		bits = parsed.Bits()
	} else if prefix == "default" {
		bits = 0
	}
	number, err := strconv.ParseUint(table, 10, 32)
	if err != nil {
		number = routing.TableMain
	}
	// The kernel may keep its local table within the main one.
	for _, table := range []uint32{uint32(number), routing.TableLocal} {
		for _, route := range v.Node.Router.Routes() {
			if route.Table == table && route.Dst.Bits() == bits && route.Dst.Contains(dst) {
				v.Rules = append(v.Rules, route.Describe())
				return
			}
		}
	}
}
