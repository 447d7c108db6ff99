package ovn

import (
	"cmp"
	"slices"
	"strings"
)

// nouns are what operators call the rows of each table.
var nouns = map[string]string{
	"Logical_Switch": "switch", "Logical_Switch_Port": "port", "Logical_Router": "router", "Logical_Router_Port": "router port",
	"Logical_Router_Static_Route": "route", "Logical_Router_Policy": "policy", "NAT": "NAT", "ACL": "ACL", "QoS": "QoS rule",
	"Address_Set": "address set", "Port_Group": "port group", "Load_Balancer": "load balancer", "Load_Balancer_Group": "load balancer group",
	"Gateway_Chassis": "gateway chassis", "HA_Chassis": "HA chassis", "HA_Chassis_Group": "HA chassis group", "Forwarding_Group": "forwarding group",
	"Static_MAC_Binding": "static MAC binding", "NB_Global": "OVN", "Chassis": "chassis", "Port_Binding": "port",
	"MAC_Binding": "MAC binding", "Multicast_Group": "multicast group", "Service_Monitor": "health check of",
}

// Noun returns the kind of the row, such as "port group".
func (r Row) Noun() string {
	if r.Table() != "Datapath_Binding" {
		return cmp.Or(nouns[r.Table()], r.Table())
	} else if r.Option("external_ids", "logical-router") != "" {
		return "router"
	}
	return "switch"
}

// Name returns the name that Neutron or Kubernetes gave the row, or else OVN's own.
func (r Row) Name() string {
	id := func(key string) string { return r.Option("external_ids", key) }
	own := cmp.Or(r.Text("name"), r.Text("logical_port"))
	switch r.Table() {
	case "Datapath_Binding":
		return cmp.Or(id("name2"), id("name"), r.Text("tunnel_key"))
	case "Chassis":
		if isUUID(own) {
			return cmp.Or(r.Text("hostname"), own)
		}
	case "Logical_Switch_Port", "Port_Binding":
		if pod, ok := strings.CutPrefix(own, id("namespace")+"_"); ok && id("pod") == "true" {
			return id("namespace") + "/" + pod
		}
		return cmp.Or(id("neutron:port_name"), own)
	case "Logical_Switch":
		return cmp.Or(id("neutron:network_name"), own)
	case "Logical_Router":
		return cmp.Or(id("neutron:router_name"), own)
	}
	return cmp.Or(own, r.UUID()[:min(8, len(r.UUID()))])
}

func (r Row) title() string {
	if r.Table() == "NB_Global" {
		return r.Noun()
	}
	return r.Noun() + " " + r.Name()
}

// String says what the row is, as its author would: "ACL on port group pg_db: to-lport 2000 (tcp) drop".
func (r Row) String() string {
	switch r.Table() {
	case "ACL", "QoS":
		return words(r.Noun(), r.Text("name"), "on", r.owners("Port_Group", "Logical_Switch")+":",
			r.Text("direction"), cmp.Or(r.Text("priority"), "0"), "("+r.Text("match")+")", strings.Join(r.List("action"), " "))
	case "Logical_Router_Static_Route":
		route := words("route", r.Text("ip_prefix"), "via", r.Text("nexthop"))
		if r.Text("policy") == "src-ip" {
			route += " by source"
		}
		return r.owners("Logical_Router") + ": " + route
	case "Logical_Router_Policy":
		return words(r.owners("Logical_Router")+": policy", cmp.Or(r.Text("priority"), "0"), "("+r.Text("match")+")",
			r.Text("action"), r.Text("nexthop"), strings.Join(r.List("nexthops"), ", "))
	case "NAT":
		return words(r.owners("Logical_Router")+":", r.Text("type"), r.Text("external_ip"), "for", r.Text("logical_ip"))
	case "Logical_Switch_Port":
		return r.title() + " on " + r.owners("Logical_Switch")
	case "Logical_Router_Port":
		return words(r.owners("Logical_Router")+": port", r.Name(), strings.Join(r.List("networks"), " "))
	case "MAC_Binding", "Static_MAC_Binding":
		return words(r.Noun(), "of", r.Text("logical_port")+":", r.Text("ip"), "is at", r.Text("mac"))
	case "Service_Monitor":
		return words(r.title(), r.Text("ip")+":"+r.Text("port"))
	}
	return r.title()
}

func (r Row) owners(tables ...string) string {
	var titles []string
	for _, owner := range r.holders(tables...) {
		titles = append(titles, owner.title())
	}
	return cmp.Or(brief(titles), "nothing")
}

// words joins those that are not empty.
func words(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(word string) bool { return word == "" }), " ")
}

// brief joins the first few items, and counts the rest.
func brief(items []string) string { return joinSome(items, ", ", 6) }
