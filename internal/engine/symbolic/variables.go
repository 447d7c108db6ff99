package symbolic

import (
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// The variables of a set, in order. Bit i of the original header is variable i.
const (
	// FirstWorld starts what is unknown of the network's state, first which messages have applied.
	FirstWorld bdd.Var = 64 * flow.Words
	// FirstDoubt starts the variables that say whether a rule has expired.
	FirstDoubt bdd.Var = 1 << 20
	// FirstTie starts the variables that say which of two rules of equal priority wins.
	FirstTie bdd.Var = 1 << 24
	// FirstChoice starts the choices of one step, such as a bucket. Each step numbers its own.
	FirstChoice bdd.Var = 1 << 25
)
