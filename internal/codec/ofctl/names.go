package ofctl

import (
	"fmt"
	"maps"
	"slices"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

// Names gives the numbers of one switch's named ports and tables. A nil *Names knows none, and the
// zero value is ready for use. It is safe for concurrent parsing unless MakeUp is set.
type Names struct {
	// MakeUp gives an unknown name a free number, where it would otherwise be an error.
	MakeUp bool
	// MadeUpPorts and MadeUpTables hold the numbers that were given so.
	MadeUpPorts  map[uint32]string
	MadeUpTables map[uint8]string

	ports      map[string]uint32
	tables     map[string]uint8
	portTaken  map[uint32]bool
	tableTaken [256]bool // by a name
	tableUsed  [256]bool // as a number, in what was parsed while MakeUp was set
}

// Made-up port numbers lie above those that Open vSwitch assigns, and still fit OpenFlow 1.0.
const (
	firstMadeUpPort = 60001
	lastMadeUpPort  = 0xfeff
)

// maxPortName is the length at which OpenFlow cuts a port's name.
const maxPortName = 15

// NewNames returns the names of ports.
func NewNames(ports []flow.Port) *Names {
	n := &Names{}
	for _, port := range ports {
		n.AddPort(port.Name, port.Number)
	}
	return n
}

// AddPort gives a port's name its number.
func (n *Names) AddPort(name string, number uint32) {
	if n.ports == nil {
		n.ports, n.portTaken = map[string]uint32{}, map[uint32]bool{}
	}
	n.ports[name], n.portTaken[number] = number, true
}

// AddTable gives a table's name its number.
func (n *Names) AddTable(name string, number uint8) {
	if n.tables == nil {
		n.tables = map[string]uint8{}
	}
	n.tables[name], n.tableTaken[number] = number, true
}

func (n *Names) clone() *Names {
	c := *n
	c.MadeUpPorts, c.MadeUpTables = maps.Clone(n.MadeUpPorts), maps.Clone(n.MadeUpTables)
	c.ports, c.tables, c.portTaken = maps.Clone(n.ports), maps.Clone(n.tables), maps.Clone(n.portTaken)
	return &c
}

func (n *Names) knownPort(name string) (uint32, bool) {
	if n == nil {
		return 0, false
	}
	number, ok := n.ports[name]
	if !ok && len(name) > maxPortName {
		number, ok = n.ports[name[:maxPortName]]
	}
	return number, ok
}

func (n *Names) port(name string) (uint32, error) {
	if number, ok := n.knownPort(name); ok {
		return number, nil
	}
	if n == nil || !n.MakeUp && len(n.ports) == 0 {
		return 0, fmt.Errorf("unknown port %s: no port names are known here, so give its number", quote(name))
	}
	if !n.MakeUp {
		return 0, fmt.Errorf("unknown port %s%s", quote(name), textfile.Suggest(name, slices.Collect(maps.Keys(n.ports))))
	}
	for number := firstMadeUpPort + uint32(len(n.MadeUpPorts)); number <= lastMadeUpPort; number++ {
		if !n.portTaken[number] {
			if n.MadeUpPorts == nil {
				n.MadeUpPorts = map[uint32]string{}
			}
			n.AddPort(name, number)
			n.MadeUpPorts[number] = name
			return number, nil
		}
	}
	return 0, fmt.Errorf("more than %d port names have no number; add the output of ovs-ofctl show", len(n.MadeUpPorts))
}

// table returns a table's number. One that it makes up is the first free one from lowest on or, if
// lowest is negative, the last free one: that keeps clear of the entry table and of numbers in use.
func (n *Names) table(name string, lowest int) (uint8, error) {
	if n == nil {
		return 0, fmt.Errorf("unknown table %s: no table names are known here, so give its number", quote(name))
	}
	if number, ok := n.tables[name]; ok {
		return number, nil
	}
	if !n.MakeUp {
		return 0, fmt.Errorf("unknown table %s%s", quote(name), textfile.Suggest(name, slices.Collect(maps.Keys(n.tables))))
	}
	for i := range lastTable {
		if number := uint8(choose(lowest < 0, lastTable-1-i, (lowest+i)%lastTable)); !n.tableTaken[number] && !n.tableUsed[number] {
			if n.MadeUpTables == nil {
				n.MadeUpTables = map[uint8]string{}
			}
			n.AddTable(name, number)
			n.MadeUpTables[number] = name
			return number, nil
		}
	}
	return 0, fmt.Errorf("no table number is left for %s", quote(name))
}

// lastTable is Open vSwitch's own, hidden table.
const lastTable = 254

// quote puts foreign text into an error message, cut to a readable length.
func quote(text string) string {
	const limit = 60
	if len(text) > limit {
		return fmt.Sprintf("%q...", text[:limit])
	}
	return fmt.Sprintf("%q", text)
}
