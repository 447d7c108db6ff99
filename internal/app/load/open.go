// Package load opens what a user names: a trace, a capture, dumps, or a change to one of them.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/med/med/internal/codec/topofile"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store/tracefile"
	"github.com/med/med/network"
)

// Options adjust Open. Each may be left zero.
type Options struct {
	// Topology is the path of a topology file.
	Topology string
	// Warn is told what was cut short or ignored.
	Warn func(message string)
	// Progress is called now and then during long work. A total of zero is unknown.
	Progress func(task string, done, total int64)
	// Like is the network that the source will be compared with. Ports that dumps only name get its numbers.
	Like *model.Network

	strict bool // no file of a folder may be ignored
}

// A Source is a trace, a capture or dumps, open for questions.
type Source struct {
	*playback.Recording
	Path string

	saved *input.Saved
}

// Open opens any saved source. The caller closes it.
func Open(ctx context.Context, path string, options Options) (*Source, error) {
	topology, err := options.ReadTopology()
	if err != nil {
		return nil, err
	}
	saved, err := options.OpenSaved(ctx, input.Input{Path: path})
	if err != nil {
		return nil, err
	}
	source, err := options.Play(ctx, path, saved, topology)
	if err != nil {
		return nil, errors.Join(err, saved.Close())
	}
	return source, nil
}

// ReadTopology reads the topology file, if one was named.
func (o Options) ReadTopology() (network.Topology, error) {
	if o.Topology == "" {
		return network.Topology{}, nil
	}
	return topofile.Read(o.Topology)
}

// OpenSaved opens inputs as one source of events, and passes on its warnings. The caller closes it.
func (o Options) OpenSaved(ctx context.Context, inputs ...input.Input) (*input.Saved, error) {
	saved, err := input.Options{Progress: o.Task("reading"), Strict: o.strict, Like: o.Like}.Open(ctx, inputs...)
	if err == nil && o.Warn != nil {
		for _, warning := range saved.Warnings {
			o.Warn(warning)
		}
	}
	return saved, err
}

// Play surveys what was opened at path.
func (o Options) Play(ctx context.Context, path string, saved *input.Saved, topology network.Topology) (*Source, error) {
	recording, err := playback.Open(ctx, saved.Source, playback.Options{
		Topology: topology, Growing: o.Topology != "" && tracefile.IsServed(path), Progress: o.Task("replaying"),
	})
	if err != nil {
		if _, ok := errors.AsType[*playback.TopologyError](err); ok {
			path = o.Topology
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Source{recording, path, saved}, nil
}

// Task returns the function that reports the progress of a named task, or nil.
func (o Options) Task(name string) func(done, total int64) {
	if o.Progress == nil {
		return nil
	}
	return func(done, total int64) { o.Progress(name, done, total) }
}

// FirstSnapshot returns when the dumps that open a recording are all in, as a recorder takes them
// one by one. It is the start if there are none in the first second, and not past a limit that is set.
func (s *Source) FirstSnapshot(limit playback.Moment) time.Time {
	start := s.Start
	if s.OVN().Latest().Exists() { // the history of a database may begin weeks before the flows'
		start = s.firstDump()
	}
	whole := start
	for _, n := range s.Directory().Nodes {
		if n.KnownFrom == 0 {
			continue
		}
		at, err := s.Resolve(playback.Moment{Event: n.KnownFrom})
		if err == nil && at.Time.After(whole) && at.Time.Sub(start) < time.Second && (limit.Time.IsZero() || at.Time.Before(limit.Time)) {
			whole = at.Time
		}
	}
	return whole
}

func (s *Source) firstDump() time.Time {
	first := s.Last
	for _, n := range s.Directory().Nodes {
		first = min(first, cmp.Or(n.KnownFrom, first))
	}
	at, _ := s.Resolve(playback.Moment{Event: first}) // the survey has read it
	return at.Time
}

// Warnings says what was cut short or ignored when the source was read.
func (s *Source) Warnings() []string { return s.saved.Warnings }

// Close releases the source's files. A second call does nothing.
func (s *Source) Close() error { return s.saved.Close() }

// End returns the last state of a saved source, without any topology file.
func End(ctx context.Context, path string, options Options) (*playback.State, error) {
	options.Topology = "" // its switches may be only some, and bear other names
	source, err := Open(ctx, path, options)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return source.At(ctx, playback.Moment{})
}
