package ovswatch

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/vswitch"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/network"
)

const databaseTimeout = 10 * time.Second

// A configuration is what the database and the kernel say of the bridges, at one moment.
type configuration struct {
	machine string
	kernel  kernel
	bridges map[string]*bridgeConfig
}

type bridgeConfig struct {
	failMode   string
	settings   *payload.Bridge
	interfaces []payload.Interface
	ports      []live.Port // those that are interfaces of the kernel
}

func readConfiguration(ctx context.Context, client *ovs.Client) (configuration, error) {
	tables, err := readTables(ctx, client)
	if err != nil {
		return configuration{}, err
	}
	db := vswitch.Assemble(tables)
	c := configuration{kernel: readKernel(client), bridges: map[string]*bridgeConfig{}}
	c.machine, _ = os.Hostname() // a machine may go unnamed
	c.machine = cmp.Or(db.Root.Pairs("external_ids")["hostname"], c.machine)
	for _, address := range db.EncapAddresses() {
		if !slices.Contains(c.kernel.addresses, address) {
			c.kernel.addresses = append(c.kernel.addresses, address)
		}
	}
	for _, b := range db.Bridges {
		c.bridges[b.Text("name")] = c.readBridge(db, b)
	}
	return c, nil
}

// readTables reads all in one transaction, so that the tables agree.
func readTables(ctx context.Context, client *ovs.Client) (map[string][]vswitch.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	names := slices.Collect(maps.Keys(vswitch.Columns))
	var selects []ovs.Operation
	for _, name := range names {
		selects = append(selects, ovs.Select(name, append([]string{"_uuid"}, vswitch.Columns[name]...)))
	}
	results, err := client.Transact(ctx, selects...)
	if err != nil { // the kept connection may be to a server that has since been restarted
		results, err = client.Transact(ctx, selects...)
	}
	tables := map[string][]vswitch.Row{}
	for i, result := range results[:min(len(results), len(names))] {
		for _, row := range result.Rows {
			words := vswitch.Row{}
			for column := range row {
				words[column] = row.Words(column)
			}
			tables[names[i]] = append(tables[names[i]], words)
		}
	}
	return tables, err
}

func (c *configuration) readBridge(db *vswitch.Database, bridge *vswitch.Bridge) *bridgeConfig {
	b := &bridgeConfig{failMode: bridge.FailMode(), settings: db.Settings(bridge, ""), interfaces: db.Interfaces(bridge)}
	numbers := bridge.Numbers()
	for at := range b.interfaces {
		i := &b.interfaces[at]
		if numbers[i.Name] == 0 {
			continue
		}
		internal := i.Type == "internal" && b.settings.Datapath != string(ovs.Dummy)
		link, found := c.kernel.links[i.Name]
		// An internal port that was moved into another namespace says that it is down, whatever it is.
		i.Works = internal && !found && c.kernel.links != nil
		if found && (internal || slices.Contains([]string{"", "system", "tap", "afxdp"}, i.Type)) {
			b.ports = append(b.ports, live.Port{
				Node: bridge.Text("name"), ID: flow.PortID(numbers[i.Name]),
				Interface: i.Name, Index: link.index, Namespace: c.kernel.namespace, PeerIndex: link.peer, Internal: internal,
			})
		}
	}
	slices.SortFunc(b.interfaces, func(x, y payload.Interface) int { return cmp.Compare(x.Name, y.Name) })
	slices.SortFunc(b.ports, func(x, y live.Port) int { return cmp.Compare(x.Index, y.Index) })
	return b
}

// describe returns what a bridge's dump takes from the configuration.
func (c *configuration) describe(name string) *payload.SwitchDump {
	d := &payload.SwitchDump{Machine: c.machine, Addresses: c.kernel.addresses}
	if b := c.bridges[name]; b != nil {
		d.FailMode, d.Bridge, d.Interfaces = b.failMode, b.settings, b.interfaces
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
