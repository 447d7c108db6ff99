package ovs

import (
	"slices"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// OVN floods by a list of actions that resubmits once for each port. Each resubmit divides the packets
// anew, and to carry those divisions on to the next would cost the square of the ports.

// floodSize is the fewest resubmits that make a list of actions a flood.
const floodSize = 6

// A flood holds apart from its threads which of their packets have sent a copy, so that they can merge.
type flood struct {
	left int // resubmits
	sent bdd.Set
	// by is what the packets were steered by when it began. What steers one copy says nothing of the next.
	by facts.Address
}

func floodIn(t *step.Thread, actions []flow.Action) flood {
	if len(actions) < floodSize {
		return flood{}
	}
	f := flood{by: t.By}
	for _, action := range actions {
		if steers(action) {
			f.left++
		}
	}
	if f.left < floodSize {
		return flood{}
	}
	return f
}

// beforeCopy readies the threads from base up for the next resubmit of a flood.
func (r *Pipeline) beforeCopy(base int, f *flood) {
	if f.left == 0 {
		return
	}
	f.left--
	now := bdd.Empty
	for _, t := range r.Threads[base:] {
		if t.By = f.by; t.Skips == step.SkipNothing && !r.Concrete {
			now = r.Sets.Or(now, r.Sets.And(t.Set, symbolic.Truth(t.Sent)))
			t.Sent, t.SentTo, t.End = false, 0, step.End{}
		}
	}
	r.Multiple, f.sent = r.Sets.Or(r.Multiple, r.Sets.And(f.sent, now)), r.Sets.Or(f.sent, now)
}

// afterFlood tells the threads from base up again which of their packets have sent a copy.
func (r *Pipeline) afterFlood(base int, f *flood) {
	if f.sent == bdd.Empty {
		return
	}
	r.Each(base, func(t *step.Thread) {
		r.Where(t, f.sent, func(t *step.Thread) {
			r.MarkSent(t)
			r.Keep(t)
		})
	})
}

// forgetDead clears, in the threads from base up, the registers that the rest of a list of actions
// never reads. A flood resubmits once for each port, and what each copy leaves in the registers would
// keep the threads apart.
func (r *Pipeline) forgetDead(base int, rest []flow.Action, at frame) {
	var tables []uint8
	for _, action := range rest {
		switch a := action.(type) {
		case flow.SetField:
		case flow.Resubmit:
			if a.CT || a.Table == flow.TableAll {
				return
			}
			if !slices.Contains(tables, a.Table) {
				tables = append(tables, a.Table)
			}
		default:
			return
		}
	}
	for _, t := range r.Threads[base:] {
		if !at.last || t.ActionSet != nil {
			continue
		}
		var live flow.Header
		for _, table := range tables {
			for word, bits := range r.liveFor(t, table) {
				live[word] |= bits
			}
		}
		r.Mutable(t, flow.PipelineWord).KeepOnly(&live, flow.PipelineWord, flow.ActsetOutput.Span().Start/64)
	}
}
