// Package logfile reads logs as events: those of ovs-vswitchd and ovn-controller, and what ovs-ofctl
// snoop, ovs-ofctl monitor and ip monitor print.
//
// A daemon names the bridge of a connection only after its messages, so there are two passes, as for a
// capture. A survey finds the bridges and their connections, and each reading then makes the events.
package logfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/med/med/internal/codec/logs"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/source/archive"
	"github.com/med/med/internal/store"
)

// smallText is the size up to which a log keeps its events in memory, so that only its first reading costs.
const smallText = 16 << 20

// A File is one file of a log.
type File struct {
	Path   string
	Format logs.Format
	// Offset is added to each time.
	Offset time.Duration
}

// An extent is the part of a file that was there when it was opened. A daemon may go on writing.
type extent struct {
	File
	size            int64
	start, modified time.Time
}

// A Log is a [store.Source] of the files of one log, rotated ones among them. It holds none open.
type Log struct {
	// Node names the node of the events whose own the log does not name. It may be changed until the first reading.
	Node string
	// Alone says that no other source will say what the nodes are, so that lines of no known node are Node's too.
	Alone bool

	disk     *archive.Files
	files    []*extent
	machines map[string]*machine
	text     int64 // bytes
	warnings []string

	once   sync.Once
	events []store.Event // all of them, or nil
}

// rotation matches what logrotate adds to a name.
var rotation = regexp.MustCompile(`([.-]\d+|-\d{4}-\d\d-\d\d)*(\.gz)?$`)

// Open surveys files. Those whose names differ only by rotation become one Log.
func Open(ctx context.Context, disk *archive.Files, files []File, progress func(done, total int64)) (all []*Log, warnings []string, err error) {
	var done, total int64
	byName := map[File]*Log{}
	for _, file := range files {
		info, err := disk.Stat(file.Path)
		if err != nil {
			return nil, nil, err
		}
		key := file
		if key.Path = rotation.ReplaceAllString(file.Path, ""); filepath.Ext(key.Path) == "" && !strings.HasSuffix(key.Path, "syslog") && !strings.HasSuffix(key.Path, "messages") {
			key.Path = file.Path
		}
		if byName[key] == nil {
			name := filepath.Base(strings.TrimSuffix(key.Path, ".gz"))
			byName[key] = &Log{Node: cmp.Or(strings.TrimSuffix(name, filepath.Ext(name)), name), disk: disk, machines: map[string]*machine{}}
			all = append(all, byName[key])
		}
		byName[key].files = append(byName[key].files, &extent{File: file, size: info.Size(), modified: info.ModTime()})
		total += info.Size()
	}
	for _, l := range all {
		if err := l.survey(ctx, func(read int64) { progress(min(done+read, total), total) }); err != nil {
			return nil, nil, err
		}
		for _, file := range l.files {
			done += file.size
		}
		warnings = append(warnings, l.warnings...)
	}
	return all, warnings, nil
}

// First returns the log's earliest file.
func (l *Log) First() File { return l.files[0].File }

// OfRouter reports whether the log is a router's, and not that of switches.
func (l *Log) OfRouter() bool { return l.files[0].Format == logs.IP }

// errEnough ends a reading early.
var errEnough = errors.New("enough")

// read gives each record of a file to take, with how many of the file's bytes have been read.
func (l *Log) read(file *extent, take func(r *logs.Record, position int64) error) error {
	in, err := l.disk.Open(file.Path)
	if err != nil {
		return err
	}
	defer in.Close()
	limited := &io.LimitedReader{R: in, N: file.size}
	text, err := textfile.NewReader(limited)
	if err != nil {
		return fmt.Errorf("%s: %w", file.Path, err)
	}
	for records := logs.NewReader(text, file.Format, file.modified); ; {
		r, err := records.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return &textfile.Error{File: file.Path, Line: records.Line() + 1, Err: err}
		}
		if err := take(r, file.size-limited.N); err != nil {
			return err
		}
	}
}

func (l *Log) survey(ctx context.Context, progress func(read int64)) error {
	for _, file := range l.files {
		err := l.read(file, func(r *logs.Record, _ int64) error {
			file.start = cmp.Or(r.Time, file.modified)
			return errEnough
		})
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
	}
	slices.SortStableFunc(l.files, func(a, b *extent) int { return a.start.Compare(b.start) })
	var done, records int64
	for _, file := range l.files {
		timed := false
		err := l.read(file, func(r *logs.Record, position int64) error {
			timed, l.text = timed || !r.Time.IsZero(), l.text+int64(len(r.Lines[0])+80*len(r.Lines))
			if file.Format == logs.Daemon {
				l.machine(r.Host).survey(r)
			}
			if records++; records%(1<<14) != 0 {
				return nil
			}
			progress(done + position)
			return ctx.Err()
		})
		if done += file.size; err != nil {
			return err
		}
		if !timed && !file.start.IsZero() {
			l.warnings = append(l.warnings, file.Path+": it has no times, so each event has that of the file; ovs-ofctl takes --timestamp, and ip takes -ts")
		}
	}
	if records == 0 {
		return fmt.Errorf("%s: this log has no line of Open vSwitch, OVN or ip monitor", l.files[0].Path)
	}
	return nil
}

func (l *Log) machine(host string) *machine {
	m := l.machines[host]
	if m == nil {
		m = newMachine()
		l.machines[strings.Clone(host)] = m
	}
	return m
}

// Events yields the events whose ID is above after.
func (l *Log) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		if l.once.Do(l.keepIfSmall); l.events == nil {
			l.play(after, yield)
			return
		}
		for _, event := range l.events[min(after, uint64(len(l.events))):] {
			if !yield(event, nil) {
				return
			}
		}
	}
}

func (l *Log) keepIfSmall() {
	if l.text > smallText {
		return
	}
	l.play(0, func(event store.Event, err error) bool {
		if l.events = append(l.events, event); err != nil {
			l.events = nil
		}
		return err == nil
	})
}

func (l *Log) play(after uint64, yield func(store.Event, error) bool) {
	w := &writer{log: l, after: after, yield: yield, daemons: map[string]*daemon{}}
	for _, file := range l.files {
		err := l.read(file, func(r *logs.Record, _ int64) error {
			if w.take(file, r); w.stopped {
				return errEnough
			}
			return nil
		})
		if err != nil {
			if !w.stopped {
				yield(store.Event{}, err)
			}
			return
		}
	}
	for _, d := range w.daemons {
		d.commit()
	}
}
