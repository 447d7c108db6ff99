package tables

import (
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// A Misforwarding is sampled packets that left a node by other ports than its rules or routes say.
type Misforwarding struct {
	Node string `json:"node"`
	// Expected are the ports that the rules allow. Actual is nil where the samples only count Copies.
	Expected []string       `json:"expected"`
	Actual   []string       `json:"actual"`
	Copies   int            `json:"copies"`
	Rules    []network.Rule `json:"rules"`
	// Samples counts them. Packet, Event and At are of the first.
	Samples int            `json:"samples"`
	Packet  network.Packet `json:"packet"`
	Event   uint64         `json:"event"`
	At      time.Time      `json:"at"`
}

const (
	// sampleSkew is how far a sample's time may be from when the switch forwarded it by a state:
	// agents send samples in batches, and a datapath's cache lags behind the tables.
	sampleSkew = 1500 * time.Millisecond
	// maxRecent bounds the states that a sample is tried in. Amid more changes it is not judged.
	maxRecent   = 256
	maxSuspects = 1000
)

// A sampleChecker blames a switch only for a sample that no state near its time accounts for.
type sampleChecker struct {
	facts    *facts.Facts
	engine   *engine.Engine // nil after a change
	recent   []recentStep   // oldest first
	suspects []suspect      // oldest first
	found    []Misforwarding
	places   map[string]int // in found
	arrivals arrivals
}

type recentStep struct {
	time    time.Time
	changes []model.Change
}

type suspect struct {
	trace.Probe
	sample payload.Sample
	// left is the node of a sample that was seen leaving. The Probe is then its packet's arrival.
	left  string
	wrong Misforwarding
}

func newSampleChecker(net *model.Network) *sampleChecker {
	return &sampleChecker{facts: facts.New(net), places: map[string]int{}}
}

// changed takes a step that has been made.
func (s *sampleChecker) changed(step *playback.Step) {
	now := step.Moment.Time
	for len(s.suspects) > 0 && (now.Sub(s.suspects[0].wrong.At) > sampleSkew || len(s.suspects) > maxSuspects) {
		s.blame()
	}
	for len(s.recent) > 0 && (now.Sub(s.recent[0].time) > sampleSkew || len(s.recent) > maxRecent) {
		s.recent = s.recent[1:]
	}
	if len(step.Changes) == 0 {
		return
	}
	s.facts.Learn(step.Changes)
	s.engine = nil
	s.recent = append(s.recent, recentStep{now, step.Changes})
	if step.Cause == playback.Dumped && len(step.Compared) > 0 {
		return // it may show the very rule that was changed behind the controller's back
	}
	s.suspects = slices.DeleteFunc(s.suspects, func(x suspect) bool {
		return slices.ContainsFunc(step.Changes, func(c model.Change) bool { return c.Node == x.At.Node || c.Node.Name == x.left }) && s.accounts(&x)
	})
}

// check reports whether a sample could be judged.
func (s *sampleChecker) check(event *store.Event) bool {
	sample, err := playback.Payload[payload.Sample](event)
	if err != nil {
		return false
	}
	x, arrival := suspect{sample: sample}, event
	if sample.Labels != nil || sample.Leaving {
		if arrival = s.arrivals.pair(event, &sample); arrival == nil {
			return false
		}
		x.left = event.Node
	} else if sample.OutPorts == nil && sample.Copies == 0 {
		return false
	}
	if x.Probe, err = trace.ProbeOf(s.facts.Network, arrival); err != nil || x.At.Node.Switch == nil && !sample.Leaving {
		return false
	}
	e, known := s.expectOf(&x)
	if !known || e.allows(&sample) {
		return known
	}
	if len(s.recent) >= maxRecent {
		return false
	}
	if !s.accountedEarlier(&x) {
		x.wrong = Misforwarding{
			Node: event.Node, Expected: e.ports, Actual: sample.OutPorts, Copies: max(sample.Copies, len(sample.OutPorts)),
			Rules: e.rules, Samples: 1, Packet: x.Text(), Event: event.ID, At: event.Time.UTC(),
		}
		s.suspects = append(s.suspects, x)
	}
	return true
}

func (s *sampleChecker) accounts(x *suspect) bool {
	e, known := s.expectOf(x)
	return known && e.allows(&x.sample)
}

func (s *sampleChecker) accountedEarlier(x *suspect) (accounted bool) {
	undone := len(s.recent)
	for undone > 0 && !accounted {
		undone--
		model.Undo(s.recent[undone].changes)
		s.engine = nil
		accounted = s.accounts(x)
	}
	for _, step := range s.recent[undone:] {
		model.Redo(step.changes)
		s.engine = nil
	}
	return accounted
}

// freshEngine returns one that has assumed nothing yet.
func (s *sampleChecker) freshEngine() *engine.Engine {
	if s.engine == nil {
		s.engine = engine.New(s.facts)
	}
	clear(s.engine.Assumed)
	return s.engine
}

// blame counts the oldest suspect with others that went wrong alike.
func (s *sampleChecker) blame() {
	x := s.suspects[0]
	s.suspects = s.suspects[1:]
	key := fmt.Sprint(x.At, x.left, x.wrong.Expected, x.wrong.Actual, x.wrong.Copies, x.wrong.Rules)
	if place, ok := s.places[key]; ok {
		s.found[place].Samples++
	} else {
		s.places[key], s.found = len(s.found), append(s.found, x.wrong)
	}
}

func (s *sampleChecker) finish() []Misforwarding {
	for len(s.suspects) > 0 {
		s.blame()
	}
	return s.found
}

// An expectation is what the model has one switch do with a packet.
type expectation struct {
	ports []string
	rules []network.Rule
	// exact says that the packet leaves by all of ports, and not by a choice among them.
	exact bool
	// unseen are the ports that a switch may count a copy for, although none gets anywhere.
	unseen []string
}

func (s *sampleChecker) expectOf(x *suspect) (e expectation, known bool) {
	if x.sample.Leaving {
		return s.expectLeaving(x)
	}
	return s.expect(&x.Probe)
}

func (s *sampleChecker) expect(p *trace.Probe) (e expectation, known bool) {
	node := p.At.Node
	if node.Status.Absent || node.WhyUnknown() != "" {
		return e, false
	}
	engine := s.freshEngine()
	e = expectation{ports: []string{}, rules: []network.Rule{}, exact: true}
	for _, path := range p.Follow(engine) {
		// Open vSwitch samples once for all the bridges that patch ports join.
		if out := node.Ports[path.Hops[0].Out]; out != nil && out.Interface.Type == "patch" || len(path.Hops) == 1 && path.Outcome() == step.Unknown {
			return e, false
		}
		hop := trace.DescribeHop(path.Hops[0])
		if hop.OutPort != nil && !slices.Contains(e.ports, *hop.OutPort) && path.Hops[0].Out != flow.PortController {
			e.ports = append(e.ports, *hop.OutPort)
		}
		for _, rule := range hop.Rules {
			if !slices.Contains(e.rules, rule) {
				e.rules = append(e.rules, rule)
			}
		}
		e.exact = e.exact && len(hop.Remarks) == 0 && !slices.ContainsFunc(path.Hops[0].Uses(), mayRecirculate)
	}
	for assumption := range engine.Assumed {
		if assumption.Node == node && assumption.What == step.ConnectionState {
			return e, false // the sample does not tell its connection's state
		}
		e.exact = e.exact && assumption.Node != node
	}
	for number, port := range node.Ports {
		if id := node.PortID(number); port.Dead && number != p.At.Port && !slices.Contains(e.ports, id) {
			e.unseen = append(e.unseen, id)
		}
	}
	if local := flow.PortID(flow.PortLocal); !node.Status.PortsListed && !slices.Contains(e.ports, local) {
		e.unseen = append(e.unseen, local)
	}
	slices.Sort(e.ports)
	return e, true
}

func (e expectation) allows(sample *payload.Sample) bool {
	if sample.OutPorts == nil {
		return sample.Copies <= len(e.ports)+len(e.unseen) && (!e.exact || sample.Copies >= len(e.ports))
	}
	stray := func(port string) bool { return !slices.Contains(e.ports, port) && !slices.Contains(e.unseen, port) }
	missed := func(port string) bool { return !slices.Contains(sample.OutPorts, port) }
	return !slices.ContainsFunc(sample.OutPorts, stray) && (!e.exact || !slices.ContainsFunc(e.ports, missed))
}

// mayRecirculate reports whether Open vSwitch may need a second pass after a rule. A sample tells only of the first.
func mayRecirculate(use step.Use) (may bool) {
	if use.Rule != nil {
		flow.Walk(use.Rule.Actions, func(action flow.Action) {
			switch action.(type) {
			case flow.PopMPLS, flow.ToGroup:
				may = true
			}
		})
	}
	return may
}
