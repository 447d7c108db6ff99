package monitor

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/med/med/traces"
)

// An Input names something saved: a trace, a capture (pcap or pcapng, gzipped or not), a dump file
// or a folder of dumps. Its content tells which.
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
	traces.Source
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
	return nil, errors.ErrUnsupported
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
