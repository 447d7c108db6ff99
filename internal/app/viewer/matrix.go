package viewer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/reach"
)

// maxGroups is how many rows, and how many columns, a Grid has at most.
const maxGroups = 40

// A Grid is a reachability matrix, with one row or column for the hosts that fare alike.
type Grid struct {
	Rows    []Group `json:"rows"`
	Columns []Group `json:"columns"`
	// Cells is by row, then column.
	Cells [][]Cell `json:"cells"`
	// Omitted counts the rows and columns that there was no room for.
	Omitted int      `json:"omitted"`
	Notes   []string `json:"notes"`
}

// A Group is the hosts or addresses of a row or column.
type Group struct {
	Names []string `json:"names"`
	Label string   `json:"label"`
}

// A Cell is the connections from a row to a column.
type Cell struct {
	Access
	// Before is nil unless they fared differently in the matrix that is compared with.
	Before *Access `json:"before,omitempty"`
	// From and To are one pair of the cell. They are empty where a host meets only itself.
	From string `json:"from"`
	To   string `json:"to"`
}

// Access is what gets through.
type Access struct {
	// Result is "works" for all services, "some" for those listed, "partly", "unknown" or "fails".
	Result   string   `json:"result"`
	Services []string `json:"services"`
	Text     string   `json:"text"`
}

// Survey returns who reaches whom at the viewer's moment.
func (v *Viewer) Survey(ctx context.Context) (reach.Matrix, error) {
	const most = 64
	if v.reordered != nil || v.cursor.done == 0 {
		return reach.Survey(ctx, v.state(), "")
	}
	last := v.cursor.steps[v.cursor.done-1]
	key := fmt.Sprint(last.at.Time.UnixNano(), last.at.Event, last.after, v.faults())
	if m, ok := v.surveys[key]; ok {
		return m, nil
	}
	m, err := reach.Survey(ctx, v.state(), "")
	if v.surveys == nil || len(v.surveys) == most {
		v.surveys = map[string]reach.Matrix{}
	}
	if err == nil {
		v.surveys[key] = m
	}
	return m, err
}

// Connection says whether connections work at the viewer's moment.
func (v *Viewer) Connection(ctx context.Context, q reach.Question) (reach.Answer, error) {
	return reach.Ask(ctx, v.state(), q)
}

// GridOf arranges a matrix, and marks where it differs from another, unless that is nil.
func GridOf(now reach.Matrix, before *reach.Matrix) Grid {
	all := now.Connections
	if before != nil {
		all = slices.Concat(all, before.Connections)
	}
	rows := alike(now.Hosts, all, func(c verdict.Impact) []string { return c.From })
	columns := alike(now.Hosts, all, func(c verdict.Impact) []string { return c.To })
	g := Grid{Rows: rows[:min(len(rows), maxGroups)], Columns: columns[:min(len(columns), maxGroups)], Notes: now.Notes}
	g.Omitted = len(rows) + len(columns) - len(g.Rows) - len(g.Columns)
	for _, row := range g.Rows {
		var cells []Cell
		for _, column := range g.Columns {
			var c Cell
			c.From, c.To = pairOf(row.Names, column.Names)
			c.Access = accessOf(now.Connections, c.From, c.To)
			if before != nil {
				if old := accessOf(before.Connections, c.From, c.To); old.Text != c.Text {
					c.Before = &old
				}
			}
			cells = append(cells, c)
		}
		g.Cells = append(g.Cells, cells)
	}
	return g
}

// alike groups the names that stand on one side of the same connections. Hosts come first.
func alike(hosts []string, connections []verdict.Impact, side func(verdict.Impact) []string) (groups []Group) {
	names, signatures := slices.Clone(hosts), map[string]string{}
	for _, name := range hosts {
		signatures[name] = ""
	}
	for i, c := range connections {
		for _, name := range side(c) {
			if _, known := signatures[name]; !known {
				names = append(names, name)
			}
			signatures[name] += fmt.Sprint(" ", i)
		}
	}
	places := map[string]int{}
	for _, name := range names {
		place, ok := places[signatures[name]]
		if !ok {
			place, places[signatures[name]], groups = len(groups), len(groups), append(groups, Group{})
		}
		groups[place].Names = append(groups[place].Names, name)
	}
	for i := range groups {
		groups[i].Label = phrase.Hosts(groups[i].Names)
	}
	return groups
}

func pairOf(sources, targets []string) (from, to string) {
	for _, from := range sources {
		for _, to := range targets {
			if from != to {
				return from, to
			}
		}
	}
	return "", ""
}

func accessOf(connections []verdict.Impact, from, to string) Access {
	services := map[verdict.Result][]string{}
	for _, c := range connections {
		if slices.Contains(c.From, from) && slices.Contains(c.To, to) {
			services[c.Result] = append(services[c.Result], c.Services...)
		}
	}
	a := Access{Result: string(verdict.Fails), Services: append([]string{}, services[verdict.Works]...)}
	var texts []string
	for _, result := range []verdict.Result{verdict.Works, verdict.Partly, verdict.Undecided} { // the last says most
		if list := services[result]; list != nil {
			a.Result, texts = string(result), append(texts, string(result)+when(list[0] != reach.AllServices, " on "+strings.Join(list, ", ")))
		}
	}
	if a.Text = strings.Join(texts, "; "); texts == nil {
		a.Text = a.Result
	} else if a.Result == string(verdict.Works) && a.Services[0] != reach.AllServices {
		a.Result = "some"
	}
	return a
}
