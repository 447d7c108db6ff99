package live

// A Signal holds at most one pending notice, for one goroutine to receive.
type Signal chan struct{}

// NewSignal returns a Signal with no notice pending.
func NewSignal() Signal { return make(Signal, 1) }

// Raise leaves a notice, and never waits.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
