package linux

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/state/model"
)

const (
	// maxJumps is far more than the 16 that nftables allows, and ends a cycle that a dump may have.
	maxJumps = 64
	// maxWalkers bounds the different headers and choices that may be within one chain at once.
	maxWalkers = 1024
	// maxRules bounds the rules that are tried in one step.
	maxRules = 1 << 26
	// A chain with more rules than longChain is indexed. Outside NAT it is summarised the first time that it is met.
	longChain = 24
)

// An outcome is how some packets leave a chain. Its verdict is Return, Accept, Drop with an end, or the
// kind of NAT that has accepted them. Within a chain it may be Continue.
type outcome struct {
	parcel
	verdict firewall.Verb
	end     step.End
}

// An outcomes is a list in which those that differ only in their sets are merged.
type outcomes struct {
	list   []outcome
	byHash map[uint64][]int // once the list is long
}

func (l *outcomes) add(r *step.Run, o outcome) {
	const short = 8
	merged := func(at int) bool {
		twin := &l.list[at]
		if twin.verdict != o.verdict || twin.end != o.end || o.verdict != firewall.Drop && (twin.transit != o.transit || !twin.Packet.Equal(o.Packet)) {
			return false
		}
		twin.Set = r.Sets.Or(twin.Set, o.Set)
		return true
	}
	hash := func(o *outcome) uint64 {
		if o.verdict == firewall.Drop {
			return uint64(len(o.end.Name))
		}
		return o.Packet.Hash()
	}
	switch {
	case r.Concrete:
	case len(l.list) < short:
		for at := range l.list {
			if merged(at) {
				return
			}
		}
	default:
		if l.byHash == nil {
			for at := range l.list {
				key := hash(&l.list[at])
				pool.Put(&l.byHash, key, append(l.byHash[key], at))
			}
		}
		key := hash(&o)
		if slices.ContainsFunc(l.byHash[key], merged) {
			return
		}
		l.byHash[key] = append(l.byHash[key], len(l.list))
	}
	if len(l.list) == cap(l.list) { // append grows a long list by too little
		l.list = slices.Grow(l.list, len(l.list)+1)
	}
	l.list = append(l.list, o)
}

// A walker is packets on their way down a chain, with the places of the rules that they may yet meet.
type walker struct {
	parcel
	places []int
}

var firstPlaces = func() (places [longChain]int) {
	for i := range places {
		places[i] = i
	}
	return places
}()

func newWalker(chain *firewall.Chain, p parcel, from int) walker {
	if len(chain.Rules) <= longChain {
		return walker{p, firstPlaces[from:len(chain.Rules)]}
	}
	places := chain.Candidates(&p.Packet.Value, &p.Packet.Free)
	at, _ := slices.BinarySearch(places, from)
	return walker{p, places[at:]}
}

// walk takes packets down a chain once, however often they part and meet again.
func (f *netfilter) walk(chain *model.Section, p parcel, depth int) []outcome {
	var left outcomes
	var onward []parcel
	walkers := []walker{newWalker(chain.Chain, p, 0)}
	for {
		place := len(chain.Lines)
		walkers = slices.DeleteFunc(walkers, func(w walker) bool {
			if w.Thread != nil && len(w.places) == 0 {
				left.add(f.Run, outcome{parcel: w.parcel, verdict: firewall.Return})
			} else if w.Thread != nil {
				place = min(place, w.places[0])
			}
			return w.Thread == nil || len(w.places) == 0
		})
		if f.tried += len(walkers); len(walkers) > maxWalkers || f.tried > maxRules {
			for _, w := range walkers {
				left.add(f.Run, ended(w.parcel, step.TooComplex, fmt.Sprint("ways through ", chain.ID)))
			}
			return left.list
		} else if len(walkers) == 0 {
			return left.list
		}
		for i := range walkers {
			if w := &walkers[i]; w.places[0] == place {
				w.places = w.places[1:]
				w.Thread = f.try(site{chain, place, depth}, w.parcel, func(o outcome) {
					if o.verdict == firewall.Continue {
						onward = append(onward, o.parcel)
					} else {
						left.add(f.Run, o)
					}
				})
			}
		}
		for _, p := range onward {
			walkers = f.rejoin(walkers, chain.Chain, p, place+1)
		}
		onward = onward[:0]
	}
}

// rejoin adds packets that have met a rule, and go on, to those that are like them.
func (f *netfilter) rejoin(walkers []walker, chain *firewall.Chain, p parcel, from int) []walker {
	for i := range walkers {
		if w := &walkers[i]; w.Thread != nil && !f.Concrete && w.transit == p.transit && w.Packet.Equal(p.Packet) {
			w.Set = f.Sets.Or(w.Set, p.Set)
			return walkers
		}
	}
	return append(walkers, newWalker(chain, p, from))
}

func ended(p parcel, why step.Why, name string) outcome {
	return outcome{parcel: p, verdict: firewall.Drop, end: step.End{Why: why, Name: name}}
}

// A site is a rule, as it is reached.
type site struct {
	chain        *model.Section
	place, depth int
}

// try passes to leave the packets that a rule acts on, and returns the others.
func (f *netfilter) try(at site, p parcel, leave func(outcome)) *step.Thread {
	rule := &at.chain.Chain.Rules[at.place]
	if len(rule.Ops) == 0 {
		return p.Thread
	}
	ops, set := rule.Ops, p.Packet.Meeting(f.Sets, rule.Match.Terms)
	// The tests on interfaces and the like come to all or nothing, so they go before the sets are touched.
	for ; set != bdd.Empty && len(ops) > 0 && ops[0].Verb == firewall.Test; ops = ops[1:] {
		passing, sure := f.test(at.chain, &ops[0], &p)
		if !sure {
			break
		}
		set = f.Sets.And(set, passing)
	}
	if set == bdd.Empty {
		return p.Thread
	}
	met, rest := f.Split(p.Thread, set)
	if met != nil {
		f.perform(at, ops, parcel{met, p.transit}, false, leave)
	}
	return rest
}

// perform takes packets through the ops of a rule. shown says that the rule is on their trail.
func (f *netfilter) perform(at site, ops []firewall.Op, p parcel, shown bool, leave func(outcome)) {
	if len(ops) == 0 {
		leave(outcome{parcel: p, verdict: firewall.Continue})
		return
	}
	op := &ops[0]
	show := func(t *step.Thread) {
		if !shown {
			f.use(t, at.chain, at.place)
		}
	}
	giveUp := func(t *step.Thread, name string) {
		show(t)
		leave(ended(parcel{t, p.transit}, step.NotModelled, name+" in "+at.chain.String()))
	}
	var failing *step.Thread
	switch set, why := f.elements(at.chain, op); {
	case op.Verb == firewall.Unreadable:
		// One fault of the dump may be in many chains. It is named alike in all, and the trail has the rule.
		show(p.Thread)
		leave(ended(p, step.NotModelled, op.Name+" in the firewall"))
	case op.Verb == firewall.Unsupported:
		giveUp(p.Thread, op.Name)
	case why != "":
		giveUp(p.Thread, why)
	case op.Verb == firewall.Test || op.Verb == firewall.Stateful:
		var passing *step.Thread
		if passing, failing = f.Split(p.Thread, f.outcomeOfTest(at.chain, op, &p)); passing != nil {
			if op.Verb == firewall.Stateful {
				f.Remark(passing, "choice: %s matches, which %s", op.Name, map[bool]string{true: "is usual", false: "takes earlier packets"}[op.Usually])
			}
			f.perform(at, ops[1:], parcel{passing, p.transit}, shown, leave)
		}
	case op.Keys != nil:
		failing = f.lookUp(op, set, p, func(p parcel, element *firewall.Element) {
			show(p.Thread)
			f.act(at, mapped(op, element), p, func(p parcel) { f.perform(at, ops[1:], p, true, leave) }, leave)
		})
	default:
		show(p.Thread)
		f.act(at, op, p, func(p parcel) { f.perform(at, ops[1:], p, true, leave) }, leave)
	}
	if failing != nil {
		leave(outcome{parcel: parcel{failing, p.transit}, verdict: firewall.Continue})
	}
}

// mapped returns what an action with a map comes to for one of its elements.
func mapped(op *firewall.Op, element *firewall.Element) *firewall.Op {
	if op.Verb == firewall.VerdictMap && element.Verdict != nil {
		return element.Verdict
	}
	chosen := *op
	if chosen.Data = slices.Clone(op.Data); copy(chosen.Data, element.Data) == 0 {
		return &firewall.Op{Verb: firewall.Unsupported, Name: "a map of another type than its use"}
	}
	return &chosen
}

// act performs an action. The packets go on to the rule's next op, or else leave the rule.
func (f *netfilter) act(at site, op *firewall.Op, p parcel, next func(parcel), leave func(outcome)) {
	switch op.Verb {
	case firewall.Accept, firewall.Return, firewall.Continue:
		leave(outcome{parcel: p, verdict: op.Verb})
	case firewall.Drop:
		leave(ended(p, step.Filtered, "a rule in "+at.chain.String()))
	case firewall.Reject:
		leave(ended(p, step.Filtered, "a rule in "+at.chain.String()+", which rejects it"))
	case firewall.Jump, firewall.Goto:
		f.jump(at, op, p, leave)
	case firewall.NoTrack:
		f.seen.tracking = true
		p.exempt = !p.tracked
		next(p)
	case firewall.Assign:
		f.assign(op, p, next, leave)
	case firewall.DNAT, firewall.SNAT, firewall.Masquerade, firewall.Redirect:
		f.translate(op, p, leave)
	default:
		leave(ended(p, step.NotModelled, op.Name+" in "+at.chain.String()))
	}
}

func (f *netfilter) jump(at site, op *firewall.Op, p parcel, leave func(outcome)) {
	id := at.chain.ID
	id.Name = op.Name
	switch target := f.At.Node.Router.Firewall.Find(id); {
	case target == nil:
		leave(ended(p, step.NotModelled, "the target "+op.Name+" in "+at.chain.String()))
	case at.depth >= maxJumps:
		f.tried += maxRules >> 12
		leave(ended(p, step.TooComplex, fmt.Sprint(maxJumps, " jumps from chain to chain")))
	default:
		for _, o := range f.call(target, p, at.depth+1) {
			if o.verdict == firewall.Return && op.Verb == firewall.Jump {
				o.verdict = firewall.Continue
			}
			leave(o)
		}
	}
}
