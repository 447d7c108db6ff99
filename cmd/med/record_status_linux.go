package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/source/watch"
)

// A recordStatus shows how a recording stands, on standard error. A terminal has one line that is
// redrawn; a log gets a line at the start, now and then, and at the end.
type recordStatus struct {
	cmd      *cobra.Command
	file     string
	terminal bool
	latest   atomic.Pointer[watch.Status]

	mu      sync.Mutex // a collector's broker warns by itself
	shownAt time.Time  // zero until the recording has begun
}

func newRecordStatus(cmd *cobra.Command, file string) *recordStatus {
	s := &recordStatus{cmd: cmd, file: plain.Lines(file), terminal: isTerminal(cmd.ErrOrStderr())}
	s.latest.Store(&watch.Status{})
	return s
}

func (s *recordStatus) report(status watch.Status) {
	s.latest.Store(&status)
	s.mu.Lock()
	defer s.mu.Unlock()
	every := 10 * time.Minute
	if s.terminal {
		every = 250 * time.Millisecond
	}
	if time.Since(s.shownAt) >= every {
		s.shownAt = time.Now()
		s.show("recording", !s.terminal)
	}
}

func (s *recordStatus) finish() {
	if !s.shownAt.IsZero() {
		s.show("recorded", true)
	}
}

func (s *recordStatus) show(verb string, endLine bool) {
	status := s.latest.Load()
	line := fmt.Sprintf("%s %s: %s, %s, %s", verb, s.file, plural(int(status.Events), "event", "events"),
		humanize.IBytes(uint64(status.Size)), plural(int(status.Gaps), "gap", "gaps"))
	if status.Dropped > 0 {
		line += ", " + paletteOf(s.cmd.ErrOrStderr()).paint(red, plural(int(status.Dropped), "event", "events")+" lost")
	}
	if endLine {
		line += "\n"
	}
	s.erase()
	fmt.Fprint(s.cmd.ErrOrStderr(), line)
}

func (s *recordStatus) erase() {
	if s.terminal {
		fmt.Fprint(s.cmd.ErrOrStderr(), "\r\x1b[K")
	}
}

func (s *recordStatus) warn(message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
	warn(s.cmd, "%s", message)
}

// serveMetrics serves the status to Prometheus until stop is called.
func (s *recordStatus) serveMetrics(address string) (stop func(), err error) {
	counter := func(name, help string, value func(*watch.Status) uint64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help},
			func() float64 { return float64(value(s.latest.Load())) })
	}
	return serveMetrics(address,
		counter("med_events_total", "Events written to the trace.", func(s *watch.Status) uint64 { return s.Events }),
		counter("med_dropped_events_total", "Events lost to a full or slow disk.", func(s *watch.Status) uint64 { return s.Dropped }),
		counter("med_gaps_total", "Gaps written to the trace.", func(s *watch.Status) uint64 { return s.Gaps }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "med_trace_size_bytes", Help: "Size of the trace file."},
			func() float64 { return float64(s.latest.Load().Size) }),
	)
}
