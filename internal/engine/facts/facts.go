// Package facts gathers what the engine must know of all the rules of a network, such as which
// fields they read and rewrite.
package facts

import (
	"slices"

	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// Facts are what an Engine must know of all the rules of a network. They only grow, so they hold
// for every state that the network has been in, and a change may be undone without telling them.
type Facts struct {
	Network   *model.Network
	nodes     []*Node // nil for a node that was not needed yet
	HostIndex *hostIndex
	// Rewritten has the bits that some node may change.
	Rewritten flow.Header
	MarksRead bool
	Size      int // how many flows and routes there have been
	complete  bool
	// Filters says that some router has had a firewall with rules.
	Filters bool
}

type Node struct {
	programs map[program]bool
	// nonIP leaves out the rules for IP. ARP has no use for a connection zone, say.
	Liveness, NonIP liveness
	// Ports has, in order, those that were ever listed, linked or named by a rule, and spare.
	Ports []uint32
	// spare is the one more edge port of a switch whose ports were never listed.
	spare           uint32
	Read, Rewritten flow.Header
	// LoadedByPort has the bits that table 0 sets in rules for an input port.
	LoadedByPort flow.Header
	// CopiesInteract says that a copy of a packet may depend on or affect what the original does,
	// through the stack, the action set or exit.
	CopiesInteract bool
	// watches says that a port's death may send packets another way.
	watches   bool
	resubmits bool
	// Layered says that a router has interfaces that lie on others.
	Layered bool
	// MixedMTUs says that a router's links have had different MTUs, of which mtu is one.
	MixedMTUs    bool
	mtu          int
	firewallSize int
}

// A program stands for the rules of a table that have the same actions.
type program struct {
	number uint32
	table  uint8
	forIP  bool
}

// New returns the facts of a network. They are gathered as they are needed.
func New(net *model.Network) *Facts { return &Facts{Network: net, HostIndex: indexHosts(net.Hosts)} }

// Complete gathers all facts now. Until the next Learn, Engines may then share them at the same time.
func (f *Facts) Complete() {
	if f.complete && len(f.nodes) == len(f.Network.Nodes) {
		return
	}
	for _, node := range f.Network.Nodes {
		f.Of(node).Liveness.settle()
		f.Of(node).NonIP.settle()
	}
	f.complete = true
}

// Learn takes in changes that were made to the network.
func (f *Facts) Learn(changes []model.Change) {
	hostsChanged := false
	for _, change := range changes {
		_, gone := change.Old.(*model.Host)
		_, come := change.New.(*model.Host)
		if gone || come {
			hostsChanged = true
		}
		if node := change.Node; node != nil && node.Index < len(f.nodes) && f.nodes[node.Index] != nil {
			f.learn(f.nodes[node.Index], change.New)
			f.complete = f.complete && !f.nodes[node.Index].Liveness.stale && !f.nodes[node.Index].NonIP.stale
		}
	}
	if hostsChanged {
		f.HostIndex = indexHosts(f.Network.Hosts)
	}
}

func (f *Facts) Of(node *model.Node) *Node {
	if node.Index < len(f.nodes) && f.nodes[node.Index] != nil {
		return f.nodes[node.Index]
	}
	f.nodes = append(f.nodes, make([]*Node, max(0, node.Index+1-len(f.nodes)))...)
	n := &Node{programs: map[program]bool{}}
	f.nodes[node.Index] = n
	for _, port := range node.Ports {
		f.learn(n, port)
	}
	for _, host := range f.Network.Hosts {
		if host.At.Node == node {
			n.name(host.At.Port)
		}
	}
	for _, wire := range node.Wires {
		f.learn(n, wire)
	}
	if node.Router != nil {
		f.rewrites(n, flow.EthSrc, flow.EthDst, flow.IPTTL, flow.VLANTCI, flow.InnerTCI)
		f.learn(n, node.Router.Policy)
		f.learnFirewall(n, node.Router.Firewall)
		for _, table := range node.Router.Tables {
			f.Size += table.Len()
		}
		for _, link := range node.Router.Links {
			f.learn(n, link)
		}
		return n
	}
	f.learn(n, node.Switch.Config)
	for _, group := range node.Switch.Groups {
		f.learn(n, group)
	}
	for rule := range node.Switch.All() {
		f.learn(n, rule)
	}
	n.pickSpare()
	return n
}

func (n *Node) pickSpare() {
	n.spare = 1
	for _, port := range n.Ports {
		if port < flow.PortMax {
			n.spare = port + 1
		}
	}
	at, _ := slices.BinarySearch(n.Ports, n.spare)
	n.Ports = slices.Insert(n.Ports, at, n.spare)
}

func (n *Node) name(port uint32) {
	if port >= flow.PortMax && port != flow.PortLocal {
		return
	}
	if at, found := slices.BinarySearch(n.Ports, port); !found {
		n.Ports = slices.Insert(n.Ports, at, port)
	} else if port == n.spare {
		n.pickSpare()
	}
}

func (f *Facts) learn(n *Node, object any) {
	switch o := object.(type) {
	case *model.Rule:
		f.learnRule(n, o)
	case *model.Route:
		f.Size++
	case *model.Group:
		for _, bucket := range o.Buckets {
			n.name(bucket.WatchPort)
			n.watches = n.watches || bucket.WatchPort != flow.PortAny
			n.Liveness.learnProgram(groupTable, InSetOrder(bucket.Actions))
			n.NonIP.learnProgram(groupTable, InSetOrder(bucket.Actions))
			f.learnActions(n, bucket.Actions)
		}
	case *model.SwitchConfig:
		n.CopiesInteract = n.CopiesInteract || slices.Contains(o.Miss[:], flow.MissContinue)
	case *model.Port:
		n.name(o.Number)
	case *model.Host:
		n.name(o.At.Port)
	case *model.Wire:
		n.name(o.Port)
	case *routing.Link:
		n.learnLink(o)
	case *model.Firewall:
		f.learnFirewall(n, o)
	case *model.Policy:
		f.MarksRead = f.MarksRead || slices.ContainsFunc(o.Rules, func(rule routing.Rule) bool { return rule.MarkMask != 0 })
	}
}

func (f *Facts) learnRule(n *Node, rule *model.Rule) {
	for _, t := range rule.Match.Terms {
		n.Read[t.Word] |= t.Mask
		f.MarksRead = f.MarksRead || t.Word == flow.MarkWord
		if t.Word == flow.PipelineWord && t.Mask>>32 != 0 {
			n.name(uint32(t.Value >> 32))
			n.learnLoads(rule)
		}
	}
	f.Size++
	key := program{rule.Program, rule.Table, flow.IsIP.MetBy(rule.Match)}
	if n.Liveness.learnMatch(rule); !key.forIP {
		n.NonIP.learnMatch(rule)
	}
	if n.programs[key] {
		return
	}
	n.programs[key] = true
	if n.Liveness.learnProgram(rule.Table, rule.Actions); !key.forIP {
		n.NonIP.learnProgram(rule.Table, rule.Actions)
	}
	f.learnActions(n, rule.Actions)
}

func (n *Node) learnLoads(rule *model.Rule) {
	for _, action := range rule.Actions {
		if a, ok := action.(flow.SetField); ok && rule.Table == 0 {
			n.LoadedByPort.Write(a.Field.Span(), symbolic.AllBits, a.Mask)
		}
	}
}

func (f *Facts) rewrites(n *Node, fields ...flow.Field) {
	for _, field := range fields {
		if field != flow.NoField {
			n.Rewritten.Set(field, symbolic.AllBits)
			f.Rewritten.Set(field, symbolic.AllBits)
		}
	}
}

func (f *Facts) reads(n *Node, src flow.Slice) {
	if src.Field != flow.NoField {
		n.Read.Set(src.Field, symbolic.AllBits)
		f.MarksRead = f.MarksRead || src.Field == flow.PktMark
	}
}

func (f *Facts) learnActions(n *Node, actions []flow.Action) {
	pushed := 0
	flow.Walk(actions, func(action flow.Action) {
		switch a := action.(type) {
		case flow.Output:
			n.name(a.Port)
			n.watches = n.watches || a.Port >= flow.PortNormal && a.Port <= flow.PortAll
			if a.Port == flow.PortNormal {
				f.rewrites(n, flow.VLANTCI, flow.InnerTCI)
			}
		case flow.Enqueue:
			n.name(a.Port)
		case flow.OutputTruncated:
			n.name(a.Port)
		case flow.OutputField:
			n.watches = true
			f.reads(n, a.Src)
			f.rewrites(n, flow.VLANTCI, flow.InnerTCI) // it may name NORMAL
		case flow.Bundle:
			n.watches = true
			f.rewrites(n, a.Dst.Field)
			for _, member := range a.Members {
				n.name(member)
			}
		case flow.Exit, flow.WriteActions:
			n.CopiesInteract = true
		case flow.StackPush:
			pushed++
			f.reads(n, a.Src)
		case flow.StackPop:
			pushed--
			n.CopiesInteract = n.CopiesInteract || pushed < 0
			f.rewrites(n, a.Dst.Field)
		case flow.Move:
			f.reads(n, a.Src)
			f.rewrites(n, a.Dst.Field)
		case flow.CT:
			n.resubmits = true
			f.reads(n, a.ZoneSrc)
		default:
			f.learnRewrite(n, action)
		}
	})
	n.CopiesInteract = n.CopiesInteract || pushed > 0
}

func (f *Facts) learnRewrite(n *Node, action flow.Action) {
	switch a := action.(type) {
	case flow.SetField:
		f.rewrites(n, a.Field)
	case flow.Multipath:
		f.rewrites(n, a.Dst.Field)
	case flow.CheckPacketLarger:
		f.rewrites(n, a.Dst.Field)
	case flow.Learn:
		f.rewrites(n, a.Result.Field)
	case flow.SetTransportPort:
		f.rewrites(n, symbolic.TransportPort(a.Dst))
	case flow.SetVLANVID, flow.SetVLANPCP, flow.PushVLAN, flow.PopVLAN:
		f.rewrites(n, flow.VLANTCI, flow.InnerTCI)
	case flow.PushMPLS, flow.PopMPLS:
		f.rewrites(n, flow.EthType, flow.MPLSEntry0, flow.MPLSEntry1, flow.MPLSEntry2)
	case flow.DecTTL:
		f.rewrites(n, flow.IPTTL)
	case flow.DecMPLSTTL:
		f.rewrites(n, flow.MPLSTTL)
	case flow.NAT:
		if a.AddrMin.IsValid() {
			f.rewrites(n, symbolic.AddressField(a.AddrMin, a.Dst), symbolic.TransportPort(a.Dst))
		}
	case flow.Resubmit:
		n.resubmits = true
		for _, pair := range symbolic.Tuple {
			if a.CT {
				f.reads(n, pair.Original.Whole())
				f.rewrites(n, pair.Current)
			}
		}
	}
}

// Scope returns the packets that can come to meet m, as they enter at a node or, if that is nil,
// anywhere: m on those bits of the frame that nothing rewrites.
func (f *Facts) Scope(m flow.Match, from *model.Node) flow.Match {
	f.Complete()
	rewritten := &f.Rewritten
	if from != nil {
		rewritten = &f.Of(from).Rewritten
	}
	keeps := func(t flow.Term) uint64 {
		if t.Word >= flow.TunnelWord {
			return 0
		}
		return t.Mask & symbolic.SteadyBits[t.Word] &^ rewritten[t.Word]
	}
	if !slices.ContainsFunc(m.Terms, func(t flow.Term) bool { return keeps(t) != t.Mask }) {
		return flow.Match{Terms: m.Terms}
	}
	var scope flow.Match
	for _, t := range m.Terms {
		if mask := keeps(t); mask != 0 {
			scope.Terms = append(scope.Terms, flow.Term{Word: t.Word, Value: t.Value & mask, Mask: mask})
		}
	}
	return scope
}

// OwnPackets is the input port of the packets that a router itself sends.
const OwnPackets = flow.PortLocal

// In returns the same facts for a clone of their network. They last until the next Learn.
func (f *Facts) In(clone *model.Network) *Facts {
	f.Complete()
	twin := *f
	twin.Network, twin.HostIndex = clone, indexHosts(clone.Hosts)
	return &twin
}
