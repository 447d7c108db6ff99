package firewall

import (
	"net/netip"
	"strings"

	"github.com/med/med/internal/packet/flow"
)

// A Range is the values from First to Last, or an interface's name, which may end in * for a prefix.
type Range struct {
	First, Last flow.Value
	Name        string
}

// Any holds every value.
var Any = Range{Last: flow.Ones(128)}

// Between returns a range of numbers.
func Between(first, last uint64) Range { return Range{First: flow.Uint(first), Last: flow.Uint(last)} }

// Exactly returns the range of one number.
func Exactly(n uint64) Range { return Between(n, n) }

// Within returns the addresses of a prefix.
func Within(p netip.Prefix) Range {
	value, host := flow.FromBytes(p.Addr().AsSlice()), flow.Ones(p.Addr().BitLen()-p.Bits())
	return Range{First: value.AndNot(host), Last: value.Or(host)}
}

func less(a, b flow.Value) bool { return a.Hi < b.Hi || a.Hi == b.Hi && a.Lo < b.Lo }

// Holds reports whether a value lies in the range.
func (r *Range) Holds(v flow.Value) bool { return !less(v, r.First) && !less(r.Last, v) }

// Names reports whether the range stands for an interface. No interface has the name "".
func (r *Range) Names(name string) bool {
	if prefix, wild := strings.CutSuffix(r.Name, "*"); wild {
		return strings.HasPrefix(name, prefix)
	}
	return name == r.Name
}

// A Cube is the values that agree with Value on the bits of Mask.
type Cube struct{ Value, Mask flow.Value }

// AppendCubes appends the cubes of a key's field for which the key lies in the range.
func (r *Range) AppendCubes(cubes []Cube, key *Key) []Cube {
	bits := key.Field.Span().Bits
	all := flow.Ones(bits)
	var divide func(first flow.Value, open int)
	divide = func(first flow.Value, open int) {
		host := flow.Ones(open)
		switch last := first.Or(host); {
		case less(last, r.First) || less(r.Last, first) || !first.And(key.Ignored).IsZero():
		case r.Holds(first) && r.Holds(last):
			cubes = append(cubes, Cube{first, all.AndNot(host).AndNot(key.Ignored)})
		default:
			divide(first, open-1)
			divide(first.Or(flow.Uint(1).Shl(open-1)), open-1)
		}
	}
	open := 0 // the ends agree above this many bits
	for open < bits && r.First.Shr(open) != r.Last.Shr(open) {
		open++
	}
	if !less(all, r.First) {
		divide(r.First.AndNot(flow.Ones(open)), open)
	}
	return cubes
}
