// Package ofctl reads and prints the syntax of ovs-ofctl, and the PACKET syntax of ovs-appctl
// ofproto/trace.
//
// The Parse functions read one item, and the Read functions a whole dump. The Format functions print
// with numbers for ports and tables; what they print parses back to the same value, and ovs-ofctl
// reads it as the same flow. Fields and actions that Open vSwitch has and package flow lacks are kept
// as opaque items. An unknown name is an error.
package ofctl
