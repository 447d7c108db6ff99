// Package outage follows the connections of a network through its changes. An outage is connections
// that worked and stop working, for one cause: from its first loss to its last recovery.
package outage

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/network"
)

const (
	// Burst is how close in time two changes must be to count as parts of one.
	Burst = time.Second
	// Retiring is how long it may take to remove a host or a subnet. What they lose meanwhile is no outage.
	Retiring = 10 * time.Second
)

// A Watch keeps the outages of a network up to date. It looks at connections only when a change may
// have lost some, or while an outage is open.
type Watch struct {
	Open []*Outage
	// Declared, if set, returns the connections of a source that are meant to fail.
	Declared func(sets *bdd.Space, source model.Host) bdd.Set
	// Faults are those that are on. The caller keeps them up to date.
	Faults []network.Fault

	net       *model.Network
	inventory *inventory.Inventory
	explorer  *reach.Explorer
	// names holds every host that there has been.
	names reach.Names
	// worked holds the connections that work, or did when that could last be told. It is of the hosts in hosts.
	worked reach.Connections
	hosts  *inventory.Hosts
	// behind says that worked may lack connections, as changes that lose none were not looked into.
	behind          bool
	closed, adopted []*Outage
	// news holds the outages that have begun, grown or ended since the caller last asked.
	news   []*Outage
	recent recent
}

// A Disturbance says that changes have altered the way of some packet that was delivered or sent on.
// It returns the connections that this may concern, as sets of a Space. It is asked only where
// connections are too many to look at all.
type Disturbance func(*bdd.Space) reach.Connections

// New returns a Watch of the network that the facts are of. The caller keeps those up to date.
func New(known *facts.Facts, poll func() error) *Watch {
	w := &Watch{net: known.Network, inventory: inventory.New(known.Network), names: reach.Names{}, worked: reach.Connections{}, behind: true}
	w.hosts = w.inventory.Hosts()
	w.explorer = reach.NewExplorer(known, w.hosts, nil)
	w.explorer.Poll = poll
	w.names.Learn(w.hosts.All)
	return w
}

// Begin says which faults are on from the start.
func (w *Watch) Begin(faults []network.Fault) {
	w.Faults = faults
	w.explorer.SetScene(w.hosts, faults)
}

// Everything is the Disturbance of changes of which nothing is known.
func (w *Watch) Everything(*bdd.Space) reach.Connections { return w.explorer.Everything() }

// Hosts returns the hosts that are there now.
func (w *Watch) Hosts() *inventory.Hosts { return w.inventory.Hosts() }

// News returns the outages that have begun, grown or ended since the last call.
func (w *Watch) News() []*Outage {
	news := w.news
	w.news = nil
	return news
}

// Notes says what the Watch has left out.
func (w *Watch) Notes() []string { return w.explorer.Omissions() }

// Pass takes in changes that have just been made, without looking at connections.
func (w *Watch) Pass(t cause.Trigger) {
	w.explorer.Learn(t.Changes)
	w.inventory.Learn(t.Changes)
	w.recent.add(t)
	w.behind = true
}

// Added is Pass for a message that adds a rule.
func (w *Watch) Added(at time.Time, changes []model.Change) {
	w.explorer.Learn(changes)
	w.recent.log(at, changes)
	w.behind = true
}

// Observe takes in changes that have just been made, or new Faults. d is nil if no packet that a node
// delivered or sent on fares otherwise now. It fails with bdd.ErrTooLarge past a limit.
func (w *Watch) Observe(ctx context.Context, t cause.Trigger, d Disturbance) error {
	x, faults := w.explorer, w.explorer.Faults()
	faulted := len(t.Changes) == 0
	if !faulted && (len(w.Open) == 0 && (d == nil || appears(t.Changes)) || !x.Concerns(t.Changes, w.hostsBefore(t))) {
		w.Pass(t)
		return nil
	}
	before := w.hostsBefore(t)
	if len(before.Addressed())+len(w.Open) == 0 {
		w.Pass(t)
		x.SetScene(before, w.Faults)
		return nil
	}
	if x.Crowded() {
		w.compact()
	}
	w.meet(before, faults, t)
	if err := w.focus(d, faulted); err != nil {
		return err
	}
	if w.behind {
		table, err := w.lookBefore(ctx, t.Changes)
		if err != nil {
			return err
		}
		w.remember(table)
	}
	w.Pass(t)
	w.meet(w.Hosts(), w.Faults, t)
	table, err := w.look(ctx)
	if err != nil {
		return err
	}
	if tooLarge := bdd.Guard(func() { err = w.update(ctx, t, table) }); tooLarge != nil {
		return tooLarge
	}
	return err
}

// appears reports whether changes only show nodes for the first time.
func appears(changes []model.Change) bool {
	var fresh []*model.Node
	for _, change := range changes {
		if old, ok := change.Old.(*model.Status); ok && (old.Absent || old.Unknown != "" && change.Node.KnownFrom >= old.Origin.Event) {
			fresh = append(fresh, change.Node)
		}
	}
	return fresh != nil && !slices.ContainsFunc(changes, func(change model.Change) bool { return change.Old != nil && !slices.Contains(fresh, change.Node) })
}

// hostsBefore returns the hosts as they were before a trigger, of which the inventory has not learnt.
func (w *Watch) hostsBefore(t cause.Trigger) *inventory.Hosts {
	if !w.inventory.Settled() {
		model.Undo(t.Changes)
		defer model.Redo(t.Changes)
	}
	return w.inventory.Hosts()
}

// focus limits the explorer to what a change may concern, and to what is lost, if there is too much else.
func (w *Watch) focus(d Disturbance, everything bool) error {
	x := w.explorer
	if !x.Costly() {
		return nil
	}
	return bdd.Guard(func() {
		wanted := reach.Connections{}
		if everything {
			wanted = x.Everything()
		} else if d != nil {
			wanted = d(x.Sets())
		}
		wanted = x.Sample(wanted)
		for _, o := range w.Open {
			wanted.Add(x.Sets(), o.lost)
		}
		x.Focus(wanted)
		clear(w.worked)
		w.behind = d != nil || everything
	})
}

func (w *Watch) look(ctx context.Context) (reach.Table, error) {
	return w.explorer.Explore(ctx, w.explorer.Hosts().Addressed(), true)
}

// lookBefore explores the state before some changes, of which the explorer has not learnt.
func (w *Watch) lookBefore(ctx context.Context, changes []model.Change) (reach.Table, error) {
	model.Undo(changes)
	defer model.Redo(changes)
	return w.look(ctx)
}

// meet gives the explorer its hosts and faults, and forgets the hosts that have left.
func (w *Watch) meet(hosts *inventory.Hosts, faults []network.Fault, t cause.Trigger) {
	x := w.explorer
	if x.SetScene(hosts, faults); hosts == w.hosts {
		return
	}
	gone, addresses := reach.Departed(x.Sets(), w.hosts, hosts)
	w.hosts = hosts
	if w.names.Learn(hosts.All); len(gone) == 0 {
		return
	}
	forget := func(source reach.Source, set bdd.Set) bdd.Set {
		if gone[source] {
			return bdd.Empty
		}
		return x.Sets().Minus(set, addresses)
	}
	w.worked.Update(forget)
	for _, o := range w.Open {
		if o.lost.Update(forget); t.At.Time.Sub(o.From) < Retiring {
			o.ever.Update(forget)
			o.failed.Update(forget)
		}
	}
}

func (w *Watch) compact() {
	carry := w.explorer.Compact()
	all := []reach.Connections{w.worked}
	for _, o := range slices.Concat(w.Open, w.closed, w.adopted) {
		all = append(all, o.lost, o.gained, o.ever, o.failed)
	}
	for _, connections := range all {
		connections.Update(func(_ reach.Source, set bdd.Set) bdd.Set { return carry(set) })
	}
}

func (w *Watch) remember(table reach.Table) {
	sets := w.explorer.Sets()
	w.worked.Update(func(source reach.Source, set bdd.Set) bdd.Set { return sets.And(set, table.Hoped[source]) })
	w.worked.Add(sets, table.Works)
	w.behind = false
}

// update ends what is over, and opens or extends an outage for what a trigger has lost.
func (w *Watch) update(ctx context.Context, t cause.Trigger, table reach.Table) error {
	sets := w.explorer.Sets()
	lost, gained := w.worked.Minus(sets, table.Hoped), table.Works.Minus(sets, w.worked)
	w.remember(table)
	for _, o := range slices.Concat(w.Open, w.justClosed(t)) {
		lost, gained = lost.Minus(sets, o.gained), gained.Minus(sets, o.ever)
	}
	for _, o := range slices.Clone(w.Open) {
		w.shrink(t, o, table)
	}
	w.dropDeclared(lost)
	for _, part := range w.byCause(t, lost) {
		if err := w.lose(ctx, t, part); err != nil {
			return err
		}
	}
	for _, o := range w.Open {
		before := maps.Clone(o.failed)
		if o.failed.Add(sets, o.lost.Minus(sets, table.Some)); !maps.Equal(before, o.failed) {
			w.tell(o)
		}
		if t.Step != nil && t.At.Time.Sub(o.Grown) < Burst {
			o.gained.Add(sets, gained)
		}
	}
	return nil
}

func (w *Watch) tell(o *Outage) {
	if !slices.Contains(w.news, o) {
		w.news = append(w.news, o)
	}
}

// justClosed returns the outages that ended within a Burst before a trigger.
func (w *Watch) justClosed(t cause.Trigger) []*Outage {
	first := len(w.closed)
	for first > 0 && t.At.Time.Sub(*w.closed[first-1].Until) < Burst {
		first--
	}
	return slices.DeleteFunc(slices.Clone(w.closed[first:]), func(o *Outage) bool { return len(o.gained) == 0 })
}

func (w *Watch) dropDeclared(lost reach.Connections) {
	if w.Declared == nil {
		return
	}
	sets := w.explorer.Sets()
	lost.Update(func(source reach.Source, set bdd.Set) bdd.Set {
		for _, host := range w.Hosts().Owning(source.Addr) {
			if host.Name == source.Name {
				set = sets.Minus(set, w.Declared(sets, host))
			}
		}
		return set
	})
}

// shrink takes from an outage what works again. What cannot be told while a node's rules are unknown stays lost.
func (w *Watch) shrink(t cause.Trigger, o *Outage, table reach.Table) {
	well := table.Hoped
	if slices.ContainsFunc(w.net.Nodes, func(node *model.Node) bool { return node.Status.Unknown != "" }) {
		well = table.Works
	}
	last := o.lost
	if o.lost = o.lost.Minus(w.explorer.Sets(), well); len(o.lost) > 0 {
		w.passBlame(t, o)
		return
	}
	w.close(t, o, w.example(last).Paths())
}

// failing returns those of some connections that do not work now, with those that fail for every choice.
// The sets are of another Space.
func (w *Watch) failing(ctx context.Context, t cause.Trigger, from *bdd.Space, candidates reach.Connections) (lost, failed reach.Connections, err error) {
	x := w.explorer
	w.meet(w.Hosts(), w.Faults, t)
	sets, carry := x.Sets(), x.Sets().Copier(from)
	candidates.Update(func(_ reach.Source, set bdd.Set) bdd.Set { return carry(set) })
	for _, o := range w.Open {
		candidates = candidates.Minus(sets, o.lost)
	}
	if w.dropDeclared(candidates); len(candidates) == 0 {
		return nil, nil, nil
	}
	if x.Costly() {
		candidates = x.Sample(candidates)
		x.Focus(candidates)
	}
	table, err := w.look(ctx)
	return candidates.Minus(sets, table.Hoped), candidates.Minus(sets, table.Some), err
}

// Test returns nil if those connections of a host that meet a match all work, or may. Otherwise it
// returns a function that says how they fail, until the Watch is next used. Where no node keeps sessions,
// the way back is another rule's matter.
func (w *Watch) Test(ctx context.Context, t cause.Trigger, from model.Host, match flow.Match) (explain func() verdict.Finding, err error) {
	x, source := w.explorer, reach.SourceOf(from)
	w.meet(w.Hosts(), w.Faults, t)
	sets := x.Sets()
	wanted := reach.Connections{source: reach.Matching(sets, match)}
	if x.Costly() {
		x.Focus(wanted)
	}
	table, err := x.Explore(ctx, []model.Host{from}, false)
	lost := wanted.Minus(sets, table.Hoped)
	if err != nil || len(lost) == 0 {
		return nil, err
	}
	if !x.Stateful() && w.onlyReplyIsLost(lost) {
		return nil, nil
	}
	return func() verdict.Finding {
		o := w.begin(t, lost)
		o.ever, o.failed = lost, lost.Minus(sets, table.Some)
		o.Impact, o.Destinations = w.Impact([]*Outage{o}), w.Destinations([]*Outage{o})
		return o.Finding
	}, nil
}

// onlyReplyIsLost reports whether the tables lose the reply of some connections, and not their first packet.
func (w *Watch) onlyReplyIsLost(connections reach.Connections) bool {
	attempt := w.example(connections)
	return attempt != nil && attempt.Culprit() != nil && attempt.Culprit().IsReply && attempt.Culprit().Fault == nil
}

// Adopt returns an outage, which it does not follow, of those candidates that do not work now and that no outage has. It is for
// packets that were found to be lost by other means, in a state with no history, say. The candidates'
// sets are of the Space from. It returns nil if there are none such.
func (w *Watch) Adopt(ctx context.Context, t cause.Trigger, from *bdd.Space, candidates reach.Connections) (*Outage, error) {
	lost, failed, err := w.failing(ctx, t, from, candidates)
	if err != nil || len(lost) == 0 {
		return nil, err
	}
	o := &Outage{ever: lost, failed: failed}
	w.adopted = append(w.adopted, o)
	return o, nil
}
