package ovswatch

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/network"
)

// columns is what is read of the database, by table.
var columns = map[string][]string{
	"Open_vSwitch": {"external_ids"},
	"Bridge":       {"name", "ports", "fail_mode", "datapath_type"},
	"Port":         {"name", "interfaces", "tag", "trunks", "vlan_mode"},
	"Interface":    {"name", "type", "options", "ofport", "external_ids"},
}

const databaseTimeout = 10 * time.Second

// A configuration is what the database and the kernel say of the bridges, at one moment.
type configuration struct {
	machine string
	kernel  kernel
	bridges map[string]*bridgeConfig
}

type bridgeConfig struct {
	failMode   string
	interfaces []payload.Interface
	ports      []live.Port // those that are interfaces of the kernel
}

// A table holds rows by UUID.
type table map[string]ovs.Row

func readConfiguration(ctx context.Context, client *ovs.Client) (configuration, error) {
	tables, err := readTables(ctx, client)
	if err != nil {
		return configuration{}, err
	}
	c := configuration{kernel: readKernel(client), bridges: map[string]*bridgeConfig{}}
	c.machine, _ = os.Hostname() // a machine may go unnamed
	for _, root := range tables["Open_vSwitch"] {
		settings := root.Pairs("external_ids")
		c.machine = cmp.Or(settings["hostname"], c.machine)
		for text := range strings.SplitSeq(settings["ovn-encap-ip"], ",") {
			if address, err := netip.ParseAddr(text); err == nil && !slices.Contains(c.kernel.addresses, address) {
				c.kernel.addresses = append(c.kernel.addresses, address)
			}
		}
	}
	for _, row := range tables["Bridge"] {
		c.bridges[row.Text("name")] = c.readBridge(row, tables)
	}
	return c, nil
}

// readTables reads all in one transaction, so that the tables agree.
func readTables(ctx context.Context, client *ovs.Client) (map[string]table, error) {
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	names := slices.Collect(maps.Keys(columns))
	var selects []ovs.Operation
	for _, name := range names {
		selects = append(selects, ovs.Select(name, append([]string{"_uuid"}, columns[name]...)))
	}
	results, err := client.Transact(ctx, selects...)
	if err != nil { // the kept connection may be to a server that has since been restarted
		results, err = client.Transact(ctx, selects...)
	}
	tables := map[string]table{}
	for i, result := range results[:min(len(results), len(names))] {
		tables[names[i]] = table{}
		for _, row := range result.Rows {
			tables[names[i]][row.Text("_uuid")] = row
		}
	}
	return tables, err
}

func (c *configuration) readBridge(row ovs.Row, tables map[string]table) *bridgeConfig {
	b := &bridgeConfig{failMode: cmp.Or(row.Text("fail_mode"), "standalone"), interfaces: []payload.Interface{}}
	for _, portID := range ovs.Elements[string](row, "ports") {
		port := tables["Port"][portID]
		for _, id := range ovs.Elements[string](port, "interfaces") {
			c.addInterface(b, row, port, tables["Interface"][id])
		}
	}
	slices.SortFunc(b.interfaces, func(x, y payload.Interface) int { return cmp.Compare(x.Name, y.Name) })
	slices.SortFunc(b.ports, func(x, y live.Port) int { return cmp.Compare(x.Index, y.Index) })
	return b
}

// keptOptions are those that say where a port leads. Others may be secret, as IPsec's psk is.
var keptOptions = []string{"peer", "remote_ip", "local_ip", "key", "in_key", "out_key", "dst_port", "exts", "packet_type", "tos", "ttl"}

func (c *configuration) addInterface(b *bridgeConfig, bridge, port, row ovs.Row) {
	i := payload.Interface{Name: row.Text("name"), Type: row.Text("type"), Options: row.Pairs("options"), VLANMode: port.Text("vlan_mode")}
	ids := row.Pairs("external_ids")
	i.IfaceID, i.AttachedMAC = ids["iface-id"], cmp.Or(ids["attached-mac"], ids["attached_mac"]) // ovn-kubernetes writes the second
	maps.DeleteFunc(i.Options, func(key, _ string) bool { return !slices.Contains(keptOptions, key) })
	if len(ovs.Elements[string](port, "interfaces")) > 1 {
		i.Bond = port.Text("name")
	}
	for _, tag := range ovs.Elements[float64](port, "tag") {
		i.Tag = new(uint16(tag))
	}
	for _, trunk := range ovs.Elements[float64](port, "trunks") {
		i.Trunks = append(i.Trunks, uint16(trunk))
	}
	if number := ovs.Elements[float64](row, "ofport"); len(number) == 1 && number[0] > 0 {
		if len(i.Name) > flow.MaxPortName {
			i.Number = flow.WidenPort(uint16(number[0]))
		}
		internal := i.Type == "internal" && bridge.Text("datapath_type") != string(ovs.Dummy)
		link, found := c.kernel.links[i.Name]
		// An internal port that was moved into another namespace says that it is down, whatever it is.
		i.Works = internal && !found && c.kernel.links != nil
		if found && (internal || slices.Contains([]string{"", "system", "tap", "afxdp"}, i.Type)) {
			b.ports = append(b.ports, live.Port{
				Node: bridge.Text("name"), ID: flow.PortID(flow.WidenPort(uint16(number[0]))),
				Interface: i.Name, Index: link.index, Namespace: c.kernel.namespace, PeerIndex: link.peer, Internal: internal,
			})
		}
	}
	b.interfaces = append(b.interfaces, i)
}

// describe returns what a bridge's dump takes from the configuration.
func (c *configuration) describe(name string) *payload.SwitchDump {
	d := &payload.SwitchDump{Machine: c.machine, Addresses: c.kernel.addresses}
	if b := c.bridges[name]; b != nil {
		d.FailMode, d.Interfaces = b.failMode, b.interfaces
	}
	return d
}

// vethLinks returns the veth pairs that have both ends among ports.
func (c *configuration) vethLinks(ports []live.Port) (links []network.Link) {
	byIndex := map[int]live.Port{}
	for _, port := range ports {
		byIndex[port.Index] = port
	}
	for _, port := range ports {
		peer, ok := byIndex[port.PeerIndex]
		if ok && port.Index < peer.Index && c.kernel.links[port.Interface].peerIsHere {
			links = append(links, network.Link{{Node: port.Node, Port: port.ID}, {Node: peer.Node, Port: peer.ID}})
		}
	}
	return links
}
