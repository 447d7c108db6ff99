package collector

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// stuckAfter is how long a reading of the stream may bring nothing, not even a tick.
	stuckAfter = 2 * time.Second
	purgeEvery = 2 * time.Second
	setupWait  = 5 * time.Second
	// maxAge bounds a stream that no collector empties. Recorders send again what it drops.
	maxAge = 24 * time.Hour
	// readAhead is how many bytes are asked of the broker at once.
	readAhead = 8 << 20
)

// A message is one of the stream. Those of one reading come in order.
type message struct {
	data     []byte
	tick     uint64 // if it is one of this run's, its number
	sequence uint64
	stored   time.Time
	reading  *atomic.Uint64 // takes the first sequence number that is still needed
}

// A feed reads a stream, from its start, again and again for as long as the broker fails.
type feed struct {
	link     Link
	js       jetstream.JetStream
	warn     func(format string, args ...any)
	messages chan message
	run      string // tells this collector's ticks from those of earlier ones
	ticks    atomic.Uint64
}

func newFeed(link Link, js jetstream.JetStream, warn func(string, ...any)) *feed {
	return &feed{link: link, js: js, warn: warn, messages: make(chan message, 16), run: rand.Text()}
}

func (f *feed) readUntil(ctx context.Context) {
	var warned time.Time
	for ctx.Err() == nil {
		err := f.read(ctx)
		if ctx.Err() == nil && time.Since(warned) > time.Minute {
			warned = time.Now()
			f.warn("cannot read from the broker, so events wait there or at their recorders: %v", cmp.Or(f.js.Conn().LastError(), err))
		}
		select {
		case <-ctx.Done():
		case <-time.After(tickEvery):
		}
	}
}

// open finds the stream, or makes it with as many as three copies. One that exists keeps its settings.
func (f *feed) open(ctx context.Context) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, setupWait)
	defer cancel()
	stream, err := f.js.Stream(ctx, f.link.Stream)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return stream, err
	}
	config := jetstream.StreamConfig{Name: f.link.Stream, Subjects: []string{f.link.batches("*"), f.link.ticks()}, MaxAge: maxAge}
	if f.js.Conn().ConnectedClusterName() != "" {
		config.Replicas = 3
	}
	return f.js.CreateStream(ctx, config)
}

func (f *feed) read(ctx context.Context) error {
	stream, err := f.open(ctx)
	if err != nil {
		return err
	}
	setup, cancel := context.WithTimeout(ctx, setupWait)
	defer cancel()
	consumer, err := stream.CreateConsumer(setup, jetstream.ConsumerConfig{
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(readAhead))
	if err != nil {
		return err
	}
	defer messages.Stop()
	var tending sync.WaitGroup
	defer tending.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, messages.Stop)
	needed := new(atomic.Uint64)
	tending.Go(func() { every(ctx, tickEvery, f.tick) })
	tending.Go(func() {
		every(ctx, purgeEvery, func(ctx context.Context) {
			if first := needed.Load(); first > 1 {
				_ = stream.Purge(ctx, jetstream.WithPurgeSequence(first)) // the next does as well
			}
		})
	})
	return f.pass(ctx, messages, needed)
}

// pass hands messages on until one is missing or none comes.
func (f *feed) pass(ctx context.Context, messages jetstream.MessagesContext, needed *atomic.Uint64) error {
	for count := uint64(1); ; count++ {
		next, err := messages.Next(jetstream.NextMaxWait(stuckAfter))
		if err != nil {
			return err
		}
		about, err := next.Metadata()
		if err != nil || about.Sequence.Consumer != count {
			return cmp.Or(err, errors.New("a message was lost on the way"))
		}
		m := message{data: next.Data(), sequence: about.Sequence.Stream, stored: about.Timestamp, reading: needed}
		if next.Subject() == f.link.ticks() {
			_, _ = fmt.Sscanf(string(m.data), f.run+" %d", &m.tick) // that of an earlier run stays zero
			m.data = nil
		}
		select {
		case f.messages <- m:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *feed) tick(ctx context.Context) {
	_, _ = f.js.Publish(ctx, f.link.ticks(), fmt.Append(nil, f.run, " ", f.ticks.Add(1)), jetstream.WithRetryAttempts(0)) // a reading without ticks ends
}

// every makes a request at intervals until ctx ends.
func every(ctx context.Context, interval time.Duration, request func(context.Context)) {
	for ticks := time.Tick(interval); ctx.Err() == nil; {
		try, cancel := context.WithTimeout(ctx, leastWait)
		request(try)
		cancel()
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}
