package logical_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/med/med/internal/app/importer"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/ovntest"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/logical"
	"github.com/med/med/internal/verdict/reach"
)

var (
	services = []uint16{80, 5432}
	vip      = netip.MustParseAddrPort("10.0.100.1:80")
)

// randomCloud has VMs on random chassis, in three subnets behind two routers.
func randomCloud(t *testing.T, r *rand.Rand) *ovntest.Cloud {
	c := ovntest.NewCloud(t, 2, ovs.Netdev)
	var vms []*ovntest.VM
	for i, router := range []string{"r0", "r0", "r1"} {
		name := fmt.Sprint("net", i)
		c.AddSubnet(name, router, netip.AddrFrom4([4]byte{10, byte(i / 2), byte(i), 1}))
		for range 2 - i/2 {
			ip := netip.AddrFrom4([4]byte{10, byte(i / 2), byte(i), byte(10 + len(vms))})
			vms = append(vms, &ovntest.VM{Name: fmt.Sprint("vm", len(vms)), Switch: name, IP: ip, Machine: c.Machines[r.IntN(2)]})
		}
	}
	c.Do("lrp-add r0 r0-r1 fa:16:3e:ff:00:01 10.255.0.1/30 peer=r1-r0", "lrp-add r1 r1-r0 fa:16:3e:ff:00:02 10.255.0.2/30 peer=r0-r1",
		"lr-route-add r0 10.1.0.0/16 10.255.0.2", "lr-route-add r1 10.0.0.0/16 10.255.0.1", "pg-add a", "pg-add b")
	c.Boot(vms...)
	for _, vm := range vms {
		for _, port := range services {
			c.Serve(vm, int(port))
		}
	}
	return c
}

// configure replaces the security groups, the routing policy and the load balancer with random ones.
func configure(c *ovntest.Cloud, r *rand.Rand) {
	pick := func(words ...string) string { return words[r.IntN(len(words))] }
	vm := func() *ovntest.VM { return c.VMs[r.IntN(len(c.VMs))] }
	commands := []string{"acl-del a", "acl-del b", "lr-policy-del r0", "--if-exists lb-del web"}
	for _, group := range []string{"a", "b"} {
		commands = append(commands, fmt.Sprint("pg-set-ports ", group, " ", vm().Name, " ", vm().Name, " ", vm().Name))
	}
	c.Do(commands...)
	commands = nil
	for priority := 1001; priority <= 1006; priority++ {
		group, direction, own, far := pick("a", "b"), "to-lport", "outport", "ip4.src"
		if r.IntN(3) == 0 {
			direction, own, far = "from-lport", "inport", "ip4.dst"
		}
		match := own + " == @" + group + " && " + pick("ip4", far+" == $"+pick("a", "b")+"_ip4", far+" == "+vm().IP.String()+"/24") +
			pick("", " && tcp.dst == 80", " && tcp.dst >= 5000 && tcp.dst <= 6000", " && tcp.dst == {80, 5432}")
		match = regexp.MustCompile(`\.\d+/24`).ReplaceAllString(match, ".0/24")
		commands = append(commands, fmt.Sprintf("acl-add %s %s %d '%s' %s", group, direction, priority, match, pick("allow-related", "allow", "drop", "drop")))
	}
	c.Do(append(commands, fmt.Sprintf("lr-policy-add r0 10 'ip4.src == %s && ip4.dst == %s' drop", vm().IP, vm().IP),
		fmt.Sprintf("lb-add web %s %s:80,%s:80 tcp", vip, c.VMs[1].IP, c.VMs[2+r.IntN(3)].IP), "ls-lb-add net0 web")...)
	c.Sync()
	for _, m := range c.Machines {
		m.Appctl("revalidator/purge")
		m.Appctl("dpctl/flush-conntrack")
	}
}

// really says what becomes of real connections. It waits long only for those that are expected to work.
func really(from *ovntest.VM, to netip.AddrPort, expected verdict.Result) verdict.Result {
	tries, patience := 1, 30*time.Second
	if to == vip {
		tries = 24 // each backend is all but sure to be picked
	}
	if expected != verdict.Works {
		patience = map[bool]time.Duration{false: 1200 * time.Millisecond, true: 4 * time.Second}[expected == verdict.Partly]
	}
	var worked atomic.Int32
	var all sync.WaitGroup
	for range tries {
		all.Go(func() {
			if from.Connects(to, patience) {
				worked.Add(1)
			}
		})
	}
	switch all.Wait(); int(worked.Load()) {
	case 0:
		return verdict.Fails
	case tries:
		return verdict.Works
	}
	return verdict.Partly
}

var tracedStep = regexp.MustCompile(`(?m)^(?:in|e)gress\(dp="([^"]+)"|ls_(?:in|out)_acl\w* .*priority (2\d\d\d),|lr_in_policy .*priority (10),|output to "(vm\d)"`)

// intended returns the switches, routers, ACLs, policies and last port that ovn-trace shows for a first packet.
func intended(c *ovntest.Cloud, from, to *ovntest.VM, port uint16) (way []string) {
	next := to.IP
	if from.Switch != to.Switch {
		next = from.Gateway()
	}
	packet := fmt.Sprintf(`inport==%q && eth.src==%s && eth.dst==%s && ip4.src==%s && ip4.dst==%s && ip.ttl==64 && tcp.src==50000 && tcp.dst==%d`,
		from.Name, ovntest.MAC(from.IP), ovntest.MAC(next), from.IP, to.IP, port)
	for _, m := range tracedStep.FindAllStringSubmatch(c.Trace(append(slices.Repeat([]string{"--ct=new"}, 12), from.Switch, packet)...), -1) {
		if priority, err := strconv.Atoi(m[2]); err == nil {
			m[2] = fmt.Sprint(priority - 1000)
		}
		way = append(way, strings.Join(m[1:], ""))
	}
	return slices.Compact(way)
}

var priorityIn = regexp.MustCompile(`(?:lport|policy) (\d+)`)

func installed(steps []logical.Step) (way []string) {
	for _, step := range steps[2:] { // after the first chassis and port
		switch step.Kind {
		case "switch", "router", "port":
			way = append(way, step.Name)
		case "acl", "policy":
			way = append(way, priorityIn.FindStringSubmatch(step.Text)[1])
		}
	}
	return way
}

// MED_OVN_ROUNDS asks for more configurations than the usual two.
func TestReachAgreesWithRealConnectionsAndOvnTrace(t *testing.T) {
	rounds, _ := strconv.Atoi(os.Getenv("MED_OVN_ROUNDS"))
	r := rand.New(rand.NewPCG(15, uint64(rounds)))
	c, results := randomCloud(t, r), map[verdict.Result]int{}
	for round := range max(rounds, 2) {
		configure(c, r)
		site := c.Snapshot()
		if audit := auditOf(t, site); len(audit.Drifts) > 0 {
			t.Errorf("round %d: a healthy cloud has drifts: %+v", round, audit.Drifts)
		}
		state, err := open(t, importer.Options{}, site).At(t.Context(), playback.Moment{})
		if err != nil {
			t.Fatal(err)
		}
		var probes sync.WaitGroup
		ask := func(from *ovntest.VM, to netip.AddrPort) reach.Answer {
			answer, err := reach.Ask(t.Context(), state, reach.Question{From: from.Name, To: to.Addr().String(), Service: fmt.Sprint("tcp/", to.Port())})
			if results[answer.Result]++; err != nil {
				t.Fatal(err)
			}
			probes.Go(func() {
				if got := really(from, to, answer.Result); got != answer.Result {
					t.Errorf("round %d: %s to %s really %s, but reach says %s: %s", round, from.Name, to, got, answer.Result, answer.Reason)
				}
			})
			return answer
		}
		ask(c.VMs[0], vip)
		for _, from := range c.VMs {
			for _, to := range c.VMs {
				if from == to {
					continue
				}
				port := services[r.IntN(2)]
				answer := ask(from, netip.AddrPortFrom(to.IP, port))
				if want := intended(c, from, to, port); len(answer.Forward) != 1 || !slices.Equal(installed(answer.Forward[0].Logical), want) {
					t.Errorf("round %d: %s to %s:%d: ovn-trace shows %v, reach %+v: %s", round, from.Name, to.Name, port, want, waysOf(answer), answer.Reason)
				}
			}
		}
		if probes.Wait(); t.Failed() {
			t.Fatal(c.Nbctl("acl-list", "a"), c.Nbctl("acl-list", "b"), c.Sbctl("list", "Port_Group"), c.Nbctl("lr-policy-list", "r0"), c.Nbctl("lb-list"))
		}
	}
	if t.Log(results); results[verdict.Works] == 0 || results[verdict.Fails] == 0 {
		t.Errorf("the clouds are too alike: %v", results)
	}
}

func waysOf(answer reach.Answer) (ways [][]string) {
	for _, path := range answer.Forward {
		ways = append(ways, installed(path.Logical))
	}
	return ways
}
