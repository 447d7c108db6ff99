package input

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/med/med/internal/codec/gunzip"
	"github.com/med/med/internal/codec/logs"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/source/archive"
	"github.com/med/med/internal/source/capture"
	"github.com/med/med/internal/source/dumps"
	"github.com/med/med/internal/source/logfile"
	"github.com/med/med/internal/source/merge"
	"github.com/med/med/internal/source/ovn"
	"github.com/med/med/internal/store"
)

// A format is one kind of file that MED opens.
type format struct {
	// recognize is given the file's first bytes, unzipped.
	recognize func(start []byte) bool
	open      func(o *opener, ctx context.Context, input Input, start []byte) error
	// dated says that it has no times of its own, so that Input.At may give it one.
	dated bool
}

// formats is the table of file formats. The first that recognizes a file opens it.
var formats = []format{
	{recognize: capture.Recognize, open: (*opener).addCapture},
	{recognize: ovn.Recognize, open: func(o *opener, _ context.Context, input Input, _ []byte) error {
		return o.readDatabases(input, input.Path)
	}},
	{recognize: archive.Recognize, open: (*opener).addArchive, dated: true},
	{recognize: func(start []byte) bool { return logFormat(start) != logs.NoLog }, open: (*opener).addLog},
	{recognize: func([]byte) bool { return true }, open: (*opener).addTraceOrDumps, dated: true},
}

func formatOf(start []byte) int {
	return slices.IndexFunc(formats, func(f format) bool { return f.recognize(start) })
}

// startSize is how much of a file it takes to tell its format.
const startSize = 64 << 10

// startOf returns the first bytes of a stream, unzipped. Whoever reads all of it reports any trouble.
func startOf(in io.Reader) []byte {
	unzipped, err := gunzip.NewReader(bufio.NewReaderSize(in, startSize))
	if err != nil {
		return nil
	}
	start, _ := unzipped.Peek(startSize)
	return start
}

func (o *opener) start(path string) ([]byte, error) {
	file, err := o.disk.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return startOf(file), nil
}

func logFormat(start []byte) logs.Format {
	text, err := textfile.Decode("", bytes.NewReader(start))
	if err != nil {
		return logs.NoLog
	}
	return logs.Recognize(text)
}

func (o *opener) add(ctx context.Context, input Input) error {
	if input.Path == "-" {
		input.Path = "/dev/stdin"
	}
	info, err := os.Stat(input.Path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return o.addFolder(ctx, input)
	}
	if !info.Mode().IsRegular() {
		if err := o.spool(input.Path); err != nil {
			return err
		}
	}
	start, err := o.start(input.Path)
	if err != nil {
		return err
	}
	f := formats[formatOf(start)]
	if !f.dated && !input.At.IsZero() {
		return errOwnTimes(input)
	}
	return f.open(o, ctx, input, start)
}

func errOwnTimes(input Input) error {
	return fmt.Errorf("%s has times of its own, so it takes an offset and not a date", input.Path)
}

// maxSpool bounds what is taken from a pipe.
const maxSpool = 16 << 30

// spool copies a pipe to a file that has no name, since most formats are read more than once.
func (o *opener) spool(path string) error {
	pipe, err := os.Open(path)
	if err != nil {
		return err
	}
	defer pipe.Close()
	copied, err := os.CreateTemp("", "med-input-")
	if err != nil {
		return err
	}
	o.closers = append(o.closers, copied)
	if err := os.Remove(copied.Name()); err != nil {
		return err
	}
	limit := int64(maxSpool)
	if start := startOf(io.TeeReader(pipe, copied)); formatOf(start) == len(formats)-1 {
		limit = textfile.MaxSize + 1 // the reader of text refuses that
		if _, err := textfile.Decode("", bytes.NewReader(start)); err != nil {
			limit = 0
		}
	}
	if n, err := io.Copy(copied, io.LimitReader(pipe, limit)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	} else if n == maxSpool {
		return fmt.Errorf("%s: more than %d GiB, which is the limit for a pipe; save it to a file", path, maxSpool>>30)
	}
	size, err := copied.Seek(0, io.SeekCurrent)
	o.disk.Replace(path, copied, size)
	return err
}

// addCapture only notes a capture, as those are opened together.
func (o *opener) addCapture(_ context.Context, input Input, _ []byte) error {
	open := func() (io.ReadSeekCloser, error) { return o.disk.Open(input.Path) }
	o.captures = append(o.captures, capture.File{Path: input.Path, Offset: input.Offset, Open: open})
	return nil
}

// addLog only notes a log, as its rotated files are opened together.
func (o *opener) addLog(_ context.Context, input Input, start []byte) error {
	o.logs = append(o.logs, logfile.File{Path: input.Path, Format: logFormat(start), Offset: input.Offset})
	return nil
}

func (o *opener) addArchive(ctx context.Context, input Input, _ []byte) error {
	if err := o.disk.Mount(ctx, input.Path, dumps.Wanted); err != nil {
		return err
	}
	return o.addFolder(ctx, input)
}

// captureName matches the name of a file that was meant to be a capture, so that its error says
// why it is none.
var captureName = regexp.MustCompile(`(?i)\.(pcap(ng)?\d*|cap)(\.\w+)?$`)

// addTraceOrDumps lets the store try the file, as that also knows of a trace that is still being recorded.
func (o *opener) addTraceOrDumps(ctx context.Context, input Input, _ []byte) error {
	if o.disk.OnDisk(input.Path) {
		trace, err := store.OpenContext(ctx, input.Path)
		if err == nil {
			o.closers = append(o.closers, trace)
			o.parts = append(o.parts, merge.Part{Source: trace, Path: input.Path, Shift: input.Offset, Clock: input.Offset})
			if !input.At.IsZero() {
				return errOwnTimes(input)
			}
			return nil
		}
		if !errors.Is(err, store.ErrNotTrace) || filepath.Ext(input.Path) == ".med" {
			return err
		}
	}
	if captureName.MatchString(input.Path) {
		return fmt.Errorf("%s: %w, plain or gzipped", input.Path, capture.ErrNotCapture)
	}
	return o.addDumps(input, nil)
}

func (o *opener) addDumps(input Input, others []string) error {
	events, warnings, err := dumps.Read(input.Path, dumps.Options{At: input.At, Files: &o.disk, Others: others, Strict: o.Strict, Like: o.Like})
	if o.Warnings = append(o.Warnings, warnings...); err == nil {
		o.parts = append(o.parts, merge.Part{Source: store.Snapshot(events), Snapshot: true, Path: input.Path, Shift: input.Offset, Clock: input.Offset})
	}
	return err
}

// logName matches the files of a folder that are tried as logs.
var logName = regexp.MustCompile(`(?i)\.log\b|^(syslog|messages)\b`)

// addFolder adds the dumps, databases and logs of a folder, and of the archives in it.
func (o *opener) addFolder(ctx context.Context, input Input) error {
	paths, err := o.disk.List(input.Path)
	if err = cmp.Or(err, o.mountWithin(ctx, paths)); err != nil {
		return err
	}
	var logFiles []string
	for _, path := range paths {
		if info, err := o.disk.Stat(path); err != nil || !info.Mode().IsRegular() || o.Strict || !logName.MatchString(filepath.Base(path)) {
			continue
		}
		if start, err := o.start(path); err == nil && logFormat(start) != logs.NoLog {
			logFiles = append(logFiles, path)
			o.logs = append(o.logs, logfile.File{Path: path, Format: logFormat(start), Offset: input.Offset})
		}
	}
	databases := o.findDatabases(input.Path)
	if err := o.readDatabases(input, databases...); err != nil {
		return err
	}
	others := slices.Concat(logFiles, databases)
	if err := o.addDumps(input, others); len(others) == 0 || !errors.Is(err, dumps.ErrNoDumps) {
		return err
	}
	return nil
}

// mountWithin mounts the archives among a folder's paths, and any that stands alone in a machine's folder.
func (o *opener) mountWithin(ctx context.Context, paths []string) error {
	if slices.ContainsFunc(paths, func(path string) bool { return filepath.Base(path) == "sos_commands" }) {
		return nil
	}
	var archives []string
	for _, path := range paths {
		if below, err := o.disk.List(path); err == nil {
			if below = slices.DeleteFunc(below, checksumName.MatchString); len(below) == 1 {
				path = below[0]
			}
		}
		if info, err := o.disk.Stat(path); err == nil && info.Mode().IsRegular() && archive.Ending.MatchString(path) && o.disk.OnDisk(path) {
			archives = append(archives, path)
		}
	}
	return inPairs(len(archives), func(i int) error { return o.disk.Mount(ctx, archives[i], dumps.Wanted) })
}

// checksumName matches the file that sos writes beside its archive.
var checksumName = regexp.MustCompile(`\.(sha256|md5)$`)
