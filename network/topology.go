package network

import (
	"fmt"
	"net/netip"
	"strings"
)

// An Endpoint is a port of a node. As text it is "NODE:PORT".
type Endpoint struct {
	Node string
	// Port is the ID of a [Port].
	Port string
}

func (e Endpoint) String() string { return e.Node + ":" + e.Port }

// MarshalText writes "NODE:PORT".
func (e Endpoint) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText reads "NODE:PORT". The node's name may hold colons itself.
func (e *Endpoint) UnmarshalText(text []byte) error {
	s := string(text)
	colon := strings.LastIndexByte(s, ':')
	*e = Endpoint{strings.TrimSpace(s[:max(colon, 0)]), strings.TrimSpace(s[colon+1:])}
	if e.Node == "" || e.Port == "" {
		return fmt.Errorf("%q is not NODE:PORT, such as s1:2", s)
	}
	return nil
}

// A Link joins two ports. A port that stands in several links reaches every peer.
type Link [2]Endpoint

// A Host is an end system at an edge port. IP or MAC may be unknown, and then is zero.
type Host struct {
	Name string       `json:"name"`
	At   Endpoint     `json:"at"`
	IP   netip.Prefix `json:"ip,omitzero"`
	MAC  string       `json:"mac,omitempty"`
}

// A Topology is the wiring of a network.
type Topology struct {
	Links []Link `json:"links"`
	Hosts []Host `json:"hosts"`
}
