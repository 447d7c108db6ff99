// Package ops holds the operations that span packages, for the commands and the web page alike.
package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/med/med/internal/playback"
	"github.com/med/med/internal/topofile"
	"github.com/med/med/monitor"
	"github.com/med/med/replay"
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
	*replay.Recording
	Path string
	// Playback is what Recording wraps.
	Playback *playback.Recording

	saved *monitor.Saved
}

// Open opens any saved source. The caller closes it.
func Open(ctx context.Context, path string, options OpenOptions) (*Source, error) {
	settings := playback.Options{Progress: options.task("replaying")}
	if options.Topology != "" {
		var err error
		if settings.Topology, err = topofile.Read(options.Topology); err != nil {
			return nil, err
		}
	}
	saved, err := monitor.Open(ctx, options.task("reading"), monitor.Input{Path: path})
	if err != nil {
		return nil, err
	}
	if options.Warn != nil {
		for _, warning := range saved.Warnings {
			options.Warn(warning)
		}
	}
	recording, err := playback.Open(ctx, saved.Source, settings)
	if err != nil {
		if _, ok := errors.AsType[*playback.TopologyError](err); ok {
			path = options.Topology
		}
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), saved.Close())
	}
	return &Source{playback.Publish(recording).(*replay.Recording), path, recording, saved}, nil
}

func (o OpenOptions) task(name string) func(done, total int64) {
	if o.Progress == nil {
		return nil
	}
	return func(done, total int64) { o.Progress(name, done, total) }
}

// Close releases the source's files. A second call does nothing.
func (s *Source) Close() error { return s.saved.Close() }
