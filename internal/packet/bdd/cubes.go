package bdd

import "math/bits"

// A Cube fixes the masked bits of a word. Value has no bit outside Mask.
type Cube struct{ Value, Mask uint64 }

// Union returns the strings in any of the cubes, which lie on the 64 variables from first. It builds
// the diagram from the top, which is several times quicker than adding the cubes one by one.
// It reorders them.
func (s *Space) Union(first Var, cubes []Cube) Set { return s.union(first, cubes, ^uint64(0)) }

// union takes only the bits of open into account.
func (s *Space) union(first Var, cubes []Cube, open uint64) Set {
	if len(cubes) == 0 {
		return Empty
	}
	model := cubes[0]
	var disputed uint64
	for _, c := range cubes {
		if c.Mask&open == 0 {
			return Full
		}
		disputed |= (c.Mask ^ model.Mask) | (c.Value ^ model.Value)
	}
	if disputed &= open; disputed == 0 {
		return s.Word(first, model.Value, model.Mask&open, Full)
	}
	place := bits.Len64(disputed) - 1
	bit := uint64(1) << place

	// Into three parts: the bit is clear, free and set.
	clearEnd, setStart := 0, len(cubes)
	for i := 0; i < setStart; {
		switch c := cubes[i]; {
		case c.Value&bit != 0:
			setStart--
			cubes[i], cubes[setStart] = cubes[setStart], c
		case c.Mask&bit != 0:
			cubes[i], cubes[clearEnd] = cubes[clearEnd], c
			clearEnd, i = clearEnd+1, i+1
		default:
			i++
		}
	}
	lower := open & (bit - 1)
	set := s.Branch(first+Var(63-place), s.union(first, cubes[:clearEnd], lower), s.union(first, cubes[setStart:], lower))
	set = s.Or(set, s.union(first, cubes[clearEnd:setStart], lower))
	return s.Word(first, model.Value, model.Mask&open&^(bit|lower), set)
}
