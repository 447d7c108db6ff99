package model

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovstest"
)

func TestUpdatesAgreeWithOpenVSwitch(t *testing.T) {
	s := ovstest.Start(t)
	s.AddBridge("br0")
	conn := must(s.Dial("br0"))
	defer conn.Close()
	replies := openflow.NewReader(conn)
	send := func(body any) []byte {
		wire := must(openflow.Encode(openflow.Message{Version: openflow.V15, XID: 1, Body: body}))
		must(conn.Write(wire))
		return wire
	}
	send(&openflow.Hello{})
	n := NewNetwork().AddSwitch("br0", 1)
	r := rand.New(rand.NewPCG(1, 0))
	for step := range 2000 {
		line := randomUpdate(r)
		sent := must(openflow.Decode(send(must(ofctl.ParseUpdate(line, nil)))))
		_, refusal := n.Apply(sent.Body.(flow.Update), Origin{})
		send(openflow.AllFlows())
		send(&openflow.GroupDescRequest{Group: flow.GroupAll})
		send(&openflow.BarrierRequest{})
		var answer error
		held := SwitchDump{Rules: []HeldRule{}, Groups: []flow.Group{}}
		for done := false; !done; {
			switch m := must(openflow.Decode(must(replies.Next()))).Body.(type) {
			case *openflow.Error:
				answer = m
			case *openflow.FlowStatsReply:
				for _, f := range m.Flows {
					held.Rules = append(held.Rules, HeldRule{Rule: f.Rule})
				}
			case *openflow.GroupDescReply:
				held.Groups = append(held.Groups, m.Groups...)
			case *openflow.BarrierReply:
				done = true
			}
		}
		ours := ruleKeys(n)
		if changes := n.Load(&held, Origin{}); len(changes) > 0 || (refusal == nil) != (answer == nil) {
			t.Fatalf("step %d, %s: the switch said %v and the model %v; the model held %q, and the switch %q; first change %+v",
				step, line, answer, refusal, ours, ruleKeys(n), changes[:min(1, len(changes))])
		}
	}
}

// randomCommand returns a command for ip, on a router whose link dN may have 10.0.N.1/24.
func randomCommand(r *rand.Rand) string {
	i, j, k := r.IntN(3), r.IntN(3), r.IntN(4)
	return pick(r,
		fmt.Sprintf("link set d%d %s", i, pick(r, "up", "up", "up", "down")),
		fmt.Sprintf("address %s 10.0.%d.1/24 dev d%d", pick(r, "add", "add", "add", "del"), i, i),
		fmt.Sprintf("address %s 10.1.%d.1/24 dev d%d", pick(r, "add", "del"), i, i),
		fmt.Sprintf("route %s 192.0.%d.0/24 via 10.0.%d.2 dev d%d%s", pick(r, "add", "replace", "append", "prepend"), k, i, i,
			pick(r, "", " metric 5", fmt.Sprintf(" src 10.0.%d.1", i))),
		fmt.Sprintf("route replace 198.51.%d.0/24 nexthop via 10.0.%d.2 dev d%d nexthop via 10.0.%d.3 dev d%d", k, i, i, j, j),
		fmt.Sprintf("route del 192.0.%d.0/24", k),
		fmt.Sprintf("nexthop replace id %d via 10.0.%d.2 dev d%d", j+1, i, i),
		pick(r, "nexthop replace id 4 group 1/2", fmt.Sprint("nexthop del id ", k+1)),
		fmt.Sprintf("route replace 203.0.%d.0/24 nhid %d", j, k+1),
	)
}

func TestRoutingAgreesWithTheKernel(t *testing.T) {
	ns := netnstest.New(t, "model")
	n := NewNetwork().AddRouter("r1")
	start := routing.Dump{Addresses: []routing.Address{}, Routes: []routing.Route{}}
	for i := range 3 {
		ns.IP(fmt.Sprintf("link add d%d type veth peer name p%d", i, i), fmt.Sprintf("link set p%d up", i), fmt.Sprintf("link set d%d up", i))
		start.Links = append(start.Links, routing.Link{Name: fmt.Sprint("d", i)})
	}
	n.LoadRouting(&start, Origin{})
	// The kernel sets and clears "linkdown" a moment after the command has returned.
	tidy := func(text string) []string {
		var routes []string
		for line := range strings.Lines(strings.NewReplacer("\n\t", " ", " linkdown", "").Replace(text)) {
			routes = append(routes, strings.Join(strings.Fields(line), " "))
		}
		slices.SortStableFunc(routes, func(a, b string) int { return strings.Compare(strings.Fields(a)[0], strings.Fields(b)[0]) })
		return routes
	}
	r := rand.New(rand.NewPCG(1, 0))
	var history []string
	var commands []string
	var script strings.Builder
	for range 400 {
		commands = append(commands, randomCommand(r))
		fmt.Fprintf(&script, "printf '%%s\\n' '%s' route | ip -batch - 2>/dev/null || echo refused; echo ==\n", commands[len(commands)-1])
	}
	answers := strings.Split(ns.Run("sh", "-c", script.String()), "==\n")
	for i, command := range commands {
		if strings.Contains(answers[i], "refused") {
			continue
		}
		history = append(history, command)
		if _, err := n.ApplyRouting(must(iproute.ParseUpdate(command)), Origin{}); err != nil {
			t.Fatalf("the kernel took %q, and the model said: %v", command, err)
		}
		var text strings.Builder
		for _, route := range n.Router.Routes() {
			if route.Table == routing.TableMain {
				text.WriteString(iproute.FormatRoute(route.Route) + "\n")
			}
		}
		if ours, theirs := tidy(text.String()), tidy(answers[i]); !slices.Equal(ours, theirs) {
			t.Fatalf("after %q\nthe model holds\n%s\nand the kernel\n%s", history[max(0, len(history)-6):], strings.Join(ours, "\n"), strings.Join(theirs, "\n"))
		}
	}
	if changes := n.LoadRouting(n.DumpRouting(), Origin{}); len(history) < 100 || len(changes) > 0 {
		t.Errorf("the kernel took %d commands; loading the router's own dump made %d changes", len(history), len(changes))
	}
}
