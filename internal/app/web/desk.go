package web

import (
	"context"
	"sync"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/viewer"
	"github.com/med/med/internal/store"
)

// A desk is a viewer that answers one request at a time, and keeps up with a trace that grows, drops
// its oldest history or is replaced.
type desk struct {
	mu sync.Mutex // guards all below
	*viewer.Viewer
	// open returns the source as it is now, and what releases it.
	open    func(context.Context) (*load.Source, func(), error)
	release func()
}

func (d *desk) seat(ctx context.Context, source *load.Source, release func()) error {
	v, err := viewer.New(ctx, source)
	if err != nil {
		release()
		return err
	}
	d.close()
	d.Viewer, d.release = v, release
	return nil
}

// reopen begins again with what the source now holds.
func (d *desk) reopen(ctx context.Context) error {
	source, release, err := d.open(ctx)
	if err != nil {
		return err
	}
	return d.seat(ctx, source, release)
}

// catchUp takes in the events that a trace has gained.
func (d *desk) catchUp(ctx context.Context) error {
	_, err := store.StatusOf(d.Source.Source)
	if err == nil {
		err = d.Grow(ctx)
	}
	if lostTrack(err) || err == nil && store.DroppedThrough(d.Source.Source) != d.Dropped {
		return d.reopen(ctx)
	}
	return err
}

func (d *desk) close() {
	if d.release != nil {
		d.release()
	}
}
