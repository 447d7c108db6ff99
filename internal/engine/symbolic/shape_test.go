package symbolic

import (
	"math/rand/v2"
	"testing"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

var testFields = []flow.Field{flow.IPSrc, flow.IPDst, flow.Reg0, flow.Reg1}

func randomSpan(r *rand.Rand, bits int) flow.Span {
	return flow.Slice{Field: testFields[r.IntN(len(testFields))], Offset: r.IntN(33 - bits), Bits: bits}.Span()
}

// rewritten returns a header, and what some random loads and moves make of it and of the shape of all packets.
func rewritten(r *rand.Rand) (original, now flow.Header, shape Shape) {
	for _, f := range testFields {
		original.Set(f, flow.Uint(uint64(r.Uint32())))
	}
	now, shape = original, *Untouched
	for range 6 {
		bits := 1 + r.IntN(32)
		to, from, mask := randomSpan(r, bits), randomSpan(r, bits), flow.Uint(r.Uint64()|r.Uint64())
		if constant := flow.Uint(r.Uint64()); r.IntN(3) == 0 {
			now.Write(to, constant, mask)
			shape.Write(to, BitString{Value: constant}, mask)
		} else {
			now.Write(to, now.Read(from), mask)
			shape.Write(to, shape.Read(from), mask)
		}
	}
	return original, now, shape
}

func only(sets *bdd.Space, h *flow.Header) bdd.Set { return sets.Cube(h[:], Untouched.Free[:]) }

func TestAShapeSaysWhatRewritesMakeOfEachPacket(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		original, now, shape := rewritten(r)
		sets := bdd.NewSpace(bdd.MaxNodes)
		packet := only(sets, &original)
		value, unknown := shape.Within(sets, packet)
		for _, f := range testFields {
			want := now.Get(f)
			if !sets.Covers(shape.Having(sets, f.Span(), want), packet) || sets.Meets(shape.Having(sets, f.Span(), flow.Uint(want.Lo^1<<r.IntN(32))), packet) {
				t.Fatalf("%v is not just %v in %+v", f, want, shape.Moves)
			}
			if value.Get(f) != want || !unknown.Get(f).IsZero() {
				t.Fatalf("within one packet %v is %v/%v, want %v", f, value.Get(f), unknown.Get(f), want)
			}
		}
	}
}

func TestNormalisingKeepsEachPacket(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 1))
	var mask flow.Header
	for _, f := range testFields {
		mask.Set(f, AllBits)
	}
	for range 500 {
		original, now, shape := rewritten(r)
		sets := bdd.NewSpace(bdd.MaxNodes)
		assigns := shape.Normalise(sets, &mask)
		for _, f := range testFields {
			if !sets.Covers(assigns.Before(sets, shape.Having(sets, f.Span(), now.Get(f))), only(sets, &original)) {
				t.Fatalf("%v is no longer %v", f, now.Get(f))
			}
		}
	}
}
