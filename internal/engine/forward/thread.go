package forward

import (
	"fmt"
	"math/bits"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A thread is some packets that have been treated alike so far in a step.
type thread struct {
	set    bdd.Set
	packet *shape
	owned  bool // no other thread shares packet
	// entered is the lasting shape that the packet came in with, until its frame is rewritten.
	entered   *shape
	trail     *list[Use]
	resubmits int
	// sentTo is the port of the only copies that have left so far, or zero.
	sentTo uint32
	course
}

// A course is the rest of what steers a thread. Threads that share it and their packet can merge.
type course struct {
	stack     *list[bitString]
	actionSet *list[flow.Action]
	// end is what becomes of the packets unless they are sent somewhere.
	end  End
	by   address
	sent bool
	// unseen holds what NAT has done to the packet behind the pipeline's back.
	unseen        *list[flow.SetField]
	skips         skip
	inPortWritten bool
	byDefault     bool
}

// A skip says how much of what is left to do a thread passes over.
type skip uint8

const (
	skipNothing skip = iota
	skipList         // the current action list
	skipCopy         // all that is done with this copy of the packet
	skipAll          // that too, and what follows each clone that it is in
)

// keep passes t on to the next action.
func (r *run) keep(t *thread) { r.threads = append(r.threads, t) }

// fork returns a thread like t for the packets of set.
func (r *run) fork(t *thread, set bdd.Set) *thread {
	t.owned = false
	child := r.threadArena.copyOf(t)
	child.set = set
	return child
}

// split divides t into the packets in set and the others. Either may be nil.
func (r *run) split(t *thread, set bdd.Set) (in, out *thread) {
	if t == nil {
		return nil, nil
	}
	switch inside := r.Sets.And(t.set, set); inside {
	case bdd.Empty:
		return nil, t
	case t.set:
		return t, nil
	default:
		in = r.fork(t, inside)
		t.set = r.Sets.Minus(t.set, set)
		return in, t
	}
}

// where calls do for those of t's packets that are in set, and keeps the others.
func (r *run) where(t *thread, set bdd.Set, do func(*thread)) {
	in, out := r.split(t, set)
	if in != nil {
		do(in)
	}
	if out != nil {
		r.keep(out)
	}
}

// choose calls do with a thread for each of n alternatives. what names them in a trail.
func (r *run) choose(t *thread, n int, what func(i int) string, do func(t *thread, i int)) {
	if n == 1 {
		do(t, 0)
		return
	}
	first, width := r.nextVar, bits.Len(uint(n-1))
	r.nextVar += bdd.Var(width)
	for i := range n {
		chosen := t // the last alternative takes the numbers that are left over
		if i < n-1 {
			chosen, t = r.split(t, r.Sets.Word(first, uint64(i)<<(64-width), ^uint64(0)<<(64-width), bdd.Full))
		}
		if r.concrete {
			r.remark(chosen, "choice %d of %d: %s", i+1, n, what(i))
		}
		do(chosen, i)
	}
}

func (r *run) remark(t *thread, format string, args ...any) {
	if r.concrete {
		t.trail = t.trail.with(Use{Remark: fmt.Sprintf(format, args...)})
	}
}

// mutable returns t's packet, for a change to the given word.
func (r *run) mutable(t *thread, word int) *shape {
	if !t.owned {
		t.packet, t.owned = r.shapeArena.copyOf(t.packet), true
	}
	if word < flow.PipelineWord {
		t.entered = nil
	}
	return t.packet
}

// write replaces the masked bits of a span, whatever the packet is.
func (r *run) write(t *thread, span flow.Span, b bitString, mask flow.Value) {
	if span.Bits > 0 {
		r.mutable(t, span.Start/64).write(span, b, mask)
	}
}

func (r *run) set(t *thread, f flow.Field, value flow.Value) {
	r.write(t, f.Span(), bitString{value: value}, allBits)
}

// markSent notes that a copy of t's packets has left.
func (r *run) markSent(t *thread) {
	if t.sent {
		r.multiple = r.Sets.Or(r.multiple, t.set)
	}
	t.sent, t.sentTo, t.end = true, 0, End{}
}

// merge joins the threads from base up that differ only in their packets' sets. Without it, a list
// of n resubmits that each split k ways would make k^n threads.
func (r *run) merge(base int) {
	type key struct {
		course
		packet uint64
	}
	seen := make(map[key]*thread, len(r.threads)-base)
	kept := r.threads[:base]
	for _, t := range r.threads[base:] {
		if t.sent {
			t.end = End{}
		}
		k := key{t.course, t.packet.hash()}
		if twin := seen[k]; twin != nil && twin.resubmits <= maxResubmits/2 && twin.packet.equal(t.packet) {
			twin.set, twin.resubmits = r.Sets.Or(twin.set, t.set), max(twin.resubmits, t.resubmits)
			if twin.sentTo != t.sentTo {
				twin.sentTo = 0
			}
			continue
		}
		seen[k] = t
		kept = append(kept, t)
	}
	r.threads = kept
}

// each replaces every thread from base up by those that do keeps for it.
func (r *run) each(base int, do func(*thread)) {
	end := len(r.threads)
	for i := base; i < end; i++ {
		do(r.threads[i])
	}
	r.threads = append(r.threads[:base], r.threads[end:]...)
}
