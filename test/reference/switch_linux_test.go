package reference

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/dumptest"
	"github.com/med/med/internal/testkit/ovstest"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

// The bridges lie in a row, joined by patch ports. Each has these ports, and LOCAL.
var bridges = []string{"br0", "br1", "br2"}

const (
	edgePorts   = 5 // numbered from 1
	downPort    = 5
	patchBack   = 6
	patchOn     = 7
	genevePort  = 8 // on br0 alone, with a key and a remote address that flows choose
	vxlanPort   = 9 // on br0 alone, with both fixed
	missingPort = 10
)

// datapathPort returns the name that the datapath has for a bridge's port.
func datapathPort(bridge, port string) string {
	switch port {
	case "LOCAL":
		return bridge
	case fmt.Sprint(genevePort):
		return "genev_sys_6081"
	case fmt.Sprint(vxlanPort):
		return "vxlan_sys_4789"
	}
	return bridge + "p" + port
}

func startBridges(t *testing.T) *ovstest.Switch {
	s := ovstest.Start(t)
	for i, bridge := range bridges {
		var args []string
		add := func(number int, settings string) {
			args = append(args, strings.Fields(fmt.Sprintf("-- add-port %s %[1]sp%d -- set interface %[1]sp%[2]d ofport_request=%[2]d %s", bridge, number, settings))...)
		}
		for number := 1; number <= edgePorts; number++ {
			add(number, "type=dummy")
		}
		if i > 0 {
			add(patchBack, fmt.Sprintf("type=patch options:peer=%sp%d", bridges[i-1], patchOn))
		} else {
			add(genevePort, "type=geneve options:remote_ip=flow options:key=flow")
			add(vxlanPort, "type=vxlan options:remote_ip=192.0.2.9 options:key=9")
		}
		if i+1 < len(bridges) {
			add(patchOn, fmt.Sprintf("type=patch options:peer=%sp%d", bridges[i+1], patchBack))
		}
		s.AddBridge(bridge, args...)
		s.Ofctl("mod-port", bridge, fmt.Sprint(downPort), "down")
		s.Ofctl("mod-port", bridge, "4", "no-flood")
		s.Ofctl("add-tlv-map", bridge, "{class=0x102,type=0x80,len=4}->tun_metadata0")
		s.Ofctl("-OOpenFlow13", "add-meter", bridge, "meter=1,pktps,band=type=drop,rate=1000000")
	}
	s.Vsctl("set", "interface", "br1p2", "bfd:enable=true") // with no partner, so that groups and bundles pass it over
	s.Ofctl("mod-port", "br1", "3", "no-forward")
	s.Ofctl("mod-port", "br2", "2", "no-receive")
	s.Appctl("dpif/set-dp-features", bridges[0], "tnl_push_pop", "false") // so that tunnels need no underlay
	s.Appctl("vlog/set", "off")
	return s
}

// install gives the bridges a random pipeline each, and returns their dumps.
func install(s *ovstest.Switch, p *pipelines) map[string]string {
	s.Vsctl(p.settings()...)
	protocol := fmt.Sprint("-OOpenFlow", p.version)
	for i, bridge := range bridges[:p.bridges] {
		s.Ofctl("set-frags", bridge, p.word("normal", "normal", "normal", "drop", "nx-match"))
		groups, flows := p.bridge(i)
		s.OfctlInput("flow delete\ngroup delete\n"+groups, "-OOpenFlow15", "bundle", bridge, "-")
		s.OfctlInput(flows, protocol, "add-flows", bridge, "-")
	}
	for _, bridge := range bridges[p.bridges:] {
		s.Ofctl("del-flows", bridge)
	}
	return dumptest.OfSwitch(s, protocol, bridges...)
}

func TestRandomPipelinesAgreeWithOpenVSwitch(t *testing.T) {
	perSeed := setting(t, "MED_PACKETS_PER_SEED", 125)
	instance, restart := startBridges(t).Instance, func() *ovs.Instance { return startBridges(t).Instance }
	wanted := []string{"delivered", "dropped", "blackhole", "controller", "loop", "choices", "limit", "tracked", "several bridges"}
	overSeeds(t, 4000, perSeed, wanted, func(t *testing.T, d dice, counts tally) {
		s, p := ovstest.Attach(t, instance), newPipelines(d)
		state := dumptest.LoadFiles(t, install(s, p))
		for range perSeed {
			err := comparePacket(t, s, state, p, counts)
			if errors.Is(err, io.EOF) { // a few pipelines in a thousand crash Open vSwitch 3.1
				instance = restart()
				counts["no reference"]++
				return
			} else if err != nil {
				t.Fatal(err)
			}
		}
	})
}

func comparePacket(t *testing.T, s *ovstest.Switch, state *replay.State, p *pipelines, counts tally) error {
	packet, ours := p.packet(), ""
	actual := datapath{t: t, ovs: s, bridge: bridges[0], down: map[string]bool{}}
	for _, bridge := range bridges {
		actual.down[datapathPort(bridge, fmt.Sprint(downPort))] = true
	}
	if tracked := p.connectionState(); tracked != "" {
		const enough = 200
		ours, actual.options = ",ct_next="+strings.ReplaceAll(tracked, ",", "|"), slices.Repeat([]string{"--ct-next", tracked}, enough)
	}
	if err := actual.trace("dp_hash="+fmt.Sprint(p.between(1, 64))+","+packet, parsePacket(t, packet).Header); err != nil {
		return err
	}
	if leftOut.MatchString(actual.log.String()) {
		counts["no reference"]++
		return nil
	}
	paths, err := debugger.Trace(state, bridges[0], network.Packet(packet+ours))
	if err != nil {
		return err
	}
	model := summarise(t, paths.Paths)
	counts["packets"]++
	for kind := range model.kinds {
		counts[kind]++
	}
	if complaint := model.differs(&actual); complaint != "" {
		t.Fatalf("%s\npacket: %s%s\nOpen vSwitch: %.60000s\nMED:\n%.60000s", complaint, packet, ours, &actual.log, describe(paths.Paths))
	}
	return nil
}

func parsePacket(t *testing.T, text string) ofctl.Packet {
	t.Helper()
	packet, err := ofctl.ParsePacket(text)
	if err != nil {
		t.Fatal(err)
	}
	return packet
}

func describe(paths []debugger.Path) string {
	var text strings.Builder
	for _, path := range paths {
		for _, hop := range path.Hops {
			fmt.Fprint(&text, "\t", hop.Node, ":")
			for _, rule := range hop.Rules {
				match, _, _ := strings.Cut(rule.Text, "actions=")
				fmt.Fprint(&text, " ", match)
			}
		}
		fmt.Fprintf(&text, ": %s\n", path.Reason)
	}
	return text.String()
}

// An answer is what the model says of a packet.
type answer struct {
	// sure has the departures that rest on no choice, and possible has all.
	sure, possible []string
	kinds          map[string]bool
}

func summarise(t *testing.T, paths []debugger.Path) answer {
	a := answer{kinds: map[string]bool{}}
	note := func(kind string, holds bool) {
		if holds {
			a.kinds[kind] = true
		}
	}
	for _, path := range paths {
		chosen := false
		for _, hop := range path.Hops {
			for _, remark := range hop.Remarks {
				chosen = chosen || choice.MatchString(remark.Text)
				note("tracked", strings.Contains(remark.Text, "connection tracker"))
			}
		}
		note(string(path.Outcome), true)
		note("choices", chosen)
		note("limit", strings.Contains(path.Reason, "Open vSwitch's limit"))
		note("several bridges", len(path.Hops) > 1)

		port, last := "controller", path.Hops[len(path.Hops)-1]
		if path.Outcome == debugger.Delivered {
			port = datapathPort(last.Node, *last.OutPort)
		} else if !strings.HasPrefix(path.Reason, "sent to the controller") {
			continue
		}
		left := departure(port, parsePacket(t, string(path.Packet)).Header)
		if a.possible = append(a.possible, left); !chosen {
			a.sure = append(a.sure, left)
		}
	}
	return a
}

// leftOut matches a bug and a limit of Open vSwitch that docs/reference/model.md names.
var leftOut = regexp.MustCompile(`Restoring actions: exit|over 64 kB`)

var limitReached = regexp.MustCompile(`over max translation depth|over \d+ resubmit|TTL exception`)

// differs says how the model's answer fails to be the real one.
func (a answer) differs(actual *datapath) string {
	switch {
	case a.kinds["unknown"]:
		return ""
	case a.kinds["loop"] && limitReached.MatchString(actual.log.String()):
		return "" // the switch went round until a limit stopped it, where the model goes round once
	case a.kinds["loop"] && !a.kinds["choices"]:
		return "the model has a loop"
	case a.kinds["limit"] && a.kinds["several bridges"]:
		// The model counts resubmits for each bridge, so it may send a few more copies first.
	case !a.kinds["choices"]:
		if extra, lacking := without(a.sure, actual.sent), without(actual.sent, a.sure); len(extra)+len(lacking) > 0 {
			return fmt.Sprintf("only the model sends %q, and only the switch %q", extra[:min(2, len(extra))], lacking[:min(2, len(lacking))])
		}
	}
	for _, left := range actual.sent {
		if !slices.Contains(a.possible, left) {
			return "no choice gives " + left
		}
	}
	for _, left := range a.sure {
		// A choice that runs into a limit takes back the copies that were sent before it.
		if !slices.Contains(actual.sent, left) && !a.kinds["limit"] {
			return "the switch did not send " + left
		}
	}
	return ""
}

// without returns what is left of items once each of others has taken one of its like away.
func without(items, others []string) []string {
	items = slices.Clone(items)
	for _, other := range others {
		if i := slices.Index(items, other); i >= 0 {
			items = slices.Delete(items, i, i+1)
		}
	}
	return items
}
