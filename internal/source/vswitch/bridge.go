package vswitch

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/store/payload"
)

// FailMode returns "secure" or "standalone".
func (b *Bridge) FailMode() string { return cmp.Or(strings.ToLower(b.Text("fail_mode")), "standalone") }

// datapath returns the datapath type. Older releases of ovs-vsctl do not show it.
func (b *Bridge) datapath() string {
	if b.has("datapath_type") {
		return cmp.Or(b.Text("datapath_type"), "system")
	}
	return ""
}

func (b *Bridge) runsSpanningTree() bool { return b.is("stp_enable") || b.is("rstp_enable") }

// Settings returns those that bear on all of a bridge's ports. localMAC, if not empty, is that of its LOCAL port.
func (db *Database) Settings(b *Bridge, localMAC string) *payload.Bridge {
	s := &payload.Bridge{
		Datapath: b.datapath(), Versions: versions(b.Row["protocols"]), SpanningTree: b.runsSpanningTree(),
		ShowsMisses: b.allows("OpenFlow12"), ShowsNoFlood: b.allows("OpenFlow10"),
		ForwardBPDU: b.other("forward-bpdu") == "true", Snooping: b.is("mcast_snooping_enable"),
	}
	for _, c := range b.Controllers {
		// A target such as ptcp:6653 only listens, and does not count for failing open.
		if cmp.Or(c.Text("type"), "primary") == "primary" && !strings.HasPrefix(c.Text("target"), "p") {
			s.Controlled, s.Connected = true, s.Connected || c.is("is_connected")
		}
	}
	if limit := db.Root.other("vlan-limit"); limit == "1" || limit == "" && db.Root.has("other_config") {
		s.VLANLimit = 1
	} else if limit != "" {
		s.VLANLimit = 2 // 0 is no limit, and 2 is all that Open vSwitch has room for
	}
	for _, p := range b.Ports {
		s.Shaped = s.Shaped || p.Text("qos") != ""
		for _, i := range p.Interfaces {
			s.Shaped = s.Shaped || cmp.Or(i.Text("ingress_policing_rate"), "0") != "0"
			if i.Text("name") == b.Text("name") {
				localMAC = cmp.Or(i.Text("mac_in_use"), localMAC)
			}
		}
	}
	switch {
	case db.Root.other("flow-restore-wait") == "true":
		s.Unfollowed = "a switch under flow-restore-wait, which forwards only what its datapath has cached"
	case len(b.mirrors) < len(b.Row["mirrors"]) || len(b.mirrors) > 0 && slices.ContainsFunc(b.Ports, func(p *Port) bool { return !p.has("_uuid") }):
		s.Unfollowed = `mirrors that were not dumped; add the output of "ovs-vsctl list Mirror" and "ovs-vsctl list Port"`
	}
	s.InBand, s.InBandUnsure = db.inBand(b, localMAC)
	return s
}

func (b *Bridge) allows(version string) bool {
	return len(b.Row["protocols"]) == 0 || slices.Contains(b.Row["protocols"], version)
}

func versions(protocols []string) string {
	old := func(name string) bool { return name < "OpenFlow13" }
	switch {
	case len(protocols) == 0:
		return ""
	case old(slices.Max(protocols)):
		return "old"
	case !old(slices.Min(protocols)):
		return "new"
	}
	return ""
}

// inBand returns the matches of the hidden flows that keep a bridge's way to its controllers and managers open.
func (db *Database) inBand(b *Bridge, localMAC string) (matches []string, unsure bool) {
	if b.other("disable-in-band") == "true" {
		return nil, false
	}
	add := func(row Row, port uint16, onLoopback bool) {
		remote, ok := remoteOf(row.Text("target"), port)
		sure := row.has("connection_mode") && b.has("other_config")
		// Whoever runs a controller on the same machine, as Mininet and Neutron do, turns in-band control off.
		if !ok || row.Text("connection_mode") == "out-of-band" || remote.Addr().IsLoopback() && (!onLoopback || !sure) {
			return
		}
		unsure = unsure || !sure
		for _, form := range []string{"tcp,nw_src=%s,tp_src=%d", "tcp,nw_dst=%s,tp_dst=%d"} {
			matches = append(matches, fmt.Sprintf(form, remote.Addr(), remote.Port()))
		}
		matches = append(matches, "arp,arp_op=1,arp_spa="+remote.Addr().String(), "arp,arp_op=2,arp_tpa="+remote.Addr().String())
	}
	for _, c := range b.Controllers {
		add(c, 6653, true)
	}
	for _, m := range db.Managers {
		add(m, 6640, false)
	}
	if matches != nil && localMAC != "" {
		matches = append(matches, "arp,arp_op=1,dl_src="+localMAC, "arp,arp_op=2,dl_dst="+localMAC,
			"udp,in_port=LOCAL,tp_src=68,tp_dst=67,dl_src="+localMAC)
	}
	slices.Sort(matches)
	return slices.Compact(matches), unsure
}

// remoteOf returns where a target such as tcp:192.0.2.1:6653 connects to. In-band control knows only IPv4.
func remoteOf(target string, port uint16) (netip.AddrPort, bool) {
	method, address, _ := strings.Cut(target, ":")
	if !strings.Contains(address, ":") {
		address = fmt.Sprint(address, ":", port)
	}
	remote, err := netip.ParseAddrPort(address)
	return remote, err == nil && remote.Addr().Is4() && (method == "tcp" || method == "ssl")
}

// EncapAddresses returns those at which the machine tells OVN that its tunnels end.
func (db *Database) EncapAddresses() (addresses []netip.Addr) {
	for word := range strings.SplitSeq(db.Root.Pairs("external_ids")["ovn-encap-ip"], ",") {
		if addr, err := netip.ParseAddr(strings.TrimSpace(word)); err == nil {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}
