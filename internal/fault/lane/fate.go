package lane

import (
	"math/rand/v2"
	"time"

	"github.com/med/med/network"
)

// rateBuffer is how long the queue of a rate limit may grow, as a router's buffer bounds it.
const rateBuffer = 100 * time.Millisecond

// burstChances returns the chances, at each packet, that a burst of losses starts and that it ends.
func burstChances(i network.Impairment) (start, end float64) {
	return i.Loss / (1 - i.Loss) / i.Burst, 1 / i.Burst
}

// dice decide the fate of each packet in a userspace lane, as netem would.
type dice struct {
	network.Impairment
	random  *rand.Rand
	jitter  []int16
	inBurst bool
	idleAt  time.Time // when the rate limit will have sent all that it has taken
}

func newDice(impairment network.Impairment, seed uint32, stream uint64) *dice {
	return &dice{Impairment: impairment, random: rand.New(rand.NewPCG(uint64(seed), stream)), jitter: jitterTable(impairment.Distribution)}
}

func (d *dice) happens(chance float64) bool { return chance > 0 && d.random.Float64() < chance }

func (d *dice) loses() bool {
	if d.Burst == 0 {
		return d.happens(d.Loss)
	}
	start, end := burstChances(d.Impairment)
	if d.inBurst {
		d.inBurst = !d.happens(end)
	} else {
		d.inBurst = d.happens(start)
	}
	return d.inBurst
}

func (d *dice) delay() time.Duration {
	if d.happens(d.Reorder) {
		return 0
	}
	deviation := 2*d.random.Float64() - 1
	if d.jitter != nil {
		deviation = float64(d.jitter[d.random.IntN(len(d.jitter))]) / jitterScale
	}
	return max(0, time.Duration(float64(d.Delay)+deviation*float64(d.Jitter)))
}

// departure returns when a frame of a size leaves, or false if the rate limit has no room for it.
func (d *dice) departure(now time.Time, size int) (time.Time, bool) {
	if d.Rate == 0 {
		return now.Add(d.delay()), true
	}
	if d.idleAt.Sub(now) > rateBuffer {
		return now, false
	}
	if d.idleAt.Before(now) {
		d.idleAt = now
	}
	d.idleAt = d.idleAt.Add(time.Duration(float64(size) * 8 / float64(d.Rate) * float64(time.Second)))
	return d.idleAt.Add(d.delay()), true
}

// corrupt flips one bit. It spares the addresses, so that no packet goes where it was not meant to.
func (d *dice) corrupt(frame []byte) {
	const ethernet, ipv4, ipv6 = 14, 20, 40
	start := ethernet + ipv4
	if len(frame) > ethernet && frame[ethernet]>>4 == 6 {
		start = ethernet + ipv6
	}
	if len(frame) > start {
		frame[start+d.random.IntN(len(frame)-start)] ^= 1 << d.random.IntN(8)
	}
}
