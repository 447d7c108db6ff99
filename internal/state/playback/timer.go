package playback

import (
	"cmp"
	"container/heap"
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/state/model"
)

type timerKind uint8

const (
	hardTimer timerKind = iota
	doubtTimer
	orphanTimer
)

// A timer is something that happens with no event. It is not cancelled: it lapses once its rule is
// no longer held, or its switch has a connection again.
type timer struct {
	due   int64
	kind  timerKind
	blame uint64 // an event
	node  *model.Node
	rule  *model.Rule // nil for an orphanTimer
}

// compareTimers is zero for timers that make one step together.
func compareTimers(a, b *timer) int {
	return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.blame, b.blame), cmp.Compare(a.kind, b.kind), cmp.Compare(a.node.Index, b.node.Index))
}

// timers is a heap.
type timers struct {
	all     []*timer
	sweepAt int // the length at which lapsed timers are thrown out
}

func (t *timers) Len() int           { return len(t.all) }
func (t *timers) Less(i, j int) bool { return compareTimers(t.all[i], t.all[j]) < 0 }
func (t *timers) Swap(i, j int)      { t.all[i], t.all[j] = t.all[j], t.all[i] }
func (t *timers) Push(x any)         { t.all = append(t.all, x.(*timer)) }

func (t *timers) Pop() any {
	last := t.all[len(t.all)-1]
	t.all = slices.Delete(t.all, len(t.all)-1, len(t.all))
	return last
}

func (p *Player) startTimers(n *model.Node, r *model.Rule) {
	p.start(r.Expiry.Hard, timer{kind: hardTimer, blame: r.Expiry.Origin.Event, node: n, rule: r})
	if r.Uncertain == "" {
		p.start(r.Expiry.Doubt, timer{kind: doubtTimer, blame: r.Expiry.Origin.Event, node: n, rule: r})
	}
}

func (p *Player) startOrphanTimer(n *model.Node) {
	since := p.Nodes[n.Index].Orphaned
	p.start(since.Time.Add(orphanTime), timer{kind: orphanTimer, blame: since.Event, node: n})
}

func (p *Player) start(due time.Time, t timer) {
	if !due.After(p.at.Time) {
		return
	}
	if ts := &p.timers; ts.Len() >= ts.sweepAt {
		ts.all = slices.DeleteFunc(ts.all, p.lapsed)
		ts.sweepAt = 2*ts.Len() + 1024
		heap.Init(ts)
	}
	t.due = due.UnixNano()
	heap.Push(&p.timers, &t)
}

func (p *Player) lapsed(t *timer) bool {
	if t.kind == orphanTimer {
		since := p.Nodes[t.node.Index].Orphaned
		return since.Time.IsZero() || since.Event != t.blame
	}
	return t.node.Switch.Find(&t.rule.Rule) != t.rule
}

// fire makes the steps of the timers that are due by a time. It stops where yield says so.
func (p *Player) fire(until time.Time, yield func() bool) bool {
	for p.timers.Len() > 0 && p.timers.all[0].due <= until.UnixNano() {
		first := p.timers.all[0]
		// Timers that this step starts may be due at the same instant, so the player stays just short of it.
		p.at = Moment{Time: time.Unix(0, first.due-1).UTC()}
		p.step = Step{Moment: Moment{Time: p.at.Time.Add(1)}, Cause: Doubted, Node: first.node}
		for p.timers.Len() > 0 && compareTimers(first, p.timers.all[0]) == 0 {
			if t := heap.Pop(&p.timers).(*timer); !p.lapsed(t) && p.Nodes[t.node.Index].timesOut() {
				p.ring(t)
			}
		}
		if p.at = p.step.Moment; len(p.step.Changes) > 0 && !yield() {
			return false
		}
	}
	return true
}

func (p *Player) ring(t *timer) {
	if t.kind == orphanTimer {
		p.step.Origin = p.Nodes[t.node.Index].Orphaned
		p.orphan(t.node)
		return
	}
	r := t.rule
	p.step.Origin = r.Expiry.Origin
	switch {
	case t.kind == hardTimer:
		p.step.Cause = Expired
		p.changed(t.node.Remove(r))
	case r.IdleTimeout != 0:
		p.changed(t.node.Doubt(r, fmt.Sprintf("its idle timeout of %d s may have fired, and no message would say so", r.IdleTimeout)))
	default:
		p.changed(t.node.Doubt(r, fmt.Sprintf("its hard timeout of %d s may have fired, since its age is not known", r.HardTimeout)))
	}
}
