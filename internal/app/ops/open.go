// Package ops holds the operations that span packages, for the commands and the web page alike.
package ops

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/med/med/internal/codec/topofile"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store/tracefile"
	"github.com/med/med/network"
)

// OpenOptions adjust Open. Each may be left zero.
type OpenOptions struct {
	// Topology is the path of a topology file.
	Topology string
	// Warn is told what was cut short or ignored.
	Warn func(message string)
	// Progress is called now and then during long work. A total of zero is unknown.
	Progress func(task string, done, total int64)
}

// A Source is a trace, a capture or dumps, open for questions.
type Source struct {
	*playback.Recording
	Path string

	saved *input.Saved
}

// Open opens any saved source. The caller closes it.
func Open(ctx context.Context, path string, options OpenOptions) (*Source, error) {
	topology, err := options.readTopology()
	if err != nil {
		return nil, err
	}
	saved, err := options.openSaved(ctx, input.Input{Path: path})
	if err != nil {
		return nil, err
	}
	source, err := options.play(ctx, path, saved, topology)
	if err != nil {
		return nil, errors.Join(err, saved.Close())
	}
	return source, nil
}

func (o OpenOptions) readTopology() (network.Topology, error) {
	if o.Topology == "" {
		return network.Topology{}, nil
	}
	return topofile.Read(o.Topology)
}

func (o OpenOptions) openSaved(ctx context.Context, inputs ...input.Input) (*input.Saved, error) {
	saved, err := input.Open(ctx, o.task("reading"), inputs...)
	if err == nil && o.Warn != nil {
		for _, warning := range saved.Warnings {
			o.Warn(warning)
		}
	}
	return saved, err
}

// play surveys what was opened at path.
func (o OpenOptions) play(ctx context.Context, path string, saved *input.Saved, topology network.Topology) (*Source, error) {
	recording, err := playback.Open(ctx, saved.Source, playback.Options{
		Topology: topology, Growing: o.Topology != "" && tracefile.IsServed(path), Progress: o.task("replaying"),
	})
	if err != nil {
		if _, ok := errors.AsType[*playback.TopologyError](err); ok {
			path = o.Topology
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Source{recording, path, saved}, nil
}

func (o OpenOptions) task(name string) func(done, total int64) {
	if o.Progress == nil {
		return nil
	}
	return func(done, total int64) { o.Progress(name, done, total) }
}

// FirstSnapshot returns when the dumps that open a recording are all in, as a recorder takes them
// one by one. It is the start if there are none in the first second, and not past a limit that is set.
func (s *Source) FirstSnapshot(limit playback.Moment) time.Time {
	whole := s.Start
	for _, n := range s.Directory().Nodes {
		if n.KnownFrom == 0 {
			continue
		}
		at, err := s.Resolve(playback.Moment{Event: n.KnownFrom})
		if err == nil && at.Time.After(whole) && at.Time.Sub(s.Start) < time.Second && (limit.Time.IsZero() || at.Time.Before(limit.Time)) {
			whole = at.Time
		}
	}
	return whole
}

// Close releases the source's files. A second call does nothing.
func (s *Source) Close() error { return s.saved.Close() }
