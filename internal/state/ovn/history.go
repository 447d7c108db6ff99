// Package ovn holds what OVN's databases said at each moment of a recording, and leads from the
// cookie or the tunnel key in a flow to the ACL, route, NAT rule, load balancer, port or chassis.
package ovn

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/store"
)

// The names of the two databases.
const (
	Northbound = "OVN_Northbound"
	Southbound = "OVN_Southbound"
)

// A side is one of the two databases.
type side uint8

const (
	north side = iota
	south
)

var sideNames = [...]string{north: Northbound, south: Southbound}

// A History is every row that the databases ever held. Each element of each column carries the
// commits that added and removed it, so any moment can be read at once and nothing is held twice.
// Its zero value is empty. Views of it may be read at the same time, but not during Add.
type History struct {
	commits []*Commit // commit number n is at n-1
	rows    map[string]*record
	tables  map[tableID][]*record
	named   map[nameID][]*record
	// byPrefix finds rows by the first 32 bits of their UUIDs, which OVN uses as cookies and as hints.
	byPrefix [2]map[uint32][]*record
	// holders has, for a northbound row's UUID, the rows that ever referred to it.
	holders map[string][]holder
	// current says that no event of a database has been lost since it was last given whole.
	current [2]bool
}

type tableID struct {
	side
	name string
}

type nameID struct {
	tableID
	column, value string
}

// nameColumns are those that rows are looked up by.
var nameColumns = []string{"name", "logical_port", "hostname"}

// A Commit is one transaction of one database.
type Commit struct {
	Event   uint64
	Time    time.Time
	Comment string

	number int32
	side   side
	// opening says that the rows were not made now, and only came to be known.
	opening bool
	lost    string // as in ovsdb.Transaction
	touched []*record
}

// never is the commit that ends what has not ended.
const never = math.MaxInt32

// A span runs from one commit up to, and not including, another.
type span struct{ from, until int32 }

func (s span) holds(commit int32) bool { return s.from <= commit && commit < s.until }

// A record is one row, through its whole life.
type record struct {
	tableID
	span
	uuid    string
	columns []column
	commits []int32 // those that made, changed and deleted it
}

type column struct {
	name  string
	cells []cell
}

type cell struct {
	span
	value string
}

// A holder is the cell of a row that refers to another row.
type holder struct {
	*record
	column, cell int
}

// Add takes the next event of a recording, of any kind.
func (h *History) Add(e *store.Event) error {
	if e.Kind == store.Gap {
		h.current = [2]bool{}
	}
	if e.Kind != store.Database {
		return nil
	}
	for s, name := range sideNames {
		if h.current[s] && bytes.HasPrefix(e.Data, []byte(`{"repeat":true,"database":"`+name+`"`)) {
			return nil
		}
	}
	var t ovsdb.Transaction
	if err := json.Unmarshal(e.Data, &t); err != nil {
		return fmt.Errorf("event %d (ovsdb) is damaged: %w", e.ID, err)
	}
	if s := slices.Index(sideNames[:], t.Database); s >= 0 {
		h.commit(&Commit{Event: e.ID, Time: e.Time.UTC(), Comment: t.Comment, side: side(s), lost: t.Lost}, &t)
	}
	return nil
}

func (h *History) commit(c *Commit, t *ovsdb.Transaction) {
	if h.rows == nil {
		h.rows, h.tables, h.named, h.holders = map[string]*record{}, map[tableID][]*record{}, map[nameID][]*record{}, map[string][]holder{}
		h.byPrefix = [2]map[uint32][]*record{{}, {}}
	}
	c.opening = t.Whole && h.Latest().last(c.side) == nil
	h.commits = append(h.commits, c)
	c.number = int32(len(h.commits))
	if t.Whole {
		h.current[c.side] = true
		h.deleteAllBut(c, t.Changes)
	}
	for _, change := range t.Changes {
		r := h.rows[change.UUID]
		switch alive := r != nil && r.until == never; {
		case change.Op == ovsdb.Insert && !alive:
			h.modify(c, h.insert(c, change), change.Add, nil)
		case !alive:
		case change.Op == ovsdb.Insert:
			if added, removed := ovsdb.Compare(Row{h, r, c.number}.columnsNow(), change.Add); added != nil || removed != nil {
				h.modify(c, r, added, removed)
			}
		case change.Op == ovsdb.Modify:
			h.modify(c, r, change.Add, change.Remove)
		case change.Op == ovsdb.Delete:
			r.until = c.number
			r.touch(c)
		}
	}
}

func (h *History) deleteAllBut(c *Commit, kept []ovsdb.Change) {
	uuids := make(map[string]bool, len(kept))
	for _, change := range kept {
		uuids[change.UUID] = true
	}
	for uuid, r := range h.rows {
		if r.side == c.side && r.until == never && !uuids[uuid] {
			r.until = c.number
			r.touch(c)
		}
	}
	slices.SortFunc(c.touched, compareRecords)
}

func (h *History) insert(c *Commit, change ovsdb.Change) *record {
	r := &record{tableID: tableID{c.side, change.Table}, span: span{c.number, never}, uuid: change.UUID, columns: make([]column, 0, len(change.Add))}
	h.rows[r.uuid], h.tables[r.tableID] = r, append(h.tables[r.tableID], r)
	if prefix, ok := prefixOf(r.uuid); ok {
		h.byPrefix[c.side][prefix] = append(h.byPrefix[c.side][prefix], r)
	}
	return r
}

// prefixOf reads the first eight hex digits of a UUID, or a hint, which may lack leading zeros.
func prefixOf(uuid string) (uint32, bool) {
	prefix, err := strconv.ParseUint(uuid[:min(8, len(uuid))], 16, 32)
	return uint32(prefix), err == nil
}

func (r *record) touch(c *Commit) {
	r.commits, c.touched = append(r.commits, c.number), append(c.touched, r)
}

func (h *History) modify(c *Commit, r *record, added, removed ovsdb.Row) {
	r.touch(c)
	for name, values := range removed {
		cells := r.cells(name)
		for i := range cells {
			if _, found := slices.BinarySearch(values, cells[i].value); found && cells[i].until == never {
				cells[i].until = c.number
			}
		}
	}
	for name, values := range added {
		i := slices.IndexFunc(r.columns, func(c column) bool { return c.name == name })
		if i < 0 {
			i, r.columns = len(r.columns), append(r.columns, column{name: name})
		}
		for _, value := range values {
			if slices.Contains(nameColumns, name) {
				id := nameID{r.tableID, name, value}
				h.named[id] = append(h.named[id], r)
			} else if r.side == north && isUUID(value) {
				h.holders[value] = append(h.holders[value], holder{r, i, len(r.columns[i].cells)})
			}
			r.columns[i].cells = append(r.columns[i].cells, cell{span{c.number, never}, value})
		}
	}
}

func isUUID(text string) bool { return len(text) == 36 && text[8] == '-' && text[23] == '-' }

func (r *record) cells(name string) []cell {
	for i := range r.columns {
		if r.columns[i].name == name {
			return r.columns[i].cells
		}
	}
	return nil
}
