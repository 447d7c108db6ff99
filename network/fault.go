package network

import (
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// A Fault impairs a share of the flows that cross some interfaces of a node. It is also what a
// fault event of a trace holds: each such event carries the whole fault.
type Fault struct {
	// ID is the same in all the events of one fault.
	ID    string     `json:"id"`
	State FaultState `json:"state,omitempty"`
	// Reason says why the fault ended.
	Reason string `json:"reason,omitempty"`
	// For is the longest that the fault lasts from this event on. If no event tells of the end, as
	// after a power cut, this is all that is known of it.
	For Duration `json:"for"`

	Node string `json:"node,omitempty"`
	// Interfaces are a router's interface names, or a switch's ports.
	Interfaces []string  `json:"interfaces"`
	Direction  Direction `json:"direction"`

	// Share is the part of the flows that is hit, above 0 and up to 1. A larger share under the
	// same Seed hits the same flows and more.
	Share float64 `json:"share"`
	Seed  uint32  `json:"seed"`
	// Symmetric hits a flow exactly when it hits the flow's reverse.
	Symmetric bool `json:"symmetric,omitempty"`
	Aim       Aim  `json:"aim,omitzero"`
	// Spared traffic is never hit, whatever the aim.
	Spared []Service `json:"spared,omitempty"`

	Impairment Impairment `json:"impairment"`
}

// A FaultState says what happened to a fault at an event.
type FaultState string

// The states of a fault.
const (
	FaultBegun   FaultState = "begun"
	FaultChanged FaultState = "changed"
	FaultEnded   FaultState = "ended"
)

// A Direction is a way across an interface, as its node sees it.
type Direction string

// The directions.
const (
	In   Direction = "in"
	Out  Direction = "out"
	Both Direction = "both"
)

// Includes reports whether d covers way, which is In or Out.
func (d Direction) Includes(way Direction) bool { return d == way || d == Both }

// An Aim narrows a fault. A flow must match every list that is not empty, by any of its entries.
type Aim struct {
	From []netip.Prefix `json:"from,omitempty"`
	To   []netip.Prefix `json:"to,omitempty"`
	// Addresses match either end of a flow.
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	// Ports match either end of a TCP, UDP or SCTP flow.
	Ports     []PortRange `json:"ports,omitempty"`
	Protocols []Protocol  `json:"protocols,omitempty"`
}

// A PortRange is the transport ports from First to Last, both included.
type PortRange struct {
	First uint16 `json:"first"`
	Last  uint16 `json:"last"`
}

// A Service is the traffic to and from a transport port, at one address or, if that is zero, at any.
type Service struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address,omitzero"`
	Port    uint16     `json:"port"`
}

// An Impairment is what happens to the packets of a flow that is hit. Chances run from 0 to 1.
type Impairment struct {
	Loss float64 `json:"loss,omitempty"`
	// Burst is the mean number of packets that are lost in a row. Zero makes losses independent.
	Burst  float64  `json:"burst,omitempty"`
	Delay  Duration `json:"delay,omitempty"`
	Jitter Duration `json:"jitter,omitempty"`
	// Distribution is "uniform" (the default), where Jitter is the greatest deviation, or "normal",
	// "pareto" or "paretonormal", where it is the standard deviation.
	Distribution string  `json:"distribution,omitempty"`
	Corrupt      float64 `json:"corrupt,omitempty"`
	Duplicate    float64 `json:"duplicate,omitempty"`
	// Reorder is the chance that a packet skips the Delay, and so overtakes others.
	Reorder float64 `json:"reorder,omitempty"`
	// Rate is in bits a second, for all the flows that are hit on one interface in one direction.
	Rate uint64 `json:"rate,omitempty"`
	// RefuseNew drops the packets that open TCP connections.
	RefuseNew bool `json:"refuse_new,omitempty"`
	// Down takes the interfaces down, which only a lab allows. With Flap they are down for the first half of
	// each such period. Loss is then the share of the time that they are down.
	Down bool     `json:"down,omitempty"`
	Flap Duration `json:"flap,omitempty"`
	// DNS makes this a fault on DNS queries alone. It goes with no other impairment.
	DNS DNSFault `json:"dns,omitzero"`
}

// A DNSFault blocks queries, or delays them, answers them itself, or both.
type DNSFault struct {
	// Names are the domains affected, with all below them. Empty means every name.
	Names    []string     `json:"names,omitempty"`
	Block    bool         `json:"block,omitempty"`
	Delay    Duration     `json:"delay,omitempty"`
	Redirect []netip.Addr `json:"redirect,omitempty"`
}

// IsZero reports whether d leaves queries alone.
func (d DNSFault) IsZero() bool { return !d.Block && d.Delay == 0 && len(d.Redirect) == 0 }

// Covers reports whether a name is among those affected.
func (d DNSFault) Covers(name string) bool {
	dotted := func(name string) string { return "." + strings.ToLower(strings.TrimSuffix(name, ".")) }
	return anyOf(d.Names, func(domain string) bool { return strings.HasSuffix(dotted(name), dotted(domain)) })
}

// A Duration is a time.Duration whose JSON is text, such as "1m30s".
type Duration time.Duration

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText writes what String does.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads what time.ParseDuration does.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("%q is not a duration, such as 100ms or 30s", text)
	}
	*d = Duration(parsed)
	return nil
}
