package importer

import (
	"context"
	"errors"
	"iter"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/source/redact"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

// Bounds on the events that are on their way to the index.
const (
	batchEvents = 2048
	batchBytes  = 256 << 10
	batchQueue  = 8
)

// writeTrace reads and stores events on one goroutine while another indexes them.
func (o Options) writeTrace(ctx context.Context, path string, events iter.Seq2[store.Event, error]) (store.Span, error) {
	w, err := store.Create(path)
	if err != nil {
		return store.Span{}, err
	}
	group, ctx := errgroup.WithContext(ctx)
	batches := make(chan []store.Event, batchQueue)
	group.Go(func() error {
		defer close(batches)
		done, progress := int64(0), o.Task("writing")
		return o.inBatches(events, func(batch []store.Event) error {
			if done += int64(len(batch)); progress != nil {
				progress(done, 0)
			}
			select {
			case batches <- batch:
				return errors.Join(ctx.Err(), w.Write(batch...))
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	group.Go(func() error { return o.index(ctx, store.CacheOf(w), batches) })
	err = errors.Join(group.Wait(), w.Flush())
	span := w.Span()
	return span, errors.Join(err, w.Close())
}

// inBatches gives the events the IDs and times that a new trace will.
func (o Options) inBatches(events iter.Seq2[store.Event, error], take func([]store.Event) error) error {
	var (
		batch []store.Event
		size  int
		last  store.Event
	)
	for event, err := range events {
		if err != nil {
			return err
		}
		event.ID = last.ID + 1
		if store.KeepOrder(&event, last.Time); !o.Payloads {
			event = redact.Event(event)
		}
		last, batch, size = event, append(batch, event), size+len(event.Data)
		if len(batch) == batchEvents || size >= batchBytes {
			if err := take(batch); err != nil {
				return err
			}
			batch, size = make([]store.Event, 0, batchEvents), 0
		}
	}
	return take(batch)
}

func (o Options) index(ctx context.Context, cache tracefile.Cache, batches <-chan []store.Event) (err error) {
	behind := &writeBehind{Cache: cache}
	behind.writes.SetLimit(1)
	defer func() { err = errors.Join(err, behind.writes.Wait()) }()
	indexer, err := playback.NewIndexer(ctx, nil, behind)
	if err != nil {
		return err
	}
	for batch := range batches {
		for i := 0; i < len(batch) && !o.NoCheckpoints; i++ {
			if err := indexer.Add(batch[i]); err != nil {
				return err
			}
		}
	}
	return indexer.Close()
}

// A writeBehind compresses and stores one blob while the next is made.
type writeBehind struct {
	tracefile.Cache
	writes errgroup.Group
}

func (c *writeBehind) Put(name string, id uint64, blob []byte) error {
	c.writes.Go(func() error { return c.Cache.Put(name, id, blob) })
	return nil
}

func (c *writeBehind) Delete(name string, id uint64) error {
	c.writes.Go(func() error { return c.Cache.Delete(name, id) })
	return nil
}
