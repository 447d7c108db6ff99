package emulate

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

// A Playing says how to play a recording.
type Playing struct {
	// Until is where to stop. Zero is the end.
	Until playback.Moment
	// Speed is how many times as fast as recorded to play. Zero is 1.
	Speed float64
	// Samples sends again each sampled packet that came in at an edge port.
	Samples bool
}

// A clock ties the recording's time to the wall's.
type clock struct {
	recorded, wall time.Time
	speed          float64
}

func (c clock) now() time.Time {
	return c.recorded.Add(scale(time.Since(c.wall), c.speed))
}

func (c clock) until(t time.Time) time.Duration { return scale(t.Sub(c.now()), 1/c.speed) }

func scale(d time.Duration, by float64) time.Duration {
	return time.Duration(min(float64(d)*by, math.MaxInt64/2))
}

// Play plays on from where the lab stands, and returns at the end. Changes that come faster than the
// lab can take them are applied together. After a Seek meanwhile, it plays on from there.
func (l *Lab) Play(ctx context.Context, playing Playing) error {
	if playing.Speed == 0 {
		playing.Speed = 1
	} else if !(playing.Speed > 0) || math.IsInf(playing.Speed, 0) {
		return errors.New("the speed must be a number above 0")
	}
	var c clock
	var moved <-chan struct{}
	for {
		var wait time.Duration
		over := false
		err := l.do(ctx, func(ctx context.Context) error {
			until, err := l.recording.Resolve(playing.Until)
			if err != nil {
				return err
			}
			from := l.at
			if moved != l.moved {
				c, moved = clock{from.Time, time.Now(), playing.Speed}, l.moved
			}
			to := playback.Moment{Time: c.now()}
			if over = !to.Time.Before(until.Time); over {
				if to = until; until.Before(from) {
					return nil
				}
			}
			if err := l.step(ctx, from, to, playing.Samples); err != nil || over {
				return err
			}
			next, err := l.timeline.Next(ctx, until)
			wait = c.until(next)
			return err
		})
		if err != nil || over {
			return err
		}
		if err := l.pause(ctx, wait, moved); err != nil {
			return err
		}
	}
}

// pause waits for a time, or for a Seek.
func (l *Lab) pause(ctx context.Context, wait time.Duration, moved <-chan struct{}) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-l.life.Done():
		return ErrClosed
	case <-moved:
	case <-time.After(wait):
	}
	return nil
}

func (l *Lab) step(ctx context.Context, from, to playback.Moment, samples bool) error {
	if err := l.move(ctx, to); err != nil || !samples {
		return err
	}
	for _, event := range l.timeline.Samples(from) {
		l.resend(event)
	}
	return nil
}

// resend passes over a sample from inside the network, whose packet came in elsewhere.
func (l *Lab) resend(event *store.Event) {
	if sample, err := playback.Payload[payload.Sample](event); err == nil && !sample.Leaving {
		l.arrive(network.Endpoint{Node: event.Node, Port: sample.InPort}, sample.Frame, sample.Length)
	}
}

// arrive sends the first bytes of a frame into an edge port, padded to the frame's length.
func (l *Lab) arrive(at network.Endpoint, start []byte, length int) {
	node, err := l.network.Node(at.Node)
	if err != nil {
		return
	}
	port, err := l.port(node, at.Port)
	if err != nil || port.Kind != plan.Veth || !port.Edge() || len(start) < 14 {
		return
	}
	frame := make([]byte, max(len(start), min(length, 0xffff)))
	copy(frame, start)
	if mac := l.plan.Links[port.Near].MAC; node.Router != nil && frame[0]&1 == 0 {
		copy(frame, mac[:])
	}
	_ = l.fabric.Send(port.Far, frame) // a dead port loses it, as then
}

// A Growing is the source of a recording that is in progress.
type Growing interface {
	// Await blocks until there are events that the recording lacks, or returns false at its end.
	Await(context.Context) (bool, error)
	// Grow takes them into the recording.
	Grow(context.Context) error
}

// Follow keeps the lab at the end of its recording, and returns when that ends. A Seek to an earlier
// moment holds the lab there, until one to the end.
func (l *Lab) Follow(ctx context.Context, source Growing) error {
	const gathering = 20 * time.Millisecond // lets a burst be applied at once
	for {
		if more, err := source.Await(ctx); !more {
			return err
		}
		if err := l.pause(ctx, gathering, nil); err != nil {
			return err
		}
		err := l.do(ctx, func(ctx context.Context) error {
			if err := source.Grow(ctx); err != nil || l.held {
				return err
			}
			return l.move(ctx, playback.Moment{})
		})
		if err != nil {
			return err
		}
	}
}
