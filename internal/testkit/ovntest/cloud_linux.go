package ovntest

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/source/snapshot"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/internal/testkit/testenv"
)

// A Cloud is OVN with chassis in namespaces of their own, which one segment joins. With the netdev
// datapath its VMs are namespaces too, and exchange real packets over Geneve. With the dummy one
// they are only ports.
type Cloud struct {
	*Central
	Machines []*Machine
	VMs      []*VM

	datapath ovs.Datapath
}

// A Machine is a chassis.
type Machine struct {
	*ovstest.Switch
	Name       string
	Namespace  *netnstest.Namespace
	Controller *os.Process
}

// A VM is a logical port, on a /24 whose first address is its router's.
type VM struct {
	Name, Switch string
	IP           netip.Addr
	Machine      *Machine

	namespace *netnstest.Namespace
}

// NewCloud starts a cloud with chassis named hv1, hv2 and so on.
func NewCloud(t testing.TB, chassis int, datapath ovs.Datapath) *Cloud {
	t.Helper()
	c := &Cloud{Central: Start(t), datapath: datapath}
	underlay := netnstest.New(t, "med-underlay")
	underlay.IP("link add name segment up type bridge")
	for i := 1; i <= chassis; i++ {
		m := &Machine{Name: fmt.Sprint("hv", i), Namespace: c.namespace("hv")}
		m.Namespace.Link("eth0", underlay, m.Name)
		underlay.IP("link set dev " + m.Name + " master segment")
		m.Switch = ovstest.StartIn(t, m.Namespace.Namespace, datapath)
		address, link := fmt.Sprint("192.0.2.", i), "eth0"
		if datapath == ovs.Netdev { // its tunnels leave through a bridge
			link = "br-phy"
			m.Vsctl("add-br", link, "--", "set", "bridge", link, "datapath_type=netdev", fmt.Sprintf("other_config:hwaddr=02:00:00:00:f0:%02x", i), "--", "add-port", link, "eth0")
		}
		m.Namespace.IP("address add "+address+"/24 dev "+link, "link set dev "+link+" up")
		m.Controller = c.Join(m.Switch, Chassis{Name: m.Name, EncapIP: address, Namespace: m.Namespace.Namespace})
		c.Machines = append(c.Machines, m)
	}
	return c
}

// namespace returns one whose kernel stays out of the way: it answers ARP only on the link that has the address.
func (c *Cloud) namespace(prefix string) *netnstest.Namespace {
	ns := netnstest.New(c.t, "med-"+prefix)
	ns.Run("sysctl", "-qw", "net.ipv6.conf.default.disable_ipv6=1", "net.ipv4.conf.all.arp_ignore=1")
	return ns
}

// MAC returns the Ethernet address that goes with an IPv4 address in a Cloud.
func MAC(ip netip.Addr) string {
	b := ip.As4()
	return fmt.Sprintf("fa:16:3e:%02x:%02x:%02x", b[1], b[2], b[3])
}

// Gateway returns the address of the VM's router.
func (vm *VM) Gateway() netip.Addr { return netip.PrefixFrom(vm.IP, 24).Masked().Addr().Next() }

// Do runs commands of ovn-nbctl as one transaction. Quotes keep words together.
func (c *Central) Do(commands ...string) {
	c.t.Helper()
	var args []string
	for _, command := range commands {
		args = append(args, "--")
		for i, part := range strings.Split(command, "'") {
			if i%2 == 1 {
				args = append(args, part)
			} else {
				args = append(args, strings.Fields(part)...)
			}
		}
	}
	c.Nbctl(args...)
}

// AddSubnet adds a logical switch, and a port for it to a router, with the first address of a /24.
func (c *Cloud) AddSubnet(name, router string, gateway netip.Addr) {
	c.t.Helper()
	own, routers := name+"-"+router, router+"-"+name
	c.Do("--may-exist lr-add "+router, "ls-add "+name, fmt.Sprintf("lrp-add %s %s %s %s/24", router, routers, MAC(gateway), gateway),
		"lsp-add "+name+" "+own, "lsp-set-type "+own+" router", "lsp-set-addresses "+own+" router", "lsp-set-options "+own+" router-port="+routers)
}

// Boot adds the VMs' logical ports, and plugs them in. Sync waits for their flows.
func (c *Cloud) Boot(vms ...*VM) {
	c.t.Helper()
	var ports []string
	plugs := map[*Machine][]string{}
	for _, vm := range vms {
		addresses := fmt.Sprintf(" %s '%s %s'", vm.Name, MAC(vm.IP), vm.IP)
		ports = append(ports, "lsp-add "+vm.Switch+" "+vm.Name, "lsp-set-addresses"+addresses, "lsp-set-port-security"+addresses)
		kind := "dummy"
		if c.datapath == ovs.Netdev {
			kind = "system"
			c.makeGuest(vm)
		}
		plugs[vm.Machine] = append(plugs[vm.Machine], "--", "add-port", "br-int", vm.Interface(), "--", "set", "interface", vm.Interface(),
			"type="+kind, "external_ids:iface-id="+vm.Name, fmt.Sprintf("external_ids:attached-mac=%q", MAC(vm.IP)))
	}
	c.Do(ports...)
	for machine, args := range plugs {
		machine.Vsctl(args...)
	}
	c.VMs = append(c.VMs, vms...)
}

// Interface returns the name of the VM's port on its chassis.
func (vm *VM) Interface() string { return fmt.Sprintf("tap%x", vm.IP.As4()) }

func (c *Cloud) makeGuest(vm *VM) {
	testenv.Programs(c.t, "ethtool")
	vm.namespace = c.namespace("vm")
	vm.namespace.Link("eth0", vm.Machine.Namespace, vm.Interface())
	vm.namespace.IP("link set dev eth0 address "+MAC(vm.IP)+" mtu 1400", fmt.Sprintf("address add %s/24 dev eth0", vm.IP),
		"route add default via "+vm.Gateway().String())
	vm.namespace.Run("ethtool", "-K", "eth0", "tx", "off") // TCP over the userspace datapath hangs without it
}

// Sync waits until every VM is bound, and every chassis has followed the databases.
func (c *Cloud) Sync() {
	c.t.Helper()
	var up []string
	for _, vm := range c.VMs {
		up = append(up, "wait-until Logical_Switch_Port "+vm.Name+" up=true")
	}
	c.Do(append(up, "comment")...)
	for _, m := range c.Machines {
		c.await("the tunnels of "+m.Name, func() bool {
			return strings.Count(m.Ofctl("dump-flows", "br-int", "table=0"), "move:NXM_NX_TUN_ID") == len(c.Machines)-1
		})
	}
	c.Nbctl("--wait=hv", "sync")
}

// Snapshot saves each chassis as med snapshot does, and returns the folder of those folders. The
// first chassis is the one that has the databases.
func (c *Cloud) Snapshot() string {
	c.t.Helper()
	site, databases := c.t.TempDir(), c.dir
	c.t.Setenv("OVN_NB_DB", "")
	c.t.Setenv("OVN_SB_DB", "")
	for _, m := range c.Machines {
		c.t.Setenv("OVS_RUNDIR", m.Dir)
		c.t.Setenv("OVN_RUNDIR", databases)
		databases = c.t.TempDir()
		options := snapshot.Options{Machine: m.Name, Own: m.Namespace.Namespace, Namespaces: []string{}, Timeout: time.Minute}
		if _, err := snapshot.Take(c.t.Context(), filepath.Join(site, m.Name), options); err != nil {
			c.t.Fatal(err)
		}
	}
	return site
}

// Serve makes a VM accept TCP connections on a port until the test ends.
func (c *Cloud) Serve(vm *VM, port int) {
	c.t.Helper()
	err := vm.namespace.Do(func() error {
		listener, err := net.Listen("tcp4", fmt.Sprint(vm.IP, ":", port))
		if err == nil {
			c.t.Cleanup(func() { listener.Close() }) // the kernel completes handshakes without an Accept
		}
		return err
	})
	if err != nil {
		c.t.Fatal(err)
	}
}

// Connects reports whether a real TCP connection from the VM is answered in time.
func (vm *VM) Connects(to netip.AddrPort, patience time.Duration) bool {
	return vm.namespace.Do(func() error {
		conn, err := net.DialTimeout("tcp4", to.String(), patience)
		if err == nil {
			conn.Close()
		}
		return err
	}) == nil
}
