package races

import (
	"cmp"
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/ordering"
	"github.com/med/med/internal/verdict/symptom"
	"github.com/med/med/internal/verdict/trace"
)

// A race is a finding with the messages behind it.
type race struct {
	verdict.Finding
	site              string
	header            flow.Header // the witness's
	order, concurrent []*ordering.Message
	// early must wait for late. Without late, no wait is known that prevents it.
	early    *ordering.Message
	late     []*ordering.Message
	happened bool
	// rivals holds the messages of other orders that do harm at the same site.
	rivals []*ordering.Message
	// fate, for a packet-out, is what becomes of its packet.
	fate verdict.Kind
}

// explainer returns the function that makes a race of the packets and worlds that go wrong at a site.
func (e *examiner) explainer(h hazard) func(symptom.Site, []*model.Node, graph.Answer, graph.Answer) {
	recorded := bdd.Empty // the checker has seen those worlds, but follows no packet-out
	if e.job.PacketOut == nil {
		recorded = e.worlds.Recorded()
	}
	return func(at symptom.Site, nodes []*model.Node, here, all graph.Answer) {
		e.interrupt()
		if symptom.HingesOnLinks(e.engine.Network, at) {
			return
		}
		sure, doubted := symptom.Traffic{}, symptom.Traffic{}
		for _, v := range e.graph.Starts {
			set := e.sets.Sometimes(e.sets.And(here[v.Index], all[v.Index]), symbolic.FirstDoubt)
			if !e.escapesChecker(at) {
				set = e.sets.Minus(set, e.worlds.Within(set, recorded))
			}
			doubted.Put(v.At(), set)
			sure.Put(v.At(), e.sets.And(set, e.sets.Always(e.sets.Sometimes(all[v.Index], symbolic.FirstTie), symbolic.FirstDoubt)))
		}
		if len(sure) == 0 && at.Kind != verdict.KindUnknown {
			at.Kind, at.Doubted = verdict.KindUnknown, at.Kind
		}
		if len(sure) == 0 {
			sure = doubted
		}
		if len(sure) > 0 {
			e.job.races = append(e.job.races, e.explain(h, at, nodes, sure))
		}
	}
}

// escapesChecker reports whether the checker is silent about a site: without hosts, it takes a drop to be meant.
func (e *examiner) escapesChecker(at symptom.Site) bool {
	return (at.Why == step.DropRule || at.Why == step.DropRoute) && len(e.engine.Network.Hosts) < 2
}

// explain stands in the world with the fewest messages in which some packets go wrong, and traces one.
func (e *examiner) explain(h hazard, at symptom.Site, nodes []*model.Node, wrong symptom.Traffic) *race {
	all := wrong.Headers(e.sets)
	world := e.worlds.Cheapest(all)
	e.worlds.GoTo(world)
	r := &race{site: at.Order(), order: world.Messages()}
	var p trace.Probe
	var harmful bdd.Set
	if out := e.job.PacketOut; out != nil {
		p, r.early, harmful = e.packetOut(), out, h.bad[e.graph.Starts[0].Index]
		r.happened = e.worlds.Within(all, e.worlds.Set(e.worlds.Sent(out.Seq))) != bdd.Empty
		if !slices.Contains(r.order, out) {
			r.order = append(r.order, out)
		}
	} else {
		there, shown := e.worlds.Set(world), symptom.Traffic{}
		for entry, set := range wrong {
			shown.Put(entry, e.worlds.Within(set, there))
		}
		p = symptom.PickWitness(e.engine, shown, nodes)
		r.early, harmful = r.order[len(r.order)-1], wrong[p.At]
	}
	r.late = e.awaited(r.early, cmp.Or(e.sets.And(harmful, symbolic.SetOf(e.sets, symptom.Exactly(&p.Header))), harmful), e.job.Messages)
	e.describe(r, at, nodes, wrong, p, p.Follow(e.tracer))
	return r
}

// describe makes a race's finding, for some packets and from the paths of one of them.
func (e *examiner) describe(r *race, at symptom.Site, nodes []*model.Node, wrong symptom.Traffic, p trace.Probe, paths []engine.Path) {
	all := wrong.Headers(e.sets)
	r.header = p.Header
	path := &paths[max(0, slices.IndexFunc(paths, func(path engine.Path) bool { return at.ShownBy(&path) }))]
	if nodes == nil {
		nodes = []*model.Node{path.Last().Node}
	}
	r.Finding = verdict.Finding{Kind: at.Kind, Nodes: verdict.NamesOf(nodes), Destinations: symbolic.Destinations(e.sets, all)}
	if r.Impact = []verdict.Impact{}; e.job.PacketOut == nil && (at.Kind == verdict.KindBlackhole || at.Kind == verdict.KindLoop) {
		r.Impact = e.checker.ImpactOf(e.sets, e.inOriginal(wrong))
	}
	if at.Kind != verdict.KindPolicy {
		r.Match = symptom.SharedMatch(e.sets, all)
	}
	var guilty []trace.Use
	r.Reason, guilty = symptom.Explain(at, path, paths)
	r.Rules = trace.NodeRules(guilty)
	if p.Actions != nil {
		r.Reason, r.fate = overtaking+": "+r.Reason, cmp.Or(at.Doubted, at.Kind)
		if len(path.Hops) > 1 { // from there on, it is a packet like any other
			hop := path.Hops[1]
			p = trace.Probe{At: model.End{Node: hop.Node, Port: hop.In}, Header: *hop.Packet}
		}
	}
	r.Witness = verdict.Witness{Node: p.At.Node.Name, Packet: p.Text()}
}

// inOriginal returns traffic by the entries of the checker's network, of which the examiner's may be a clone.
func (e *examiner) inOriginal(traffic symptom.Traffic) symptom.Traffic {
	original := symptom.Traffic{}
	for entry, set := range traffic {
		original[model.End{Node: e.checker.Net.Nodes[entry.Node.Index], Port: entry.Port}] = e.sets.And(set, symbolic.SetOf(e.sets, e.job.Scope))
	}
	return original
}

const overtaking = "the packet-out's packet comes before its rule"

// awaited returns few of some messages, and those sent early if it can, such that none of some harmful worlds
// has them all and early too. It returns nil if there are none such.
func (e *examiner) awaited(early *ordering.Message, harmful bdd.Set, messages []*ordering.Message) (late []*ordering.Message) {
	harmful = e.sets.Forget(harmful, 0, symbolic.FirstWorld)
	others := slices.DeleteFunc(slices.Clone(messages), func(m *ordering.Message) bool { return m == early })
	if len(others) < len(messages) {
		harmful = e.sets.And(harmful, e.worlds.After(early))
	}
	// left[i] is what stays harmful once the first i others have applied.
	left := []bdd.Set{harmful}
	for i := 0; left[i] != bdd.Empty; i++ {
		if i == len(others) {
			return nil
		}
		left = append(left, e.sets.And(left[i], e.worlds.After(others[i])))
	}
	kept := bdd.Full
	for i, m := range slices.Backward(others[:len(left)-1]) {
		if e.sets.Meets(left[i], kept) {
			kept, late = e.sets.And(kept, e.worlds.After(m)), append(late, m)
		}
	}
	slices.Reverse(late)
	return late
}

// concerning returns the slice of the pending messages that can affect one header.
func (r *racer) concerning(header *flow.Header, packetOut *ordering.Message) *ordering.Slice {
	return r.queue.Select(r.checker.Engine.Scope(symptom.Exactly(header), nil), packetOut)
}

// noteFindings tells what the order has to do with the findings that the checker has just opened or
// closed. m is the message that made it do so, if any did.
func (r *racer) noteFindings(m *ordering.Message) {
	for _, f := range r.news {
		if f.Race == nil {
			f.Race = &verdict.Race{}
			r.recorded[f.Race] = &race{site: f.Sites[0].Order(), happened: true}
			if p, err := trace.ParseProbe(r.checker.Net, f.Witness.Node, f.Witness.Packet); m != nil && err == nil {
				r.noteOpening(r.recorded[f.Race], m, p)
			}
		} else if known := r.recorded[f.Race]; m != nil && known.early != nil && m.Time.Sub(known.early.Time) <= r.options.Settle {
			for _, later := range r.concerning(&known.header, nil).Messages {
				if later.Seq > known.early.Seq && later != m {
					known.late = append(known.late, later)
				}
			}
			known.late = append(known.late, m)
			known.concurrent = append(known.concurrent, known.late...)
		}
	}
	r.news = r.news[:0]
}

// noteOpening finds which of the pending messages a witness needs, besides m, to go as it does.
func (r *racer) noteOpening(known *race, m *ordering.Message, p trace.Probe) {
	s := r.concerning(&p.Header, nil)
	known.header, known.early, known.order, known.concurrent = p.Header, m, []*ordering.Message{m}, s.Messages
	if len(s.Messages) < 2 || !slices.Contains(s.Messages, m) {
		known.concurrent = []*ordering.Message{m}
		return
	}
	defer r.spend()()
	if r.over() {
		return
	}
	tracer := engine.New(r.checker.Engine.Facts)
	paths := p.Follow(tracer)
	worlds := s.Open(r.checker.Net, r.queue.Before)
	defer worlds.Close()
	if !worlds.Partial() {
		known.order = worlds.Shrink(m, func() bool { return slices.EqualFunc(paths, p.Follow(tracer), trace.SameWay) }).Messages()
	}
}
