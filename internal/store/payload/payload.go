// Package payload defines the JSON that events other than OpenFlow messages carry. It is part of
// the trace format: add keys, and never change what one means.
//
// A RouterDump event holds a routing.Dump, and a RouterUpdate event a list of routing.Update.
package payload

import (
	"net/netip"
	"time"

	"github.com/med/med/internal/packet/flow"
)

// Connect describes an OpenFlow connection.
type Connect struct {
	Switch     string `json:"switch,omitempty"`     // its address
	Controller string `json:"controller,omitempty"` // its address
	DatapathID string `json:"dpid,omitempty"`       // 16 hex digits
	Machine    string `json:"machine,omitempty"`
	// MidStream says that the handshake was not seen, so the switch may hold any rules.
	MidStream bool `json:"mid_stream,omitempty"`
	// Observer marks MED's own connection. It is no controller, and its end changes nothing.
	Observer bool `json:"observer,omitempty"`
	// Visit says that the other end dialled the switch and later hung up, as ovs-ofctl does. The switch
	// does not take that for the loss of its controller.
	Visit bool `json:"visit,omitempty"`
	// TableIDs says that the connection had already agreed to name tables in OpenFlow 1.0 flow-mods.
	TableIDs bool `json:"table_ids,omitempty"`
}

// Gap says what the monitor missed.
type Gap struct {
	Reason string `json:"reason"`
	Bytes  int64  `json:"bytes,omitempty"`
	// Harmless says that no update can have been among what was missed.
	Harmless bool `json:"harmless,omitempty"`
	// AtStart says that what was missed is a connection's past, from before a capture began.
	AtStart bool `json:"at_start,omitempty"`
	// Restart says that the monitor itself stopped, and every connection that it had ended with it.
	Restart bool `json:"restart,omitempty"`
	// Delayed says that the events are held up and may yet come, as a [Resumed] notice then tells.
	Delayed bool `json:"delayed,omitempty"`
	// Nodes narrows a gap that names no node to these.
	Nodes []string `json:"nodes,omitzero"`
}

// A Notice is news of the recording itself.
type Notice struct {
	What News   `json:"what"`
	Text string `json:"text"`
	// Nodes are those that it concerns, if not all.
	Nodes []string `json:"nodes,omitzero"`
}

// News is what a Notice tells of.
type News string

// The kinds of news.
const (
	Stopped News = "stopped" // a recorder ended in good order
	Resumed News = "resumed" // the events of Nodes that were delayed have all come
	Doubt   News = "doubt"   // the times or the order of events near it may be wrong
	Skipped News = "skipped" // history was dropped here, and the state after it follows
	Cut     News = "cut"     // the events before it stand for history that was dropped

	Restarted News = "restarted" // a rehearsal restarted the switches of Nodes
)

// SwitchDump is what a switch holds. A nil list was not dumped; an empty one was, and held nothing.
// Flows, groups and meters are lines of ovs-ofctl's syntax, with numbers for ports and tables.
type SwitchDump struct {
	Machine    string `json:"machine,omitempty"`
	DatapathID string `json:"dpid,omitempty"`
	// Addresses are those of the switch's machine, where tunnels to it end.
	Addresses []netip.Addr `json:"addresses,omitzero"`
	// FailMode is "secure" or "standalone", where that is known.
	FailMode   string            `json:"fail_mode,omitempty"`
	Flows      []string          `json:"flows,omitzero"`
	Groups     []string          `json:"groups,omitzero"`
	Meters     []string          `json:"meters,omitzero"`
	TLVs       []flow.TLVMapping `json:"tlvs,omitzero"`
	Ports      []flow.Port       `json:"ports,omitzero"`
	Interfaces []Interface       `json:"interfaces,omitzero"`
	// Numbers that were made up for names that no dump gave a number.
	TableNames map[uint8]string  `json:"table_names,omitzero"`
	PortNames  map[uint32]string `json:"port_names,omitzero"`
	// Partial, if not nil, says that Flows or Groups lists only some of what the switch holds.
	Partial *Partial `json:"partial,omitempty"`
	// OpenFlow10 says that Flows was dumped in OpenFlow 1.0, which leaves out the actions that it lacks.
	OpenFlow10 bool `json:"openflow10,omitempty"`
	// Bridge is what the database says of the switch as a whole, and Hidden what OpenFlow does not show.
	Bridge *Bridge `json:"bridge,omitempty"`
	Hidden *Hidden `json:"hidden,omitempty"`
	// Fragments is the handling of IP fragments as ovs-ofctl names it: normal, drop, reassemble or nx-match.
	Fragments string `json:"fragments,omitempty"`
	// Miss, if not nil, has every table that is set to continue or to drop on a miss.
	Miss map[uint8]flow.Miss `json:"miss,omitzero"`
	// Gone says that the switch no longer exists.
	Gone bool `json:"gone,omitempty"`
	// Carried is set in the dumps that open a trace which was cut.
	Carried *Carried `json:"carried,omitempty"`
}

// Partial says what a dump lacks.
type Partial struct {
	// Reason, if not empty, says why flows are missing. Only the tables in Whole then have all of theirs.
	Reason string `json:"reason,omitempty"`
	Whole  []int  `json:"whole_tables,omitzero"`
	// Groups says that groups are missing.
	Groups bool `json:"groups,omitempty"`
}

// A LogLine is something that a daemon or a monitor printed, other than an OpenFlow message.
type LogLine struct {
	Text string `json:"text"`
	// Added and Deleted are a port that came or went.
	Added   *flow.Port `json:"added,omitempty"`
	Deleted *flow.Port `json:"deleted,omitempty"`
	// Unfollowed says that forwarding changed in a way that the log does not spell out.
	Unfollowed bool `json:"unfollowed,omitempty"`
}

// Carried is what the events before a cut said of a switch, and no dump can.
type Carried struct {
	Unknown          string              `json:"unknown,omitempty"` // why it may hold other rules than Flows
	MissToController bool                `json:"miss_to_controller,omitempty"`
	Miss             map[uint8]flow.Miss `json:"miss,omitzero"`
	GroupsUnknown    bool                `json:"groups_unknown,omitempty"`
	MetersUnknown    bool                `json:"meters_unknown,omitempty"`
	SomePorts        bool                `json:"some_ports,omitempty"`   // Ports is not complete
	WorkingPorts     []uint32            `json:"working_ports,omitzero"` // those that say they are down, and are not
	Controlled       bool                `json:"controlled,omitempty"`   // a connection to it was seen
	Orphaned         time.Time           `json:"orphaned,omitzero"`      // when its last connection ended
	Rules            map[int]CarriedRule `json:"rules,omitzero"`         // by their place in Flows
}

// A CarriedRule says when a rule comes into doubt and when it is gone, or why it is in doubt already.
type CarriedRule struct {
	Doubt     time.Time `json:"doubt,omitzero"`
	Hard      time.Time `json:"hard,omitzero"`
	Uncertain string    `json:"uncertain,omitempty"`
}

// An Interface is what Open vSwitch's database adds to the port of the same name.
type Interface struct {
	Name string `json:"name"`
	// Type is as in the database: patch, internal, geneve, vxlan, gre and so on.
	Type string `json:"type,omitempty"`
	// Options are as in the database: peer, remote_ip, local_ip, key, in_key, out_key, dst_port.
	Options  map[string]string `json:"options,omitzero"`
	Bond     string            `json:"bond,omitempty"` // its bond, if its port has several interfaces
	Tag      *uint16           `json:"tag,omitempty"`
	Trunks   []uint16          `json:"trunks,omitzero"`
	VLANMode string            `json:"vlan_mode,omitempty"`
	// Number is the port's, where OpenFlow cuts the name short and so may give several ports the same.
	Number uint32 `json:"number,omitempty"`
	// IfaceID and AttachedMAC are its external_ids of those names: the logical port and the MAC
	// address of the VM or pod behind it.
	IfaceID     string `json:"iface_id,omitempty"`
	AttachedMAC string `json:"attached_mac,omitempty"`
	// Works is evidence that the port is up whatever it reports, as a port does that was moved
	// into another namespace.
	Works bool `json:"works,omitempty"`

	// Native says that VLANMode was not seen, and must be native-tagged or native-untagged.
	Native bool `json:"native,omitempty"`
	// NoFlood stands for the port's configuration bit where OpenFlow, after 1.0, does not report that.
	NoFlood bool `json:"no_flood,omitempty"`
	// Fault names the protocol that has found the link unusable: BFD, CFM or LACP.
	Fault string `json:"fault,omitempty"`
	// Speaks lists the protocols whose frames the switch itself takes at this port: bfd, cfm, lacp, lldp.
	Speaks []string `json:"speaks,omitzero"`
	// STP is "forwarding", "blocking" or "off" on a bridge that runs a spanning tree, where that is known.
	STP string `json:"stp,omitempty"`
	// BondMode is as in the database, where that is known. Backup marks all but the bond's active member.
	BondMode string `json:"bond_mode,omitempty"`
	Backup   bool   `json:"backup,omitempty"`
	// Negotiated says that the bond relies on LACP. AllActive says that its backups take multicast.
	Negotiated bool `json:"negotiated,omitempty"`
	AllActive  bool `json:"all_active,omitempty"`
	// NoPeer, if not empty, says why a patch port leads nowhere.
	NoPeer       string `json:"no_peer,omitempty"`
	Protected    bool   `json:"protected,omitempty"`
	PriorityTags bool   `json:"priority_tags,omitempty"`
	// MirrorIn and MirrorOut name a mirror that copies what comes in or leaves by the port, and
	// MirrorOnly says that the port is reserved for such copies.
	MirrorIn   string `json:"mirror_in,omitempty"`
	MirrorOut  string `json:"mirror_out,omitempty"`
	MirrorOnly bool   `json:"mirror_only,omitempty"`
}
