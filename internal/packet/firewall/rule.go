package firewall

import (
	"slices"
	"sync"

	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
)

// A Family says which packets a table sees.
type Family uint8

// The families of nft. Those of iptables and ip6tables are the first two.
const (
	IPv4 Family = 1 << iota
	IPv6
	Bridge
	Netdev
	ARP
	Inet = IPv4 | IPv6
)

// A Hook is a point on a packet's way through the kernel.
type Hook uint8

// The hooks. A chain that is only jumped to has none.
const (
	NoHook Hook = iota
	Ingress
	Prerouting
	Input
	Forward
	Output
	Postrouting
	Egress
	Hooks
)

// The priorities at which the kernel itself acts. It runs all NAT chains of a hook together.
const (
	PriorityConntrack = -200
	PriorityDNAT      = -100
	PrioritySNAT      = 100
)

// A Chain is an ordered table of rules.
type Chain struct {
	Family   Family
	Hook     Hook
	Priority int
	Devices  []string // of the hooks Ingress and Egress
	NAT      bool     // it sees only a connection's first packet
	Reroutes bool     // what it changes in the host's own packets has them routed again
	Drops    bool     // its policy
	Rules    []Rule

	indexed sync.Once
	index   classifier.Index[int]
}

// Candidates returns in order the places of the rules that a header can meet which agrees with value
// outside the bits of unknown.
func (c *Chain) Candidates(value, unknown *flow.Header) []int {
	c.indexed.Do(func() {
		for i := range c.Rules {
			if len(c.Rules[i].Ops) > 0 {
				c.index.Insert(c.Rules[i].Match, i)
			}
		}
	})
	places := c.index.AppendMeeting(nil, value, unknown)
	slices.Sort(places)
	return places
}

// A Rule is for the packets of Match. They go through its Ops in order, until a test fails or a
// verdict is given. A rule that only counts or logs has none.
type Rule struct {
	Match flow.Match
	Ops   []Op
}

// A Verb is what an Op does.
type Verb uint8

// The verbs. The first three are tests.
const (
	Test       Verb = iota // the keys are among the elements
	Stateful               // a test of state that no dump holds, such as a rate; usually it is Usually
	Unreadable             // a test that cannot be followed

	Unsupported // an action that cannot be followed
	Accept
	Drop
	Reject
	Return
	Continue
	Jump
	Goto
	VerdictMap
	Assign // Target = (Target & Keep) ^ (Source & Take) ^ Data[0]
	NoTrack
	DNAT // to the addresses of Data[0] and the ports of Data[1]; either may be Any
	SNAT
	Masquerade
	Redirect
)

// An Op is a test or an action. An action with Keys looks its Data or verdict up in a map, and
// fails like a test for the packets that the map has no element for.
type Op struct {
	Verb Verb
	// Name is the chain of a jump, or says what is not known or cannot be followed.
	Name string

	Keys     []Key
	Elements []Element
	// Set names the set that holds the elements. An ipset gives its own keys, by Sides.
	Set   string
	Sides []Side
	Not   bool
	// Either says that it is enough for one of the keys to be in the single range of an element.
	Either bool

	Usually bool

	Data           []Range
	Target, Source Key
	Keep, Take     uint64
	// Prefix says that NAT replaces only the bits on which the ends of Data[0] agree.
	Prefix bool
	IPv6   bool // the family of NAT's addresses
}

// A Side picks the source or the destination.
type Side bool

// The sides.
const (
	Src Side = false
	Dst Side = true
)

// An Operand is what a Key reads.
type Operand uint8

// The operands.
const (
	Header      Operand = iota // Field
	Original                   // Field, as the connection's first packet had it before NAT
	InName                     // the interfaces; at a bridge's own hooks they are its ports
	OutName                    //
	InPort                     // the bridge's ports, where iptables sees bridged packets
	OutPort                    //
	BridgeName                 //
	State                      // one of the State bits
	Status                     // Status bits
	Direction                  // 1 for a reply
	AddressType                // the kernel's number for the type of route of Side's address
	RouteOut                   // the interface that the route to Side's address leaves by, or none
	Random                     // a number below Modulus, plus Offset
	PacketType                 // 0 for this host, 1 for broadcast, 2 for multicast
)

// The bits of State and Status, and the values of AddressType, as the kernel numbers them.
const (
	StateInvalid     = 1
	StateEstablished = 2
	StateRelated     = 4
	StateNew         = 8
	StateUntracked   = 64

	StatusSeenReply = 2
	StatusAssured   = 4
	StatusConfirmed = 8
	StatusSNAT      = 16
	StatusDNAT      = 32

	TypeUnicast   = 1
	TypeLocal     = 2
	TypeBroadcast = 3
	TypeAnycast   = 4
	TypeMulticast = 5
)

// A Key is something that a rule reads of a packet.
type Key struct {
	Input Operand
	Field flow.Field
	// Ignored holds the bits that are cleared before the value is compared.
	Ignored flow.Value
	Side    Side
	// Via is InName or OutName if a route or address counts only on that interface.
	Via             Operand
	Marked          bool // the route is looked up with the packet's mark
	Modulus, Offset uint64
}

// IsName reports whether the key's value is an interface's name.
func (k *Key) IsName() bool { return k.Input >= InName && k.Input <= BridgeName || k.Input == RouteOut }

// An Element has a range for each key. In a map it has data or a verdict too.
type Element struct {
	Ranges  []Range
	Data    []Range
	Verdict *Op
	// Except takes the element out of the wider ones before it.
	Except bool
}

// A Set is a named set or map.
type Set struct {
	Elements []Element
	// Dynamic says that packets add elements, so that it may hold more than were listed.
	Dynamic bool
	// Unreadable, if not empty, says why its elements are not known.
	Unreadable string
	// Dimensions is, for an ipset, the parts of its type: ip, net, port, mac, iface or mark.
	Dimensions []string
	IPv6       bool
	// Members names the sets of a list:set.
	Members []string
}

// Keys returns what an ipset is looked up by, or nil if too few sides are given.
func (s *Set) Keys(sides []Side) (keys []Key) {
	if len(sides) < len(s.Dimensions) {
		return nil
	}
	for i, dimension := range s.Dimensions {
		side := sides[i]
		switch dimension {
		case "port":
			keys = append(keys, Key{Field: flow.IPProto}, Key{Field: Port(side)}, Key{Field: flow.ICMPType}, Key{Field: flow.ICMPCode})
		case "mac":
			keys = append(keys, Key{Field: bySide(side, flow.EthSrc, flow.EthDst)})
		case "iface":
			keys = append(keys, Key{Input: bySide(side, InName, OutName)})
		case "mark":
			keys = append(keys, Key{Field: flow.PktMark})
		default:
			keys = append(keys, Key{Field: Address(side, s.IPv6)})
		}
	}
	return keys
}

func bySide[T any](side Side, src, dst T) T {
	if side == Dst {
		return dst
	}
	return src
}

// Address returns the field of one side's IP address.
func Address(side Side, ipv6 bool) flow.Field {
	if ipv6 {
		return bySide(side, flow.IPv6Src, flow.IPv6Dst)
	}
	return bySide(side, flow.IPSrc, flow.IPDst)
}

// Port returns the field of one side's transport port.
func Port(side Side) flow.Field { return bySide(side, flow.TCPSrc, flow.TCPDst) }

// NewRule arranges ops so that they are quick to run, and so that no more packets reach a test that
// has no sure answer than must. It may reorder them.
func NewRule(ops []Op) Rule {
	for len(ops) > 0 && ops[len(ops)-1].Verb <= Unreadable {
		ops = ops[:len(ops)-1]
	}
	tests := slices.IndexFunc(ops, func(op Op) bool { return op.Verb > Unreadable })
	if tests < 0 {
		return Rule{}
	}
	var r Rule
	r.Ops = make([]Op, 0, len(ops))
	for verb := range Unreadable + 1 {
		for i := range ops[:tests] {
			if op := &ops[i]; op.Verb == verb && !r.absorb(op) {
				r.Ops = append(r.Ops, *op)
			}
		}
	}
	r.Ops = slices.Clone(append(r.Ops, ops[tests:]...))
	return r
}

// absorb adds a test to the rule's Match, if it only fixes some bits of the header.
func (r *Rule) absorb(op *Op) bool {
	if op.Verb != Test || op.Not || len(op.Keys) != 1 || len(op.Elements) != 1 || op.Keys[0].Input != Header {
		return false
	}
	key := &op.Keys[0]
	if key.Field == flow.TCPFlags || key.Field == flow.CTMark || key.Field == flow.CTZone { // these depend on the connection
		return false
	}
	var buffer [2]Cube
	cubes := op.Elements[0].Ranges[0].AppendCubes(buffer[:0], key)
	if _, taken := r.Match.Get(key.Field); len(cubes) != 1 || !taken.IsZero() {
		return false
	}
	r.Match.Set(key.Field, cubes[0].Value, cubes[0].Mask)
	return true
}

// Turn returns the priority at which the kernel runs a chain.
func (c *Chain) Turn() int {
	switch {
	case !c.NAT:
		return c.Priority
	case c.Hook == Prerouting || c.Hook == Output:
		return PriorityDNAT
	}
	return PrioritySNAT
}
