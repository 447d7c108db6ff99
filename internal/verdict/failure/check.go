package failure

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/network"
)

// A tester makes failures in a network of its own, and follows connections through what is left.
type tester struct {
	*reach.Explorer
	known *facts.Facts
	hosts map[*model.Node]bool
}

func newTester(w *model.Network, hosts *inventory.Hosts, faults []network.Fault) *tester {
	known := facts.New(w)
	return &tester{reach.NewExplorer(known, hosts, faults), known, hostNodes(hosts)}
}

// during calls do while a failure lasts.
func (t *tester) during(f Failure, do func() error) error {
	changes := f.apply()
	t.learn(changes)
	defer t.learn(changes)
	defer model.Undo(changes)
	return do()
}

func (t *tester) learn(changes []model.Change) {
	t.known.Learn(changes)
	t.Learn(changes)
}

// Check returns a finding for each single failure that would cut connections which work in a state.
// Where a routing daemon might find another way, the finding is unknown.
func Check(ctx context.Context, state *playback.State, kind Kind, progress func(done, total int64)) (verdict.Report, error) {
	w := state.Network().Clone()
	failures, err := List(w, kind)
	if err != nil {
		return verdict.Report{}, err
	}
	c := &checker{tester: newTester(w, inventory.New(w).Hosts(), state.Faults()), at: state.Moment(), names: reach.Names{}, routed: hasDaemon(w)}
	if len(c.Hosts().Addressed()) == 0 {
		return verdict.Report{}, reach.ErrNoHosts
	}
	table, err := c.Explore(ctx, c.Hosts().Addressed(), true)
	if err != nil {
		return verdict.Report{}, err
	}
	c.worked = table.Works
	c.names.Learn(c.Hosts().All)
	report := verdict.Report{Findings: c.undecided(table), Notes: c.Notes()}
	harmless := 0
	for i, f := range failures {
		before := len(report.Findings)
		if err := c.during(f, func() error { return c.judge(ctx, f, &report) }); err != nil {
			return verdict.Report{}, err
		}
		if len(report.Findings) == before {
			harmless++
		}
		if c.Crowded() {
			carry := c.Compact()
			c.worked.Update(func(_ reach.Source, set bdd.Set) bdd.Set { return carry(set) })
		}
		progress(int64(i+1), int64(len(failures)))
	}
	report.Notes = append(report.Notes, fmt.Sprintf("%d of the %d %s can fail alone and cut nobody off", harmless, len(failures), kind))
	if slices.ContainsFunc(w.Nodes, func(n *model.Node) bool { return n.Switch != nil }) && harmless < len(failures) {
		report.Notes = append(report.Notes, `no controller reacts here; "med rehearse --fail" runs yours`)
	}
	return report, nil
}

// A checker compares the connections after each failure with those before.
type checker struct {
	*tester
	at     playback.Moment
	names  reach.Names
	worked reach.Connections
	routed bool // by a daemon
}

func hasDaemon(w *model.Network) bool { return slices.ContainsFunc(w.Nodes, runsDaemon) }

// undecided returns a finding for the connections that cannot be followed even before any failure.
func (c *checker) undecided(table reach.Table) []verdict.Finding {
	doubted := table.Hoped.Minus(c.Sets(), table.Works)
	if len(doubted) == 0 {
		return []verdict.Finding{}
	}
	f := c.finding(Failure{Nodes: []string{}}, verdict.KindUnknown, doubted)
	f.Cause.Text, f.Impact = "none: it is not known whether these connections work now", c.describe(doubted, verdict.Undecided)
	return []verdict.Finding{f}
}

func (c *checker) judge(ctx context.Context, f Failure, report *verdict.Report) error {
	table, err := c.Explore(ctx, c.Hosts().Addressed(), true)
	if err != nil {
		return err
	}
	return bdd.Guard(func() {
		sets := c.Sets()
		hurt, lost := c.worked.Minus(sets, table.Works), c.worked.Minus(sets, table.Hoped)
		if c.routed {
			lost = c.severed(lost, f)
		}
		if len(lost) > 0 {
			finding, failed := c.finding(f, verdict.KindBlackhole, lost), lost.Minus(sets, table.Some)
			finding.Impact = slices.Concat(c.describe(failed, verdict.Fails), c.describe(lost.Minus(sets, failed), verdict.Partly))
			report.Findings = append(report.Findings, finding)
		}
		if doubted := hurt.Minus(sets, lost); len(doubted) > 0 {
			finding := c.finding(f, verdict.KindUnknown, doubted)
			if finding.Impact = c.describe(doubted, verdict.Undecided); c.routed {
				finding.Reason += `, unless a routing daemon finds another way; "med rehearse --fail" runs FRR to tell`
			}
			report.Findings = append(report.Findings, finding)
		}
	})
}

func (c *checker) describe(connections reach.Connections, result verdict.Result) []verdict.Impact {
	return reach.NewDescriber(c.Sets(), c.names).Describe(connections, result)
}

// finding explains some connections by following one.
func (c *checker) finding(f Failure, kind verdict.Kind, connections reach.Connections) verdict.Finding {
	finding := verdict.Finding{
		Kind: kind, From: c.at.Time, Nodes: f.Nodes, Rules: []verdict.NodeRule{}, Reason: "no way is left",
		Destinations: reach.Destinations(c.Sets(), connections.FromAnyone(c.Sets())), Cause: verdict.Cause{Text: f.Name + " fails"}, If: f.Name,
	}
	source := slices.MinFunc(slices.Collect(maps.Keys(connections)), func(a, b reach.Source) int {
		return cmp.Or(playback.CompareNames(a.Name, b.Name), a.Addr.Compare(b.Addr))
	})
	if attempt := c.Try(source, connections[source]); attempt != nil && attempt.Culprit() != nil {
		finding.Reason = attempt.Culprit().Sentence()
	}
	if len(f.Nodes) > 0 {
		finding.Cause.Node = f.Nodes[0]
	}
	finding.ID = verdict.IDOf(&finding)
	return finding
}

// severed returns those of some connections whose ends no cable joins any more, so that no daemon can help.
func (t *tester) severed(connections reach.Connections, f Failure) reach.Connections {
	sets, part := t.Sets(), partsOf(t.known.Network)
	within := map[int]bdd.Set{} // the connections to the hosts of each part
	home := map[reach.Source]int{}
	for _, host := range t.Hosts().Addressed() {
		p := part[host.At.Node]
		if slices.Contains(f.Ends, host.At) {
			p = -1 - len(home) // it is alone
		}
		within[p], home[reach.SourceOf(host)] = sets.Or(within[p], reach.To(sets, host.IP.Addr())), p
	}
	all := bdd.Empty
	for _, set := range within {
		all = sets.Or(all, set)
	}
	cut := reach.Connections{}
	for source, set := range connections {
		if p, isHost := home[source]; isHost {
			cut.Put(source, sets.And(set, sets.Minus(all, within[p])))
		}
	}
	return cut
}

// partsOf numbers the nodes, so that those which live links join have one number. Tunnels may lead
// anywhere, so all nodes that have one count as joined.
func partsOf(w *model.Network) map[*model.Node]int {
	part := map[*model.Node]int{}
	var visit func(n *model.Node, number int)
	visit = func(n *model.Node, number int) {
		if _, seen := part[n]; seen {
			return
		}
		part[n] = number
		for port, wire := range n.Wires {
			for _, peer := range wire.Peers {
				if isUp(model.End{Node: n, Port: port}) && isUp(peer) {
					visit(peer.Node, number)
				}
			}
		}
	}
	for _, n := range w.Nodes {
		for _, port := range n.Ports {
			if port.Interface.Options["remote_ip"] != "" && !port.Dead {
				visit(n, 0)
			}
		}
	}
	for _, n := range w.Nodes {
		visit(n, 1+n.Index)
	}
	return part
}
