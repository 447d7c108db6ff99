package ovnlab

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/lab/daemon"
	"github.com/med/med/internal/sys/ovs"
)

// joinChassis gives the tunnels an underlay, if the cloud has gateways that stand by for each other.
// Those choose the active one by BFD across the tunnels, and without it each would take itself.
// The underlay is a bridge on the first chassis, which dummy ports reach over sockets.
func (c *Cloud) joinChassis(ctx context.Context, databases []ovsdb.Transaction) error {
	const segment, underlay = "med-segment", "med-underlay"
	standsBy := func(row ovsdb.Change) bool { return row.Table == "HA_Chassis_Group" && len(row.Add["ha_chassis"]) > 1 }
	if !slices.ContainsFunc(databases, func(t ovsdb.Transaction) bool { return slices.ContainsFunc(t.Changes, standsBy) }) {
		return nil
	}
	addBridge := func(ch *Chassis, name string, more ...string) error {
		_, err := ch.ovs.Vsctl(ctx, append([]string{"add-br", name, "--", "set", "bridge", name, "datapath_type=dummy"}, more...)...)
		return err
	}
	plug := func(bridge, port, option string, i int) []string {
		return []string{"--", "add-port", bridge, port, "--", "set", "interface", port, "type=dummy", fmt.Sprintf(`options:%s%s"`, option, filepath.Join(c.entry.Dir, fmt.Sprint("wire", i)))}
	}
	var ports []string
	for i := range c.Chassis {
		ports = append(ports, plug(segment, fmt.Sprint("med-wire", i), `pstream="punix:`, i)...)
	}
	if err := addBridge(c.Chassis[0], segment, ports...); err != nil {
		return err
	}
	err := c.each(func(i int, ch *Chassis) error {
		mac := fmt.Sprintf(`other_config:hwaddr="02:4d:45:ff:%02x:%02x"`, byte(i>>8), byte(i))
		if err := addBridge(ch, underlay, append([]string{mac}, plug(underlay, "med-uplink", `stream="unix:`, i)...)...); err != nil {
			return err
		}
		return ch.route(ctx, underlay)
	})
	if err != nil {
		return err
	}
	return c.awaitBFD(ctx)
}

// route gives a bridge the chassis's tunnel address, and puts every other address on its link.
func (ch *Chassis) route(ctx context.Context, bridge string) error {
	for _, encap := range ch.row.Encaps() {
		addr, err := netip.ParseAddr(encap.Text("ip"))
		if err != nil {
			continue
		}
		command, all := "netdev-dummy/ip4addr", netip.PrefixFrom(addr, 1)
		if addr.Is6() {
			command = "netdev-dummy/ip6addr"
		}
		if _, err := ch.ovs.Appctl(ctx, command, bridge, all.String()); err != nil {
			return err
		}
		if _, err := ch.ovs.Appctl(ctx, "ovs/route/add", netip.PrefixFrom(addr, 0).Masked().String(), bridge); err != nil {
			return err
		}
	}
	return nil
}

// awaitBFD returns when every session between two chassis of the lab is up.
func (c *Cloud) awaitBFD(ctx context.Context) error {
	present := map[string]bool{}
	for _, ch := range c.Chassis {
		for _, encap := range ch.row.Encaps() {
			present[encap.Text("ip")] = true
		}
	}
	if err := c.Sync(ctx); err != nil {
		return err
	}
	return c.each(func(_ int, ch *Chassis) error {
		return daemon.Await(ctx, func() bool {
			results, err := ch.ovs.Transact(ctx, ovs.Select("Interface", []string{"options", "bfd", "bfd_status"}))
			return err == nil && !slices.ContainsFunc(results[0].Rows, func(row ovs.Row) bool {
				return row.Pairs("bfd")["enable"] == "true" && present[row.Pairs("options")["remote_ip"]] && row.Pairs("bfd_status")["state"] != "up"
			})
		})
	})
}
