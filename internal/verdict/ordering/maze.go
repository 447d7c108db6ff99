package ordering

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
)

// A Maze is the ways of one packet through all worlds: a graph in which each arc is open in some of
// one node's states. It finds a world in which the packet takes a given arc, without the set of all
// such worlds, which can grow exponentially with the number of nodes.
//
// It searches as if a node could be in another state at each visit. Only when the way that it finds
// needs that does it try that node's states one by one.
type Maze struct {
	worlds *Worlds
	arcs   []arc
	into   [][]int // the arcs that lead to each vertex

	// The state of a search.
	pinned map[*local]*state
	tries  int
	marks  []mark
	round  int
}

// NoVertex is where an arc leads that ends a path.
const NoVertex = -1

type arc struct {
	from, to int
	local    *local // nil if it is always open
	states   []*state
}

type mark struct {
	round, cost int
	next        int // the arc towards the goal
}

// NewMaze returns a maze with vertices numbered from 0, and no arcs.
func (w *Worlds) NewMaze(vertices int) *Maze {
	return &Maze{worlds: w, into: make([][]int, vertices), marks: make([]mark, vertices), pinned: map[*local]*state{}}
}

// Add adds an arc that is open in a set of worlds. Arcs are numbered from 0. It reports false if the
// set depends on more than the state of the node.
func (z *Maze) Add(from, to int, node *model.Node, open bdd.Set) bool {
	a, sets := arc{from: from, to: to}, z.worlds.sets
	if open != bdd.Full {
		if a.local = z.worlds.localOf(node); a.local == nil {
			return false
		}
		for _, s := range a.local.states {
			if sets.Minus(s.set, open) == bdd.Empty {
				a.states = append(a.states, s)
			} else if sets.Meets(open, s.set) {
				return false
			}
		}
		slices.SortStableFunc(a.states, func(a, b *state) int { return a.depth - b.depth })
	}
	if to != NoVertex {
		z.into[to] = append(z.into[to], len(z.arcs))
	}
	z.arcs = append(z.arcs, a)
	return true
}

// MayCycle says of each arc whether it may lie on a cycle. Those that it leaves out surely do not.
func (z *Maze) MayCycle() []bool {
	leaving := make([]int, len(z.into))
	for _, a := range z.arcs {
		if a.to != NoVertex {
			leaving[a.from]++
		}
	}
	var deadEnds []int
	for v, count := range leaving {
		if count == 0 {
			deadEnds = append(deadEnds, v)
		}
	}
	for i := 0; i < len(deadEnds); i++ {
		for _, id := range z.into[deadEnds[i]] {
			from := z.arcs[id].from
			if leaving[from]--; leaving[from] == 0 {
				deadEnds = append(deadEnds, from)
			}
		}
	}
	may := make([]bool, len(z.arcs))
	for id, a := range z.arcs {
		may[id] = a.to != NoVertex && leaving[a.to] > 0 && len(z.into[a.from]) > 0
	}
	return may
}

// A Walk is a way through a maze that some worlds allow.
type Walk struct {
	Start int
	// Lead holds the arcs from the start, and Last those from the arc that was asked for: that arc
	// alone, or its cycle.
	Lead, Last []int

	worlds *Worlds
	needs  map[*local][]*state // the fewest messages first
}

// maxMazeTries bounds the ways that are tried for one arc.
const maxMazeTries = 1 << 10

// Find returns a walk with few messages from a start to an arc, and round a cycle if the arc leads on.
// It is nil if there is none, or if the search was given up, which sure tells apart.
func (z *Maze) Find(id int, isStart func(vertex int) bool) (walk *Walk, sure bool) {
	z.tries = maxMazeTries
	walk = z.solve(id, isStart)
	return walk, walk != nil || z.tries > 0
}

func (z *Maze) solve(id int, isStart func(int) bool) *Walk {
	goal := &z.arcs[id]
	if z.tries--; z.tries <= 0 || z.cheapest(goal) == nil && goal.local != nil {
		return nil
	}
	walk := &Walk{Last: []int{id}, worlds: z.worlds, needs: map[*local][]*state{}}
	if goal.to != NoVertex {
		_, back, found := z.search(goal.from, func(v int) bool { return v == goal.to })
		if walk.Last = append(walk.Last, back...); !found {
			return nil
		}
	}
	var found bool
	if walk.Start, walk.Lead, found = z.search(goal.from, isStart); !found {
		return nil
	}
	torn := z.gatherNeeds(walk)
	if torn == nil {
		return walk
	}
	defer delete(z.pinned, torn)
	for _, s := range torn.states {
		z.pinned[torn] = s
		if walk := z.solve(id, isStart); walk != nil {
			return walk
		}
	}
	return nil
}

// gatherNeeds notes the states that keep each arc of a walk open. It returns a node that has none.
func (z *Maze) gatherNeeds(walk *Walk) *local {
	for _, id := range slices.Concat(walk.Last, walk.Lead) {
		a := &z.arcs[id]
		if a.local == nil {
			continue
		}
		states, met := walk.needs[a.local]
		if !met {
			states = slices.Clone(a.states)
		}
		if walk.needs[a.local] = slices.DeleteFunc(states, func(s *state) bool { return !slices.Contains(a.states, s) }); len(walk.needs[a.local]) == 0 {
			return a.local
		}
	}
	return nil
}

// cheapest returns the state with the fewest messages in which an arc is open, or nil.
func (z *Maze) cheapest(a *arc) *state {
	if pinned := z.pinned[a.local]; pinned != nil {
		if slices.Contains(a.states, pinned) {
			return pinned
		}
	} else if len(a.states) > 0 {
		return a.states[0]
	}
	return nil
}

// search goes backwards from a vertex to the source that takes the fewest messages, and then hops.
func (z *Maze) search(goal int, isSource func(int) bool) (source int, arcs []int, found bool) {
	const messageCost = 1 << 20
	z.round++
	z.marks[goal] = mark{round: z.round}
	for queue := (frontier{{0, goal}}); len(queue) > 0; {
		near := heap.Pop(&queue).(reached)
		if near.cost > z.marks[near.vertex].cost {
			continue
		}
		if isSource(near.vertex) {
			for v := near.vertex; v != goal; v = z.arcs[z.marks[v].next].to {
				arcs = append(arcs, z.marks[v].next)
			}
			return near.vertex, arcs, true
		}
		for _, id := range z.into[near.vertex] {
			a, cost := &z.arcs[id], near.cost+1
			if s := z.cheapest(a); s != nil {
				cost += messageCost * s.depth
			} else if a.local != nil {
				continue
			}
			if m := &z.marks[a.from]; m.round != z.round || cost < m.cost {
				*m = mark{z.round, cost, id}
				heap.Push(&queue, reached{cost, a.from})
			}
		}
	}
	return 0, nil, false
}

type reached struct{ cost, vertex int }

// A frontier is a heap.
type frontier []reached

func (f *frontier) Len() int           { return len(*f) }
func (f *frontier) Less(i, j int) bool { return (*f)[i].cost < (*f)[j].cost }
func (f *frontier) Swap(i, j int)      { (*f)[i], (*f)[j] = (*f)[j], (*f)[i] }
func (f *frontier) Push(x any)         { *f = append(*f, x.(reached)) }

func (f *frontier) Pop() any {
	last := (*f)[len(*f)-1]
	*f = (*f)[:len(*f)-1]
	return last
}

// Cost returns the fewest messages that the walk needs.
func (k *Walk) Cost() (messages int) {
	for _, states := range k.needs {
		messages += states[0].depth
	}
	return messages
}

// Needed returns those messages, in no stated order.
func (k *Walk) Needed() (messages []*Message) {
	for _, states := range k.needs {
		messages = states[0].sequence(messages)
	}
	return messages
}

// World returns the world with those messages.
func (k *Walk) World() World {
	world := k.worlds.First()
	for l, states := range k.needs {
		world[l.place] = states[0]
	}
	return world
}

// Worlds returns all that allow the walk.
func (k *Walk) Worlds() bdd.Set {
	sets, all := k.worlds.sets, bdd.Full
	for _, l := range slices.SortedFunc(maps.Keys(k.needs), func(a, b *local) int { return cmp.Compare(b.place, a.place) }) {
		own := bdd.Empty
		for _, s := range k.needs[l] {
			own = sets.Or(own, s.set)
		}
		all = sets.And(own, all)
	}
	return all
}

// Messages returns those of the nodes whose states matter to the walk, oldest first.
func (k *Walk) Messages() (messages []*Message) {
	for l := range k.needs {
		messages = append(messages, l.messages...)
	}
	slices.SortFunc(messages, bySeq)
	return messages
}

// Recorded reports whether the walk is allowed by one of the worlds of [Worlds.Recorded].
func (k *Walk) Recorded() bool {
	if k.worlds.overtaken {
		return false
	}
	allowedAt := func(seq int) bool {
		for l, states := range k.needs {
			if !slices.Contains(states, l.sent(seq)) {
				return false
			}
		}
		return true
	}
	return allowedAt(-1) || slices.ContainsFunc(k.Messages(), func(m *Message) bool { return allowedAt(m.Seq) })
}
