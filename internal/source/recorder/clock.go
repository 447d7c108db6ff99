package recorder

import (
	"fmt"
	"time"

	"github.com/med/med/internal/store"
)

// leastStep is the smallest jump of the wall clock that counts. NTP slews the monotonic clock too, so
// the two part only when the clock is set or the machine sleeps.
const leastStep = 20 * time.Millisecond

// A clock gives a trace its times, which never fall. While the wall clock is behind the trace, it is
// corrected by an offset, so that durations stay right.
type clock struct {
	base   time.Time // a reading of both clocks
	offset time.Duration
}

// newClock returns the clock of a trace that has got to a time, and says why if it needs an offset.
func newClock(now, reached time.Time) (c clock, doubt string) {
	if c.base = now; reached.After(now) {
		c.offset = reached.Sub(now) + time.Millisecond
		doubt = fmt.Sprintf("the clock is %v behind the trace, so that much is added to the times from here on", c.offset.Round(time.Millisecond))
	}
	return c, doubt
}

// at returns a time of this machine as the trace has it.
func (c *clock) at(t time.Time) time.Time { return c.base.Round(0).Add(t.Sub(c.base) + c.offset) }

func (c *clock) stamp(e *store.Event) {
	e.Time, e.Offset = c.at(e.Time), c.offset
}

// look takes a reading, at which the wall clock shows wall, and says so if that has jumped.
func (c *clock) look(now, wall time.Time) (doubt string) {
	step := wall.Sub(c.base.Round(0)) - now.Sub(c.base)
	if step.Abs() < leastStep {
		return ""
	}
	c.base, c.offset = now, max(c.offset-step, 0)
	if step > 0 {
		return fmt.Sprintf("the clock jumped %v ahead, or the machine slept", step.Round(time.Millisecond))
	}
	return fmt.Sprintf("the clock was set back by %v, so %v is added to the times from here on", -step.Round(time.Millisecond), c.offset.Round(time.Millisecond))
}
