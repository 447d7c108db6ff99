package dumps

import (
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/source/vswitch"
)

// A database is what ovs-vsctl printed on one machine.
type database struct {
	vswitch.Database
	// listed has, by table, the rows that "ovs-vsctl list" printed.
	listed map[string][]vswitch.Row
}

func newDatabase() database { return database{listed: map[string][]vswitch.Row{}} }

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

// readShow reads the output of "ovs-vsctl show". It goes by words, as pasting may lose indentation.
func (db *database) readShow(text textfile.File, notes *notes) error {
	var at place
	var begun, headed, ended bool
	for _, line := range text.Unpaste().Lines {
		words := strings.TrimSpace(line.Text)
		var problem string
		if m := vsctlRow.FindStringSubmatch(words); m != nil {
			begun, problem = true, at.row(db, strings.ToLower(m[1]), firstAtom(m[2]))
		} else if m := vsctlColumn.FindStringSubmatch(words); m != nil && begun {
			problem, ended = at.column(strings.ToLower(m[1]), m[2]), m[1] == "ovs_version"
		} else if uuid.MatchString(words) {
			begun, headed = true, true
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
	db.Whole = headed && ended
	return nil
}

// A place is the rows that a line of "ovs-vsctl show" stands under.
type place struct {
	bridge        *vswitch.Bridge
	port          *vswitch.Port
	iface, remote vswitch.Row // the second is a controller or a manager
}

// row returns what is wrong with the row, if anything is.
func (at *place) row(db *database, table, name string) string {
	named := vswitch.Row{"name": {name}}
	switch at.remote = nil; {
	case table != "bridge" && table != "port" && table != "interface":
		if at.port, at.iface, at.remote = nil, nil, (vswitch.Row{"target": {name}}); table == "manager" {
			db.Managers = append(db.Managers, at.remote)
		} else if table == "controller" && at.bridge != nil {
			at.bridge.Controllers = append(at.bridge.Controllers, at.remote)
		}
	case name == "":
		return "the name is missing"
	case table == "bridge":
		*at = place{bridge: &vswitch.Bridge{Row: named}}
		db.Bridges = append(db.Bridges, at.bridge)
	case table == "port" && at.bridge != nil:
		at.port, at.iface = &vswitch.Port{Row: named}, nil
		at.bridge.Ports = append(at.bridge.Ports, at.port)
	case table == "interface" && at.port != nil:
		at.iface = named
		at.port.Interfaces = append(at.port.Interfaces, at.iface)
	default:
		return "a Port belongs under a Bridge, and an Interface under a Port"
	}
	return ""
}

// column returns what is wrong with the column, if anything is.
func (at *place) column(name, value string) string {
	values := atoms(value)
	switch {
	case (name == "fail_mode" || name == "datapath_type") && at.bridge != nil:
		at.bridge.Row[name] = values
	case name == "is_connected" && at.remote != nil:
		at.remote[name] = values
	case name == "vlan_mode" && at.port != nil:
		at.port.Row[name] = values
	case (name == "tag" || name == "trunks") && at.port != nil:
		for _, word := range values {
			if _, err := strconv.ParseUint(word, 10, 12); err != nil {
				return "a VLAN is a number from 0 to 4095"
			}
		}
		at.port.Row[name] = values
	case name == "options" && at.iface != nil && (!strings.HasSuffix(value, "}") || len(values)%2 != 0):
		return "the options are not {key=value, ...}"
	case name != "name" && at.iface != nil:
		at.iface[name] = values
	}
	return ""
}

// readRecords reads the output of "ovs-vsctl list", for one table or several.
func (db *database) readRecords(text textfile.File) error {
	row := vswitch.Row{}
	end := func() {
		if table := row.Table(); len(row) > 0 {
			db.listed[table] = append(db.listed[table], row)
		}
		row = vswitch.Row{}
	}
	for _, line := range text.Unpaste().Lines {
		m := vsctlColumn.FindStringSubmatch(strings.TrimSpace(line.Text))
		if m == nil {
			return text.Errorf(line.Number, "not a line of ovs-vsctl list: %.60q", line.Text)
		}
		// Nothing parts one table from the next. Rows without a _uuid are told apart by their first column.
		_, repeated := row[m[1]]
		if repeated || m[1] == "_uuid" || row["_uuid"] == nil && (m[1] == "external_ids" && row.Table() != "Interface" && len(row) > 1 ||
			m[1] == "name" && row.Pairs("external_ids")["ovn-encap-ip"] != "") {
			end()
		}
		row[m[1]] = atoms(m[2])
	}
	end()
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

// addresses returns those at which the machine's tunnels say that they end.
func (db *database) addresses() []netip.Addr {
	addresses := db.EncapAddresses()
	for _, b := range db.Bridges {
		for _, i := range db.Interfaces(b) {
			if addr, err := netip.ParseAddr(i.Options["local_ip"]); err == nil {
				addresses = append(addresses, addr)
			}
		}
	}
	return addresses
}
