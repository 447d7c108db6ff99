package model

import (
	"net/netip"

	"github.com/med/med/internal/classifier"
	"github.com/med/med/internal/flow"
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
	Miss       [256]flow.Miss
	TLVs       []flow.TLVMapping
	Addresses  []netip.Addr // of its machine, where tunnels to it end
	TableNames map[uint8]string
	PortNames  map[uint32]string // names that rules use for ports that were never listed
	// GroupsUnknown says that flows were dumped without groups, so a group not held may exist.
	GroupsUnknown bool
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
	Origin  Origin
	// Uncertain says why the rule may be gone. It is empty for a rule that surely stands.
	Uncertain string
}

// A Group is a group that a switch holds.
type Group struct {
	flow.Group
	Origin Origin
}
