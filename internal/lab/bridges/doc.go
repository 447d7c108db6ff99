// Package bridges builds the switches of a plan in an Open vSwitch, and moves them from one plan to
// the next by sending only what differs.
package bridges
