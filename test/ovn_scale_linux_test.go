package test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/testkit/dumptest"
	"github.com/med/med/internal/testkit/ovntest"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/network"
)

// A vm is a port of a logical switch, both counted from 1.
type vm struct{ subnet, number int }

func (v vm) name() string { return fmt.Sprintf("vm%d-%d", v.subnet, v.number) }
func (v vm) mac() string  { return fmt.Sprintf("02:00:00:00:%02x:%02x", v.subnet, v.number) }
func (v vm) ip() string   { return fmt.Sprintf("10.0.%d.%d", v.subnet, v.number) }

// gateway is the router's port on the switch of v.
func (v vm) gateway() vm { return vm{v.subnet, 254} }

// connect returns the first packet of a connection to another subnet.
func (v vm) connect(to vm, port int) string {
	return fmt.Sprintf("in_port=%s,tcp,dl_src=%s,dl_dst=%s,nw_src=%s,nw_dst=%s,tp_src=40000,tp_dst=%d",
		v.name(), v.mac(), v.gateway().mac(), v.ip(), to.ip(), port)
}

// plug returns the arguments of ovs-vsctl that bind v to a chassis.
func (v vm) plug() []string {
	return strings.Fields(fmt.Sprintf("-- add-port br-int %s -- set interface %[1]s type=dummy external_ids:iface-id=%[1]s", v.name()))
}

// addSubnet gives the logical router "router" a switch with port security, a load balancer, and
// stateful ACLs that let in only ICMP, the web and the subnet's own traffic.
func addSubnet(central *ovntest.Central, subnet, size int) (vms []vm) {
	var args []string
	command := func(words ...string) { args = append(append(args, "--"), words...) }
	name, gateway := fmt.Sprint("net", subnet), vm{subnet: subnet}.gateway()
	command("ls-add", name)
	command("lrp-add", "router", "to-"+name, gateway.mac(), gateway.ip()+"/24")
	command("lsp-add", name, gateway.name())
	command("set", "Logical_Switch_Port", gateway.name(), "type=router", "addresses=router", "options:router-port=to-"+name)
	group := []string{"pg-add", "in_" + name}
	for number := 1; number <= size; number++ {
		v := vm{subnet, number}
		command("lsp-add", name, v.name())
		command("lsp-set-addresses", v.name(), v.mac()+" "+v.ip())
		command("lsp-set-port-security", v.name(), v.mac()+" "+v.ip())
		vms, group = append(vms, v), append(group, v.name())
	}
	command(group...)
	to := "outport == @in_" + name + " && "
	command("acl-add", "in_"+name, "from-lport", "1002", "inport == @in_"+name+" && ip4", "allow-related")
	command("acl-add", "in_"+name, "to-lport", "1002", to+"tcp.dst == {80, 443}", "allow-related")
	command("acl-add", "in_"+name, "to-lport", "1002", to+"icmp4", "allow-related")
	command("acl-add", "in_"+name, "to-lport", "1002", to+"ip4.src == $in_"+name+"_ip4", "allow-related")
	command("acl-add", "in_"+name, "to-lport", "1001", to+"ip", "drop")
	command("lb-add", "web-"+name, fmt.Sprintf("172.16.0.%d:80", subnet), vms[0].ip()+":80,"+vms[1].ip()+":80")
	command("ls-lb-add", name, "web-"+name)
	central.Nbctl(args...)
	return vms
}

// awaitFlows returns once the ports are bound and every chassis has their flows.
func awaitFlows(central *ovntest.Central, vms []vm) {
	var args []string
	for _, v := range vms {
		args = append(args, "--", "wait-until", "Logical_Switch_Port", v.name(), "up=true")
	}
	central.Nbctl(args...)
	central.Nbctl("--wait=hv", "sync")
}

// generatedOVN returns a folder of dumps of one chassis whose br-int has about that many flows.
// If MED_OVN_DUMPS names a folder, they are kept there from one run to the next.
func generatedOVN(t testing.TB, flows, subnetSize int) string {
	folder := filepath.Join(cmp.Or(os.Getenv("MED_OVN_DUMPS"), t.TempDir()), fmt.Sprintf("ovn%dk-%d", flows/1000, subnetSize))
	if _, err := os.Stat(folder); err == nil {
		return folder
	}
	central, chassis := ovntest.Start(t), ovstest.Start(t)
	central.Join(chassis, ovntest.Chassis{Name: "hv", EncapIP: "192.0.2.1"})
	central.Nbctl("lr-add", "router")
	// The first two subnets tell how many more it takes.
	for subnets, wanted := 0, 2; subnets < wanted; {
		var vms []vm
		var plugs []string
		for ; subnets < wanted; subnets++ {
			vms = append(vms, addSubnet(central, subnets+1, subnetSize)...)
		}
		for _, v := range vms {
			plugs = append(plugs, v.plug()...)
		}
		chassis.Vsctl(plugs...)
		awaitFlows(central, vms)
		have := strings.Count(chassis.Ofctl("dump-flows", "br-int"), "actions=")
		wanted = (subnets*flows + have/2) / have
	}
	dumptest.Save(t, folder, dumptest.OfSwitch(chassis, "-OOpenFlow15", "br-int"))
	return folder
}

func benchmarkAtOVNSizes(b *testing.B, run func(b *testing.B, folder string)) {
	for _, size := range []struct{ flows, ports int }{{5_000, 20}, {50_000, 20}, {50_000, 100}} {
		b.Run(fmt.Sprintf("%d flows/%d ports a switch", size.flows, size.ports), func(b *testing.B) {
			run(b, generatedOVN(b, size.flows, size.ports))
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/op")
		})
	}
}

func BenchmarkLoadAndTraceGeneratedOVN(b *testing.B) {
	benchmarkAtOVNSizes(b, func(b *testing.B, folder string) {
		for b.Loop() {
			paths, err := debugger.Trace(dumptest.Load(b, folder), "br-int", network.Packet(vm{1, 1}.connect(vm{2, 2}, 80)))
			if err != nil || len(paths.Paths) != 1 || paths.Paths[0].Outcome != debugger.Delivered {
				b.Fatalf("want one delivery, got %+v, %v", paths, err)
			}
		}
	})
}

func BenchmarkCheckGeneratedOVN(b *testing.B) {
	benchmarkAtOVNSizes(b, func(b *testing.B, folder string) { benchmarkCheck(b, 0, folder) })
}

// BenchmarkUpdateGeneratedOVN opens a port to one VM after another, as ovn-controller does for an ACL.
func BenchmarkUpdateGeneratedOVN(b *testing.B) {
	for _, flows := range []int{5_000, 50_000} {
		b.Run(fmt.Sprint(flows, " flows"), func(b *testing.B) {
			net := (*playback.State)(dumptest.Load(b, generatedOVN(b, flows, 20))).Network()
			node, checker := net.Nodes[0], check.NewChecker(net, nil, nil)
			var times []time.Duration
			observe := func(rule flow.Rule) {
				began := time.Now()
				changes, err := node.Apply(&flow.FlowMod{Rule: rule, OutPort: flow.PortAny, OutGroup: flow.GroupAny}, model.Origin{})
				if err = errors.Join(err, checker.Observe(b.Context(), cause.Trigger{Changes: changes})); err != nil || len(changes) != 1 {
					b.Fatal(changes, err)
				}
				times = append(times, time.Since(began))
			}
			var allowing []flow.Rule
			for rule := range node.Switch.All() {
				if port, _ := rule.Match.Get(flow.TCPDst); port.Lo == 443 && len(allowing) < 100 {
					allowing = append(allowing, rule.Rule)
				}
			}
			for port := uint64(8000); b.Loop(); port++ {
				for _, rule := range allowing {
					rule.Match.Terms = slices.Clone(rule.Match.Terms)
					rule.Match.SetExact(flow.TCPDst, flow.Uint(port))
					observe(rule)
				}
			}
			slices.Sort(times)
			b.ReportMetric(float64(times[len(times)/2].Microseconds())/1000, "ms/update")
			b.ReportMetric(times[len(times)-1].Seconds(), "s-for-the-first")
		})
	}
}
