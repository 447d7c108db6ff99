package emulate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/lab/probe"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/network"
)

// A Path is the way that one copy of a real packet took.
type Path struct {
	// Outcome is "delivered", "dropped", "blackhole", "loop" or "controller".
	Outcome string
	Reason  string
	// Packet is the copy as it was last seen.
	Packet network.Packet
	Hops   []Hop
}

// ownPort is where a router's own packet comes in.
const ownPort = "LOCAL"

// A Hop is a packet's passage through a node. InPort is "LOCAL" for a router's own packet, and OutPort
// is empty where the packet did not leave.
type Hop struct {
	Node, InPort, OutPort string
	// Rules are the flows whose counters moved, by table, or the route that the kernel chooses.
	Rules []network.Rule
}

// Send sends one real packet into a switch or a router, and returns where each copy went. A copy
// that loops is stopped. Other traffic in the lab at the time may add to the rules that are named.
// A TCP packet is a SYN, unless it gives tcp_flags.
func (l *Lab) Send(ctx context.Context, node string, packet network.Packet) (paths []Path, err error) {
	parsed, err := ofctl.ParsePacket(string(packet))
	if err != nil {
		return nil, err
	}
	const syn = 0x02
	if _, given := parsed.Given.Get(flow.TCPFlags); given.IsZero() && parsed.Header.Get(flow.IPProto).Lo == unix.IPPROTO_TCP {
		parsed.Header.Set(flow.TCPFlags, flow.Uint(syn)) // with no flags, it is invalid to a connection tracker
	}
	err = l.do(ctx, func(ctx context.Context) error {
		n, err := l.network.Node(node)
		if err != nil {
			return err
		}
		port, err := l.entrance(n, parsed.InPort)
		if err != nil {
			return err
		}
		lab := probe.Lab{Plan: l.plan, Fabric: l.fabric, Bridges: &l.bridges, Hosts: l.network.Hosts, Delay: l.longestDelay()}
		root, err := lab.Send(ctx, n, port, parsed.Header)
		if err == nil {
			paths = appendPaths(nil, nil, root)
		}
		return err
	})
	return paths, err
}

// entrance returns the port that a packet comes in at, and builds one that nothing has named before.
func (l *Lab) entrance(n *model.Node, id string) (*plan.Port, error) {
	if n.Switch != nil && (id == "" || strings.EqualFold(id, flow.PortID(flow.PortController))) {
		// It comes as a packet-out, like one from a patch port.
		number, named := n.NamedPort(id)
		if !named {
			number = flow.PortAny
		}
		return &plan.Port{End: model.End{Node: n, Port: number}, Kind: plan.Patch}, nil
	} else if n.Router != nil && (id == "" || id == ownPort) {
		return nil, nil
	}
	if port, err := l.port(n, id); err == nil || n.Status.PortsListed {
		return port, err
	}
	l.planner.Extra = append(l.planner.Extra, network.Endpoint{Node: n.Name, Port: id})
	var faults []network.Fault
	for _, f := range l.faults {
		faults = append(faults, f.Fault)
	}
	if err := l.apply(l.network, faults, nil); err != nil {
		return nil, err
	}
	return l.port(n, id)
}

func appendPaths(paths []Path, before []Hop, v *probe.Visit) []Path {
	for _, exit := range v.Exits {
		hop := Hop{Node: v.Node.Name, InPort: ownPort, OutPort: exit.Port, Rules: v.Rules}
		if v.In != nil {
			hop.InPort = v.Node.PortID(v.In.Port)
		}
		hops := append(slices.Clip(before), hop)
		if exit.Outcome != "" {
			paths = append(paths, Path{exit.Outcome, exit.Reason, network.Packet(ofctl.FormatPacket(&exit.Header, "")), hops})
		}
		for _, next := range exit.Next {
			paths = appendPaths(paths, hops, next)
		}
	}
	return paths
}

// Inject sends a switch an update, written as a line of ovs-ofctl bundle: "flow add
// priority=9,ip,actions=drop", "group delete group_id=1" and so on. It returns the switch's refusal,
// or nil once packets meet the change. For a router, use [Lab.Exec] to run ip.
func (l *Lab) Inject(ctx context.Context, node, update string) error {
	return l.do(ctx, func(ctx context.Context) error {
		b, err := l.bridge(node)
		if err != nil {
			return err
		}
		parsed, err := ofctl.ParseUpdate(update, nil)
		if err != nil {
			return err
		}
		if err := l.bridges.Bridge(b.Name).Update(ctx, parsed); err != nil {
			return fmt.Errorf("%s refused %q: %w", node, update, err)
		}
		return l.bridges.Purge(ctx)
	})
}

// Rules returns the flows that a switch of the lab really holds, by table and falling priority.
func (l *Lab) Rules(ctx context.Context, node string) (rules []network.Rule, err error) {
	err = l.do(ctx, func(ctx context.Context) error {
		b, err := l.bridge(node)
		if err != nil {
			return err
		}
		flows, err := l.bridges.Bridge(b.Name).Flows(ctx)
		for _, f := range flows {
			rules = append(rules, (&model.Rule{Rule: f.Rule}).Describe())
		}
		return err
	})
	slices.SortFunc(rules, func(a, b network.Rule) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(b.Priority, a.Priority), strings.Compare(a.Text, b.Text))
	})
	return rules, err
}

func (l *Lab) bridge(node string) (*plan.Bridge, error) {
	n, err := l.network.Node(node)
	if err != nil {
		return nil, err
	} else if n.Switch == nil {
		return nil, fmt.Errorf("%s is a router, not a switch", n.Name)
	}
	return l.plan.Bridge(n), nil
}
