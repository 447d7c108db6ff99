package ovn

import (
	"cmp"
	"slices"
	"time"
)

const (
	// maxDelay is the longest that a change is taken to need from one database to the next, or to a chassis.
	maxDelay = 2 * time.Minute
	// maxReaction is how soon a change must follow another for that alone to tie the two together.
	maxReaction = 5 * time.Second
	// maxSkew is how far a chassis's clock may be behind that of the databases.
	maxSkew = 2 * time.Second
)

// A FlowChange is a flow that a chassis gained, lost or replaced.
type FlowChange struct {
	// Old and New are the cookies before and after. Each is zero where there was or is no flow.
	Old, New uint64
	// Datapath is the flow's metadata, if it matches on that.
	Datapath uint64
	// Installed is when the old flow was installed or, for an added flow, any time up to which
	// the chassis had followed the databases already. No commit before it accounts for the change.
	Installed time.Time
}

// An Origin is the change in OVN's terms that some flows follow from.
type Origin struct {
	// Commit made the change. It is nil if no commit explains the flows.
	Commit *Commit
	Text   string
}

// Origin finds what made ovn-controller change some flows at a time. It follows their cookies to the
// southbound commit that touched the rows behind them, and that to the northbound commit before it.
func (v View) Origin(changes []FlowChange, at time.Time) Origin {
	if v.history == nil {
		return Origin{}
	}
	var latest *Commit
	var rows []Row // those of latest that are behind the flows
	for _, change := range changes {
		switch c, row := v.behind(change, at); {
		case c == nil:
		case latest == nil || nearer(c, latest, at):
			latest, rows = c, []Row{row}
		case c == latest:
			rows = append(rows, row)
		}
	}
	if latest == nil {
		return Origin{}
	}
	return View{v.history, latest.number}.originOf(rows)
}

// nearer prefers the latest commit up to a time. One after it counts only for want of any other.
func nearer(c, other *Commit, at time.Time) bool {
	if late := c.Time.After(at); late || other.Time.After(at) {
		return c.number < other.number
	}
	return c.number > other.number
}

// behind returns the commit that accounts for one flow's change, and the row that it touched.
func (v View) behind(change FlowChange, at time.Time) (found *Commit, row Row) {
	old, now := v.Cookie(change.Old), v.Cookie(change.New)
	consider := func(r Row, made, deleted bool) {
		if !r.Exists() {
			return
		}
		for _, number := range slices.Backward(r.record.commits) {
			c := v.history.commits[number-1]
			age, limit := at.Sub(c.Time), maxDelay
			if age > limit {
				break
			}
			followed := c.Time.Before(change.Installed)
			switch {
			case age < -maxSkew, number == r.record.from && (!made || c.opening || followed), number == r.record.until && (!deleted || followed && r.record != old.record):
				continue
			case number != r.record.from && number != r.record.until:
				if limit = maxReaction; age < 0 || followed || !r.record.mattersAt(number) {
					continue
				}
			}
			if age <= limit && (found == nil || nearer(c, found, at)) {
				found, row = c, r
			}
		}
	}
	consider(old, false, true)
	consider(now, change.Old != change.New, false)
	if found == nil || found.Time.After(at) {
		for _, r := range slices.Concat(v.inputs(old, change.Datapath), v.inputs(now, change.Datapath)) {
			consider(r, true, true)
		}
	}
	return found, row
}

// mattersAt reports whether a commit changed more of a row than its bookkeeping.
func (r *record) mattersAt(commit int32) bool {
	return slices.ContainsFunc(r.columns, func(c column) bool {
		return !slices.Contains(bookkeeping, c.name) &&
			slices.ContainsFunc(c.cells, func(c cell) bool { return c.from == commit || c.until == commit })
	})
}

// inputs returns the other rows that ovn-controller reads when it makes a row's flows.
func (v View) inputs(row Row, datapath uint64) []Row {
	switch row.Table() {
	case "Port_Binding":
		return []Row{row.ref("chassis"), row.ref("ha_chassis_group")}
	case "Logical_Flow":
		if f := (Flow{row}); setName.MatchString(f.Text("match")) {
			return f.sets(v.Datapath(datapath))
		}
		return []Row{row.ref("logical_dp_group")}
	}
	return nil
}

// originOf explains the view's last commit, a southbound one, as far as it touched some rows.
func (v View) originOf(rows []Row) Origin {
	c, own := v.Commit(), v.Changes()
	if !c.byChassis() {
		if origin := v.northOrigin(rows, maxDelay, true); origin.Commit != nil {
			return origin
		}
	} else if origin := v.northOrigin(rows, maxReaction, false); origin.Commit != nil {
		return origin // a chassis let go of a port, say, because it is now requested elsewhere
	}
	if own != nil {
		return Origin{c, describeAll(own)}
	}
	if f := (Flow{rows[0]}); f.Table() == "Logical_Flow" {
		return Origin{c, "logical flow " + f.String()}
	}
	return Origin{c, rows[0].String()}
}

// byChassis reports whether a southbound commit is ovn-controller's. A server's updates name no author.
func (c *Commit) byChassis() bool {
	return !slices.ContainsFunc(c.touched, func(r *record) bool {
		switch r.name {
		case "Chassis", "Chassis_Private", "Encap", "MAC_Binding", "Service_Monitor":
			return false
		case "Port_Binding":
			return r.from == c.number || r.until == c.number || slices.ContainsFunc(r.columns, func(col column) bool {
				return !slices.Contains([]string{"chassis", "additional_chassis", "encap", "additional_encap", "up"}, col.name) &&
					slices.ContainsFunc(col.cells, func(x cell) bool { return x.from == c.number || x.until == c.number })
			})
		}
		return true
	})
}

// northOrigin returns the latest northbound commit within a time that changed the source of one of
// the rows. With orLatest, and failing that, it is the latest that changed anything.
func (v View) northOrigin(rows []Row, within time.Duration, orLatest bool) (latest Origin) {
	if v.Mismatched() {
		return Origin{}
	}
	sources := map[*record]bool{}
	for _, row := range rows {
		sources[row.source().record] = true
	}
	began, compiled := v.Commit().Time, false
	start := v
	for int(start.at) < len(v.history.commits) && !v.history.commits[start.at].Time.After(began) {
		start.at++ // the files give times to the millisecond, so the order within one is lost
	}
	for c := range start.commitsBackward() {
		if began.Sub(c.Time) > within {
			break
		}
		if c.side == south {
			// Past an earlier run of ovn-northd, a change of the rows' sources has had its effect already.
			compiled = compiled || latest.Commit != nil && orLatest && !c.byChassis()
			continue
		}
		changes := View{v.history, c.number}.Changes()
		own := slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return !sources[c.record] })
		switch {
		case compiled && latest.Commit.Time.Sub(c.Time) > time.Second/10:
			return latest
		case len(own) > 0:
			return Origin{c, describeAll(own)}
		case changes != nil && latest.Commit == nil && orLatest:
			latest = Origin{c, describeAll(changes)}
		}
	}
	return latest
}

// source returns the northbound row that a southbound one stands for, if there is one.
func (r Row) source() Row {
	v := r.view()
	switch r.Table() {
	case "Logical_Flow":
		return Flow{r}.Source()
	case "Port_Binding":
		name := cmp.Or(r.Option("options", "distributed-port"), r.Text("logical_port"))
		return cmp.Or(v.find(north, "Logical_Switch_Port", "name", name), v.find(north, "Logical_Router_Port", "name", name))
	case "Address_Set", "Load_Balancer":
		return v.find(north, r.Table(), "name", r.Text("name"))
	}
	return Row{}
}

// ChassisOrigin explains a change on a chassis that no cookie accounts for, such as one of its tunnel
// or patch ports. The far ends are those of the tunnels that changed, each empty if not known yet.
func (v View) ChassisOrigin(chassis Row, farEnds []string, at time.Time) Origin {
	if v.history == nil {
		return Origin{}
	}
	// A chassis changes its ports first, and tells the database a moment later.
	ahead := v
	for int(ahead.at) < len(v.history.commits) && v.history.commits[ahead.at].Time.Sub(at) < time.Second/4 {
		ahead.at++
	}
	for c := range ahead.commitsBackward() {
		if at.Sub(c.Time) > maxReaction {
			break
		}
		before, after := View{v.history, c.number - 1}, View{v.history, c.number}
		concerns := func(r *record) bool {
			encaps := slices.Concat(before.row(r).refs("encaps"), after.row(r).refs("encaps"))
			moved := slices.Contains(farEnds, "") && before.row(r).Text("encaps") != after.row(r).Text("encaps")
			return (moved || r == chassis.record) && at.Sub(c.Time) < time.Second ||
				slices.ContainsFunc(encaps, func(e Row) bool { return slices.Contains(farEnds, e.Text("ip")) })
		}
		for _, r := range c.touched {
			if r.name != "Chassis" || c.opening || !concerns(r) {
				continue
			}
			if changes := before.compare(after, []*record{r}); changes != nil {
				return Origin{c, describeAll(changes)}
			}
		}
	}
	return Origin{}
}
