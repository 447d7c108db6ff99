package collector

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/recorder"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

const (
	commitEvery = 50 * time.Millisecond
	markEvery   = 5 * time.Second
	// inbox is where the collector's replies come, apart from those that recorders may subscribe to.
	inbox = "_MED_COLLECTOR"
)

// Options adjust Collect.
type Options struct {
	recorder.Limits
	// Patience is how long the others wait for a machine that is silent.
	Patience time.Duration
	// Warn and Report must be set. Report is first called once the stream is being read.
	Warn   func(string)
	Report func(recorder.Status)
}

type collector struct {
	Options
	trace *store.Writer
	feed  *feed

	mu        sync.Mutex // guards sequencer, which hellos ask
	sequencer *sequencer

	last     message // the latest of the stream, without its data
	lastTick uint64
	markedAt time.Time
	status   recorder.Status
	failed   bool
	telling  sync.Mutex // Warn and Report are called one at a time
}

// Collect writes the fleet's events to a trace until ctx ends. It leaves the trace flushed and open.
func Collect(ctx context.Context, trace *store.Writer, link Link, options Options) error {
	c := &collector{Options: options, trace: trace}
	if err := c.begin(); err != nil {
		return err
	}
	conn, err := link.connect("med collect", nats.CustomInboxPrefix(inbox))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err == nil {
		_, err = conn.Subscribe(link.hellos(), c.answer)
	}
	if err != nil {
		return err
	}
	var working sync.WaitGroup
	defer working.Wait()
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	c.feed = newFeed(link, js, c.warn)
	working.Go(func() { c.feed.readUntil(running) })
	working.Go(func() { recorder.Keep(running, trace, options.Limits, time.Now, c.warn) })
	return c.run(ctx)
}

func (c *collector) warn(format string, args ...any) {
	c.telling.Lock()
	defer c.telling.Unlock()
	c.Warn(fmt.Sprintf(format, args...))
}

// begin goes on from where the trace says that each recorder had got.
func (c *collector) begin() error {
	file := store.FileOf(c.trace)
	marks, err := file.Marks()
	if err != nil {
		return err
	}
	s, err := newSequencer(marks, c.trace.Span().End, c.Patience, c.warn)
	if err == nil && len(s.members) == 0 && c.trace.Span().Last > 0 {
		err = errors.New("the trace has events that no collector wrote; name a new file")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sequencer = s
	return err
}

func (c *collector) answer(hello *nats.Msg) {
	var id identity
	if json.Unmarshal(hello.Data, &id) != nil {
		return
	}
	c.mu.Lock()
	w := c.sequencer.welcome(id)
	c.mu.Unlock()
	w.Now = time.Now().UnixNano()
	answer, _ := json.Marshal(w) // of plain fields
	_ = hello.Respond(answer)    // the recorder asks again
}

// run ends once it has read a tick that was sent after ctx ended, and so all that the broker had by then.
func (c *collector) run(ctx context.Context) error {
	stopping, finalTick := ctx.Done(), uint64(0)
	var patience <-chan time.Time
	for commits := time.Tick(commitEvery); finalTick == 0 || c.lastTick < finalTick; {
		messages := c.feed.messages
		if c.failed { // the broker holds what the disk cannot
			messages = nil
		}
		select {
		case m := <-messages:
			c.take(m)
		case <-commits:
			if err := c.step(); err != nil {
				return err
			}
		case <-stopping:
			stopping, finalTick, patience = nil, c.feed.ticks.Load()+1, time.After(lastWait)
		case <-patience:
			c.warn("the broker may hold more events, which are collected when this trace is continued")
			return c.finish()
		}
	}
	return c.finish()
}

func (c *collector) take(m message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.tick > c.lastTick {
		c.lastTick = m.tick
		c.sequencer.ticks++
	} else if m.data != nil {
		if err := c.sequencer.receive(m.data, m.sequence, m.stored); err != nil {
			c.warn("message %d of the stream is passed over: %v", m.sequence, err)
		}
	}
	c.last, c.last.data = m, nil
}

func (c *collector) step() error {
	news, err := store.Renew(c.trace)
	if err != nil {
		return fmt.Errorf("%s, and no new file can be made: %w", news, err)
	} else if news != "" {
		c.warn("%s; collecting goes on in a new file of that name, from what the recorders still hold", news)
		return c.begin()
	}
	if c.mu.Lock(); !c.failed {
		c.sequencer.release(time.Now())
	}
	c.mu.Unlock()
	err = c.commit()
	if err != nil && !c.failed {
		c.warn("cannot write %v; events wait at the broker and at their recorders", err)
	}
	c.failed = err != nil
	return nil
}

func (c *collector) commit() error {
	s, file := c.sequencer, store.FileOf(c.trace)
	events, marks := s.pending()
	if len(marks) > 0 || time.Since(c.markedAt) > markEvery {
		if err := store.Commit(c.trace, events, marks); err != nil {
			return err
		}
		c.markedAt = time.Now()
	}
	for i := range events {
		if events[i].Kind == store.Gap {
			c.status.Gaps++
		}
	}
	c.status.Events += uint64(len(events))
	s.committed()
	if file.Advance(s.watermark, s.sources()); c.last.reading != nil {
		c.last.reading.Store(s.oldestNeeded(c.last.sequence + 1))
		c.status.Size, _ = file.Size()
		c.telling.Lock()
		defer c.telling.Unlock()
		c.Report(c.status)
	}
	return nil
}

// finish writes all that has come, without waiting for the slowest machine.
func (c *collector) finish() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sequencer
	for _, m := range s.members {
		for _, b := range m.queue {
			s.emitUpTo(b.events[len(b.events)-1].Time)
		}
	}
	if len(s.members) > 0 {
		stop := live.Event("", store.Notice, payload.Notice{What: payload.Stopped, Text: "the collector was stopped"})
		if stop.Time, stop.Source = s.last, ownName; s.watermark.After(s.last) {
			stop.Time = s.watermark
		}
		s.out, s.changed[s.members[0]] = append(s.out, stop), true
	}
	return c.commit()
}
