// Package importer writes captures, dumps and other traces into one trace.
package importer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/retain"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
	"github.com/med/med/network"
)

// checkTime bounds the search for the findings that are open at a cut.
const checkTime = time.Minute

// ErrExists says that Import would have replaced a file.
var ErrExists = errors.New("exists already")

// Options adjust Import. Each may be left zero.
type Options struct {
	load.Options
	// Replace allows the output to take the place of a file that exists.
	Replace bool
	// NoCheckpoints leaves out the trace's cache. Making that means playing every update, which takes
	// several times as long as all else.
	NoCheckpoints bool
	// Payloads keeps packets whole, in place of their headers.
	Payloads bool
	// Cut chooses the part of the merged inputs to keep. A zero Moment leaves that end whole.
	Cut func(whole *load.Source) (since, until playback.Moment, err error)
}

// Import writes the inputs, merged by time, as a trace with checkpoints, and returns its extent.
// The file appears whole or not at all. Of a damaged trace it saves what is intact, with gaps.
func Import(ctx context.Context, output string, inputs []input.Input, options Options) (store.Span, error) {
	span, err := importOnce(ctx, output, inputs, options)
	if !errors.Is(err, store.ErrDamaged) {
		return span, err
	}
	salvaged, folder, failure := salvage(ctx, inputs, filepath.Dir(output), options)
	if folder != "" {
		defer os.RemoveAll(folder)
	}
	if failure != nil {
		return span, errors.Join(err, failure)
	}
	return importOnce(ctx, output, salvaged, options)
}

func importOnce(ctx context.Context, output string, inputs []input.Input, options Options) (span store.Span, err error) {
	if err := checkOutput(output, options.Replace); err != nil {
		return span, err
	}
	topology, err := options.ReadTopology()
	if err != nil {
		return span, err
	}
	saved, err := options.OpenSaved(ctx, inputs...)
	if err != nil {
		return span, err
	}
	defer func() { err = errors.Join(err, saved.Close()) }()

	events := saved.Events(0)
	if options.Cut != nil || options.Topology != "" {
		whole, err := options.Play(ctx, inputs[0].Path, saved, topology)
		if err != nil {
			return span, err
		}
		if events, err = options.choose(ctx, whole, topology); err != nil {
			return span, err
		}
	}
	err = writeAtomically(ctx, output, options.Replace, func(path string) error {
		span, err = options.writeTrace(ctx, path, events)
		return err
	})
	return span, err
}

func checkOutput(path string, replace bool) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		_, err = os.Stat(filepath.Dir(path))
		return err
	case err != nil:
		return err
	case !info.Mode().IsRegular() && info.Mode().Type() != fs.ModeSymlink:
		return fmt.Errorf("%s is not a regular file, so a trace cannot take its place", path)
	case tracefile.IsServed(path):
		return fmt.Errorf("%s is being recorded, and a new file in its place would end that; name another", path)
	case !replace:
		return fmt.Errorf("%s %w", path, ErrExists)
	}
	return nil
}

// choose returns the events between the cuts. They open with the state at the first cut and with
// the topology, so that they stand on their own.
func (o Options) choose(ctx context.Context, whole *load.Source, topology network.Topology) (_ iter.Seq2[store.Event, error], err error) {
	var since, until playback.Moment
	if o.Cut != nil {
		if since, until, err = o.Cut(whole); err != nil {
			return nil, err
		}
	}
	c := cut{source: whole.Source, until: until}
	start := whole.Start
	if from := since; !from.IsZero() && (from.Event != 0 || from.Time.After(start)) {
		checking, cancel := context.WithTimeout(ctx, checkTime)
		defer cancel()
		beginnings, err := retain.Beginnings(checking, whole.Recording, from)
		if err != nil && o.Warn != nil {
			o.Warn(err.Error())
		}
		if c.opening, c.after, err = whole.Opening(ctx, from, beginnings); err != nil {
			return nil, err
		}
		start = c.opening[0].Time
	}
	if o.Topology != "" {
		data, err := json.Marshal(topology)
		if err != nil {
			return nil, err
		}
		c.opening = slices.Insert(c.opening, 0, store.Event{Time: start, Source: o.Topology, Kind: store.Wiring, Data: data})
	}
	return c.events, nil
}

// A cut is the part of a source from after one event up to a moment, which may be zero.
type cut struct {
	source  store.Source
	opening []store.Event
	after   uint64
	until   playback.Moment
}

func (c *cut) events(yield func(store.Event, error) bool) {
	for _, event := range c.opening {
		if !yield(event, nil) {
			return
		}
	}
	for event, err := range c.source.Events(c.after) {
		if err == nil && !c.until.IsZero() && !c.until.Includes(&event) {
			// A trace ends with its last event, and a rule may expire between that and the cut.
			if c.until.Event == 0 {
				yield(store.Event{Time: c.until.Time, Source: "cut", Kind: store.Wiring, Data: []byte("{}")}, nil)
			}
			return
		}
		if !yield(event, err) {
			return
		}
	}
}

// writeAtomically has write make a file in a private folder beside path, and then moves it there.
func writeAtomically(ctx context.Context, path string, replace bool, write func(path string) error) (err error) {
	folder, err := os.MkdirTemp(filepath.Dir(path), ".med-import-")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	// An interrupted process may not wait for a large event to be written.
	defer context.AfterFunc(ctx, func() { _ = os.RemoveAll(folder) })()
	draft := filepath.Join(folder, filepath.Base(path))
	if err := write(draft); err != nil || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if err := checkOutput(path, replace); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
