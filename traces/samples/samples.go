// Package samples holds small recordings of real incidents on Open vSwitch, to try MED on.
package samples

import "embed"

// Files holds three recordings. The first two are of an os-ken controller's OpenFlow 1.3 channel.
//
//   - outage.med is a trace of a fat tree with 20 switches, 16 hosts and 30,000 rules. A bad update
//     makes a loop, then a link dies, then a rule expires.
//   - reroute.pcap is a capture of three switches. A path moves three times without harm, but only
//     the third time was that safe in every order.
//   - cloud.med is a trace of an OVN cloud with three chassis and seven VMs, and of its databases.
//     An ACL that drops too much cuts the web servers off from their database.
//
//go:embed cloud.med outage.med reroute.pcap
var Files embed.FS
