package fabric

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/lab/sandbox"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/sys/netns"
)

// workers bounds the namespaces that are worked on at once.
const workers = 8

// A Fabric is not safe for concurrent use.
type Fabric struct {
	box    *sandbox.Sandbox
	spaces map[string]*Space
	cables map[plan.Cable]bool
	links  map[plan.Iface]link
	laid   int // cables so far
	relay  *relay
	// fresh holds the interfaces that have been made, or have come up, since the last Finish.
	fresh map[plan.Iface]bool
	// down holds the interfaces that are kept down, whatever a plan says.
	down map[plan.Iface]bool
}

// A Space is one of the lab's network namespaces.
type Space struct {
	*netns.Namespace
	Netlink *netlink.Handle

	sender   *Socket
	nics     map[string]*plan.NIC // of a host, as configured
	settings []plan.Setting       // of a router, as configured
	refused  map[string]string    // the kernel's reasons, by the Key of a setting
	ipv6     bool

	// These are a router's, as configured.
	neighbours   map[model.NeighbourKey][6]byte
	sysctls      []routing.Sysctl
	firewall     []firewall.Section
	refusedRules map[firewall.Tool][]string
}

// Nothing in a lab may send packets of its own accord, or doubt a packet's source, unless its
// recorded sysctls say so.
var (
	quietSysctls = [][2]string{
		{"ipv6/conf/default/disable_ipv6", "1"}, {"ipv6/conf/default/router_solicitations", "0"},
		{"ipv6/conf/default/accept_dad", "0"}, {"ipv6/conf/all/accept_dad", "0"},
		{"ipv4/conf/default/rp_filter", "0"}, {"ipv4/conf/all/rp_filter", "0"},
	}
	routerSysctls = [][2]string{
		{"ipv4/ip_forward", "1"}, {"ipv6/conf/all/forwarding", "1"}, {"ipv4/conf/all/accept_local", "1"},
		{"bridge/bridge-nf-call-iptables", "0"}, {"bridge/bridge-nf-call-ip6tables", "0"},
		{"ipv4/conf/default/send_redirects", "0"}, {"ipv4/conf/all/send_redirects", "0"},
		{"ipv4/icmp_ratelimit", "0"}, {"ipv6/icmp/ratelimit", "0"}, {"ipv6/conf/all/keep_addr_on_down", "1"},
		// Policy 3 hashes the 5-tuple. Policy 1, all that older kernels have, reuses over a veth the
		// hash of the sending socket, which TCP draws anew when it retransmits.
		{"ipv4/fib_multipath_hash_policy", "1"}, {"ipv6/fib_multipath_hash_policy", "1"},
		{"ipv4/fib_multipath_hash_fields", "0x37"}, {"ipv6/fib_multipath_hash_fields", "0x37"},
		{"ipv4/fib_multipath_hash_policy", "3"}, {"ipv6/fib_multipath_hash_policy", "3"},
	}
)

// New returns the empty fabric of a sandbox.
func New(box *sandbox.Sandbox) (*Fabric, error) {
	hub, err := newSpace(box.Hub)
	return &Fabric{
		box: box, spaces: map[string]*Space{plan.Hub: hub},
		cables: map[plan.Cable]bool{}, links: map[plan.Iface]link{}, fresh: map[plan.Iface]bool{},
	}, err
}

func newSpace(ns *netns.Namespace) (*Space, error) {
	s := &Space{Namespace: ns, nics: map[string]*plan.NIC{}, refused: map[string]string{}, refusedRules: map[firewall.Tool][]string{}}
	return s, ns.Do(func() (err error) {
		setSysctls(quietSysctls)
		s.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	})
}

// setSysctls acts on the thread's namespace. It passes over those that this kernel lacks.
func setSysctls(sysctls [][2]string) {
	for _, sysctl := range sysctls {
		_ = os.WriteFile("/proc/sys/net/"+sysctl[0], []byte(sysctl[1]), 0)
	}
}

func (s *Space) setSysctls(sysctls ...[2]string) error {
	return s.Do(func() error {
		setSysctls(sysctls)
		return nil
	})
}

// Space returns a namespace that the last plan named.
func (f *Fabric) Space(name string) *Space { return f.spaces[name] }

// addSpaces makes the namespaces that are new. None is removed, since programs may run there.
func (f *Fabric) addSpaces(p *plan.Plan) error {
	add := func(name string) error {
		ns, err := f.box.AddNet(name)
		if err == nil {
			f.spaces[name], err = newSpace(ns)
		}
		return err
	}
	for _, r := range p.Routers {
		if f.spaces[r.Space] == nil {
			if err := add(r.Space); err != nil {
				return err
			}
			f.spaces[r.Space].settings = plan.DefaultSettings()
			if err := f.spaces[r.Space].setSysctls(routerSysctls...); err != nil {
				return err
			}
		}
	}
	for _, h := range p.Hosts {
		if f.spaces[h.Space] == nil {
			if err := add(h.Space); err != nil {
				return err
			}
		}
	}
	return nil
}

// Finish completes a plan whose cables are laid and whose bridges exist. It returns what the kernel
// refused.
func (f *Fabric) Finish(ctx context.Context, p *plan.Plan) (omissions []string, err error) {
	if err := f.setLinks(p, true); err != nil {
		return nil, err
	}
	if err := errors.Join(f.awaitCarriers(ctx, p), f.setRelay(p)); err != nil {
		return nil, err
	}
	var work errgroup.Group
	work.SetLimit(workers)
	for _, h := range p.Hosts {
		work.Go(func() error { return f.setHost(h) })
	}
	changed := map[string]bool{}
	for iface := range f.fresh {
		changed[iface.Space] = true
	}
	for _, r := range p.Routers {
		work.Go(func() error { return f.spaces[r.Space].setRouter(ctx, r, changed[r.Space]) })
	}
	if err := work.Wait(); err != nil {
		return nil, err
	}
	clear(f.fresh)
	for _, r := range p.Routers {
		omissions = append(omissions, f.spaces[r.Space].omissions(r)...)
	}
	return omissions, nil
}

// HoldDown keeps some interfaces of the last plan down, and no others. One that comes back gets what the
// kernel took from it and from its peer, such as routes.
func (f *Fabric) HoldDown(ctx context.Context, p *plan.Plan, down map[plan.Iface]bool) error {
	before := f.down
	f.down = down
	released := false
	for _, cable := range p.Cables {
		if slices.ContainsFunc(cable[:], func(end plan.Iface) bool { return before[end] && !down[end] }) {
			f.fresh[cable[0]], f.fresh[cable[1]], released = true, true, true
		}
	}
	if !released && !maps.Equal(before, down) {
		return f.setLinks(p, true)
	} else if !released {
		return nil
	}
	_, err := f.Finish(ctx, p) // the kernel refuses what it did before, and the routes of links that are still down
	return err
}

// Send puts a frame on the wire from an interface.
func (f *Fabric) Send(from plan.Iface, frame []byte) (err error) {
	s := f.spaces[from.Space]
	if s.sender == nil {
		if s.sender, err = openSocket(s.Namespace, 0, 0); err != nil {
			return err
		}
	}
	if err := s.sender.send(f.links[from].index, frame); err != nil {
		return fmt.Errorf("sending on %s: %w", from.Name, err)
	}
	return nil
}

// Index returns an interface's number in its namespace, or 0 if there is no such interface.
func (f *Fabric) Index(iface plan.Iface) int { return f.links[iface].index }

// Close lets go of the namespaces, but for the sandbox's own.
func (f *Fabric) Close() {
	var closing sync.WaitGroup
	closing.Go(f.relay.close)
	for name, s := range f.spaces {
		closing.Go(func() {
			if s.sender != nil {
				s.sender.Close()
			}
			if s.Netlink != nil {
				s.Netlink.Close()
			}
			if name != plan.Hub {
				s.Close()
			}
		})
	}
	closing.Wait()
}

// HasLinkKind reports whether the kernel can make a kind of link, such as "vlan".
func HasLinkKind(kind string) bool {
	ns, err := netns.New()
	if err != nil {
		return false
	}
	defer ns.Close()
	// A kernel that knows the kind may still find fault with the attributes.
	return !errors.Is(ns.Do(func() error {
		return netlink.LinkAdd(&netlink.GenericLink{LinkAttrs: netlink.LinkAttrs{Name: "try", TxQLen: -1}, LinkType: kind})
	}), unix.EOPNOTSUPP)
}
