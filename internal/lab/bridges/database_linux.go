package bridges

import (
	"context"
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"strconv"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/ovs"
)

// The options that decide where a tunnel or a patch port leads, and what it carries. Others, such as
// those of IPsec, name things that the lab lacks.
var portOptions = []string{"peer", "remote_ip", "local_ip", "key", "in_key", "out_key", "dst_port", "exts", "packet_type", "tos", "ttl"}

// A heldPort is a port as it was last set.
type heldPort struct {
	payload.Interface
	uuid []string
	// state is nil until the switch has been seen to have it.
	state *portState
}

// A transaction gathers changes to the database.
type transaction struct {
	operations []ovs.Operation
	// inserted is called with the result of the operation at its index.
	inserted map[int]func(uuid []string)
}

// insert returns a reference to the new row.
func (t *transaction) insert(table string, row ovs.Row) any {
	name := "row" + strconv.Itoa(len(t.operations))
	t.operations = append(t.operations, ovs.Insert(table, name, row))
	return ovs.Named(name)
}

func (s *Set) commit(ctx context.Context, t *transaction) error {
	if len(t.operations) == 0 {
		return nil
	}
	s.stale = true
	results, err := s.OVS.Configure(ctx, t.operations...)
	if err != nil {
		return err
	}
	for i, note := range t.inserted {
		note(results[i].UUID)
	}
	return nil
}

// AddBridges makes the bridges that are new in one transaction, with no ports yet.
func (s *Set) AddBridges(ctx context.Context, p *plan.Plan) error {
	if s.bridges == nil {
		s.bridges = map[string]*Bridge{}
	}
	var t transaction
	for _, planned := range p.Bridges {
		config := bridgeConfig(planned)
		b := s.bridges[planned.Name]
		if b == nil {
			b = s.newBridge(planned.Name)
			s.addBridge(&t, b.name, config, s.Controller)
		} else if b.config != fmt.Sprint(config) {
			t.operations = append(t.operations, ovs.Operation{
				"op": "update", "table": "Bridge", "where": []any{ovs.Is("name", b.name)}, "row": ovs.Row{"other_config": ovs.Map(config)},
			})
			b.close() // a new datapath id ends the connections
		}
		b.config, b.versions = fmt.Sprint(config), [2]openflow.Version{openflow.V15, openflow.V10}
		if planned.Node.Status.MissToController {
			slices.Reverse(b.versions[:])
		}
	}
	return s.commit(ctx, &t)
}

func (s *Set) newBridge(name string) *Bridge {
	s.bridges[name] = &Bridge{
		name: name, set: s, conns: map[openflow.Version]*ovs.Channel{}, ports: map[uint32]heldPort{}, failures: map[string]string{},
		rules: map[*model.Rule]struct{}{}, refused: map[any]string{},
	}
	return s.bridges[name]
}

func bridgeConfig(planned *plan.Bridge) map[string]string {
	config := map[string]string{"disable-in-band": "true"} // else hidden rules appear
	if id := planned.Node.Switch.DatapathID; id != 0 {
		config["datapath-id"] = fmt.Sprintf("%016x", id)
	}
	if local := planned.Node.Ports[flow.PortLocal]; local != nil && local.MAC != [6]byte{} {
		config["hwaddr"] = net.HardwareAddr(local.MAC[:]).String()
	}
	return config
}

func (s *Set) addBridge(t *transaction, name string, config map[string]string, controller string, ports ...any) {
	row := ovs.Row{
		"name": name, "datapath_type": s.OVS.Datapath, "fail_mode": "secure", "other_config": ovs.Map(config), "ports": ovs.Set(ports...),
		"protocols": ovs.Set("OpenFlow10", "OpenFlow11", "OpenFlow12", "OpenFlow13", "OpenFlow14", "OpenFlow15"),
	}
	if controller != "" {
		row["controller"] = t.insert("Controller", ovs.Row{"target": controller, "type": "primary", "max_backoff": 1000})
	}
	bridge := t.insert("Bridge", row)
	t.operations = append(t.operations, ovs.Mutate("Open_vSwitch", "bridges", "insert", bridge))
}

// AttachPorts gives the bridges the ports of a plan. Removed are the interfaces that were made anew,
// which Open vSwitch would not read from again by itself.
// It names the ports that Open vSwitch cannot have.
func (s *Set) AttachPorts(ctx context.Context, p *plan.Plan, removed map[plan.Iface]bool) (omissions []string, err error) {
	if err := s.changePorts(ctx, p, removed); err != nil {
		return nil, err
	}
	for _, planned := range p.Bridges {
		for name, reason := range s.bridges[planned.Name].failures {
			omissions = append(omissions, fmt.Sprintf("%s: the port %s: %s", planned.Node.Name, name, reason))
		}
	}
	slices.Sort(omissions)
	return omissions, nil
}

func (s *Set) changePorts(ctx context.Context, p *plan.Plan, removed map[plan.Iface]bool) error {
	var detach transaction
	attach := transaction{inserted: map[int]func([]string){}}
	for _, planned := range p.Bridges {
		b, wanted := s.bridges[planned.Name], map[uint32]*plan.Port{}
		for _, port := range planned.Ports {
			if !port.Missing {
				wanted[port.Port] = port
			}
		}
		for number, held := range b.ports {
			if port := wanted[number]; port == nil || removed[port.Near] || !reflect.DeepEqual(port.Interface, held.Interface) {
				detach.operations = append(detach.operations, ovs.Mutate("Bridge", "ports", "delete", held.uuid, ovs.Is("name", b.name)))
				delete(b.ports, number)
				delete(b.failures, held.Name)
			}
		}
		var added []any
		for _, number := range slices.Sorted(maps.Keys(wanted)) {
			if _, held := b.ports[number]; !held {
				added = append(added, attach.insertPort(number, wanted[number].Interface))
				attach.inserted[len(attach.operations)-1] = func(uuid []string) {
					b.ports[number] = heldPort{Interface: wanted[number].Interface, uuid: uuid}
				}
			}
		}
		if len(added) > 0 {
			attach.operations = append(attach.operations, ovs.Mutate("Bridge", "ports", "insert", ovs.Set(added...), ovs.Is("name", b.name)))
		}
	}
	if err := s.commit(ctx, &detach); err != nil || len(attach.operations) == 0 {
		return err
	}
	if err := s.commit(ctx, &attach); err != nil {
		return err
	}
	return s.noteFailures(ctx)
}

func (t *transaction) insertPort(number uint32, i payload.Interface) any {
	options := maps.Clone(i.Options)
	maps.DeleteFunc(options, func(key, _ string) bool { return !slices.Contains(portOptions, key) })
	iface := ovs.Row{"name": i.Name, "type": i.Type, "options": ovs.Map(options)}
	if number != flow.PortLocal {
		iface["ofport_request"] = number
	}
	port := ovs.Row{"name": i.Name, "interfaces": t.insert("Interface", iface), "trunks": ovs.Set(i.Trunks...)}
	if i.Tag != nil {
		port["tag"] = *i.Tag
	}
	if i.VLANMode != "" {
		port["vlan_mode"] = i.VLANMode
	}
	return t.insert("Port", port)
}

func (s *Set) noteFailures(ctx context.Context) error {
	results, err := s.OVS.Transact(ctx, ovs.Select("Interface", []string{"name", "error"}, []any{"error", "!=", ovs.Set[string]()}))
	if err != nil {
		return err
	}
	for _, row := range results[0].Rows {
		for _, b := range s.bridges {
			for _, held := range b.ports {
				if held.Name == row["name"] {
					b.failures[held.Name] = fmt.Sprint(row["error"])
				}
			}
		}
	}
	return nil
}
