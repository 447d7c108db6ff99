package reach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/cause"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// A Question asks about the connections between two ends. Each is a host's name, an address, a router or
// "outside". Service is as for ParseService; if empty, it stands for every service.
type Question struct{ From, To, Service string }

// An Answer says whether connections work, and shows the packets of one.
type Answer struct {
	Result verdict.Result `json:"result"`
	Reason string         `json:"reason"`
	// Working lists the services that work, where only some of those asked about do.
	Working []string `json:"working,omitempty"`
	// Rule is the one that decided against the connection, and Instead what would have carried it.
	Rule    *verdict.NodeRule `json:"rule,omitempty"`
	Instead *NearMiss         `json:"instead,omitempty"`
	// Packet is the first packet of the connection that is shown, which comes in at Node.
	Node    string         `json:"node,omitempty"`
	Packet  network.Packet `json:"packet,omitempty"`
	Forward []trace.Path   `json:"forward"`
	Reply   []trace.Path   `json:"reply"`
	Notes   []string       `json:"notes"`
}

// An asker answers one question, for a network that may change.
type asker struct {
	Question
	x       *Explorer
	hosts   *inventory.Inventory
	service []flow.Match // nil for all
	// shown is the connection that the last answer shows, or nil.
	shown *Attempt
}

func newAsker(net *model.Network, faults []network.Fault, q Question) (a *asker, err error) {
	a = &asker{Question: q, hosts: inventory.New(net)}
	a.x = NewExplorer(facts.New(net), a.hosts.Hosts(), faults)
	a.x.g.routersAnswer, a.x.g.outside = true, nil
	if q.Service != "" {
		a.service, err = ParseService(q.Service)
	}
	return a, err
}

// learn takes in a step, and reports whether the answer may have changed.
func (a *asker) learn(changes []model.Change, faults []network.Fault) bool {
	a.x.g.Learn(changes)
	a.hosts.Learn(changes)
	a.x.Learn(changes)
	if a.x.SetScene(a.hosts.Hosts(), faults) || a.x.live == nil {
		return true
	}
	known := len(a.x.starts)
	if bdd.Guard(a.x.catchUp) != nil {
		a.x.dropAll()
	}
	return known == 0 || len(a.x.starts) < known
}

// parties returns where the first packet may come in, and whom it is for.
func (a *asker) parties() (sources []model.Host, to model.Host, err error) {
	g := a.x.g
	senders, err := findParty(g.Network, g.hosts, a.From)
	if err != nil {
		return nil, to, err
	}
	receivers, err := findParty(g.Network, g.hosts, a.To)
	if err != nil {
		return nil, to, err
	}
	from, to, ok := pairUp(senders, receivers)
	if !ok {
		return nil, to, fmt.Errorf("%s and %s have no IP version in common", a.From, a.To)
	}
	var outside []netip.Addr
	if sources = []model.Host{from}; from.At.Node == nil {
		outside, sources = []netip.Addr{from.IP.Addr()}, nil
		for _, from.At = range g.Entries() {
			if from.At.Port != flow.PortLocal && (from.At.Node.Switch != nil && len(g.hosts.At(from.At)) == 0 || leadsToGateway(from)) {
				sources = append(sources, from)
			}
		}
	} else if to.At.Node == nil {
		outside = []netip.Addr{to.IP.Addr()}
	}
	if !slices.Equal(outside, g.outside) {
		g.outside = outside
		a.x.dropAll()
	}
	return sources, to, nil
}

// leadsToGateway reports whether a router has a route to an address by a gateway at its port.
func leadsToGateway(stranger model.Host) bool {
	node, header := stranger.At.Node, symbolic.Destined(stranger.IP).Header()
	if node.Router == nil {
		return false
	}
	for _, routes := range node.Router.Tables {
		for _, route := range routes.AppendMeeting(nil, &header, &flow.Header{}) {
			for _, hop := range route.Hops {
				if hop.Link == node.PortID(stranger.At.Port) {
					return true
				}
			}
		}
	}
	return false
}

func (a *asker) answer(ctx context.Context) (Answer, error) {
	answer := Answer{Result: verdict.Fails, Forward: []trace.Path{}, Reply: []trace.Path{}, Notes: []string{}}
	a.shown = nil
	sources, to, err := a.parties()
	if err != nil {
		return answer, err
	}
	if len(sources) == 0 {
		answer.Reason = fmt.Sprintf("no host has %s, and no port leads to it", a.From)
		return answer, nil
	}
	sets, source := a.x.Sets(), SourceOf(sources[0])
	wanted := sets.And(To(sets, to.IP.Addr()), familyOf(source.Addr).services(sets))
	if a.service != nil {
		wanted = sets.And(wanted, symbolic.SetOf(sets, a.service...))
	}
	if wanted = sets.And(wanted, a.x.destinations(familyOf(source.Addr))); wanted == bdd.Empty {
		return answer, fmt.Errorf("no connection to %s is of the service %s: it must be to a unicast address, over TCP, UDP, SCTP or ping", a.To, cmp.Or(a.Service, AllServices))
	}
	if sources[0].At == to.At && to.At.Node != nil {
		answer.Result, answer.Reason = verdict.Works, fmt.Sprintf("both are at %s, so the network carries nothing between them", to.At)
		return answer, nil
	}
	table, err := a.x.explore(ctx, sources, wanted, false)
	if errors.Is(err, bdd.ErrTooLarge) {
		a.x.Compact()
		answer.Result, answer.Reason = verdict.Undecided, "not checked: "+err.Error()
		return answer, nil
	} else if err != nil {
		return answer, err
	}
	a.judge(&answer, source, ConnectionsIn(sets, wanted), table)
	return answer, nil
}

// judge gives the result of some connections, and shows one that bears it out.
func (a *asker) judge(answer *Answer, source Source, all bdd.Set, table Table) {
	sets, example := a.x.Sets(), all
	works, hoped, some := table.Works[source], table.Hoped[source], table.Some[source]
	switch {
	case works == all:
		answer.Result = verdict.Works
	case hoped == all:
		answer.Result, example = verdict.Undecided, sets.Minus(all, works)
	case some != bdd.Empty:
		answer.Result, example = verdict.Partly, sets.Minus(all, hoped)
		answer.Working = describeServices(sets, familyOf(source.Addr), sets.Forget(works, 0, firstOfService))
	}
	clear(a.x.tracer.Assumed)
	a.shown = a.x.Try(source, example)
	probe := trace.Probe{At: a.shown.Forward[0].Entry(), Header: *a.shown.Forward[0].Hops[0].Packet}
	answer.Node, answer.Packet = probe.At.Node.Name, probe.Text()
	answer.Forward, answer.Reply = describeLegs(a.shown.Forward), describeLegs(a.shown.Reply)
	answer.Notes = a.notes()
	culprit := a.shown.Culprit()
	if answer.Result == verdict.Works || culprit == nil {
		var receivers []string
		for _, leg := range a.shown.Forward {
			receivers = append(receivers, leg.Receiver)
		}
		receivers = slices.DeleteFunc(SortNames(receivers), func(name string) bool { return name == "" })
		answer.Reason = fmt.Sprintf("the first packet reaches %s, and the reply comes back", strings.Join(receivers, " or "))
		return
	}
	answer.Reason = culprit.Sentence()
	if uses := trace.LastUse(culprit.Last()); uses != nil && culprit.Fault == nil && culprit.Why != step.TableMiss {
		answer.Rule = &trace.NodeRules(uses)[0]
	}
	answer.Instead = nearMiss(culprit)
}

// Sentence says which packet a leg is of, and what becomes of it.
func (l *Leg) Sentence() string {
	packet, fate := "the first packet", "ends at"
	if l.IsReply {
		packet = "the reply"
	}
	switch {
	case l.Fault != nil:
		fate = "is lost at"
	case l.Outcome() == step.Loop:
		cycle := trace.CycleOf(&l.Path)
		return packet + " goes round " + trace.DescribeWay(append(slices.Clone(cycle), cycle[0]))
	case cannotFollow(l.Last().Node, l.End):
		fate = "cannot be followed past"
	}
	return fmt.Sprintf("%s %s %s", packet, fate, l.Explain())
}

func describeLegs(legs []Leg) []trace.Path {
	paths := make([]trace.Path, len(legs))
	for i := range legs {
		if paths[i] = trace.DescribePath(&legs[i].Path); legs[i].Receiver != "" {
			paths[i].Reason = "reached " + legs[i].Receiver
		} else if legs[i].Refusal != "" {
			paths[i].Reason = legs[i].Refusal
		}
		if fault := legs[i].Fault; fault != nil {
			paths[i].Reason += ", unless " + legs[i].Explain()
		}
	}
	return paths
}

func (a *asker) notes() []string {
	var visited []*model.Node
	for _, leg := range slices.Concat(a.shown.Forward, a.shown.Reply) {
		for _, hop := range leg.Hops {
			visited = verdict.Union(visited, []*model.Node{hop.Node})
		}
	}
	maps.DeleteFunc(a.x.tracer.Assumed, func(assumed step.Assumption, _ bool) bool { return !slices.Contains(visited, assumed.Node) })
	notes := append(trace.AssumptionNotes(a.x.tracer.Assumed), trace.PortNotes(visited)...)
	if trace.LacksLinks(a.x.g.Network) {
		notes = append(notes, "no link between the nodes is known, so every port is taken for an edge port; give --topology")
	}
	return notes
}

// leftAsItIs reports whether the connection that was shown last reaches the outside with its own source address.
func (a *asker) leftAsItIs() bool { return a.x.routed != bdd.Empty }

// Ask tells whether connections work in a state.
func Ask(ctx context.Context, state *playback.State, q Question) (Answer, error) {
	a, err := newAsker(state.Network(), state.Faults(), q)
	if err != nil {
		return Answer{}, err
	}
	answer, err := a.answer(ctx)
	if err != nil || !a.leftAsItIs() {
		return answer, err
	}
	// Only the past tells whether the outside can route to a source.
	past, err := replay(ctx, state.Recording(), q, playback.Moment{}, state.Moment(), func(past *asker, _ *playback.Step, _ Answer) bool {
		return past.x.routed == bdd.Empty && past.x.g.unrouted == bdd.Empty
	})
	if err != nil || past.x.g.unrouted == bdd.Empty {
		return answer, ctx.Err() // the past may not know the ends, which a change has brought
	}
	a.x.routed, a.x.g.unrouted = bdd.Empty, a.x.Sets().Copier(past.x.Sets())(past.x.g.unrouted)
	a.x.dropAll()
	return a.answer(ctx)
}

// replay answers a question at since, with a nil step, and after each step that may change the answer.
// It stops at until, or when visit returns false.
func replay(ctx context.Context, recording *playback.Recording, q Question, since, until playback.Moment, visit func(*asker, *playback.Step, Answer) bool) (*asker, error) {
	player := recording.Begin()
	if !since.IsZero() {
		var err error
		if player, err = recording.Seek(ctx, since); err != nil {
			return nil, err
		}
	}
	a, err := newAsker(player.Network, player.Faults(), q)
	if err != nil {
		return nil, err
	}
	var met bool
	var missing error
	ask := func(step *playback.Step) (bool, error) {
		if a.x.Crowded() {
			a.x.Compact()
		}
		answer, err := a.answer(ctx)
		if err != nil && ctx.Err() == nil {
			if missing = err; !met {
				return true, nil
			}
			answer.Result, answer.Reason = verdict.Undecided, err.Error()
		}
		met = true
		return visit(a, step, answer), ctx.Err()
	}
	going, err := ask(nil)
	for step, failed := range player.Steps(ctx, until) {
		if err = cmp.Or(err, failed); err != nil || !going {
			break
		}
		if (len(step.Changes) > 0 || step.Cause == playback.Faulted) && a.learn(step.Changes, player.Faults()) {
			going, err = ask(step)
		}
	}
	if !met {
		err = cmp.Or(err, missing)
	}
	return a, err
}

// A Period is a time during which an answer stayed the same.
type Period struct {
	From time.Time `json:"from"`
	// Cause is what began it. It is nil for the first.
	Cause *verdict.Cause `json:"cause"`
	Answer
}

// History returns the answer at since, and again each time that its result or the services that work
// changed, up to until. A zero since is the start, and a zero until the end.
func History(ctx context.Context, recording *playback.Recording, q Question, since, until playback.Moment) ([]Period, error) {
	var err error
	if !since.IsZero() {
		if since, err = recording.Resolve(since); err != nil {
			return nil, err
		}
	}
	var periods []Period
	var before []engine.Path
	_, err = replay(ctx, recording, q, since, until, func(a *asker, step *playback.Step, answer Answer) bool {
		now, period := a.shown.Paths(), Period{From: cmp.Or(since.Time, recording.Start), Answer: answer}
		if step != nil {
			period.From = step.Moment.Time
		}
		switch last := len(periods) - 1; {
		case last < 0:
			periods = append(periods, period)
		case periods[last].Result == answer.Result && slices.Equal(periods[last].Working, answer.Working):
		case last == 0 && periods[0].From.Equal(period.From):
			periods[0] = period
		default:
			period.Cause = new(cause.StepTrigger(step).Blame(append(now, before...)))
			periods = append(periods, period)
		}
		before = now
		return true
	})
	return periods, err
}

// Paths returns the path that shows why an attempt fails or, if it does not, all its paths.
func (a *Attempt) Paths() (paths []engine.Path) {
	if a == nil {
		return nil
	}
	if culprit := a.Culprit(); culprit != nil {
		return []engine.Path{culprit.Path}
	}
	for _, leg := range slices.Concat(a.Forward, a.Reply) {
		paths = append(paths, leg.Path)
	}
	return paths
}
