package vswitch

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/store/payload"
)

// keptOptions are those that say where a port leads. Others may be secret, as IPsec's psk is.
var keptOptions = []string{"peer", "remote_ip", "local_ip", "key", "in_key", "out_key", "dst_port", "exts", "packet_type", "tos", "ttl"}

// Interfaces describes each interface of a bridge.
func (db *Database) Interfaces(b *Bridge) []payload.Interface {
	all := []payload.Interface{}
	for _, p := range b.Ports {
		for _, row := range p.Interfaces {
			i := describe(p, row)
			if i.STP = spanningTree(b, p); i.Type == "patch" {
				i.NoPeer = db.whyNoPeer(b, row)
			}
			if len(p.Interfaces) > 1 {
				describeMember(&i, p, row)
			}
			describeLiveness(&i, p, row)
			describeMirrors(&i, b, p)
			all = append(all, i)
		}
	}
	return all
}

func describe(p *Port, row Row) payload.Interface {
	ids := row.Pairs("external_ids")
	i := payload.Interface{
		Name: row.Text("name"), Type: strings.ToLower(row.Text("type")), Options: row.Pairs("options"), VLANMode: p.Text("vlan_mode"),
		IfaceID: ids["iface-id"], AttachedMAC: cmp.Or(ids["attached-mac"], ids["attached_mac"]), // ovn-kubernetes writes the second
		Protected: p.is("protected"), PriorityTags: slices.Contains([]string{"true", "if-nonzero", "always"}, p.other("priority-tags")),
	}
	maps.DeleteFunc(i.Options, func(key, _ string) bool { return !slices.Contains(keptOptions, key) })
	if tag, ok := p.Number("tag"); ok {
		i.Tag = &tag
	}
	for _, word := range p.Row["trunks"] {
		if vlan, err := strconv.ParseUint(word, 10, 12); err == nil {
			i.Trunks = append(i.Trunks, uint16(vlan))
		}
	}
	// Only the native modes use both, and "ovs-vsctl show" does not tell them apart.
	i.Native = !p.has("vlan_mode") && i.Tag != nil && i.Trunks != nil
	if number, ok := row.Number("ofport"); ok && len(i.Name) > flow.MaxPortName {
		i.Number = flow.WidenPort(number)
	}
	return i
}

func spanningTree(b *Bridge, p *Port) string {
	if !b.runsSpanningTree() || !p.has("status") || !p.has("rstp_status") {
		return ""
	}
	switch strings.ToLower(cmp.Or(p.Pairs("rstp_status")["rstp_port_state"], p.Pairs("status")["stp_state"])) {
	case "":
		return "off"
	case "forwarding":
		return "forwarding"
	}
	return "blocking"
}

func (p *Port) speaksLACP() bool { return p.Text("lacp") == "active" || p.Text("lacp") == "passive" }

// fellBack reports whether a bond has given up on LACP, and works as active-backup.
func (p *Port) fellBack() bool {
	return p.speaksLACP() && p.other("lacp-fallback-ab") == "true" &&
		!slices.ContainsFunc(p.Interfaces, func(i Row) bool { return i.is("lacp_current") })
}

func describeMember(i *payload.Interface, p *Port, row Row) {
	if i.Bond = p.Text("name"); !p.has("bond_mode") {
		return
	}
	i.BondMode, i.Negotiated = cmp.Or(p.Text("bond_mode"), "active-backup"), p.speaksLACP()
	if p.fellBack() {
		i.BondMode, i.Negotiated = "active-backup", false
	}
	i.AllActive = p.other("all-members-active") == "true"
	active := func(member Row) bool { return member.Text("mac_in_use") == cmp.Or(p.Text("bond_active_slave"), "none") }
	i.Backup = !active(row) && slices.ContainsFunc(p.Interfaces, active)
}

func describeLiveness(i *payload.Interface, p *Port, row Row) {
	bfd := row.Pairs("bfd_status")
	for protocol, spoken := range map[string]bool{
		"bfd": row.Pairs("bfd")["enable"] == "true" || !row.has("bfd") && bfd != nil, "lacp": p.speaksLACP(),
		"cfm": row.Text("cfm_mpid") != "", "lldp": row.Pairs("lldp")["enable"] == "true",
	} {
		if spoken {
			i.Speaks = append(i.Speaks, protocol)
		}
	}
	slices.Sort(i.Speaks)
	cfmUp := row.Text("cfm_fault") == "false" && row.Text("cfm_remote_opstate") != "down"
	switch {
	case p.speaksLACP() && !p.fellBack() && row.Text("lacp_current") == "false":
		i.Fault = "LACP"
	case cfmUp || bfd["forwarding"] == "true": // where a port has both, either one keeps it live
	case bfd["forwarding"] == "false":
		i.Fault = "BFD"
	case row.Text("cfm_fault") != "":
		i.Fault = "CFM"
	}
}

func describeMirrors(i *payload.Interface, b *Bridge, p *Port) {
	id := p.Text("_uuid")
	for _, m := range b.mirrors {
		if m.Text("output_port") == "" && m.Text("output_vlan") == "" {
			continue // Open vSwitch ignores it
		}
		name := cmp.Or(m.Text("name"), "without a name")
		if m.is("select_all") || slices.Contains(m["select_src_port"], id) {
			i.MirrorIn = name
		}
		if slices.Contains(m["select_dst_port"], id) {
			i.MirrorOut = name
		}
		i.MirrorOnly = i.MirrorOnly || id != "" && m.Text("output_port") == id
	}
}

// whyNoPeer says why a patch port leads nowhere, or returns "".
func (db *Database) whyNoPeer(b *Bridge, row Row) string {
	name := row.Pairs("options")["peer"]
	switch peer := db.find(name); {
	case peer.Row == nil && (db.Whole || row.Text("error") != ""):
		return "its peer " + name + " does not exist"
	case peer.Row == nil:
		return ""
	case !strings.EqualFold(peer.Text("type"), "patch") || peer.Pairs("options")["peer"] != row.Text("name"):
		return "its peer " + name + " does not name it back"
	case cmp.Or(b.datapath(), "system") != cmp.Or(peer.bridge.datapath(), "system"):
		return "its peer " + name + " is on a bridge of another datapath type"
	}
	return ""
}

// A placed is an interface with its bridge.
type placed struct {
	Row
	bridge *Bridge
}

func (db *Database) find(name string) placed {
	if db.interfaces == nil {
		db.interfaces = map[string]placed{}
		for _, b := range db.Bridges {
			for _, p := range b.Ports {
				for _, row := range p.Interfaces {
					db.interfaces[row.Text("name")] = placed{row, b}
				}
			}
		}
	}
	return db.interfaces[name]
}

// Numbers returns the OpenFlow port number of each interface that is known to have one.
func (b *Bridge) Numbers() map[string]uint32 {
	numbers := map[string]uint32{}
	for _, p := range b.Ports {
		for _, i := range p.Interfaces {
			if number, ok := i.Number("ofport"); ok { // it is -1 or empty for a failed one
				numbers[i.Text("name")] = flow.WidenPort(number)
			}
		}
	}
	return numbers
}
