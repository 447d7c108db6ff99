package logical

import (
	"cmp"
	"strings"
	"time"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
)

// Origin names what led to some changes of a chassis at a time: the change in OVN's databases, or
// the chassis itself where there was none. It is empty if the changes are on no chassis.
func Origin(changes []model.Change, at time.Time) string {
	origin, chassis := originOf(changes, at)
	switch {
	case origin.Commit != nil:
		return origin.Text
	case chassis.Exists():
		return chassis.String()
	}
	return ""
}

func originOf(changes []model.Change, at time.Time) (origin ovn.Origin, chassis ovn.Row) {
	var (
		view     ovn.View
		flows    []ovn.FlowChange
		farEnds  []string
		wiped    bool
		followed = map[*model.Node]time.Time{}
	)
	for _, c := range changes {
		if view = c.Node.OVN(); !view.Exists() {
			return origin, chassis
		}
		if !chassis.Exists() {
			chassis = view.Chassis(c.Node.Machine, nil)
			chassis = cmp.Or(c.Node.Chassis(), chassis)
		}
		old, _ := c.Old.(*model.Rule)
		now, _ := c.New.(*model.Rule)
		switch object := cmp.Or(c.New, c.Old).(type) {
		case *model.Rule:
			if _, known := followed[c.Node]; !known && old == nil {
				followed[c.Node] = followedUpTo(c.Node, at)
			}
			flows = append(flows, flowChange(old, now, followed[c.Node]))
			wiped = wiped || isFixture(object) && (old == nil || now == nil)
		case *model.Port:
			if remote := object.Interface.Options["remote_ip"]; remote != "" || strings.HasPrefix(object.Name, "ovn-") {
				farEnds = append(farEnds, remote)
			}
		}
	}
	if wiped {
		return origin, chassis
	}
	if origin = view.Origin(flows, at); origin.Commit == nil && chassis.Exists() {
		origin = view.ChassisOrigin(chassis, farEnds, at)
	}
	return origin, chassis
}

// isFixture reports whether a flow is a default that ovn-controller keeps whatever the databases
// hold. When one of those comes or goes, the whole table was flushed or loaded anew.
func isFixture(rule *model.Rule) bool {
	return rule.Cookie == 0 && rule.Priority == 0 && len(rule.Match.Terms) == 0
}

// followedUpTo returns a time up to which a chassis had followed the databases, before another time.
// It goes by the flows that the chassis had last gained: by their rows, and by when they came.
func followedUpTo(n *model.Node, at time.Time) time.Time {
	const slowest = 10 * time.Second // by which a chassis that is at work is taken to lag
	var last time.Time
	var cookies []uint64
	for rule := range n.Switch.All() {
		if t := rule.Origin.Time; t.After(last) && at.Sub(t) >= settling {
			last, cookies = t, append(cookies[:0], rule.Cookie)
		} else if t.Equal(last) {
			cookies = append(cookies, rule.Cookie)
		}
	}
	if cookies == nil { // it is loading all its flows anew
		return at.Add(-settling)
	}
	followed := last.Add(-slowest)
	for _, cookie := range cookies {
		if changed := n.OVN().Cookie(cookie).Changed(); !changed.Before(followed) && changed.Before(last) {
			followed = changed.Add(time.Nanosecond)
		}
	}
	return followed
}

func flowChange(old, now *model.Rule, followed time.Time) ovn.FlowChange {
	change := ovn.FlowChange{Installed: followed}
	if old != nil {
		change.Old, change.Datapath, change.Installed = old.Cookie, datapathOf(old), old.Origin.Time
	}
	if now != nil {
		change.New, change.Datapath = now.Cookie, datapathOf(now)
	}
	return change
}
