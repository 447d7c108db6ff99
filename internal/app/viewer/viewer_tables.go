package viewer

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// TablePage is the number of rows that Tables returns at once.
const TablePage = 50

// maxRecent is how many of a node's latest changes Tables spells out.
const maxRecent = 5

// Tables is one page of what a node holds.
type Tables struct {
	Node string `json:"node"`
	// Unknown says why the node may hold something else.
	Unknown string `json:"unknown,omitempty"`
	// Total counts all rows, and Found those that the search leaves.
	Total  int   `json:"total"`
	Found  int   `json:"found"`
	Offset int   `json:"offset"`
	Rows   []Row `json:"rows"`
	// Recent has the newest of the RecentCount changes within a second of the node's last.
	Recent      []RowChange `json:"recent"`
	RecentCount int         `json:"recent_count"`
}

// A Row is a rule, route, group, meter, nexthop or port.
type Row struct {
	Section string `json:"section"`
	Text    string `json:"text"`
	// Event installed it, where that is known.
	Event     uint64 `json:"event,omitempty"`
	Uncertain string `json:"uncertain,omitempty"`
	// Mark is "added" or "changed" for a row that is among the node's recent changes.
	Mark string `json:"mark,omitempty"`
}

// A RowChange is one change to a node. Old is empty for an addition, and New for a removal.
type RowChange struct {
	// At is its moment as a TIME.
	At   string    `json:"at"`
	Time time.Time `json:"time"`
	Old  string    `json:"old,omitempty"`
	New  string    `json:"new,omitempty"`
}

// A listing keeps the order and the text of the last node's rows, which are slow to make for a big table.
type listing struct {
	node *model.Node
	// newest is the node's last change when objects was made.
	newest  model.Change
	objects []any
	lower   map[any]string
}

// Tables returns a page of the rows of a node that a search finds. A row must hold each word of the
// search, in any letter case; a word that is an address also finds the prefixes that cover it.
func (v *Viewer) Tables(name, search string, offset int) (Tables, error) {
	node, err := v.network().Node(name)
	if err != nil {
		return Tables{}, err
	}
	recent := v.cursor.latestChanges(node, func(c model.Change) bool { return hasRow(c.Old) || hasRow(c.New) })
	v.listing.refresh(node, v.cursor.lastChange(node))
	found := v.listing.search(search)
	offset = min(max(offset, 0), max(len(found)-1, 0)) / TablePage * TablePage
	t := Tables{
		Node: node.Name, Unknown: node.WhyIncomplete(), Total: len(v.listing.objects), Found: len(found), Offset: offset,
		Rows: []Row{}, Recent: []RowChange{}, RecentCount: len(recent),
	}
	marks := map[any]string{}
	for i, change := range recent {
		if marks[change.New] = "changed"; change.Old == nil {
			marks[change.New] = "added"
		}
		if i < maxRecent {
			t.Recent = append(t.Recent, RowChange{timeText(change.at), change.at.Time, rowOf(node, change.Old).line(), rowOf(node, change.New).line()})
		}
	}
	for _, object := range found[offset:min(offset+TablePage, len(found))] {
		row := rowOf(node, object)
		row.Mark = marks[object]
		t.Rows = append(t.Rows, row)
	}
	return t, nil
}

func (l *listing) refresh(node *model.Node, newest model.Change) {
	if l.node == node && l.newest == newest {
		return
	}
	if l.node != node || len(l.lower) > 2*len(l.objects) {
		l.lower = map[any]string{}
	}
	l.node, l.newest, l.objects = node, newest, objectsOf(node)
}

func objectsOf(n *model.Node) []any {
	if n.Router != nil {
		var policy []*routing.Rule
		for i := range n.Router.Policy.Rules {
			policy = append(policy, &n.Router.Policy.Rules[i])
		}
		return slices.Concat(anys(n.Router.Routes()), anys(policy), byKey(n.Router.Nexthops), byKey(n.Ports))
	}
	return slices.Concat(anys(n.Switch.Rules()), byKey(n.Switch.Groups), byKey(n.Switch.Meters), byKey(n.Ports))
}

func anys[T any](items []T) []any {
	objects := make([]any, len(items))
	for i, item := range items {
		objects[i] = item
	}
	return objects
}

func byKey[K cmp.Ordered, T any](items map[K]T) []any {
	var objects []any
	for _, key := range slices.Sorted(maps.Keys(items)) {
		objects = append(objects, items[key])
	}
	return objects
}

func (l *listing) search(search string) []any {
	found := l.objects
	for word := range strings.FieldsSeq(strings.ToLower(search)) {
		covers := coversAddress(word)
		found = slices.DeleteFunc(slices.Clone(found), func(object any) bool {
			text, ok := l.lower[object]
			if !ok {
				row := rowOf(l.node, object)
				text = strings.ToLower(row.Section + " " + row.Text)
				l.lower[object] = text
			}
			return !strings.Contains(text, word) && !covers(object)
		})
	}
	return found
}

// coversAddress returns a test for the routes, and the rules on destinations, that cover an address.
func coversAddress(word string) func(object any) bool {
	address, err := netip.ParseAddr(word)
	if err != nil {
		return func(any) bool { return false }
	}
	var packets flow.Match
	symbolic.Narrow(&packets, netip.PrefixFrom(address, address.BitLen()), true)
	field := flow.IPDst
	if address.Is6() {
		field = flow.IPv6Dst
	}
	return func(object any) bool {
		if rule, ok := object.(*model.Rule); ok {
			_, mask := rule.Match.Get(field)
			return !mask.IsZero() && rule.Match.Overlaps(packets)
		}
		route, ok := object.(*model.Route)
		return ok && route.Dst.Contains(address)
	}
}

func hasRow(object any) bool {
	switch object.(type) {
	case *model.Rule, *model.Route, *model.Group, *flow.Meter, *routing.Nexthop, *model.Policy, *model.Port:
		return true
	}
	return false
}

// rowOf describes an object of a node. For nil the row is zero.
func rowOf(n *model.Node, object any) Row {
	switch o := object.(type) {
	case *model.Rule:
		return Row{Section: fmt.Sprint("table ", o.Table), Text: n.DescribeRule(o).Text, Event: o.Origin.Event, Uncertain: o.Uncertain}
	case *model.Route:
		return Row{Section: "routes", Text: o.Describe().Text, Event: o.Origin.Event}
	case *model.Group:
		return Row{Section: "groups", Text: n.NamePorts(ofctl.FormatGroup(&o.Group)), Event: o.Origin.Event}
	case *flow.Meter:
		return Row{Section: "meters", Text: ofctl.FormatMeter(o)}
	case *routing.Nexthop:
		return Row{Section: "nexthops", Text: iproute.FormatNexthop(*o)}
	case *routing.Rule:
		return Row{Section: "ip rules", Text: iproute.FormatRule(*o)}
	case *model.Policy:
		return Row{Text: fmt.Sprint(len(o.Rules), " ip rules")}
	case *model.Port:
		state := cmp.Or(when(o.Dead, "down"), "up")
		return Row{Section: "ports", Text: fmt.Sprintf("port %s (%s) is %s", n.PortID(o.Number), o.Name, state), Event: o.Origin.Event}
	}
	return Row{}
}

func (r Row) line() string {
	return r.Text + when(r.Uncertain != "", " (may be gone: "+r.Uncertain+")")
}
