package step

import (
	"fmt"
	"math/bits"

	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// A Thread is some packets that have been treated alike so far in a step.
type Thread struct {
	Set    bdd.Set
	Packet *symbolic.Shape
	owned  bool // no other thread shares packet
	// Entered is the lasting shape that the packet came in with, until its frame is rewritten.
	Entered   *symbolic.Shape
	Trail     *pool.List[Use]
	Resubmits int
	// SentTo is the port of the only copies that have left so far, or zero.
	SentTo uint32
	course
}

// A course is the rest of what steers a thread. Threads that share it and their packet can merge.
type course struct {
	Stack     *pool.List[symbolic.BitString]
	ActionSet *pool.List[flow.Action]
	// End is what becomes of the packets unless they are sent somewhere.
	End  End
	By   facts.Address
	Sent bool
	// Unseen holds what NAT has done to the packet behind the pipeline's back.
	Unseen        *pool.List[flow.SetField]
	Skips         Skip
	InPortWritten bool
	ByDefault     bool
	// ToGateway says that a router sends the packets to a gateway, and not straight to their destination.
	ToGateway bool
}

// MaxResubmits is Open vSwitch's limit on the resubmits of one packet. Past it, every copy is dropped.
const MaxResubmits = 4096

// A Skip says how much of what is left to do a thread passes over.
type Skip uint8

// What a thread skips.
const (
	SkipNothing Skip = iota
	SkipList         // the current action list
	SkipCopy         // all that is done with this copy of the packet
	SkipAll          // that too, and what follows each clone that it is in
)

// Keep passes t on to the next action.
func (r *Run) Keep(t *Thread) { r.Threads = append(r.Threads, t) }

// Fork returns a thread like t for the packets of set.
func (r *Run) Fork(t *Thread, set bdd.Set) *Thread {
	t.owned = false
	child := r.threadArena.CopyOf(t)
	child.Set = set
	return child
}

// Split divides t into the packets in set and the others. Either may be nil.
func (r *Run) Split(t *Thread, set bdd.Set) (in, out *Thread) {
	if t == nil {
		return nil, nil
	}
	switch inside := r.Sets.And(t.Set, set); inside {
	case bdd.Empty:
		return nil, t
	case t.Set:
		return t, nil
	default:
		in = r.Fork(t, inside)
		t.Set = r.Sets.Minus(t.Set, set)
		return in, t
	}
}

// Where calls do for those of t's packets that are in set, and keeps the others.
func (r *Run) Where(t *Thread, set bdd.Set, do func(*Thread)) {
	in, out := r.Split(t, set)
	if in != nil {
		do(in)
	}
	if out != nil {
		r.Keep(out)
	}
}

// Choose calls do with a thread for each of n alternatives. what names them in a trail.
func (r *Run) Choose(t *Thread, n int, what func(i int) string, do func(t *Thread, i int)) {
	if n == 1 {
		do(t, 0)
		return
	}
	first, width := r.NextVar, bits.Len(uint(n-1))
	r.NextVar += bdd.Var(width)
	for i := range n {
		chosen := t // the last alternative takes the numbers that are left over
		if i < n-1 {
			chosen, t = r.Split(t, r.Sets.Word(first, uint64(i)<<(64-width), ^uint64(0)<<(64-width), bdd.Full))
		}
		if r.Concrete {
			r.Remark(chosen, "choice %d of %d: %s", i+1, n, what(i))
		}
		do(chosen, i)
	}
}

// Remark adds a line to the path of a traced packet. It does nothing for sets of packets.
func (r *Run) Remark(t *Thread, format string, args ...any) {
	if r.Concrete {
		t.Trail = t.Trail.With(Use{Remark: fmt.Sprintf(format, args...)})
	}
}

// Mutable returns t's packet, for a change to the given word.
func (r *Run) Mutable(t *Thread, word int) *symbolic.Shape {
	if !t.owned {
		t.Packet, t.owned = r.ShapeArena.CopyOf(t.Packet), true
	}
	if word < flow.PipelineWord {
		t.Entered = nil
	}
	return t.Packet
}

// Write replaces the masked bits of a span, whatever the packet is.
func (r *Run) Write(t *Thread, span flow.Span, b symbolic.BitString, mask flow.Value) {
	if span.Bits > 0 {
		r.Mutable(t, span.Start/64).Write(span, b, mask)
	}
}

// SetField gives a field of t's packets a constant value.
func (r *Run) SetField(t *Thread, f flow.Field, value flow.Value) {
	r.Write(t, f.Span(), symbolic.BitString{Value: value}, symbolic.AllBits)
}

// MarkSent notes that a copy of t's packets has left.
func (r *Run) MarkSent(t *Thread) {
	if t.Sent {
		r.Multiple = r.Sets.Or(r.Multiple, t.Set)
	}
	t.Sent, t.SentTo, t.End = true, 0, End{}
}

// Merge joins the threads from base up that differ only in their packets' sets. Without it, a list
// of n resubmits that each split k ways would make k^n threads.
func (r *Run) Merge(base int) {
	type key struct {
		course
		packet uint64
	}
	seen := make(map[key]*Thread, len(r.Threads)-base)
	kept := r.Threads[:base]
	for _, t := range r.Threads[base:] {
		if t.Sent {
			t.End = End{}
		}
		k := key{t.course, t.Packet.Hash()}
		if twin := seen[k]; twin != nil && twin.Resubmits <= MaxResubmits/2 && twin.Packet.Equal(t.Packet) {
			twin.Set, twin.Resubmits = r.Sets.Or(twin.Set, t.Set), max(twin.Resubmits, t.Resubmits)
			if twin.SentTo != t.SentTo {
				twin.SentTo = 0
			}
			continue
		}
		seen[k] = t
		kept = append(kept, t)
	}
	r.Threads = kept
}

// Each replaces every thread from base up by those that do keeps for it.
func (r *Run) Each(base int, do func(*Thread)) {
	end := len(r.Threads)
	for i := base; i < end; i++ {
		do(r.Threads[i])
	}
	r.Threads = append(r.Threads[:base], r.Threads[end:]...)
}
