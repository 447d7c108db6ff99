package capture

import "time"

// leastStep is how far back a packet's time must go to show that the clock was set. Packets of several
// interfaces overtake each other by less.
const leastStep = time.Second

// A clock turns the times of packets into times that never fall. After the capturing machine's clock is
// set back, it adds an offset, so that time goes on and timeouts fire.
type clock struct {
	now    time.Time
	offset time.Duration
}

// advance takes a packet's time, and returns how far the clock was set back before it, if it was.
func (c *clock) advance(t time.Time) (step time.Duration) {
	switch ahead := t.Add(c.offset).Sub(c.now); {
	case c.now.IsZero():
	case ahead < -leastStep:
		step, c.offset = -ahead, c.offset-ahead
	case c.offset > 0 && t.Sub(c.now) > -leastStep && ahead > leastStep: // it is right again
		c.offset = 0
	}
	if t = t.Add(c.offset); t.After(c.now) {
		c.now = t
	}
	return step
}
