package dumps

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/store/payload"
)

// A database is what ovs-vsctl printed on one machine.
type database struct {
	bridges []*bridge
	// What only "ovs-vsctl list" prints.
	vlanModes map[string]string            // by port
	numbers   map[string]uint32            // by interface
	ids       map[string]map[string]string // the external_ids of each interface
	encapIPs  []netip.Addr
}

func newDatabase() database {
	return database{vlanModes: map[string]string{}, numbers: map[string]uint32{}, ids: map[string]map[string]string{}}
}

type bridge struct {
	name, failMode string
	ports          []*port
}

type port struct {
	name       string
	tag        *uint16
	trunks     []uint16
	vlanMode   string
	interfaces []*payload.Interface
}

var (
	vsctlError = regexp.MustCompile(`^ovs-vsctl: |\|(WARN|ERR|EMER)\|`)
	// A row of "show" is a table's name and a row's; a column is a name, a colon and a value.
	vsctlRow    = regexp.MustCompile(`(?i)^(Bridge|Port|Interface|Controller|Manager|SSL)(?:\s+("(?:[^"\\]|\\.)*"|[^\s"]+))?$`)
	vsctlColumn = regexp.MustCompile(`^(\w+)\s*:\s*(.*)$`)
	uuid        = regexp.MustCompile(`(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	atom        = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[^\s,=\[\]{}"]+`)
)

// atoms returns the elements of a set, the keys and values of a map in turn, or a value alone.
func atoms(value string) []string {
	found := atom.FindAllString(value, -1)
	for i, text := range found {
		if unquoted, err := strconv.Unquote(text); err == nil {
			found[i] = unquoted
		}
	}
	return found
}

func firstAtom(value string) string { return append(atoms(value), "")[0] }

func pairs(value string) map[string]string {
	m := map[string]string{}
	for pair := range slices.Chunk(atoms(value), 2) {
		m[pair[0]] = pair[len(pair)-1]
	}
	return m
}

// readShow reads the output of "ovs-vsctl show". It goes by words, as pasting may lose indentation.
func (db *database) readShow(text textfile.File, notes *notes) error {
	var at place
	begun := false
	for _, line := range text.Unpaste().Lines {
		words := strings.TrimSpace(line.Text)
		var problem string
		if m := vsctlRow.FindStringSubmatch(words); m != nil {
			begun, problem = true, at.row(db, strings.ToLower(m[1]), firstAtom(m[2]))
		} else if m := vsctlColumn.FindStringSubmatch(words); m != nil && begun {
			problem = at.column(strings.ToLower(m[1]), m[2])
		} else if uuid.MatchString(words) {
			begun = true
		} else if begun {
			problem = "not a line of ovs-vsctl show"
		} else {
			notes.warnf("%s:%d: ignored %.60q: taken for a title", text.Name, line.Number, words)
		}
		if problem != "" {
			return text.Errorf(line.Number, "%s: %.60q", problem, words)
		}
	}
	if !begun && len(text.Unpaste().Lines) > 0 {
		return text.Errorf(0, "not the output of ovs-vsctl show: it has no Bridge")
	}
	return nil
}

// A place is the rows that a line of "ovs-vsctl show" stands under.
type place struct {
	bridge *bridge
	port   *port
	iface  *payload.Interface
}

// row returns what is wrong with the row, if anything is.
func (at *place) row(db *database, table, name string) string {
	switch {
	case table != "bridge" && table != "port" && table != "interface":
		at.port, at.iface = nil, nil
	case name == "":
		return "the name is missing"
	case table == "bridge":
		*at = place{bridge: &bridge{name: name}}
		db.bridges = append(db.bridges, at.bridge)
	case table == "port" && at.bridge != nil:
		at.port, at.iface = &port{name: name}, nil
		at.bridge.ports = append(at.bridge.ports, at.port)
	case table == "interface" && at.port != nil:
		at.iface = &payload.Interface{Name: name}
		at.port.interfaces = append(at.port.interfaces, at.iface)
	default:
		return "a Port belongs under a Bridge, and an Interface under a Port"
	}
	return ""
}

// column returns what is wrong with the column, if anything is.
func (at *place) column(name, value string) string {
	switch {
	case name == "fail_mode" && at.bridge != nil:
		at.bridge.failMode = strings.ToLower(firstAtom(value))
	case name == "vlan_mode" && at.port != nil:
		at.port.vlanMode = firstAtom(value)
	case (name == "tag" || name == "trunks") && at.port != nil:
		for _, word := range atoms(value) {
			id, err := strconv.ParseUint(word, 10, 12)
			if err != nil {
				return "a VLAN is a number from 0 to 4095"
			}
			if name == "tag" {
				at.port.tag = new(uint16(id))
			} else {
				at.port.trunks = append(at.port.trunks, uint16(id))
			}
		}
	case name == "type" && at.iface != nil:
		at.iface.Type = strings.ToLower(firstAtom(value))
	case name == "options" && at.iface != nil:
		if !strings.HasSuffix(value, "}") || len(atoms(value))%2 != 0 {
			return "the options are not {key=value, ...}"
		}
		at.iface.Options = pairs(value)
		delete(at.iface.Options, "psk") // IPsec's secret has no place in a trace
	}
	return ""
}

// readRecords reads the output of "ovs-vsctl list" for the tables Open_vSwitch, Port and Interface.
// Within a record "name" comes after "external_ids", and before the other columns that matter.
func (db *database) readRecords(text textfile.File) error {
	var name string
	var ids map[string]string
	for _, line := range text.Unpaste().Lines {
		m := vsctlColumn.FindStringSubmatch(strings.TrimSpace(line.Text))
		if m == nil {
			return text.Errorf(line.Number, "not a line of ovs-vsctl list: %.60q", line.Text)
		}
		switch value := m[2]; m[1] {
		case "name":
			if name = firstAtom(value); ids["iface-id"] != "" {
				db.ids[name] = ids
			}
			ids = nil
		case "vlan_mode":
			db.vlanModes[name] = firstAtom(value)
		case "ofport":
			if number, err := strconv.ParseUint(value, 10, 16); err == nil { // it is -1 or [] for a failed one
				db.numbers[name] = uint32(number)
			}
		case "external_ids":
			ids = pairs(value)
			for word := range strings.SplitSeq(ids["ovn-encap-ip"], ",") {
				if addr, err := netip.ParseAddr(strings.TrimSpace(word)); err == nil {
					db.encapIPs = append(db.encapIPs, addr)
				}
			}
		}
	}
	return nil
}

// read adds a file to the database.
func (db *database) read(d dumpFile, notes *notes) error {
	text := *d.text
	if why := d.whyPartial(); why != "" {
		notes.warnf("%s: ignored: %s", d.place(), why)
		return nil
	}
	if lines := text.Unpaste().Lines; len(lines) > 0 && vsctlError.MatchString(lines[0].Text) {
		notes.warnf("%v", text.Errorf(lines[0].Number, "this is an error from ovs-vsctl, not a dump: %s", lines[0].Text))
		return nil
	}
	if d.kind == bridges {
		return db.readShow(text, notes)
	}
	return db.readRecords(text)
}

// interfaces describes each interface of a bridge.
func (db *database) interfaces(b *bridge) []payload.Interface {
	all := []payload.Interface{}
	for _, p := range b.ports {
		for _, i := range p.interfaces {
			i.Tag, i.Trunks, i.VLANMode = p.tag, p.trunks, cmp.Or(p.vlanMode, db.vlanModes[p.name])
			ids := db.ids[i.Name]
			i.IfaceID, i.AttachedMAC = ids["iface-id"], cmp.Or(ids["attached-mac"], ids["attached_mac"])
			if len(p.interfaces) > 1 {
				i.Bond = p.name
			}
			all = append(all, *i)
		}
	}
	return all
}

// addresses returns those at which the machine's tunnels say that they end.
func (db *database) addresses() []netip.Addr {
	addresses := slices.Clone(db.encapIPs)
	for _, b := range db.bridges {
		for _, i := range db.interfaces(b) {
			if addr, err := netip.ParseAddr(i.Options["local_ip"]); err == nil {
				addresses = append(addresses, addr)
			}
		}
	}
	return addresses
}
