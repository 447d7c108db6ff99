// Package samples holds small recordings of real incidents, and a few dumps, to try MED on.
package samples

import "embed"

// Files holds what the manual's guides use. The first two are recordings of an os-ken controller's OpenFlow 1.3 channel.
//
//   - outage.med is a trace of a fat tree with 20 switches, 16 hosts and 30,000 rules. A bad update
//     makes a loop, then a link dies, then a rule expires.
//   - reroute.pcap is a capture of three switches. A path moves three times without harm, but only
//     the third time was that safe in every order.
//   - cloud.med is a trace of an OVN cloud with three chassis and seven VMs, and of its databases.
//     An ACL that drops too much cuts the web servers off from their database.
//   - gray.med is a trace of two leaves and two spines, with one packet in ten sampled. One link
//     begins to lose a third of its flows, while every route is right.
//   - triangle.med is a trace of three switches whose controller reroutes wrongly when a link fails.
//     triangle.py is an os-ken controller with such a bug, to rehearse.
//   - dumps is the flows of three switches, and change.txt moves a path between them in an unsafe order.
//   - gateway is the dumps of a Linux router whose firewall drops replies.
//
//go:embed *.med reroute.pcap triangle.py change.txt dumps gateway
var Files embed.FS
