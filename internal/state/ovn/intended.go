package ovn

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Placement is the flows of one southbound row on one datapath.
type Placement struct{ Cookie, Datapath uint64 }

// Installed is what a bridge holds.
type Installed map[Placement]bool

// Cookie returns the cookie that the row's flows have.
func (r Row) Cookie() uint64 {
	prefix, _ := prefixOf(r.UUID())
	return uint64(prefix)
}

// Changed returns when the row was last made or changed. It is zero if that was before the history began.
func (r Row) Changed() (at time.Time) {
	if !r.Exists() {
		return at
	}
	for _, number := range r.record.commits {
		if c := r.history.commits[number-1]; number <= r.at && !c.opening {
			at = c.Time
		}
	}
	return at
}

// Deleted returns when a row was deleted. It is zero if that has not happened yet.
func (v View) Deleted(r Row) time.Time {
	if r.record.until > v.at {
		return time.Time{}
	}
	return v.history.commits[r.record.until-1].Time
}

// ChangedFlows reports whether the last commit touched anything that ovn-controller makes flows from.
func (v View) ChangedFlows() bool {
	return v.at > 0 && slices.ContainsFunc(v.Commit().touched, func(r *record) bool { return r.side == south && r.mattersAt(v.at) || r.until == v.at })
}

// A Lack is a logical flow that applies to a chassis on a datapath, and has no flows there.
type Lack struct {
	Flow     Flow
	Datapath Row
	// Since is the last change of the logical flow, or of the chassis's ports.
	Since time.Time
}

// Missing returns the logical flows that a chassis surely should have installed, and has not.
//
// One logical flow makes any number of flows, and for good reasons often none: its datapath is not
// on the chassis, its port is elsewhere, a set in it is empty, or another made the same flows first.
// Where one of those may be so, the logical flow is passed over.
func (v View) Missing(chassis Row, held Installed) (lacks []Lack) {
	local := v.localTo(chassis, held)
	type slot struct{ datapath, pipeline, table, priority string }
	slotOf := func(f Flow, datapath Row) slot {
		return slot{datapath.UUID(), f.Text("pipeline"), f.Text("table_id"), f.Text("priority")}
	}
	installed, groups := map[slot][]Flow{}, map[string][]Row{}
	for row := range v.rows("Logical_Flow") {
		f, id := Flow{row}, cmp.Or(row.Text("logical_dp_group"), row.Text("logical_datapath"))
		datapaths, known := groups[id]
		if !known {
			datapaths = append(row.ref("logical_dp_group").refs("datapaths"), row.refs("logical_datapath")...)
			datapaths = slices.DeleteFunc(datapaths, func(d Row) bool { return !local.datapaths[d.key()] })
			groups[id] = datapaths
		}
		for _, datapath := range datapaths {
			if held[Placement{f.Cookie(), datapath.key()}] {
				installed[slotOf(f, datapath)] = append(installed[slotOf(f, datapath)], f)
			} else if local.applies(f, datapath) {
				lacks = append(lacks, Lack{f, datapath, slices.MaxFunc([]time.Time{f.Changed(), f.ref("logical_dp_group").Changed(), local.changed}, time.Time.Compare)})
			}
		}
	}
	return slices.DeleteFunc(lacks, func(l Lack) bool {
		return slices.ContainsFunc(installed[slotOf(l.Flow, l.Datapath)], l.Flow.mayShareFlowsWith)
	})
}

func (r Row) key() uint64 {
	key, _ := strconv.ParseUint(r.Text("tunnel_key"), 10, 64)
	return key
}

// A locality is the part of the logical network that a chassis has.
type locality struct {
	View
	datapaths map[uint64]bool
	// bound holds the ports that are bound to the chassis, and present those and the patch ports.
	bound, present map[string]bool
	changed        time.Time
}

// localTo takes a datapath for local if a port of it is bound to the chassis, if it is a router of
// such a switch, or if the chassis has some of its logical flows. How much further a chassis follows
// the links between datapaths depends on the release of OVN.
func (v View) localTo(chassis Row, held Installed) locality {
	l := locality{View: v, datapaths: map[uint64]bool{}, bound: map[string]bool{}, present: map[string]bool{}}
	for b := range v.rows("Port_Binding") {
		if name := b.Text("logical_port"); chassis.Exists() && b.Text("chassis") == chassis.UUID() {
			l.bound[name], l.present[name], l.datapaths[b.ref("datapath").key()] = true, true, true
			l.changed = slices.MaxFunc([]time.Time{l.changed, b.Changed()}, time.Time.Compare)
		}
	}
	var routers []uint64
	for b, peer := range v.Bindings() {
		if b.Text("type") == "patch" && peer.Exists() {
			l.present[b.Text("logical_port")] = true
			if router := peer.ref("datapath"); l.datapaths[b.ref("datapath").key()] && router.Noun() == "router" &&
				b.ref("datapath").Noun() == "switch" && !v.binding("cr-"+peer.Text("logical_port")).Exists() {
				routers = append(routers, router.key())
			}
		}
	}
	for _, key := range routers {
		l.datapaths[key] = true
	}
	for p := range held {
		if !l.datapaths[p.Datapath] && v.present(v.Flow(p.Cookie).UUID()).Exists() {
			l.datapaths[p.Datapath] = true
		}
	}
	return l
}

var (
	residence  = regexp.MustCompile(`(!?)\s*is_chassis_resident\("([^"]*)"\)`)
	quotedPort = regexp.MustCompile(`"([^"]*)"`)
	literal    = regexp.MustCompile(`[$@]?[\w.:/]*\d[\w.:/]*`)
)

// applies reports whether a logical flow surely makes a flow on a local datapath.
func (l locality) applies(f Flow, datapath Row) bool {
	match := f.Text("match")
	if port := f.Option("tags", "in_out_port"); port != "" && !l.present[port] || match == "0" || strings.Contains(match+f.Text("actions"), "^") { // ^ marks a template
		return false
	}
	for _, m := range residence.FindAllStringSubmatch(match, -1) {
		if l.bound[m[2]] == (m[1] == "!") {
			return false
		}
	}
	isSwitch := datapath.Noun() == "switch"
	for _, m := range quotedPort.FindAllStringSubmatch(residence.ReplaceAllString(match, ""), -1) {
		if isSwitch && !l.present[m[1]] || l.binding(m[1]).Text("datapath") != datapath.UUID() {
			return false
		}
	}
	return !slices.ContainsFunc(f.sets(datapath), func(set Row) bool {
		return set.Text("addresses") == "" && !slices.ContainsFunc(set.List("ports"), func(port string) bool {
			return l.bound[port] && l.binding(port).Text("datapath") == datapath.UUID()
		})
	})
}

// mayShareFlowsWith reports whether another logical flow of the same table and priority may make
// the same flows, which then have its cookie. Two security groups with one rule do that.
func (f Flow) mayShareFlowsWith(other Flow) bool {
	match, others := f.Text("match"), other.Text("match")
	if !strings.Contains(f.Stage(), "acl") {
		return match == others
	}
	has := literal.FindAllString(others, -1)
	return !slices.ContainsFunc(literal.FindAllString(match, -1), func(word string) bool {
		return !strings.ContainsAny(word[:1], "$@") && word != "ip4" && word != "ip6" && !slices.Contains(has, word)
	})
}
