package linux

import (
	"slices"

	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// A Memory holds what has been worked out about chains. Its zero value is ready for use.
type Memory struct {
	chains map[chainOf]*chainMemory
	// choices has the first variable of each choice that a rule makes, and usual their usual values.
	choices map[any]bdd.Var
	next    bdd.Var
	usual   bdd.Set // Empty until there is a choice with a usual value
	tried   int
}

// Reset forgets everything.
func (m *Memory) Reset() { *m = Memory{} }

// A chainOf is a chain among the other chains and sets that it may name.
type chainOf struct {
	*model.Firewall
	*model.Section
}

type chainMemory struct {
	// reads is all that a summary of the chain has read of a view.
	reads     viewMask
	visits    map[uint64]int // by the hash of a shape
	summaries map[summaryKey][]*summary
}

type summaryKey struct {
	shape uint64
	view
}

// A summary is what a chain does with all the packets of a shape, given some answers.
type summary struct {
	packet *symbolic.Shape
	dependence
	own     []*routing.Address // the router's, as they were
	results []result
}

// A result is an outcome that outlasts its step.
type result struct {
	set    bdd.Set
	packet *symbolic.Shape // nil if it is unchanged
	// changes has the flags that were set.
	changes tracking
	verdict firewall.Verb
	end     step.End
}

// A dependence is what a walk has read besides the packet.
type dependence struct {
	viewMask
	questions []question
	assumed   []step.Assumption
	// addresses says that NAT has used one of the router's own.
	addresses bool
}

// A viewMask says which parts of a view were read.
type viewMask struct{ in, out, ports, tracking bool }

func (m *viewMask) add(other viewMask) {
	*m = viewMask{m.in || other.in, m.out || other.out, m.ports || other.ports, m.tracking || other.tracking}
}

// of returns a view with only the parts that were read.
func (m viewMask) of(v view) view {
	read := view{hook: v.hook, ipv6: v.ipv6}
	if m.in {
		read.in = v.in
	}
	if m.out {
		read.out, read.via = v.out, v.via
	}
	if m.ports {
		read.inPort, read.outPort, read.bridge = v.inPort, v.outPort, v.bridge
	}
	if m.tracking {
		read.tracking = v.tracking
	}
	return read
}

// A question is a key whose value comes from routes or addresses, with the answer that it had.
type question struct {
	key    *firewall.Key
	packet *symbolic.Shape
	answer reading
}

// call returns what a chain does with packets. A chain that is long, or often met, is walked once for
// all the packets of their shape, so that other ports, routes and callers need only take their share.
func (f *netfilter) call(chain *model.Section, p parcel, depth int) []outcome {
	if depth == 0 {
		f.tried, f.seen, f.inNAT = 0, dependence{}, chain.Chain.NAT
	}
	if f.Concrete {
		return f.walk(chain, p, depth)
	}
	key := chainOf{f.At.Node.Router.Firewall, chain}
	known, hash := f.chains[key], p.Packet.Hash()
	if known == nil {
		known = &chainMemory{}
		pool.Put(&f.chains, key, known)
	}
	if known.visits[hash] < f.walksBeforeSummary(chain) {
		pool.Put(&known.visits, hash, known.visits[hash]+1)
		return f.walk(chain, p, depth)
	}
	candidates := known.summaries[summaryKey{hash, known.reads.of(p.view)}]
	at := slices.IndexFunc(candidates, func(s *summary) bool { return s.packet.Equal(p.Packet) && f.answersAlike(s, p) })
	if at >= 0 {
		return f.share(candidates[at], p)
	}
	s := f.summarise(chain, p, depth)
	known.reads.add(s.viewMask)
	filed := summaryKey{hash, known.reads.of(p.view)}
	pool.Put(&known.summaries, filed, append(known.summaries[filed], s))
	return f.share(s, p)
}

// walksBeforeSummary returns how often a chain is walked for just the packets at hand. A summary of NAT
// has a header for each backend, and most callers need few of those, so it seldom pays.
func (f *netfilter) walksBeforeSummary(chain *model.Section) int {
	switch {
	case f.inNAT:
		return 12
	case len(chain.Lines) <= longChain:
		return 3
	}
	return 0
}

func (f *netfilter) answersAlike(s *summary, p parcel) bool {
	for _, q := range s.questions {
		asked := parcel{f.Fork(p.Thread, bdd.Full), p.transit}
		if asked.Packet = q.packet; !q.answer.equal(f.ask(q.key, &asked)) {
			return false
		}
	}
	return !s.addresses || slices.Equal(s.own, f.At.Node.Router.Addresses)
}

func (f *netfilter) summarise(chain *model.Section, p parcel, depth int) *summary {
	outer := f.seen
	f.seen = dependence{}
	s := &summary{packet: new(*p.Packet)}
	walked := f.walk(chain, parcel{f.Fork(p.Thread, bdd.Full), p.transit}, depth)
	s.results = make([]result, 0, len(walked))
	for _, o := range walked {
		r := result{set: o.Set, verdict: o.verdict, end: o.end}
		r.changes = tracking{exempt: o.exempt && !p.exempt, snat: o.verdict == firewall.SNAT && o.snat, dnat: o.verdict == firewall.DNAT && o.dnat}
		if o.verdict != firewall.Drop && !o.Packet.Equal(p.Packet) {
			r.packet = new(*o.Packet)
		}
		s.results = append(s.results, r)
	}
	if s.dependence, f.seen = f.seen, outer; s.addresses {
		s.own = slices.Clone(f.At.Node.Router.Addresses)
	}
	return s
}

// share returns the part of a summary that is about some packets.
func (f *netfilter) share(s *summary, p parcel) []outcome {
	f.seen.add(s.viewMask)
	f.seen.addresses = f.seen.addresses || s.addresses
	f.ReadInPort = f.ReadInPort || s.in || s.ports
	for _, q := range s.questions {
		f.note(q)
	}
	for _, a := range s.assumed {
		f.assume(a.What, a.Detail)
	}
	var list []outcome
	for i := range s.results {
		r := &s.results[i]
		set := f.Sets.And(p.Set, r.set)
		if set == bdd.Empty {
			continue
		}
		o := outcome{parcel{f.Fork(p.Thread, set), p.transit}, r.verdict, r.end}
		o.exempt, o.snat, o.dnat = o.exempt || r.changes.exempt, o.snat || r.changes.snat, o.dnat || r.changes.dnat
		if r.packet != nil {
			o.Packet, o.Entered = r.packet, nil
		}
		list = append(list, o)
	}
	return list
}

// note adds a question to those that the current walk rests on.
func (f *netfilter) note(q question) {
	if !f.Concrete && !slices.ContainsFunc(f.seen.questions, func(other question) bool { return *other.key == *q.key && other.packet.Equal(q.packet) }) {
		q.packet = new(*q.packet)
		f.seen.questions = append(f.seen.questions, q)
	}
}

func (f *netfilter) assume(what step.Assumed, detail string) {
	f.Assume(f.At.Node, what, detail)
	if a := (step.Assumption{What: what, Detail: detail}); !slices.Contains(f.seen.assumed, a) {
		f.seen.assumed = append(f.seen.assumed, a)
	}
}

// firstRuleChoice leaves room below for the choices that a step numbers itself.
const firstRuleChoice = symbolic.FirstChoice + 1<<20

// choice returns the first of the variables that make a choice, which are the same in every step.
func (f *netfilter) choice(of any, bits int) bdd.Var {
	first, ok := f.choices[of]
	if !ok {
		if f.next%64+bdd.Var(bits) > 64 {
			f.next += 64 - f.next%64
		}
		first, f.next = firstRuleChoice+f.next, f.next+bdd.Var(bits)
		pool.Put(&f.choices, of, first)
	}
	return first
}
