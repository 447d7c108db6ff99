package bdd

import (
	"errors"
	"math/bits"
	"math/rand/v2"
	"testing"
)

// A truth table over six variables: bit i says whether the string i is in the set.
// The variables straddle the end of a word, where runs must break.
const (
	variables = 6
	first     = 60
)

func onesOf(str int) (ones []Var) {
	for v := range variables {
		if str>>(variables-1-v)&1 != 0 {
			ones = append(ones, first+Var(v))
		}
	}
	return ones
}

func fromTable(s *Space, table uint64) Set {
	set := Empty
	for str := range 1 << variables {
		if table>>str&1 != 0 {
			set = s.Or(set, s.Word(first, uint64(str)<<(64-variables), (1<<variables-1)<<(64-variables), Full))
		}
	}
	return set
}

func given(table uint64, v Var, value bool) (result uint64) {
	bit := 1 << (variables - 1 - v)
	for str := range 1 << variables {
		source := str &^ bit
		if value {
			source |= bit
		}
		result |= table >> source & 1 << str
	}
	return result
}

func TestOperationsAgreeWithTruthTables(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	s := NewSpace(MaxNodes)
	for range 3000 {
		x, y := random.Uint64()&random.Uint64()&random.Uint64(), random.Uint64()&random.Uint64()
		if random.IntN(2) == 0 {
			x, y = x&random.Uint64()&random.Uint64(), ^(y & random.Uint64() & random.Uint64())
		}
		a, b := fromTable(s, x), fromTable(s, y)
		from := Var(random.IntN(variables))
		to := from + Var(random.IntN(variables-int(from))) + 1
		forgotten, sometimes, always := x, x, ^x
		for v := from; v < variables; v++ {
			if v < to {
				forgotten = given(forgotten, v, false) | given(forgotten, v, true)
			}
			sometimes = given(sometimes, v, false) | given(sometimes, v, true)
			always = given(always, v, false) & given(always, v, true)
		}
		cube, exists, restricted := Full, x, x
		for v := range Var(variables) {
			if value := random.IntN(2) == 0; random.IntN(2) == 0 {
				cube = s.And(cube, s.Literal(first+v, value, Full))
				exists, restricted = given(exists, v, false)|given(exists, v, true), given(restricted, v, value)
			}
		}
		var value, mask [2]uint64
		s.Prefix(cube, value[:], mask[:])
		other := NewSpace(MaxNodes)
		for name, pair := range map[string][2]Set{
			"And":       {s.And(a, b), fromTable(s, x&y)},
			"Or":        {s.Or(a, b), fromTable(s, x|y)},
			"Minus":     {s.Minus(a, b), fromTable(s, x&^y)},
			"Forget":    {s.Forget(a, first+from, first+to), fromTable(s, forgotten)},
			"Sometimes": {s.Sometimes(a, first+from), fromTable(s, sometimes)},
			"Always":    {s.Always(s.Not(a), first+from), fromTable(s, always)},
			"Given":     {s.Given(a, first+from, true), fromTable(s, given(x, from, true))},
			"Differ":    {s.Differ(a, b), fromTable(s, x^y)},
			"Exists":    {s.Exists(a, cube), fromTable(s, exists)},
			"Restrict":  {s.Restrict(a, cube), fromTable(s, restricted)},
			"Prefix":    {s.Cube(value[:], mask[:]), cube},
			"Copier":    {other.Copier(s)(a), fromTable(other, x)},
		} {
			if pair[0] != pair[1] {
				t.Fatalf("%s is wrong for %#x, %#x and variables [%d, %d)", name, x, y, from, to)
			}
		}
		if s.Covers(b, a) != (x&^y == 0) || !s.Covers(a, s.And(a, b)) {
			t.Fatalf("Covers is wrong for %#x and %#x", x, y)
		}
		if s.Meets(a, b) != (x&y != 0) {
			t.Fatalf("Meets is wrong for %#x and %#x", x, y)
		}
		if str := random.IntN(1 << variables); s.Holds(a, onesOf(str)) != (x>>str&1 != 0) {
			t.Fatalf("Holds is wrong for %#x and %d", x, str)
		}
		if x != 0 && !s.Holds(fromTable(s, 1<<bits.TrailingZeros64(x)), s.Least(a)) {
			t.Fatalf("Least is wrong for %#x", x)
		}
	}
}

func TestAFullSpaceRefusesAndStaysUsable(t *testing.T) {
	s := NewSpace(1000)
	kept := s.Word(0, 5, 7, Full)
	err := Guard(func() {
		set := Empty
		for v := range Var(32) {
			set = s.Or(set, s.Literal(v, true, s.Literal(v+32, true, Full)))
		}
	})
	if !errors.Is(err, ErrTooLarge) {
		t.Fatalf("a set of 2^32 nodes gave %v", err)
	}
	if s.Word(0, 5, 7, Full) != kept {
		t.Error("an earlier set changed")
	}
}

func TestUnionEqualsAddingCubesOneByOne(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	s := NewSpace(MaxNodes)
	for range 2000 {
		cubes, want := make([]Cube, random.IntN(12)), Empty
		shared := random.Uint64()
		for i := range cubes {
			mask := ^uint64(0) << random.IntN(64)
			if random.IntN(4) == 0 {
				mask &= random.Uint64() | 0xffffffffffff0000
			}
			cubes[i] = Cube{(shared ^ random.Uint64()>>random.IntN(64)) & mask, mask}
			want = s.Or(want, s.Word(64, cubes[i].Value, mask, Full))
		}
		if s.Union(64, cubes) != want {
			t.Fatalf("wrong for %x", cubes)
		}
	}
}

func TestDivideEqualsServingBidsByRank(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	s, divided := NewSpace(MaxNodes), 0
	for range 3000 {
		bids := make([]Bid, random.IntN(12))
		shared, tested := random.Uint64(), random.Uint64()|random.Uint64()
		for i := range bids {
			mask := tested << random.IntN(65) & tested
			if random.IntN(40) > 0 {
				mask = tested & (^uint64(0) << random.IntN(65))
			}
			value := (shared ^ random.Uint64()>>random.IntN(64)) & mask
			bids[i] = Bid{Cube: Cube{value, mask}, Rank: random.Int32N(30), Label: random.Uint64N(4)}
		}
		want := map[uint64]Set{Unclaimed: Full}
		for _, b := range bids {
			won := s.Word(64, b.Value, b.Mask, Full)
			want[Unclaimed] = s.Minus(want[Unclaimed], won)
			for _, rival := range bids {
				if rival.Rank > b.Rank {
					won = s.Minus(won, s.Word(64, rival.Value, rival.Mask, Full))
				}
			}
			want[b.Label] = s.Or(want[b.Label], won)
		}
		shares, ok := s.Divide(nil, 64, bids)
		if !ok {
			continue
		}
		divided++
		for _, share := range shares {
			if share.Set != want[share.Label] {
				t.Fatalf("label %d is wrong for %x", share.Label, bids)
			}
			delete(want, share.Label)
		}
		for label, set := range want {
			if set != Empty {
				t.Fatalf("label %d is missing for %x", label, bids)
			}
		}
	}
	if divided < 2000 {
		t.Errorf("only %d were divided", divided)
	}
}
