package viewer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// TablePage is the number of rows that Tables returns at once.
const TablePage = 50

// maxRecent is how many of a node's latest changes Tables spells out.
const maxRecent = 5

// Tables is one page of what a node holds, or of what a search finds on all nodes.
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

// A Row is a rule, route, firewall rule, group, meter, nexthop or port.
type Row struct {
	Node    string `json:"node"`
	Section string `json:"section"`
	Text    string `json:"text"`
	// Event installed it, where that is known.
	Event     uint64 `json:"event,omitempty"`
	Uncertain string `json:"uncertain,omitempty"`
	// Mark is "added" or "changed" for a row that is among the node's recent changes.
	Mark string `json:"mark,omitempty"`
	// Wins is set on the row of each table that the packets of a search meet.
	Wins string `json:"wins,omitempty"`
	// Logical is what OVN made the rule from.
	Logical string `json:"logical,omitempty"`
}

// A RowChange is one change to a node. Old is empty for an addition, and New for a removal.
type RowChange struct {
	// At is its moment as a TIME.
	At   string    `json:"at"`
	Time time.Time `json:"time"`
	Old  string    `json:"old,omitempty"`
	New  string    `json:"new,omitempty"`
}

// A listing keeps the order and the text of a node's rows, which are slow to make for a big table.
type listing struct {
	node *model.Node
	// newest is the node's last change when objects was made.
	newest  model.Change
	objects []any
	lower   map[any]string
}

// Tables returns a page of the rows that a search finds on a node or, with no name, on all.
//
// An address, a prefix or match fields find the rules and routes that test such packets, and first
// the one that wins in each table. "table=N" keeps to one table. Any other word must be in the row's text.
func (v *Viewer) Tables(name, search string, offset int) (Tables, error) {
	t := Tables{Rows: []Row{}, Recent: []RowChange{}}
	nodes, marks := v.network().Nodes, map[any]string{}
	if name != "" {
		node, err := v.network().Node(name)
		if err != nil {
			return Tables{}, err
		}
		nodes, t.Node, t.Unknown = []*model.Node{node}, node.Name, node.WhyIncomplete()
		marks = t.addRecent(v.cursor.latestChanges(node, func(c model.Change) bool { return hasRow(c.Old) || hasRow(c.New) }))
	}
	type result struct {
		node     *model.Node
		found    []any
		verdicts map[any]string
	}
	var results []result
	for _, node := range nodes {
		l := cmp.Or(v.listings[node.Name], &listing{})
		v.listings[node.Name] = l
		l.refresh(node, v.cursor.lastChange(node))
		found, verdicts := l.search(search)
		results, t.Total, t.Found = append(results, result{node, found, verdicts}), t.Total+len(l.objects), t.Found+len(found)
		if why := node.Status.Unknown; name == "" && why != "" && t.Unknown == "" {
			t.Unknown = node.Name + ": " + why
		}
	}
	t.Offset = min(max(offset, 0), max(t.Found-1, 0)) / TablePage * TablePage
	skip := t.Offset
	for _, r := range results {
		rest := r.found[min(skip, len(r.found)):]
		skip -= len(r.found) - len(rest)
		for _, object := range rest[:min(len(rest), TablePage-len(t.Rows))] {
			row := rowOf(r.node, object)
			row.Node, row.Mark, row.Wins, row.Logical = r.node.Name, marks[object], r.verdicts[object], logicalOf(r.node, object)
			t.Rows = append(t.Rows, row)
		}
	}
	return t, nil
}

// addRecent takes in a node's latest changes, and returns the marks of the objects that they made.
func (t *Tables) addRecent(changes []datedChange) map[any]string {
	marks := map[any]string{}
	for _, whole := range changes {
		for _, change := range byRule(whole) {
			if marks[change.New] = "changed"; change.Old == nil {
				marks[change.New] = "added"
			}
			if t.RecentCount++; t.RecentCount <= maxRecent {
				t.Recent = append(t.Recent, RowChange{timeText(change.at), change.at.Time, rowOf(change.Node, change.Old).line(), rowOf(change.Node, change.New).line()})
			}
		}
	}
	return marks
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
		return slices.Concat(anys(n.Router.Routes()), anys(policy), anys(firewallRules(n.Router.Firewall)), byKey(n.Router.Nexthops), byKey(n.Ports))
	}
	return slices.Concat(anys(n.Switch.Rules()), byKey(n.Switch.Groups), byKey(n.Switch.Meters), byKey(n.Ports))
}

// firewallRules returns each chain's rules and then its policy, and each set's elements.
func firewallRules(f *model.Firewall) (rules []model.FirewallRule) {
	for _, s := range cmp.Or(f, &model.Firewall{}).Sections {
		for place := range len(s.Lines) {
			rules = append(rules, model.FirewallRule{Section: s, Place: place})
		}
		if s.Chain != nil && s.Chain.Hook != firewall.NoHook {
			rules = append(rules, model.FirewallRule{Section: s, Place: len(s.Lines)})
		}
	}
	return rules
}

// byRule turns the swap of a whole firewall into the rules that came and went.
func byRule(change datedChange) (changes []datedChange) {
	before, _ := change.Old.(*model.Firewall)
	after, _ := change.New.(*model.Firewall)
	if before == nil && after == nil {
		return []datedChange{change}
	}
	only := func(f, other *model.Firewall) []model.FirewallRule {
		others := map[*model.Section]map[string]bool{}
		return slices.DeleteFunc(firewallRules(f), func(rule model.FirewallRule) bool {
			if other == nil {
				return false
			}
			twin := other.Find(rule.ID)
			if twin == nil || twin == rule.Section || rule.Place == len(rule.Lines) {
				return twin != nil && twin.Header == rule.Header
			}
			if others[twin] == nil {
				others[twin] = map[string]bool{}
				for _, line := range twin.Lines {
					others[twin][line] = true
				}
			}
			return others[twin][rule.Lines[rule.Place]]
		})
	}
	for _, rule := range only(after, before) {
		changes = append(changes, datedChange{model.Change{Node: change.Node, New: rule}, change.at})
	}
	for _, rule := range only(before, after) {
		changes = append(changes, datedChange{model.Change{Node: change.Node, Old: rule}, change.at})
	}
	return changes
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

// textOf returns what a search looks for words in.
func (l *listing) textOf(object any) string {
	text, ok := l.lower[object]
	if !ok {
		row := rowOf(l.node, object)
		text = strings.ToLower(row.Section + " " + row.Text + " " + logicalOf(l.node, object))
		l.lower[object] = text
	}
	return text
}

func logicalOf(n *model.Node, object any) string {
	if rule, ok := object.(*model.Rule); ok && rule.Cookie != 0 {
		return n.OVN().Explain(rule.Cookie)
	}
	return ""
}

func hasRow(object any) bool {
	switch object.(type) {
	case *model.Rule, *model.Route, *model.Group, *flow.Meter, *routing.Nexthop, *model.Policy, *model.Port, *model.Firewall:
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
	case model.FirewallRule:
		rule := o.Describe()
		return Row{Section: rule.Chain, Text: rule.Text, Event: rule.Event}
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
