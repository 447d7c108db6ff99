// Package input opens what was saved, a trace, a capture, a log or dumps, as events.
package input

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/med/med/internal/source/archive"
	"github.com/med/med/internal/source/capture"
	"github.com/med/med/internal/source/logfile"
	"github.com/med/med/internal/source/merge"
	"github.com/med/med/internal/source/ovn"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
)

// An Input names something saved: a trace, a capture (pcap or pcapng, gzipped or not), a log, a dump or
// a paste, a folder or an archive of dumps, or one of OVN's databases. Its content tells which. The
// path "-" is standard input.
type Input struct {
	Path string
	// At dates dumps. If it is zero they have the time that they record, or that of their files.
	At time.Time
	// Offset is added to the time of every event, to correct a clock.
	Offset time.Duration
}

// Saved is one or more inputs, open for reading.
type Saved struct {
	// Source is the trace's own reader, checkpoints and all, if the only input is a trace.
	store.Source
	// Warnings say what was cut short or ignored, each with its file.
	Warnings []string

	closers []io.Closer
}

// Open opens the inputs as one source, merged by time. The caller closes it.
//
// Nodes of the same name from different machines stay apart, as MACHINE/NAME. A series of
// snapshots or rotated captures of one network share their nodes, and a dump of a switch joins
// that switch's capture.
//
// Open reads each capture through once. Meanwhile it calls progress, if that is not nil, with the
// bytes read so far and their total, and it ends early if ctx does.
func Open(ctx context.Context, progress func(done, total int64), inputs ...Input) (*Saved, error) {
	return Options{Progress: progress}.Open(ctx, inputs...)
}

// Options adjust how inputs are opened. Each may be left zero.
type Options struct {
	Progress func(done, total int64)
	// Strict and Like are those of dumps.Options.
	Strict bool
	Like   *model.Network
}

// An opener gathers what the inputs hold.
type opener struct {
	*Saved
	Options
	disk      archive.Files
	parts     []merge.Part
	captures  []capture.File
	logs      []logfile.File
	databases []*ovn.File
}

// Open is the function Open, with options.
func (options Options) Open(ctx context.Context, inputs ...Input) (*Saved, error) {
	o := &opener{Saved: &Saved{}, Options: options}
	if o.Progress == nil {
		o.Progress = func(int64, int64) {}
	}
	parts, err := o.openParts(ctx, inputs)
	switch {
	case err != nil:
	case len(parts) == 1 && parts[0].Shift == 0:
		o.Source = parts[0].Source
	case isOneSnapshot(parts):
		o.Source = together(parts)
	default:
		o.Source, err = merge.New(ctx, parts)
	}
	if err != nil {
		return nil, errors.Join(err, o.Close())
	}
	return o.Saved, nil
}

func (o *opener) openParts(ctx context.Context, inputs []Input) ([]merge.Part, error) {
	for _, input := range inputs {
		if err := o.add(ctx, input); err != nil {
			return nil, err
		}
	}
	parts := append(o.databaseParts(), o.parts...)
	captures, warnings, err := capture.Open(ctx, o.captures, o.Progress)
	if o.Warnings = append(o.Warnings, warnings...); err != nil {
		return nil, err
	}
	for _, c := range captures {
		parts = append(parts, merge.Part{Source: c, Path: c.First().Path, Clock: c.First().Offset})
	}
	logs, warnings, err := logfile.Open(ctx, &o.disk, o.logs, o.Progress)
	o.Warnings = append(o.Warnings, warnings...)
	for _, l := range logs {
		l.Node, l.Alone = cmp.Or(o.onlyDumped(l.OfRouter()), l.Node), len(o.parts)+len(captures) == 0
		parts = append(parts, merge.Part{Source: l, Path: l.First().Path, Clock: l.First().Offset})
	}
	if err == nil && len(parts) == 0 {
		err = errors.New(strings.Join(append(o.Warnings, "there is nothing to open"), "; "))
	}
	o.parts = nil // captures keep the opener
	return parts, err
}

// onlyDumped returns the name of the one router, or the one switch, that the dumps have, or "". A log
// that names no node is about that one.
func (o *opener) onlyDumped(router bool) (name string) {
	for _, part := range o.parts {
		events, _ := part.Source.(store.Snapshot)
		for _, e := range events {
			if router && e.Kind != store.RouterDump || !router && e.Kind != store.SwitchDump {
				continue
			}
			if name != "" && name != e.Node {
				return ""
			}
			name = e.Node
		}
	}
	return name
}

// Close releases the inputs. A second call does nothing.
func (s *Saved) Close() error {
	var err error
	for _, closer := range s.closers {
		err = errors.Join(err, closer.Close())
	}
	s.closers = nil
	return err
}
