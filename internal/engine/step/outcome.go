package step

import (
	"strconv"
	"strings"

	"github.com/med/med/internal/state/model"
)

// An Outcome is how a path ends.
type Outcome uint8

// The outcomes.
const (
	Onward Outcome = iota // the path goes on
	Delivered
	Dropped
	Blackhole
	Loop
	Controller
	Unknown
)

func (o Outcome) String() string {
	return [...]string{"onward", "delivered", "dropped", "blackhole", "loop", "controller", "unknown"}[o]
}

// A Why is one of the ways for a path to end.
type Why uint8

// The ways to end.
const (
	GoesOn Why = iota
	EdgePort
	LocalPort
	OwnAddress
	TunnelEdge
	WrongHost
	DropRule
	DefaultDrop
	DropRoute
	NotForwarded
	TableMiss
	DeadPort
	DeadIngress
	MissingPort
	MissingIngress
	Hairpin
	NoBucket
	NoOutput
	MissingGroup
	NoRoute
	NoNeighbour
	NoTunnel
	UnheldRemote
	NoRemote
	Expired
	Exhausted
	CameBack
	SentToController
	MissToController
	NotModelled
	NotDumped
	NotSeen
	TooComplex
	Filtered
	NotForwarding
	WrongMAC
	Enslaved
	TooBig
	Underlay
	NoFarEnd
	NoPeer
)

// In a reason, {port} and {number} stand for End.Number, and {name} for End.Name.
var endings = [...]struct {
	outcome Outcome
	reason  string
}{
	EdgePort:         {Delivered, "left by edge port {port}"},
	LocalPort:        {Delivered, "left by the LOCAL port"},
	OwnAddress:       {Delivered, "reached the router's own address"},
	TunnelEdge:       {Delivered, "stopped at tunnel port {port}: {name} is not a machine of this source"},
	WrongHost:        {Delivered, "left by edge port {port}, where the host that it is for is not"},
	DropRule:         {Dropped, "dropped by a rule in table {number}"},
	DefaultDrop:      {Dropped, "dropped by the priority-0 rule of table {number}"},
	DropRoute:        {Dropped, "dropped by {name}"},
	NotForwarded:     {Dropped, "not forwarded: {name}"},
	TableMiss:        {Blackhole, "no rule matches in table {number}"},
	DeadPort:         {Blackhole, "output port {port} is down"},
	DeadIngress:      {Blackhole, "input port {port} is down"},
	MissingPort:      {Blackhole, "output port {port} does not exist"},
	MissingIngress:   {Blackhole, "input port {port} does not exist"},
	Hairpin:          {Blackhole, "output to the input port {port}"},
	NoBucket:         {Blackhole, "{name} has no live member"},
	NoOutput:         {Blackhole, "no bucket of group {number} outputs"},
	MissingGroup:     {Blackhole, "group {number} does not exist"},
	NoRoute:          {Blackhole, "no route"},
	NoNeighbour:      {Blackhole, "no neighbour on {port} has the next hop {name}"},
	UnheldRemote:     {Blackhole, "tunnel port {port} leads to {name} announces and does not have"},
	NoTunnel:         {Blackhole, "no tunnel port at {name} takes what port {port} sends"},
	NoRemote:         {Blackhole, "tunnel port {port} was given no other machine in tun_dst"},
	Expired:          {Blackhole, "the TTL expired"},
	Exhausted:        {Blackhole, "over Open vSwitch's limit of {name}"},
	CameBack:         {Loop, "came back to {name} with the same header"},
	SentToController: {Controller, "sent to the controller"},
	MissToController: {Controller, "no rule matches in table {number}, which asks the controller"},
	NotModelled:      {Unknown, "the model cannot follow {name}"},
	NotDumped:        {Unknown, "{name}"},
	NotSeen:          {Unknown, "the node is not in the source at this time"},
	TooComplex:       {Unknown, "over MED's limit of {name}"},
	Filtered:         {Dropped, "dropped by {name}"},
	NotForwarding:    {Blackhole, "the node does not forward: {name} is 0"},
	WrongMAC:         {Blackhole, "a permanent neighbour entry on {port} says that {name}, which is not its MAC address"},
	Enslaved:         {Blackhole, "routed by {port}, a port of {name}: answers to its ARP requests go to the bridge"},
	TooBig:           {Blackhole, "too large to leave by {port}: {name}"},
	Underlay:         {Blackhole, "the underlay loses the packets of tunnel {port}: {name}"},
	NoFarEnd:         {Blackhole, "tunnel {port} has no far end for the frame's MAC address"},
	NoPeer:           {Blackhole, "patch port {port} leads nowhere: {name}"},
}

// An End is how and why a path ends at a node. The zero End is a path that goes on.
type End struct {
	Why Why
	// Excused marks a loss that says nothing of the network's health, such as that of a packet
	// whose destination lies behind the edge port that it came in by.
	Excused bool
	// ToGateway marks a packet that a router hands to a gateway at an edge port.
	ToGateway bool
	Number    uint32 // a port, table or group
	Name      string
}

// The Name of a packet that is sent to the controller says what that is asked for, where the action tells.
const (
	// Paused packets are sent back to go on where they were.
	Paused = "paused"
	// ForAgent packets bear userdata for an agent such as ovn-controller, which makes an ARP request,
	// a reset or an error of them. It does not forward them.
	ForAgent = "for an agent"
)

// Request returns the end of a packet that a controller action sends.
func Request(pause, userdata bool) End {
	switch {
	case pause:
		return End{Why: SentToController, Name: Paused}
	case userdata:
		return End{Why: SentToController, Name: ForAgent}
	}
	return End{Why: SentToController}
}

// Outcome returns the kind of ending.
func (e End) Outcome() Outcome { return endings[e.Why].outcome }

// Arrives reports whether the packet got where it was meant to.
func (e End) Arrives() bool { return e.Outcome() == Delivered && e.Why != WrongHost }

// Lost reports whether this copy of the packet is lost.
func (e End) Lost() bool { return !e.Excused && (e.Outcome() == Blackhole || e.Why == WrongHost) }

// Reason says in words why the path ends at node.
func (e End) Reason(node *model.Node) string {
	reason := endings[e.Why].reason
	if e.Why == TunnelEdge && e.Name == "" {
		reason = "left by tunnel {port}, whose far ends were not dumped"
	}
	reason = strings.Replace(reason, "{port}", node.PortID(e.Number), 1)
	reason = strings.Replace(reason, "{number}", strconv.FormatUint(uint64(e.Number), 10), 1)
	return strings.Replace(reason, "{name}", e.Name, 1)
}

// Assumed is something that the model takes for granted in place of answering Unknown.
type Assumed uint8

// What may be assumed.
const (
	ConnectionState Assumed = iota
	NoTranslation
	TranslationRange
	NothingLearnt
	LearnIgnored
	MeterPasses
	RuleInDoubt
	TunnelLeaves
	NoFirewall
	BridgeFloods
	NeighbourUnknown
	NextHopIsPeer
	HashUnknown
	DropIsWhole
	NoSysctls
	FirewallState
	NoBridgeVLANs
	NoTunnelEnds
	FailsOpen
	AsksOnMiss
	InBandNextHop
	OneTag
	PushIsPush
	RetagIsRetag
	NativeVLAN
	PortListens
	ShaperPasses
	PatchLeaves
)

// An Assumption is something assumed at a node.
type Assumption struct {
	What   Assumed
	Node   *model.Node
	Detail string
}

func (a Assumed) String() string {
	return [...]string{
		ConnectionState:  "every ct action gives the packet the same connection state",
		NoTranslation:    "ct(nat) without an address is taken to translate nothing",
		TranslationRange: "NAT to a range is taken to use its first address and port",
		NothingLearnt:    "NORMAL is taken to have learnt nothing, so it floods within the VLAN",
		LearnIgnored:     "learn actions are passed over; only the rules in the source count",
		MeterPasses:      "meters are taken to pass every packet",
		RuleInDoubt:      "a rule may be gone, which cannot be known, so both cases are followed",
		TunnelLeaves:     "packets are followed no further than a tunnel to a machine that is not in the source",
		NoFirewall:       "firewalls were not in the source, and are taken to pass everything; add the output of iptables-save or nft list ruleset",
		BridgeFloods:     "a Linux bridge is taken to have learnt nothing",
		NeighbourUnknown: "a next hop's MAC address is unknown and is taken to be 00:00:00:00:00:00",
		NextHopIsPeer:    "a gateway that no dump shows an owner of is taken to be the link's peer",
		DropIsWhole:      "a flow that was dumped as a drop is one, although OpenFlow 1.0 prints so the actions that it lacks; dump with -O OpenFlow15 to be sure",
		HashUnknown:      "the hash that picks among paths is not known, so each is a possible choice",
		NoSysctls:        "sysctls were not in the source, so a router is taken to forward, with no rp_filter; add the output of sysctl -a",
		FirewallState:    "a firewall rule goes by state that no dump holds, so both of its answers are followed",
		NoBridgeVLANs:    "a bridge filters VLANs that were not in the source, and is taken to pass all; add the output of bridge vlan",
		NoTunnelEnds:     "packets are followed no further than a tunnel whose far ends were not in the source; add the output of bridge fdb",
		FailsOpen:        "a standalone bridge that has no connection to its controller is taken to have failed open, so that NORMAL switches every packet",
		AsksOnMiss:       "the source lacks the connected controller's OpenFlow version; a table miss is taken to go to it, as before 1.3, though later versions drop it",
		InBandNextHop:    "in-band control is taken to need no gateway, whose ARP would go to NORMAL too; add the output of ovs-appctl bridge/dump-flows",
		OneTag:           "vlan-limit was not in the source and is taken to be 1, so rules see nothing behind a second VLAN tag",
		PushIsPush:       "a dumped push_vlan adds a second tag, although OpenFlow 1.1 and later print mod_vlan_vid so too; add the output of ovs-appctl bridge/dump-flows",
		RetagIsRetag:     "a dumped mod_vlan_vid changes the tag, although OpenFlow 1.0 prints so a push_vlan too; dump with -O OpenFlow15 to be sure",
		NativeVLAN:       "a port with both a tag and trunks is taken to be native-tagged or native-untagged; add the output of ovs-vsctl list Port",
		PortListens:      "a port without STP_FORWARD, where others have it, is taken to be blocked; add the output of ovs-vsctl list Port",
		ShaperPasses:     "QoS and ingress policing are taken to pass every packet",
		PatchLeaves:      "packets are followed no further than a patch port whose peer is not in the source",
	}[a]
}
