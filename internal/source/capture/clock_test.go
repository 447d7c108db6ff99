package capture

import (
	"testing"
	"time"
)

func TestTimeGoesOnAfterTheClockStepsBack(t *testing.T) {
	var c clock
	for _, packet := range []struct{ stamp, want, step int64 }{
		{5000, 5000, 0}, {1400, 5000, 3600}, {1410, 5010, 0}, {5020, 5020, 0}, {5030, 5030, 0},
	} {
		if step := c.advance(time.Unix(packet.stamp, 0)); c.now.Unix() != packet.want || step != time.Duration(packet.step)*time.Second {
			t.Errorf("%+v: the time is %d, after a step of %v", packet, c.now.Unix(), step)
		}
	}
}
