package ovn

import (
	"cmp"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Cookie returns the southbound row that ovn-controller made a flow from: a logical flow, a port
// binding, a multicast group or the like. The flow of a conjunction has the cookie of its logical flow.
func (v View) Cookie(cookie uint64) Row { return v.withPrefix(south, cookie) }

// Recognizes reports whether a bridge's flows come from these databases: whether a tenth of some of
// its cookies are of rows that they ever held. A bridge with no cookies gives no reason for doubt.
func (v View) Recognizes(cookies iter.Seq[uint64]) bool {
	const enough = 200
	tried, known := 0, 0
	for cookie := range cookies {
		if cookie == 0 {
			continue
		}
		if tried++; v.Cookie(cookie).Exists() {
			known++
		}
		if tried == enough {
			break
		}
	}
	return known*10 >= tried
}

// HasSouthbound reports whether the recording has that database at any time.
func (v View) HasSouthbound() bool { return v.history != nil && len(v.history.byPrefix[south]) > 0 }

// Mismatched reports whether the two databases are of different clouds.
func (v View) Mismatched() bool {
	if v.history == nil || len(v.history.byPrefix[north]) == 0 {
		return false
	}
	datapaths := v.history.tables[tableID{south, "Datapath_Binding"}]
	return datapaths != nil && !slices.ContainsFunc(datapaths, func(r *record) bool {
		row := v.row(r)
		return v.withUUID(cmp.Or(row.Option("external_ids", "logical-switch"), row.Option("external_ids", "logical-router"), r.uuid)).northern()
	})
}

func (r Row) northern() bool { return r.record != nil && r.record.side == north }

// Datapath returns the logical switch or router with a tunnel key, which flows have as their metadata.
func (v View) Datapath(key uint64) (found Row) {
	if v.history == nil {
		return Row{}
	}
	text := strconv.FormatUint(key, 10)
	for _, r := range v.history.tables[tableID{south, "Datapath_Binding"}] {
		if row := v.row(r); row.Text("tunnel_key") == text && (!found.Exists() || r.from <= v.at) {
			if found = row; r.holds(v.at) {
				break
			}
		}
	}
	return found
}

// A Flow is a logical flow.
type Flow struct{ Row }

// Flow returns the logical flow with a cookie. The result is none for a row of any other table.
func (v View) Flow(cookie uint64) Flow {
	if row := v.Cookie(cookie); row.Table() == "Logical_Flow" {
		return Flow{row}
	}
	return Flow{}
}

// Stage returns the name of the flow's table, such as ls_out_acl.
func (f Flow) Stage() string {
	return cmp.Or(f.Option("external_ids", "stage-name"), f.Text("pipeline")+" table "+cmp.Or(f.Text("table_id"), "0"))
}

// String writes the flow as ovn-sbctl lflow-list would, more briefly.
func (f Flow) String() string {
	return fmt.Sprintf("%s, priority %s, match (%s), action (%s)", f.Stage(), cmp.Or(f.Text("priority"), "0"), f.Text("match"), f.Text("actions"))
}

// Source returns the northbound row that ovn-northd made the flow from, where it left a hint.
func (f Flow) Source() Row {
	hint, _ := prefixOf(f.Option("external_ids", "stage-hint"))
	return f.view().withPrefix(north, uint64(hint))
}

var setName = regexp.MustCompile(`[$@][\w.]+`)

// sets returns the address sets and port groups that the flow's match names.
func (f Flow) sets(datapath Row) (sets []Row) {
	for _, name := range setName.FindAllString(f.Text("match"), -1) {
		sets = append(sets, f.view().set(name, datapath))
	}
	return sets
}

// set returns $SET or @GROUP. The southbound database has a group's ports apart for each datapath.
func (v View) set(name string, datapath Row) Row {
	if name[0] == '$' {
		return v.find(south, "Address_Set", "name", name[1:])
	}
	if own := v.find(south, "Port_Group", "name", datapath.Text("tunnel_key")+"_"+name[1:]); own.Exists() {
		return own
	}
	return v.find(south, "Port_Group", "name", name[1:])
}

// Sets returns the address sets and port groups that the flow names, each with its members on a datapath.
func (f Flow) Sets(datapath Row) (described []string) {
	for _, name := range setName.FindAllString(f.Text("match"), -1) {
		set := f.view().set(name, datapath)
		members := set.List("addresses")
		for _, port := range set.List("ports") {
			members = append(members, cmp.Or(f.view().binding(port).Name(), port))
		}
		described = append(described, name+" = {"+brief(members)+"}")
	}
	return slices.Compact(described)
}

// Explain says what a cookie stands for, or returns "".
func (v View) Explain(cookie uint64) string {
	f := v.Flow(cookie)
	switch row := v.Cookie(cookie); {
	case !row.Exists():
		return ""
	case !f.Exists():
		return row.String()
	case f.Source().Exists():
		return f.String() + ", from " + f.Source().String()
	}
	return f.String()
}

// Backends returns what a load balancer has for the VIP that a logical flow matches, as "VIP=BACKENDS".
func (f Flow) Backends() string {
	terms := strings.FieldsFunc(f.Text("match"), func(r rune) bool { return strings.ContainsRune(" ()&|=", r) })
	return brief(slices.DeleteFunc(f.Source().List("vips"), func(entry string) bool {
		vip, _, _ := strings.Cut(entry, "=")
		if colon := strings.LastIndexByte(vip, ':'); strings.Count(vip, ":") == 1 || strings.Contains(vip, "]:") {
			return !slices.Contains(terms, strings.Trim(vip[:colon], "[]")) || !slices.Contains(terms, vip[colon+1:])
		}
		return !slices.Contains(terms, vip)
	}))
}
