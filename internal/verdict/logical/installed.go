package logical

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/state/playback"
)

// A Drift is where a chassis is not as the databases intend.
type Drift struct {
	Chassis string `json:"chassis"`
	Node    string `json:"node"`
	// Kind is "missing" for a logical flow that has no flows there, "stale" for the flows of one that
	// was deleted, and "misplugged" for a port that is plugged in there and not bound there.
	Kind string `json:"kind"`
	// Datapath is the logical switch or router.
	Datapath string `json:"datapath,omitempty"`
	// UUID is that of the logical flow or the port's binding. It is a cookie if no row has it.
	UUID string `json:"uuid"`
	Text string `json:"text"`

	// changed is when the databases last changed what it is about, if that is known.
	changed time.Time
}

// drifts compares one bridge with the databases.
func drifts(player *playback.Player, n *model.Node, ports map[string]*ovn.Port) (found []Drift) {
	view, chassis := n.OVN(), n.Chassis()
	held := ovn.Installed{}
	for rule := range n.Switch.All() {
		if rule.Cookie != 0 {
			held[ovn.Placement{Cookie: rule.Cookie, Datapath: datapathOf(rule)}] = true
		}
	}
	add := func(d Drift) {
		d.Chassis, d.Node = cmp.Or(chassis.Name(), n.Machine), n.Name
		found = append(found, d)
	}
	for _, m := range view.Missing(chassis, held) {
		add(Drift{
			Kind: "missing", Datapath: m.Datapath.String(), UUID: m.Flow.UUID(),
			Text: view.Explain(m.Flow.Cookie()), changed: m.Since,
		})
	}
	for _, p := range slices.SortedFunc(maps.Keys(held), func(a, b ovn.Placement) int {
		return cmp.Or(cmp.Compare(a.Datapath, b.Datapath), cmp.Compare(a.Cookie, b.Cookie))
	}) {
		switch row := view.Cookie(p.Cookie); {
		case row.Exists() && view.Deleted(row).IsZero():
		case p.Datapath == 0: // flows that others added, or that belong to no datapath
		case row.Exists():
			add(Drift{Kind: "stale", Datapath: view.Datapath(p.Datapath).String(), UUID: row.UUID(), Text: view.Explain(p.Cookie), changed: view.Deleted(row)})
		default:
			add(Drift{Kind: "stale", Datapath: view.Datapath(p.Datapath).String(), UUID: fmt.Sprintf("%#x", p.Cookie), Text: fmt.Sprintf("cookie %#x, which no row of the southbound database has", p.Cookie)})
		}
	}
	for _, plug := range player.PlugsOf(n) {
		if port := ports[plug.ID]; port != nil && chassis.Exists() {
			if text := misplugged(port, chassis); text != "" {
				add(Drift{Kind: "misplugged", Datapath: port.Switch.String(), UUID: port.Binding.UUID(), Text: text, changed: port.Binding.Changed()})
			}
		}
	}
	return found
}

// misplugged says what is wrong with a port that is plugged into a chassis, if anything is.
func misplugged(port *ovn.Port, chassis ovn.Row) string {
	here := func(other ovn.Row) bool { return other.UUID() == chassis.UUID() }
	plugged := fmt.Sprintf("port %s is plugged into %s, but ", port.Name, chassis.Name())
	switch {
	case here(port.Chassis) || slices.ContainsFunc(port.Additional, here):
		return ""
	case port.Chassis.Exists():
		return plugged + "bound to " + port.Chassis.Name()
	case port.Requested.Exists() && !here(port.Requested):
		return plugged + "requested on " + port.Requested.Name() + ", and so bound nowhere"
	}
	return plugged + "bound nowhere"
}
