// Package ovntest runs real OVN for tests: its two databases, ovn-northd, and an ovn-controller for
// each private Open vSwitch that joins. They talk over Unix sockets, so they work across network
// namespaces, and without root.
package ovntest
