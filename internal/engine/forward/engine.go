// Package forward is the one definition of what switches and routers do with packets, for a single
// packet and for sets of them alike.
//
// A symbolic packet has two parts: a set of the headers that it may have entered the network with,
// and a shape, which gives each bit of its current header as a constant or as one of those original
// bits. A match narrows the set and a rewrite changes the shape. A concrete packet is a shape of
// constants. One step runs a shape through a node and yields its exits; [Engine.Trace] follows the
// steps of one packet, and a [Graph] joins the steps of all.
package forward

import (
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// The variables of a set, in order. Bit i of the original header is variable i.
const (
	// FirstWorld starts what is unknown of the network's state, first which messages have applied.
	FirstWorld bdd.Var = 64 * flow.Words
	// FirstDoubt starts the variables that say whether a rule has expired.
	FirstDoubt bdd.Var = 1 << 20
	// FirstTie starts the variables that say which of two rules of equal priority wins.
	FirstTie bdd.Var = 1 << 24
	// firstChoice starts the choices of one step, such as a bucket. Each step numbers its own.
	firstChoice bdd.Var = 1 << 25
)

// Limits of the model. Past one of them the answer is Unknown.
const (
	MaxPaths    = 4096    // of one traced packet
	maxActions  = 1 << 23 // performed in one step, over all of its packets
	maxVertices = 1 << 21 // of one Graph
	// The sets may have baseNodes and nodesPerRule for each rule, so that a few rules which make
	// them explode are refused within seconds.
	baseNodes    = 1 << 21
	nodesPerRule = 512
	maxChoices   = 4096 // alternatives of one action
)

// An Engine forwards packets through the network of its Facts, as that is when it is asked.
// It is not safe for concurrent use, but several may share Facts that are complete.
type Engine struct {
	*Facts
	Sets *bdd.Space
	// Assumed gathers what the answers so far rest on.
	Assumed map[Assumption]bool

	run    run
	tracer tracer
	// doubts and ties number the variables of uncertain and tied rules.
	doubts, ties map[*model.Rule]bdd.Var
	// recursive holds the switches where a cloned packet ran into a limit, which takes the other
	// copies with it, so that clones cannot be followed apart.
	recursive map[*model.Node]bool
}

// NewEngine returns an Engine with a Space of its own.
func NewEngine(facts *Facts) *Engine {
	e := &Engine{Facts: facts, Sets: bdd.NewSpace(0)}
	e.Sets.Allow(baseNodes + nodesPerRule*facts.rules)
	e.run.Engine = e
	return e
}

// AssumeAlso adds the assumptions of another Engine.
func (e *Engine) AssumeAlso(other *Engine) {
	for assumption := range other.Assumed {
		put(&e.Assumed, assumption, true)
	}
}

func (e *Engine) assume(node *model.Node, what Assumed, detail string) {
	put(&e.Assumed, Assumption{what, node, detail}, true)
}

// variable returns the variable that stands for rule among numbers, which count from first.
func variable(numbers *map[*model.Rule]bdd.Var, first bdd.Var, rule *model.Rule) bdd.Var {
	v, ok := (*numbers)[rule]
	if !ok {
		v = first + bdd.Var(len(*numbers))
		put(numbers, rule, v)
	}
	return v
}

// put adds to a map that is made on first use.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// An arena hands out values that all end together, so that a step allocates nothing.
type arena[T any] struct {
	values []*T
	used   int
}

func (a *arena[T]) copyOf(value *T) *T {
	if a.used == len(a.values) {
		a.values = append(a.values, new(T))
	}
	fresh := a.values[a.used]
	a.used++
	*fresh = *value
	return fresh
}

func (a *arena[T]) reset() { a.used = 0 }
