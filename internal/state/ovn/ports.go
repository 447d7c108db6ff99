package ovn

import (
	"iter"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// A Port is a logical port that a VM or a pod plugs into.
type Port struct {
	// ID is the port's own name, which an interface has as its iface-id.
	ID string
	// Name is the one that people use. No two ports of a view share one.
	Name            string
	Binding, Switch Row
	// Chassis is where the port is bound, and Requested where it is meant to be. Each may be none.
	Chassis, Requested Row
	// Additional are the further chassis that it is bound to during a live migration.
	Additional []Row
	MAC        [6]byte
	// Addresses have the length of their subnets, where a router or Neutron gives that.
	Addresses []netip.Prefix
}

// Ports returns the ports for VMs and pods, by ID.
func (v View) Ports() map[string]*Port {
	ports, uses, subnets := map[string]*Port{}, map[string]int{}, map[string][]netip.Prefix{}
	for b, peer := range v.Bindings() {
		_, routed := parseAddresses(peer.Text("mac"))
		subnets[b.Text("datapath")] = append(subnets[b.Text("datapath")], routed...)
	}
	for b := range v.rows("Port_Binding") {
		if b.Text("type") != "" {
			continue
		}
		p := &Port{
			ID: b.Text("logical_port"), Name: b.Name(), Binding: b, Switch: b.ref("datapath"),
			Chassis: b.ref("chassis"), Requested: b.ref("requested_chassis"), Additional: b.refs("additional_chassis"),
		}
		_, declared := parseAddresses(b.Option("external_ids", "neutron:cidrs"))
		for _, text := range b.List("mac") {
			if mac, prefixes := parseAddresses(text); mac != [6]byte{} && p.MAC == [6]byte{} {
				p.MAC = mac
				for _, prefix := range prefixes {
					p.Addresses = append(p.Addresses, onSubnet(prefix, slices.Concat(subnets[b.Text("datapath")], declared)))
				}
			}
		}
		ports[p.ID] = p
		uses[p.Name]++
	}
	for _, p := range ports {
		if uses[p.Name] > 1 && p.Name != p.ID { // Neutron lets ports share a name
			p.Name += "-" + p.ID[:min(8, len(p.ID))]
		}
	}
	return ports
}

// onSubnet gives an address the length of the first subnet that holds it.
func onSubnet(own netip.Prefix, subnets []netip.Prefix) netip.Prefix {
	if i := slices.IndexFunc(subnets, func(p netip.Prefix) bool { return p.Contains(own.Addr()) }); i >= 0 {
		return netip.PrefixFrom(own.Addr(), subnets[i].Bits())
	}
	return own
}

// parseAddresses reads "MAC IP IP/LENGTH ...", and passes over other words, such as "unknown".
func parseAddresses(text string) (mac [6]byte, prefixes []netip.Prefix) {
	for word := range strings.FieldsSeq(text) {
		if hardware, err := net.ParseMAC(word); err == nil && len(hardware) == len(mac) {
			mac = [6]byte(hardware)
		} else if addr, err := netip.ParseAddr(word); err == nil {
			prefixes = append(prefixes, netip.PrefixFrom(addr, addr.BitLen()))
		} else if prefix, err := netip.ParsePrefix(word); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return mac, prefixes
}

func (v View) binding(port string) Row { return v.find(south, "Port_Binding", "logical_port", port) }

// ChangedPorts reports whether the last commit touched a port's binding.
func (v View) ChangedPorts() bool {
	return v.at > 0 && slices.ContainsFunc(v.Commit().touched, func(r *record) bool { return r.name == "Port_Binding" })
}

// Chassis returns the chassis of a machine, by its name or else by an address where its tunnels end.
func (v View) Chassis(machine string, addresses []netip.Addr) Row {
	for _, column := range []string{"name", "hostname"} {
		if row := v.find(south, "Chassis", column, machine); row.Exists() {
			return row
		}
	}
	short := func(name string) string { return strings.Split(name, ".")[0] }
	var byName Row
	for row := range v.rows("Chassis") {
		if slices.ContainsFunc(addresses, row.endsTunnelsAt) {
			return row
		} else if machine != "" && short(row.Text("hostname")) == short(machine) {
			byName = row
		}
	}
	return byName
}

// Encaps returns the kinds and addresses of the tunnels that end at a chassis.
func (r Row) Encaps() []Row { return r.refs("encaps") }

func (r Row) endsTunnelsAt(addr netip.Addr) bool {
	return slices.ContainsFunc(r.Encaps(), func(encap Row) bool { return encap.Text("ip") == addr.String() })
}

// Datapaths returns the logical switches and routers.
func (v View) Datapaths() []Row { return slices.Collect(v.rows("Datapath_Binding")) }

// Bindings yields each port's binding, with that of the port which it is linked to, if it has one.
func (v View) Bindings() iter.Seq2[Row, Row] {
	return func(yield func(Row, Row) bool) {
		for b := range v.rows("Port_Binding") {
			if !yield(b, v.binding(b.Option("options", "peer"))) {
				return
			}
		}
	}
}

// MakesPort reports whether a switch's port is, by its name, a tunnel or a patch port that
// ovn-controller adds and removes. OpenFlow cuts a name at 15 bytes.
func MakesPort(name string) bool {
	tunnel := strings.HasPrefix(name, "ovn-") && !strings.HasPrefix(name, "ovn-k8s-")
	return tunnel || strings.HasPrefix(name, "patch-") && (strings.Contains(name, "-to-") || len(name) >= 15)
}
