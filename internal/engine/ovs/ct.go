package ovs

import (
	"fmt"

	"github.com/med/med/internal/engine/conntrack"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
)

// track performs ct. The packets of a connection meet its sessions. For others the tracker's answer
// is part of the packet, in the CTNext fields, so a set of packets covers every answer and a witness
// carries the one that it needs.
func (r *Pipeline) track(t *step.Thread, a flow.CT) {
	base := len(r.Threads)
	zone := symbolic.BitString{Value: flow.Uint(uint64(a.Zone))}
	if a.ZoneSrc.Field != flow.NoField {
		zone = r.rewriter.load(t, a.ZoneSrc)
	}
	if conntrack.InConnection(t) {
		r.ct.Lookup(t, uint16(zone.Value.Lo), func(t *step.Thread, session *symbolic.Shape) {
			first := len(r.Threads)
			r.Keep(t)
			r.finishTracking(first, a, session)
		})
		return
	}
	r.Assume(r.At.Node, step.ConnectionState, "")
	// In the zone that it came back from, the packet finds its connection as it left it.
	back, elsewhere := r.Split(t, r.ct.MarkedIn(t, zone))
	if back != nil {
		r.ct.Answer(back, zone, false)
	}
	if elsewhere != nil {
		r.ct.Answer(elsewhere, zone, true)
	}
	r.finishTracking(base, a, nil)
}

// finishTracking does the rest of ct for the threads from base up, which have the tracker's answer.
func (r *Pipeline) finishTracking(base int, a flow.CT, session *symbolic.Shape) {
	for _, action := range a.Actions {
		r.Each(base, func(t *step.Thread) {
			switch nat, isNAT := action.(flow.NAT); {
			case isNAT && session != nil: // the first translation stands, whatever this one asks for
				r.ct.Restore(t, session, false)
				r.ct.Restore(t, session, true)
				r.Keep(t)
			case isNAT:
				r.ct.Translate(t, nat)
			case t.Skips != step.SkipNothing:
				r.Keep(t)
			default:
				r.perform(t, action, frame{})
			}
		})
	}
	for _, t := range r.Threads[base:] {
		if a.Commit {
			r.ct.Commit(t, session)
		}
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
	if known := r.Of(r.At.Node); passes > facts.UserspacePasses && known.RecirculatesDeeply() {
		r.Finish(t, step.End{Why: step.NotModelled, Name: fmt.Sprint("more than ", facts.UserspacePasses, " passes through ct, past which the userspace datapath may drop a packet")})
		return
	}
	next := step.Resume{Table: table, Passes: passes, ActionSet: t.ActionSet}
	if r.Concrete || r.Of(r.At.Node).CopiesInteract {
		next.Stack = t.Stack
	}
	r.handOver(r.ct.Translated(t), next)
}
