package ovn

import (
	"cmp"
	"iter"
	"slices"
	"sort"
	"strings"

	"github.com/med/med/internal/codec/ovsdb"
)

// A View is the databases at one moment. The zero View has none.
type View struct {
	history *History
	at      int32 // the number of commits so far
}

// At returns the databases as they stand after an event.
func (h *History) At(event uint64) View {
	if h == nil || len(h.commits) == 0 {
		return View{}
	}
	return View{h, int32(sort.Search(len(h.commits), func(i int) bool { return h.commits[i].Event > event }))}
}

// Nearest is At, but before the southbound database's history begins it gives that beginning. Most
// ports and flows outlive a compaction, so a file that was compacted later still names them.
func (h *History) Nearest(event uint64) View {
	v := h.At(event)
	if v.HasSouthbound() && v.last(south) == nil {
		v.at = int32(1 + slices.IndexFunc(h.commits, func(c *Commit) bool { return c.side == south }))
	}
	return v
}

// Latest returns the databases as they stand at the end.
func (h *History) Latest() View { return h.At(^uint64(0)) }

// Exists reports whether the recording has a database of OVN, at this moment or any other.
func (v View) Exists() bool { return v.history != nil }

// last returns a database's latest commit, or nil.
func (v View) last(s side) *Commit {
	for c := range v.commitsBackward() {
		if c.side == s {
			return c
		}
	}
	return nil
}

func (v View) commitsBackward() iter.Seq[*Commit] {
	return func(yield func(*Commit) bool) {
		for i := v.at; i > 0 && yield(v.history.commits[i-1]); i-- {
			continue
		}
	}
}

// WhyUnknown says why the southbound database may hold other rows than the view's. It is empty if not.
func (v View) WhyUnknown() string {
	c := v.last(south)
	switch {
	case c == nil:
		return "the source has no southbound database for this time"
	case c.lost != "":
		return "the southbound database is not known after " + c.Time.Format("15:04:05.000") + ": " + c.lost
	}
	return ""
}

// Wholes returns the transactions that lead from nothing to the view.
func (v View) Wholes() (all []ovsdb.Transaction) {
	for s, name := range sideNames {
		last := v.last(side(s))
		if last == nil {
			continue
		}
		t := ovsdb.Transaction{Database: name, Whole: true, Lost: last.lost}
		for c := range v.commitsBackward() {
			for _, r := range c.touched {
				if c.side == side(s) && r.from == c.number && r.holds(v.at) {
					t.Changes = append(t.Changes, ovsdb.Change{Op: ovsdb.Insert, Table: r.name, UUID: r.uuid, Add: v.row(r).columnsNow()})
				}
			}
		}
		all = append(all, t)
	}
	return all
}

// A Row is a row at one moment. The zero Row is none, and all its columns are empty.
type Row struct {
	history *History
	record  *record
	at      int32
}

// row returns a record as it is or, if it is not there now, as it last was or will first be.
func (v View) row(r *record) Row { return Row{v.history, r, min(max(v.at, r.from), r.until-1)} }

// rows yields the rows of a southbound table.
func (v View) rows(table string) iter.Seq[Row] {
	const s = south
	return func(yield func(Row) bool) {
		if v.history == nil {
			return
		}
		for _, r := range v.history.tables[tableID{s, table}] {
			if r.holds(v.at) && !yield(v.row(r)) {
				return
			}
		}
	}
}

// find returns the row of a table that has a value in one of nameColumns.
func (v View) find(s side, table, column, value string) Row {
	if v.history != nil {
		for _, r := range slices.Backward(v.history.named[nameID{tableID{s, table}, column, value}]) {
			if row := v.row(r); r.holds(v.at) && row.Text(column) == value {
				return row
			}
		}
	}
	return Row{}
}

// withPrefix returns the row whose UUID begins with a number. Flows follow the databases after a
// delay, and clocks differ, so a row that is gone or still to come counts if there is no other.
func (v View) withPrefix(s side, prefix uint64) (found Row) {
	if v.history == nil || prefix == 0 || prefix>>32 != 0 {
		return Row{}
	}
	for _, r := range v.history.byPrefix[s][uint32(prefix)] {
		if r.holds(v.at) {
			return v.row(r)
		} else if !found.Exists() || r.from <= v.at {
			found = v.row(r)
		}
	}
	return found
}

// Exists is false for the zero Row.
func (r Row) Exists() bool { return r.record != nil }

// Table returns the name of the row's table.
func (r Row) Table() string {
	if r.record == nil {
		return ""
	}
	return r.record.name
}

// UUID returns the row's identity.
func (r Row) UUID() string {
	if r.record == nil {
		return ""
	}
	return r.record.uuid
}

func (r Row) view() View { return View{r.history, r.at} }

func (r Row) values(column string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if r.record == nil {
			return
		}
		for _, c := range r.record.cells(column) {
			if c.holds(r.at) && !yield(c.value) {
				return
			}
		}
	}
}

// Text returns a column that holds at most one element.
func (r Row) Text(column string) string {
	for value := range r.values(column) {
		return value
	}
	return ""
}

// List returns a column's elements, sorted.
func (r Row) List(column string) []string { return slices.Sorted(r.values(column)) }

// Option returns the value of a key in a column that is a map.
func (r Row) Option(column, key string) string {
	for entry := range r.values(column) {
		if value, ok := strings.CutPrefix(entry, key); ok && strings.HasPrefix(value, "=") {
			return value[1:]
		}
	}
	return ""
}

// ref returns the row that a column refers to.
func (r Row) ref(column string) Row { return r.view().withUUID(r.Text(column)) }

func (r Row) refs(column string) (rows []Row) {
	for uuid := range r.values(column) {
		if row := r.view().withUUID(uuid); row.Exists() {
			rows = append(rows, row)
		}
	}
	return rows
}

func (v View) withUUID(uuid string) Row {
	if v.history == nil || v.history.rows[uuid] == nil {
		return Row{}
	}
	return v.row(v.history.rows[uuid])
}

// holders returns the northbound rows of some tables that refer to this one.
func (r Row) holders(tables ...string) (rows []Row) {
	for _, h := range r.history.holders[r.record.uuid] {
		if h.holds(r.at) && h.columns[h.column].cells[h.cell].holds(r.at) && slices.Contains(tables, h.name) {
			rows = append(rows, r.view().row(h.record))
		}
	}
	return rows
}

func (r Row) columnsNow() ovsdb.Row {
	row := ovsdb.Row{}
	for _, c := range r.record.columns {
		if values := r.List(c.name); values != nil {
			row[c.name] = values
		}
	}
	return row
}

func compareRecords(a, b *record) int {
	return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.uuid, b.uuid))
}
