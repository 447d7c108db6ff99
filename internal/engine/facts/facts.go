// Package facts gathers what the engine must know of all the rules of a network, such as which
// fields they read and rewrite.
package facts

import (
	"cmp"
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

// A Node is what is known of one node's rules and ports as a whole.
type Node struct {
	programs map[program]bool
	// NonIP leaves out the rules for IP. ARP has no use for a connection zone, say.
	Liveness, NonIP Liveness
	// Ports has, in order, those that were ever listed, linked or named by a rule, and spare.
	Ports []uint32
	// spare is the one more edge port of a switch whose ports were never listed.
	spare uint32
	// firstMadeUp, if not zero, is the lowest of the numbers that were made up for ports with only a name.
	firstMadeUp     uint32
	Read, Rewritten flow.Header
	variety
	// Matched has, for each table, the bits that its rules match on. It is nil for one that had none.
	Matched [256]*flow.Header
	// CopiesInPort says that the number of the input port may end up in another field.
	CopiesInPort bool
	// CopiesInteract says that a copy of a packet may depend on or affect what the original does,
	// through the stack, the action set or exit.
	CopiesInteract bool
	resubmits      bool
	// datapaths says that some rule sets metadata and goes back to an earlier table.
	datapaths bool
	// Protects and Mirrors say that some port has been protected, or had what comes in by it mirrored.
	Protects, Mirrors bool
	// recirculations has the tables that ct returns to. kernel says that the switch uses the kernel's datapath.
	recirculations []uint8
	kernel         bool
	// goesBack says that some rule resubmits to an earlier table.
	goesBack bool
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
		f.Of(node).settle()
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
			n := f.nodes[node.Index]
			f.complete = f.complete && !n.Liveness.stale && !n.NonIP.stale && !n.stale
		}
	}
	if hostsChanged {
		f.HostIndex = indexHosts(f.Network.Hosts)
	}
}

// Of returns the facts of a node.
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
	for _, port := range f.HostIndex.ports[node] {
		n.name(port)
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
	names := node.Switch.Config.PortNames
	for number := range names {
		n.firstMadeUp = min(cmp.Or(n.firstMadeUp, number), number)
	}
	if node.Switch.Config.Described && !node.Status.PortsListed && len(n.Ports) > 0 && n.Ports[0] == n.firstMadeUp {
		n.name(flow.PortLocal) // the database has named all the others
	} else {
		n.pickSpare()
	}
	return n
}

// A Revision stands for those of a node's facts that its steps rest on. While it is the same, steps that
// were taken earlier hold.
type Revision struct {
	live                          int
	connection                    [9]uint64 // what is read of the connection fields
	constant                      flow.Header
	interact, inPort, typeWritten bool
	protects, mirrors, deep       bool
}

// Revision returns that of the facts as they are. They must be complete.
func (n *Node) Revision() Revision {
	r := Revision{
		live: n.Liveness.grown + n.NonIP.grown, interact: n.CopiesInteract, inPort: n.CopiesInPort,
		constant: n.constant, typeWritten: !n.Rewritten.Get(flow.EthType).IsZero(),
		protects: n.Protects, mirrors: n.Mirrors, deep: n.CountsPasses(),
	}
	copy(r.connection[:], n.Read[flow.CTState.Span().Start/64:flow.CTTPDst.Span().Start/64+1])
	return r
}

func (n *Node) pickSpare() {
	n.spare = 1
	for _, port := range n.Ports {
		if port < cmp.Or(n.firstMadeUp, flow.PortMax) {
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
			n.Liveness.learnProgram(groupTable, InSetOrder(bucket.Actions))
			n.NonIP.learnProgram(groupTable, InSetOrder(bucket.Actions))
			f.learnActions(n, bucket.Actions)
		}
	case *model.SwitchConfig:
		n.CopiesInteract = n.CopiesInteract || slices.Contains(o.Miss[:], flow.MissContinue)
		if n.kernel = o.Bridge.Datapath == "system"; o.FailedOpen || o.InBand != nil {
			n.Liveness.learnProgram(0, Normal)
			n.NonIP.learnProgram(0, Normal)
			f.learnActions(n, Normal)
		}
	case *model.Port:
		n.Protects = n.Protects || o.Interface.Protected
		n.Mirrors = n.Mirrors || o.Interface.MirrorIn != ""
		if n.name(o.Number); IsTunnel(o) {
			n.Liveness.learnTunnel(o)
			n.NonIP.learnTunnel(o)
		}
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
	matched := n.Matched[rule.Table]
	if matched == nil {
		matched = new(flow.Header)
		n.Matched[rule.Table] = matched
	}
	for _, t := range rule.Match.Terms {
		matched[t.Word] |= t.Mask
		n.Read[t.Word] |= t.Mask
		n.CopiesInPort = n.CopiesInPort || t.Word == flow.InPhyPort.Span().Start/64 && uint32(t.Mask) != 0
		f.MarksRead = f.MarksRead || t.Word == flow.MarkWord
		if t.Word == flow.PipelineWord && t.Mask>>32 != 0 {
			n.name(uint32(t.Value >> 32))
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
	n.datapaths = n.datapaths || entersDatapath(rule)
	flow.Walk(rule.Actions, func(action flow.Action) {
		resubmit, ok := action.(flow.Resubmit)
		n.goesBack = n.goesBack || ok && resubmit.Table < rule.Table
	})
}

func entersDatapath(rule *model.Rule) (enters bool) {
	named := false
	flow.Walk(rule.Actions, func(action flow.Action) {
		switch a := action.(type) {
		case flow.SetField:
			named = named || a.Field == flow.Metadata
		case flow.Resubmit:
			enters = enters || named && a.Table < rule.Table
		}
	})
	return enters
}

// Virtual reports whether a switch runs logical switches and routers for known hosts, as OVN's does.
func (f *Facts) Virtual(node *model.Node) bool {
	return len(f.Network.Hosts) > 0 && f.Of(node).datapaths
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
		n.CopiesInPort = n.CopiesInPort || isInPort(src)
		f.MarksRead = f.MarksRead || src.Field == flow.PktMark
	}
}

func (f *Facts) learnActions(n *Node, actions []flow.Action) {
	var pushed []flow.Slice
	flow.Walk(actions, func(action flow.Action) {
		switch a := action.(type) {
		case flow.Output:
			n.name(a.Port)
			if a.Port == flow.PortNormal {
				f.rewrites(n, flow.VLANTCI, flow.InnerTCI)
			}
		case flow.Enqueue:
			n.name(a.Port)
		case flow.OutputTruncated:
			n.name(a.Port)
		case flow.OutputField:
			learnUse(&n.variety, &n.ports, a.Src.Span())
			f.reads(n, a.Src)
			f.rewrites(n, flow.VLANTCI, flow.InnerTCI) // it may name NORMAL
		case flow.Bundle:
			f.rewrites(n, a.Dst.Field)
			for _, member := range a.Members {
				n.name(member)
			}
		case flow.Exit, flow.WriteActions:
			n.CopiesInteract = true
		case flow.StackPush:
			pushed = append(pushed, a.Src)
			if !isInPort(a.Src) {
				f.reads(n, a.Src)
			}
		case flow.StackPop:
			// To put the input port back where it was is not to copy it.
			if top := len(pushed) - 1; top < 0 {
				n.CopiesInteract, n.CopiesInPort = true, true
			} else {
				n.CopiesInPort = n.CopiesInPort || isInPort(pushed[top]) && pushed[top] != a.Dst
				n.learnCopy(pushed[top], a.Dst)
				pushed = pushed[:top]
			}
			f.rewrites(n, a.Dst.Field)
		case flow.Move:
			n.learnCopy(a.Src, a.Dst)
			f.reads(n, a.Src)
			f.rewrites(n, a.Dst.Field)
		case flow.CT:
			if n.resubmits = true; a.Table != flow.TableAll && !slices.Contains(n.recirculations, a.Table) {
				n.recirculations = append(n.recirculations, a.Table)
			}
			if f.reads(n, a.ZoneSrc); a.ZoneSrc.Field != flow.NoField {
				learnUse(&n.variety, &n.zones, a.ZoneSrc.Span())
			}
		default:
			f.learnRewrite(n, action)
		}
	})
	n.CopiesInteract = n.CopiesInteract || len(pushed) > 0
}

func isInPort(s flow.Slice) bool {
	return s.Field == flow.InPort || s.Field == flow.InPort16 || s.Field == flow.InPhyPort
}

func (f *Facts) learnRewrite(n *Node, action flow.Action) {
	switch a := action.(type) {
	case flow.SetField:
		f.rewrites(n, a.Field)
		n.learnValue(a.Field, a.Value, a.Mask)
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
			n.learnValue(symbolic.AddressField(a.AddrMin, a.Dst), flow.FromBytes(a.AddrMin.AsSlice()), symbolic.AllBits)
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

// Normal is the actions of the hidden flows of in-band control and of failing open.
var Normal = []flow.Action{flow.Output{Port: flow.PortNormal}}

// UserspacePasses is how often every release of the userspace datapath lets a packet recirculate.
const UserspacePasses = 6

// RecirculatesDeeply reports whether a packet may pass through ct more often than its datapath allows,
// without coming to the same table twice. OVN has more such tables than any packet meets.
func (n *Node) RecirculatesDeeply() bool {
	return len(n.recirculations) > UserspacePasses && !n.kernel && !n.datapaths
}

// CountsPasses reports whether sets of packets, too, are to have their passes through ct counted. In a
// pipeline that goes back, as Antrea's does, that would cost more than a check can afford.
func (n *Node) CountsPasses() bool { return n.RecirculatesDeeply() && !n.goesBack }
