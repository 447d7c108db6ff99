package ovs

import (
	"fmt"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
)

// track performs ct. The tracker's answer is part of the packet, in the CTNext fields, so a set of
// packets covers every answer and a witness carries the one that it needs.
func (r *Pipeline) track(t *step.Thread, a flow.CT) {
	r.Assume(r.At.Node, step.ConnectionState, "")
	base := len(r.Threads)
	zone := symbolic.BitString{Value: flow.Uint(uint64(a.Zone))}
	if a.ZoneSrc.Field != flow.NoField {
		zone = r.rewriter.load(t, a.ZoneSrc)
	}
	// In the zone that it came back from, the packet finds its connection as it left it.
	back, elsewhere := r.Split(t, r.ct.MarkedIn(t, zone))
	if back != nil {
		r.ct.Answer(back, zone, false)
	}
	if elsewhere != nil {
		r.ct.Answer(elsewhere, zone, true)
	}
	for _, action := range a.Actions {
		r.Each(base, func(t *step.Thread) {
			if nat, ok := action.(flow.NAT); ok {
				r.ct.Translate(t, nat)
			} else if t.Skips != step.SkipNothing {
				r.Keep(t)
			} else {
				r.perform(t, action, frame{})
			}
		})
	}
	for _, t := range r.Threads[base:] {
		if a.Table != flow.TableAll && t.Skips == step.SkipNothing {
			r.recirculate(t, a.Table)
		}
		r.ct.Untrack(t)
	}
}

// recirculate sends a copy of t's packets from the connection tracker to a table.
func (r *Pipeline) recirculate(t *step.Thread, table uint8) {
	r.MarkSent(t)
	passes := r.At.Resume.Passes + 1
	if passes > maxPasses {
		r.Finish(t, step.End{Why: step.Exhausted, Name: fmt.Sprint(maxPasses, " passes through ct")})
		return
	}
	next := step.Resume{Table: table, Passes: passes, ActionSet: t.ActionSet}
	if r.Concrete || r.Of(r.At.Node).CopiesInteract {
		next.Stack = t.Stack
	}
	r.handOver(r.ct.Translated(t), next)
}
