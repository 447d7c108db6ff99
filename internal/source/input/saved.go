// Package input opens what was saved, a trace, a capture or dumps, as events.
package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/med/med/internal/source/capture"
	"github.com/med/med/internal/source/dumps"
	"github.com/med/med/internal/source/merge"
	"github.com/med/med/internal/source/ovn"
	"github.com/med/med/internal/store"
)

// An Input names something saved: a trace, a capture (pcap or pcapng, gzipped or not), a dump file,
// a folder of dumps or one of OVN's databases. Its content tells which.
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

	closers   []io.Closer
	databases []*ovn.File // until all inputs are open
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
	if progress == nil {
		progress = func(int64, int64) {}
	}
	s := &Saved{}
	parts, err := s.openParts(ctx, progress, inputs)
	switch {
	case err != nil:
	case len(parts) == 1 && parts[0].Shift == 0:
		s.Source = parts[0].Source
	case isOneSnapshot(parts):
		s.Source = together(parts)
	default:
		s.Source, err = merge.New(ctx, parts)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Saved) openParts(ctx context.Context, progress func(done, total int64), inputs []Input) ([]merge.Part, error) {
	var (
		parts []merge.Part
		files []capture.File
	)
	for _, input := range inputs {
		part, isCapture, err := s.openPart(ctx, input)
		switch {
		case err != nil:
			return nil, err
		case !part.Snapshot && !input.At.IsZero():
			return nil, fmt.Errorf("%s has times of its own, so it takes an offset and not a date", input.Path)
		case isCapture:
			files = append(files, capture.File{Path: input.Path, Offset: input.Offset})
		case part.Source != nil:
			parts = append(parts, part)
		}
	}
	parts = append(s.databaseParts(), parts...)
	captures, warnings, err := capture.Open(ctx, files, progress)
	s.Warnings = append(s.Warnings, warnings...)
	for _, c := range captures {
		parts = append(parts, merge.Part{Source: c, Path: c.First().Path, Clock: c.First().Offset})
	}
	if err == nil && len(parts) == 0 {
		err = errors.New(strings.Join(append(s.Warnings, "there is nothing to open"), "; "))
	}
	return parts, err
}

// openPart opens a trace or dumps. It only recognizes a capture, as those are opened together.
func (s *Saved) openPart(ctx context.Context, input Input) (part merge.Part, isCapture bool, err error) {
	part = merge.Part{Path: input.Path, Shift: input.Offset, Clock: input.Offset}
	info, err := os.Stat(input.Path)
	if err != nil {
		return part, false, err
	}
	if info.Mode().IsRegular() {
		if capture.Recognize(input.Path) {
			return part, true, nil
		}
		if ovn.IsDatabase(input.Path) {
			return part, false, s.readDatabases(input, input.Path)
		}
		trace, err := store.OpenContext(ctx, input.Path)
		if err == nil {
			part.Source, s.closers = trace, append(s.closers, trace)
			return part, false, nil
		}
		if !errors.Is(err, store.ErrNotTrace) || filepath.Ext(input.Path) == ".med" {
			return part, false, err
		}
	}
	if !info.IsDir() && captureName.MatchString(input.Path) {
		return part, false, fmt.Errorf("%s: %w, plain or gzipped, in a regular file", input.Path, capture.ErrNotCapture)
	}
	databases := ovn.Find(input.Path)
	if err := s.readDatabases(input, databases...); err != nil {
		return part, false, err
	}
	events, warnings, err := dumps.Read(input.Path, input.At)
	if databases != nil && errors.Is(err, dumps.ErrNoDumps) {
		return part, false, nil
	}
	part.Source, part.Snapshot = store.Snapshot(events), true
	s.Warnings = append(s.Warnings, warnings...)
	return part, false, err
}

// captureName matches the name of a file that was meant to be a capture, so that its error says
// why it is none.
var captureName = regexp.MustCompile(`(?i)\.(pcap(ng)?\d*|cap)(\.\w+)?$`)

// Close releases the inputs. A second call does nothing.
func (s *Saved) Close() error {
	var err error
	for _, closer := range s.closers {
		err = errors.Join(err, closer.Close())
	}
	s.closers = nil
	return err
}
