package ovn

import (
	"context"
	"errors"
	"time"

	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/sys/ovs"
)

// The pause between attempts to connect again doubles from the first to the last.
const firstPause, lastPause = 50 * time.Millisecond, 4 * time.Second

// Name makes a Server a live.Source.
func (s Server) Name() string { return "ovn " + s.short() }

// Run records the database until ctx ends. It fails only if it cannot connect at first.
func (s Server) Run(ctx context.Context, sink live.Sink) error {
	c, err := s.connect(ctx)
	for err == nil {
		emit(sink, c.database.Whole())
		sink.Ready()
		why := c.follow(sink)
		if c.Close(); ctx.Err() != nil {
			return nil
		}
		emit(sink, ovsdb.Transaction{Database: s.Database, Lost: why.Error()})
		sink.Warn("%s: %v; connecting again", s.Database, why)
		c, err = s.reconnect(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s Server) reconnect(ctx context.Context) (*connection, error) {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		if c, err := s.connect(ctx); err == nil {
			return c, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

func emit(sink live.Sink, t ovsdb.Transaction) {
	sink.Emit(live.Event("", store.Database, withoutSecrets(t)))
}

// follow emits changes until the connection is of no more use, and returns why.
func (c *connection) follow(sink live.Sink) error {
	updates, failed, done := make(chan ovs.Update), make(chan error, 1), make(chan struct{})
	defer close(done)
	go func() {
		for {
			update, err := c.Next()
			if err != nil {
				failed <- err
				return
			}
			select {
			case updates <- update:
			case <-done:
				return
			}
		}
	}()
	for {
		select {
		case err := <-failed:
			return err
		case <-sink.Dumps():
			whole := c.database.Whole()
			whole.Repeat = true
			emit(sink, whole)
		case update := <-updates:
			if err := c.take(update, sink); err != nil {
				return err
			}
		}
	}
}

func (c *connection) take(update ovs.Update, sink live.Sink) error {
	name := c.database.Schema.Name
	if update.Database == name {
		t, err := c.database.Update(update.Tables)
		if err == nil && len(t.Changes) > 0 {
			emit(sink, t)
		}
		return err
	}
	if _, err := c.server.Update(update.Tables); err != nil {
		return err
	}
	leader, err := c.standing(name)
	if err == nil && c.leading && !leader {
		return errors.New("the server is no longer the leader")
	}
	return err
}
