package facts

import (
	"maps"
	"slices"

	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
)

// fewValues is the most constants that a field may be set to, and still stay a constant in a graph.
const fewValues = 2

// variable has the bits that may become variables. The others are few in value, as flags and
// datapaths are, or the engine needs them to be constants.
var variable = func() flow.Header {
	h := symbolic.Registers
	h.Set(flow.InPort, flow.Value{})
	for _, f := range [...]flow.Field{
		flow.EthSrc, flow.EthDst, flow.IPSrc, flow.IPDst, flow.IPv6Src, flow.IPv6Dst, flow.ARPSHA, flow.ARPTHA, flow.NDTarget, flow.TCPSrc, flow.TCPDst, flow.ARPOp,
	} {
		h.Set(f, symbolic.AllBits)
	}
	return h
}()

// A variety finds the bits that are best held in variables between the steps of a switch: those that
// its rules set to many different constants.
type variety struct {
	// Variable has the bits that need not be constants, and Varied those of them that are set to many.
	Variable, Varied flow.Header

	many, constant flow.Header
	values         map[flow.Term]map[uint64]bool // by word and mask
	// copies has the source and the destination of each move. ports has the fields that name a port,
	// and zones those that name a connection zone.
	copies       map[[2]flow.Span]bool
	ports, zones map[flow.Span]bool
	zone         flow.Span // the one that may be variable
	stale        bool
}

func (v *variety) learnValue(f flow.Field, value, mask flow.Value) {
	var m flow.Match
	m.Set(f, value, mask)
	for _, t := range m.Terms {
		key := flow.Term{Word: t.Word, Mask: t.Mask & variable[t.Word]}
		values := v.values[key]
		if key.Mask == 0 || values[t.Value] || len(values) > fewValues && t.Word < flow.PipelineWord {
			continue
		}
		pool.Put(&values, t.Value, true)
		if pool.Put(&v.values, key, values); len(values) > fewValues {
			v.many[t.Word] |= key.Mask
			v.stale = true
		}
	}
}

func (v *variety) learnCopy(src, dst flow.Slice) {
	if isInPort(dst) {
		learnUse(v, &v.ports, src.Span())
	} else {
		learnUse(v, &v.copies, [2]flow.Span{src.Span(), dst.Span()})
	}
}

func learnUse[K comparable](v *variety, uses *map[K]bool, use K) {
	if !(*uses)[use] {
		pool.Put(uses, use, true)
		v.stale = true
	}
}

// settle works out Varied. A port's number must be a constant. So must all zones but one, since to
// compare two variables takes a node for each of their values. That one is the most varied.
func (v *variety) settle() {
	if !v.stale && v.Variable != (flow.Header{}) {
		return
	}
	for _, zone := range slices.SortedFunc(maps.Keys(v.zones), func(a, b flow.Span) int { return b.Start - a.Start }) {
		if v.zone.Bits == 0 || v.count(zone) > 2*v.count(v.zone)+32 {
			v.zone = zone
		}
	}
	v.stale, v.constant = false, flow.Header{}
	for span := range v.ports {
		v.constant.Write(span, symbolic.AllBits, symbolic.AllBits)
	}
	for span := range v.zones {
		if span != v.zone {
			v.constant.Write(span, symbolic.AllBits, symbolic.AllBits)
		}
	}
	for before := (flow.Header{}); before != v.constant; {
		before = v.constant
		for move := range v.copies {
			v.constant.Write(move[0], symbolic.AllBits, v.constant.Read(move[1]))
		}
	}
	for word, many := range v.many {
		v.Variable[word] = variable[word] &^ v.constant[word]
		v.Varied[word] = many & v.Variable[word]
	}
}

// count returns how many constants a span is set to.
func (v *variety) count(span flow.Span) (n int) {
	var bits flow.Header
	bits.Write(span, symbolic.AllBits, symbolic.AllBits)
	for key, values := range v.values {
		if key.Mask&bits[key.Word] != 0 {
			n += len(values)
		}
	}
	return n
}
