package ovnlab

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/lab/daemon"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/sys/ovs"
)

// A Chassis is one machine of a Cloud.
type Chassis struct {
	Name string
	// Dir is the run directory of its Open vSwitch.
	Dir string
	// Bridges holds the switches that ovn-controller has to do with, by their names on the machine:
	// the integration bridge, and those of the provider networks.
	Bridges map[string]*model.Node

	row         ovn.Row
	integration string
	cloud       *Cloud
	ovs         *ovs.Instance
	controller  *daemon.Daemon
	// plugged holds the row of each port that was added, by its name.
	plugged map[string][]string
}

// chassisOf takes for a machine's integration bridge the one with the most flows that OVN made.
func chassisOf(w *model.Network) (all []*Chassis) {
	byName, machines := map[string]*Chassis{}, map[*Chassis][]*model.Node{}
	for _, n := range w.Nodes {
		if row := n.Chassis(); row.Exists() && !n.Status.Absent {
			name := row.Text("name")
			if byName[name] == nil {
				byName[name] = &Chassis{Name: name, row: row, Bridges: map[string]*model.Node{}, plugged: map[string][]string{}}
				all = append(all, byName[name])
			}
			machines[byName[name]] = append(machines[byName[name]], n)
		}
	}
	for ch, switches := range machines {
		ch.integration = bridgeName(slices.MaxFunc(switches, func(a, b *model.Node) int { return cmp.Compare(flowsOfOVN(a), flowsOfOVN(b)) }))
		for _, n := range switches {
			if name := bridgeName(n); name == ch.integration || strings.Contains(ch.setting("ovn-bridge-mappings")+",", ":"+name+",") {
				ch.Bridges[name] = n
			}
		}
	}
	return all
}

func bridgeName(n *model.Node) string { return n.Name[strings.LastIndexByte(n.Name, '/')+1:] }

func flowsOfOVN(n *model.Node) (count int) {
	if bridgeName(n) == "br-int" { // its flows may have been flushed
		count++
	}
	for rule := range n.Switch.All() {
		if n.OVN().Cookie(rule.Cookie).Exists() {
			count++
		}
	}
	return count
}

// setting returns one of the machine's settings that ovn-controller had copied to the southbound database.
func (ch *Chassis) setting(key string) string {
	return cmp.Or(ch.row.Option("other_config", key), ch.row.Option("external_ids", key))
}

func nameOf(port *model.Port) string { return cmp.Or(port.Interface.Name, port.Name) }

func (ch *Chassis) start(ctx context.Context, cloud *Cloud, dir string) (err error) {
	ch.cloud, ch.Dir = cloud, dir
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if ch.ovs, err = ovs.Start(ctx, ovs.Options{Dir: dir, Datapath: ovs.Dummy, Launch: cloud.launch}); err != nil {
		return err
	}
	operations := []ovs.Operation{{"op": "update", "table": "Open_vSwitch", "where": []any{}, "row": ovs.Row{"external_ids": ovs.Map(ch.settings())}}}
	for i, name := range slices.Sorted(maps.Keys(ch.Bridges)) {
		config := map[string]string{"disable-in-band": "true", "datapath-id": fmt.Sprintf("%016x", ch.Bridges[name].Switch.DatapathID)}
		operations = append(operations,
			ovs.Insert("Bridge", fmt.Sprint("bridge", i), ovs.Row{"name": name, "datapath_type": ovs.Dummy, "fail_mode": "secure", "other_config": ovs.Map(config)}),
			ovs.Mutate("Open_vSwitch", "bridges", "insert", ovs.Named(fmt.Sprint("bridge", i))))
	}
	if _, err := ch.ovs.Configure(ctx, operations...); err != nil {
		return err
	}
	for name, n := range ch.Bridges {
		if err := ch.Plug(ctx, name, slices.Collect(maps.Values(n.Ports))...); err != nil {
			return err
		}
		if name != ch.integration {
			if err := ch.load(ctx, name, n.Switch); err != nil {
				return err
			}
		}
	}
	return ch.startController(ctx)
}

func (ch *Chassis) settings() map[string]string {
	var kinds, addresses []string
	settings := map[string]string{
		"system-id": ch.Name, "hostname": ch.row.Text("hostname"), "ovn-remote": ch.cloud.Remote(ovn.Southbound),
		"ovn-bridge": ch.integration, "ovn-bridge-datapath-type": string(ovs.Dummy), "ovn-is-interconn": ch.setting("is-interconn"),
		"ovn-transport-zones": strings.Join(ch.row.List("transport_zones"), ","),
	}
	for _, encap := range ch.row.Encaps() {
		kinds, addresses = append(kinds, encap.Text("type")), append(addresses, encap.Text("ip"))
		settings["ovn-encap-csum"] = encap.Option("options", "csum")
	}
	list := func(words []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(words))), ",")
	}
	settings["ovn-encap-type"], settings["ovn-encap-ip"] = list(kinds), list(addresses)
	for _, key := range []string{"ovn-bridge-mappings", "ovn-chassis-mac-mappings", "ovn-cms-options", "ovn-monitor-all"} {
		settings[key] = ch.setting(key)
	}
	maps.DeleteFunc(settings, func(_, value string) bool { return value == "" })
	return settings
}

func (ch *Chassis) startController(ctx context.Context) (err error) {
	cmd := ch.cloud.command(context.WithoutCancel(ctx), ch.Dir, "ovn-controller", "-vconsole:warn", "unix:"+ch.Dir+"/db.sock")
	ch.controller, err = ch.cloud.daemons.Start("ovn-controller on "+ch.Name, cmd, ch.cloud.launch)
	return err
}

// load gives a provider's bridge the groups and flows that it had, which are none of OVN's.
func (ch *Chassis) load(ctx context.Context, bridge string, s *model.Switch) error {
	var text strings.Builder
	for _, group := range s.Groups {
		fmt.Fprintln(&text, "group add", ofctl.FormatGroup(&group.Group))
	}
	for _, rule := range s.Rules() {
		fmt.Fprintln(&text, "flow add", ofctl.FormatRule(&rule.Rule))
	}
	return ch.Update(ctx, bridge, text.String())
}

// Update sends a bridge lines of ovs-ofctl bundle.
func (ch *Chassis) Update(ctx context.Context, bridge, lines string) error {
	_, err := ch.ovs.Ofctl(ctx, lines, "-O", "OpenFlow15", "--", "bundle", bridge, "-")
	return err
}

// Plug gives a bridge some ports, with their numbers, logical ports and states. It passes over those
// that are ovn-controller's to make.
func (ch *Chassis) Plug(ctx context.Context, bridge string, ports ...*model.Port) error {
	ports = slices.DeleteFunc(ports, func(port *model.Port) bool { return ovn.MakesPort(nameOf(port)) })
	var operations []ovs.Operation
	added := map[int]string{}
	for i, port := range ports {
		name, iface := nameOf(port), ch.interfaceRow(port)
		if ch.plugged[name] != nil {
			operations = append(operations, ovs.Operation{"op": "update", "table": "Interface", "where": []any{ovs.Is("name", name)}, "row": ovs.Row{"external_ids": iface["external_ids"]}})
			continue
		}
		added[len(operations)+1] = name
		operations = append(operations, ovs.Insert("Interface", fmt.Sprint("iface", i), iface),
			ovs.Insert("Port", fmt.Sprint("port", i), ovs.Row{"name": name, "interfaces": ovs.Named(fmt.Sprint("iface", i))}),
			ovs.Mutate("Bridge", "ports", "insert", ovs.Named(fmt.Sprint("port", i)), ovs.Is("name", bridge)))
	}
	results, err := ch.ovs.Configure(ctx, operations...)
	if err != nil {
		return fmt.Errorf("the ports of %s on %s: %w", bridge, ch.Name, err)
	}
	for i, name := range added {
		ch.plugged[name] = results[i].UUID
	}
	for _, port := range ports {
		if _, err := ch.ovs.Appctl(ctx, "netdev-dummy/set-admin-state", nameOf(port), map[bool]string{false: "up", true: "down"}[port.Dead]); err != nil {
			return fmt.Errorf("the port %s on %s: %w", nameOf(port), ch.Name, err)
		}
	}
	return nil
}

func (ch *Chassis) interfaceRow(port *model.Port) ovs.Row {
	ids := map[string]string{}
	if id := port.Interface.IfaceID; id != "" {
		if ids["iface-id"] = id; ch.cloud.ports[id] != nil { // ovn-kubernetes has a port bound only by its own pod
			ids["iface-id-ver"] = ch.cloud.ports[id].Binding.Option("options", "iface-id-ver")
		}
	}
	row := ovs.Row{"name": nameOf(port), "type": "dummy", "external_ids": ovs.Map(ids)}
	if port.Number == flow.PortLocal {
		row["type"] = "internal"
	} else {
		row["ofport_request"], row["mac"] = port.Number, net.HardwareAddr(port.MAC[:]).String()
	}
	return row
}

// Unplug takes a port from a bridge.
func (ch *Chassis) Unplug(ctx context.Context, bridge string, port *model.Port) error {
	row := ch.plugged[nameOf(port)]
	if delete(ch.plugged, nameOf(port)); row == nil {
		return nil
	}
	_, err := ch.ovs.Configure(ctx, ovs.Mutate("Bridge", "ports", "delete", row, ovs.Is("name", bridge)))
	return err
}

// renumber gives the ports that ovn-controller has made the numbers that they had, which links go by.
func (ch *Chassis) renumber(ctx context.Context) error {
	var operations []ovs.Operation
	for _, n := range ch.Bridges {
		for number, port := range n.Ports {
			if ovn.MakesPort(nameOf(port)) {
				operations = append(operations, ovs.Operation{"op": "update", "table": "Interface", "where": []any{ovs.Is("name", nameOf(port))}, "row": ovs.Row{"ofport_request": number}})
			}
		}
	}
	_, err := ch.ovs.Configure(ctx, operations...)
	return err
}

// Restart does what a restart of Open vSwitch does: the integration bridge loses its flows, and
// ovn-controller connects anew. The machine's other bridges are left as they are.
func (ch *Chassis) Restart(ctx context.Context, bridge string) error {
	if bridge != ch.integration {
		return nil
	}
	ch.cloud.daemons.Stop(ch.controller)
	if err := ch.Update(ctx, bridge, "flow delete\ngroup delete group_id=all\n"); err != nil {
		return err
	}
	return ch.startController(ctx)
}
