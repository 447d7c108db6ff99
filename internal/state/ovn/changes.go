package ovn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ovsdb"
)

// A Change is one row's difference between two moments.
type Change struct {
	// Op is "added", "deleted" or "changed".
	Op string `json:"op"`
	// What is the row in words, and How says which of its columns changed.
	What string `json:"what"`
	How  string `json:"how,omitempty"`

	record *record
}

func (c Change) String() string {
	if c.How != "" {
		return c.What + ": " + c.How
	}
	return c.What + " was " + c.Op
}

// bookkeeping holds the columns that change all the time and say nothing about forwarding.
var bookkeeping = []string{
	"nb_cfg", "sb_cfg", "hv_cfg", "nb_cfg_timestamp", "sb_cfg_timestamp", "hv_cfg_timestamp", "up", "external_ids", "timestamp",
}

// southColumns holds what the chassis write. The rest of that database follows from the northbound one.
var southColumns = map[string][]string{
	"Chassis": {"encaps", "other_config"}, "Port_Binding": {"chassis", "additional_chassis"}, "Service_Monitor": {"status"},
	"MAC_Binding": {"mac"},
}

// ownedTables hold rows that exist only while another lists them. Their coming and going is told once.
var ownedTables = []string{
	"ACL", "QoS", "NAT", "Logical_Switch_Port", "Logical_Router_Port", "Logical_Router_Static_Route", "Logical_Router_Policy",
}

// Changes returns what the last commit did that an operator would call a change.
func (v View) Changes() []Change {
	if v.at == 0 || v.history.commits[v.at-1].opening {
		return nil
	}
	return View{v.history, v.at - 1}.compare(v, v.history.commits[v.at-1].touched)
}

// Commit returns the last commit, or nil.
func (v View) Commit() *Commit {
	if v.at == 0 {
		return nil
	}
	return v.history.commits[v.at-1]
}

// Diff returns the changes from one view to another, which may be of another recording of the same
// cloud. A database that either view lacks is left out.
func Diff(before, after View) []Change {
	var records []*record
	for s := range sideNames {
		if before.last(side(s)) == nil || after.last(side(s)) == nil {
			continue
		}
		all := maps.Clone(before.history.rows)
		maps.Copy(all, after.history.rows)
		for _, r := range all {
			if r.side == side(s) {
				records = append(records, r)
			}
		}
	}
	slices.SortFunc(records, compareRecords)
	return before.compare(after, records)
}

// present returns the row with a UUID if it is there now.
func (v View) present(uuid string) Row {
	if row := v.withUUID(uuid); row.Exists() && row.record.holds(v.at) {
		return row
	}
	return Row{}
}

func (v View) compare(after View, records []*record) (changes []Change) {
	for _, r := range records {
		if r.side == south && southColumns[r.name] == nil {
			continue
		}
		old, now := v.present(r.uuid), after.present(r.uuid)
		switch {
		case old.Exists() && now.Exists():
			if how := describeEdit(old, now); how != "" {
				changes = append(changes, Change{"changed", now.String(), how, r})
			}
		case r.side == south && r.name != "Chassis" && r.name != "MAC_Binding":
		case old.Exists():
			changes = append(changes, Change{"deleted", old.String(), "", r})
		case now.Exists():
			changes = append(changes, Change{"added", words(now.String(), strings.Join(now.List("vips"), " ")), "", r})
		}
	}
	return changes
}

func describeEdit(old, now Row) string {
	added, removed := ovsdb.Compare(old.columnsNow(), now.columnsNow())
	columns := slices.AppendSeq(slices.Collect(maps.Keys(added)), maps.Keys(removed))
	slices.Sort(columns)
	var parts []string
	for _, column := range slices.Compact(columns) {
		if slices.Contains(bookkeeping, column) || now.record.side == south && !slices.Contains(southColumns[now.Table()], column) {
			continue
		}
		gained, lost := brief(now.nameAll(added[column], old.view())), brief(old.nameAll(removed[column], now.view()))
		switch {
		case gained != "" && lost != "":
			parts = append(parts, fmt.Sprintf("%s now %s, was %s", column, gained, lost))
		case gained != "":
			parts = append(parts, column+" gained "+gained)
		case lost != "":
			parts = append(parts, column+" lost "+lost)
		}
	}
	return strings.Join(parts, "; ")
}

// nameAll puts names in place of references. It leaves out the rows that came or went with their
// place in this one, and so are absent from the other view.
func (r Row) nameAll(elements []string, other View) (names []string) {
	for _, element := range elements {
		switch row := r.view().present(element); {
		case row.Table() == "Encap":
			names = append(names, row.Text("type")+" "+row.Text("ip"))
		case !row.Exists():
			names = append(names, element)
		case slices.Contains(ownedTables, row.Table()) && !other.present(element).Exists():
		default:
			names = append(names, row.Name())
		}
	}
	return names
}

// Summary says on one line what the last commit did.
func (v View) Summary() string {
	c := v.Commit()
	switch changes := v.Changes(); {
	case c == nil:
		return ""
	case changes != nil:
		return describeAll(changes)
	case c.lost != "":
		return sideNames[c.side] + " is not known from here on: " + c.lost
	case c.opening:
		return fmt.Sprintf("%s holds %d rows", sideNames[c.side], len(c.touched))
	}
	counts := map[string]int{}
	for _, r := range c.touched {
		switch c.number {
		case r.from:
			counts[r.name+" added"]++
		case r.until:
			counts[r.name+" deleted"]++
		default:
			counts[r.name+" changed"]++
		}
	}
	var parts []string
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[what], " ", what))
	}
	return sideNames[c.side] + ": " + cmp.Or(strings.Join(parts, ", "), "no change")
}

func describeAll(changes []Change) string {
	texts := make([]string, len(changes))
	for i, c := range changes {
		texts[i] = c.String()
	}
	return joinSome(texts, "; ", 4)
}

func joinSome(items []string, separator string, most int) string {
	if len(items) > most {
		return fmt.Sprintf("%s%sand %d more", strings.Join(items[:most], separator), separator, len(items)-most)
	}
	return strings.Join(items, separator)
}
