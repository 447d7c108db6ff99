// Package ovnlab runs OVN's real control plane on private copies of a cloud's databases: ovn-northd,
// and for each chassis an ovn-controller with an Open vSwitch of its own. The ports are dummies, so
// it shows which flows a cloud would have, and carries no VM's packets.
package ovnlab
