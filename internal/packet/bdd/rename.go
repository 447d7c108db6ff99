package bdd

import "fmt"

// A Move says that some variables from To on take the values of those from From on.
type Move struct{ To, From, Bits Var }

// A Renaming stands for moves that happen at once. It belongs to a Space, and the zero Renaming moves
// nothing. Two are equal exactly when their moves are.
type Renaming uint32

// Renaming returns that of some moves, which must be in order of To. The Space keeps the slice.
func (s *Space) Renaming(moves []Move) Renaming {
	if len(moves) == 0 {
		return 0
	}
	name := fmt.Sprint(moves)
	if s.renamings[name] == 0 {
		if s.renamings == nil {
			s.renamings = map[string]Renaming{}
		}
		s.moves = append(s.moves, moves)
		s.renamings[name] = Renaming(len(s.moves))
	}
	return s.renamings[name]
}

// Moves returns those of a Renaming.
func (s *Space) Moves(r Renaming) []Move {
	if r == 0 {
		return nil
	}
	return s.moves[r-1]
}

// Rename returns the strings that are in set once the moves have happened.
func (s *Space) Rename(set Set, r Renaming) Set {
	n, moves := s.nodes[set], s.Moves(r)
	for len(moves) > 0 && moves[0].To+moves[0].Bits <= n.v {
		moves = moves[1:]
	}
	if len(moves) == 0 || !s.mayTest(set, moves[0].To) {
		return set
	}
	if known := s.recall(opRename, set, Set(r)); known.op == opRename && known.a == set && known.b == Set(r) {
		return known.set
	}
	s.Spend()
	from, length := n.v, min(n.bits, moves[0].To-n.v)
	if m := moves[0]; m.To <= n.v {
		from = m.From + n.v - m.To
		length = min(n.bits, m.To+m.Bits-n.v, 64-from%64)
	}
	same, other := s.Rename(s.after(n, length), r), s.Rename(n.other, r)
	var renamed Set
	if n.v = from; from+length <= min(s.nodes[same].v, s.nodes[other].v) {
		renamed = s.reduce(n.head(length, same, other))
	} else {
		test := s.reduce(n.head(length, Full, Empty))
		renamed = s.Or(s.And(test, same), s.Minus(other, test))
	}
	*s.recall(opRename, set, Set(r)) = result{opRename, set, Set(r), renamed}
	return renamed
}
