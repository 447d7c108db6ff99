package model

import "slices"

// daemonProtocols mark the routes of routing daemons, by name or, where a machine has none, by number.
var daemonProtocols = []string{
	"zebra", "11", "bird", "12", "babel", "42", "bgp", "186", "isis", "187", "ospf", "188", "rip", "189", "ripng", "190",
	"nhrp", "191", "eigrp", "192", "pbr", "195", "196", "openfabric", "197",
}

// OfDaemon reports whether a routing daemon has installed the route, and so would replace it when the
// network changes. FRR marks its static routes 196, which its own table of names calls "static".
func (r *Route) OfDaemon() bool {
	const metricOfFRR = 20
	return slices.Contains(daemonProtocols, r.Protocol) || r.Protocol == "static" && r.Metric == metricOfFRR
}
