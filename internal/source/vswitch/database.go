// Package vswitch knows what the columns of Open vSwitch's own database, ovs-vswitchd.conf.db(5), mean
// for forwarding. Dumps and recordings both go through it, so that they agree.
package vswitch

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Columns has, by table, the columns that bear on forwarding or tell where tunnels end. Every release
// since 2.7 has them all.
var Columns = map[string][]string{
	"Open_vSwitch": {"bridges", "external_ids", "other_config"},
	"Manager":      {"target", "connection_mode"},
	"Controller":   {"target", "connection_mode", "is_connected", "role"},
	"Mirror":       {"name", "select_all", "select_src_port", "select_dst_port", "output_port", "output_vlan"},
	"Bridge": {"name", "ports", "controller", "mirrors", "fail_mode", "datapath_type", "protocols", "stp_enable", "rstp_enable",
		"mcast_snooping_enable", "other_config"},
	"Port": {"name", "interfaces", "tag", "trunks", "vlan_mode", "bond_mode", "bond_active_slave", "lacp", "protected", "qos",
		"status", "rstp_status", "other_config"},
	"Interface": {"name", "type", "options", "ofport", "external_ids", "mac_in_use", "error", "bfd", "bfd_status", "cfm_mpid", "cfm_fault",
		"cfm_remote_opstate", "lacp_current", "lldp", "ingress_policing_rate"},
}

// A Row holds, for each column that was seen, the elements of a set, the keys and values of a map in
// turn, or a value alone.
type Row map[string][]string

// Text returns a column's one value, or "".
func (r Row) Text(column string) string {
	if values := r[column]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// Pairs returns a column that is a map, or nil if it is empty.
func (r Row) Pairs(column string) (pairs map[string]string) {
	for pair := range slices.Chunk(r[column], 2) {
		if pairs == nil {
			pairs = map[string]string{}
		}
		pairs[pair[0]] = pair[len(pair)-1]
	}
	return pairs
}

// Number returns a column's one number, if it has one that is not negative.
func (r Row) Number(column string) (uint16, bool) {
	number, err := strconv.ParseUint(r.Text(column), 10, 16)
	return uint16(number), err == nil
}

func (r Row) has(column string) bool {
	_, seen := r[column]
	return seen
}

func (r Row) is(column string) bool { return r.Text(column) == "true" }

func (r Row) other(key string) string { return r.Pairs("other_config")[key] }

// fill adds the columns that r lacks.
func (r Row) fill(from Row) {
	for column, values := range from {
		if !r.has(column) {
			r[column] = values
		}
	}
}

// Table tells a row's table by its columns, since ovs-vsctl does not print that. It is "" if they do not say.
func (r Row) Table() string {
	for _, t := range []struct {
		name    string
		columns []string
	}{
		{"Mirror", []string{"select_all"}},
		{"Bridge", []string{"ports", "fail_mode", "datapath_type", "stp_enable", "rstp_enable"}},
		{"Port", []string{"interfaces", "vlan_mode", "bond_mode", "protected"}},
		{"Interface", []string{"ofport", "bfd_status", "options"}},
		{"Controller", []string{"role"}},
		{"Manager", []string{"target"}},
		{"Open_vSwitch", []string{"bridges"}},
	} {
		if slices.ContainsFunc(t.columns, r.has) {
			return t.name
		}
	}
	if !r.has("name") && !r.has("_uuid") {
		return "Open_vSwitch"
	}
	return ""
}

// A Database is what was seen of one machine's.
type Database struct {
	Root     Row
	Managers []Row
	Bridges  []*Bridge
	// Whole says that Bridges lacks no bridge and no port.
	Whole bool

	interfaces map[string]placed // by name, once one was looked for
}

// A Bridge is a row with those that it refers to.
type Bridge struct {
	Row
	Ports       []*Port
	Controllers []Row
	mirrors     []Row
}

// A Port is a row with those that it refers to.
type Port struct {
	Row
	Interfaces []Row
}

// Assemble returns the database whose tables hold the rows. Each row needs its _uuid.
func Assemble(tables map[string][]Row) *Database {
	db := &Database{Whole: true}
	ports, interfaces := index(tables["Port"], "_uuid"), index(tables["Interface"], "_uuid")
	for _, row := range tables["Bridge"] {
		b := &Bridge{Row: row}
		for _, port := range referred(row["ports"], ports) {
			b.Ports = append(b.Ports, &Port{port, referred(port["interfaces"], interfaces)})
		}
		db.Bridges = append(db.Bridges, b)
	}
	db.Add(tables)
	return db
}

// Add completes the bridges, as "ovs-vsctl show" gives them, with the rows of "ovs-vsctl list".
func (db *Database) Add(tables map[string][]Row) {
	db.Root = Row{}
	for _, row := range tables["Open_vSwitch"] {
		db.Root.fill(row)
	}
	if managers := tables["Manager"]; managers != nil {
		db.Managers = managers
	}
	bridges, ports, interfaces := index(tables["Bridge"], "name"), index(tables["Port"], "name"), index(tables["Interface"], "name")
	controllers, mirrors := index(tables["Controller"], "_uuid"), index(tables["Mirror"], "_uuid")
	for _, b := range db.Bridges {
		b.fill(bridges[b.Text("name")])
		if listed := referred(b.Row["controller"], controllers); listed != nil {
			b.Controllers = listed
		}
		b.mirrors = referred(b.Row["mirrors"], mirrors)
		for _, p := range b.Ports {
			p.fill(ports[p.Text("name")])
			for _, i := range p.Interfaces {
				i.fill(interfaces[i.Text("name")])
			}
		}
	}
}

func index(rows []Row, column string) map[string]Row {
	byKey := make(map[string]Row, len(rows))
	for _, row := range rows {
		if first := byKey[row.Text(column)]; first != nil {
			first.fill(row)
		} else if row.has(column) {
			byKey[row.Text(column)] = row
		}
	}
	return byKey
}

func referred(ids []string, byID map[string]Row) (rows []Row) {
	for _, id := range ids {
		if row := byID[id]; row != nil {
			rows = append(rows, row)
		}
	}
	return rows
}

// ListArguments returns the arguments with which ovs-vsctl prints all of Columns.
func ListArguments() (args []string) {
	for _, table := range slices.Sorted(maps.Keys(Columns)) {
		args = append(args, "--", "--columns=_uuid,"+strings.Join(Columns[table], ","), "list", table)
	}
	return args
}
