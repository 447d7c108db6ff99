package model

import (
	"net/netip"
	"time"

	"github.com/med/med/internal/packet/classifier"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/store/payload"
)

// A Switch is the OpenFlow state of a node.
type Switch struct {
	DatapathID uint64
	Tables     [256]*Table // nil until a table is used
	Groups     map[uint32]*Group
	Meters     map[uint32]*flow.Meter
	Config     *SwitchConfig // never nil
}

// SwitchConfig is the state of a switch that seldom changes.
type SwitchConfig struct {
	Miss      [256]flow.Miss
	TLVs      []flow.TLVMapping
	Addresses []netip.Addr // of its machine, where tunnels to it end
	// Unheld are those of Addresses that the machine only announces, and does not have.
	Unheld     []netip.Addr
	TableNames map[uint8]string
	PortNames  map[uint32]string // names that rules use for ports that were never listed
	// GroupsUnknown says that flows were dumped without groups, so a group not held may exist.
	GroupsUnknown bool
	// MetersUnknown says the same of meters.
	MetersUnknown bool
	// Partial, if not empty, says why flows may be missing from the tables that Incomplete marks.
	Partial    string
	Incomplete [256]bool
	// OpenFlow10 says that the flows were dumped in OpenFlow 1.0, which hides the actions that it lacks.
	OpenFlow10 bool
	// FailMode is "secure" or "standalone", where that is known.
	FailMode string
	// Bridge is zero where Open vSwitch's database was not read, as Described then says.
	Bridge    payload.Bridge
	Described bool
	// Inspected says that the hidden flows were seen, and the others as the switch holds them.
	Inspected bool
	// InBand has the packets that go to NORMAL before table 0 is asked.
	InBand []flow.Match
	// FailedOpen says that all others do too.
	FailedOpen bool
	// MayAskOnMiss says that a controller is connected whose OpenFlow version is not known.
	MayAskOnMiss bool
	// Fragments is how they are handled, as in payload.SwitchDump. It is empty for normal.
	Fragments string
}

// A Table is a flow table.
type Table struct {
	Rules classifier.Index[*Rule]
	// InPortRules counts the rules that match on the input port.
	InPortRules int
}

// A Rule is a flow that a switch holds.
type Rule struct {
	flow.Rule
	// Program is equal for two rules of a network exactly when their actions are.
	Program uint32
	// Older says that the switch may have held the rule since before Origin, which only modified
	// or reported it.
	Older  bool
	Origin Origin
	Expiry *Expiry // nil for a rule without timeouts
	// Uncertain says why the rule may be gone. It is empty for a rule that surely stands.
	Uncertain string
}

// An Expiry says when a rule's timeouts act. A zero time is never.
type Expiry struct {
	Doubt  time.Time // from then on the rule may be gone
	Hard   time.Time // from then on it is gone
	Origin Origin    // what set the timeouts
}

// A Group is a group that a switch holds.
type Group struct {
	flow.Group
	Origin Origin
}
