package main

import (
	"io"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
)

// patience is how long work may take before a bar appears.
const patience = 500 * time.Millisecond

// A progress draws a bar on standard error while work is slow, if that is a terminal. It is safe
// for concurrent use.
type progress struct {
	out   io.Writer // nil unless a terminal
	begun time.Time

	mu   sync.Mutex
	task string
	bar  *progressbar.ProgressBar
}

func newProgress(cmd *cobra.Command) *progress {
	p := &progress{begun: time.Now()}
	if out := cmd.ErrOrStderr(); isTerminal(out) {
		p.out = out
	}
	return p
}

// report says how far a task has come. A total of zero is unknown.
func (p *progress) report(task string, done, total int64) {
	if p.out == nil || time.Since(p.begun) < patience {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar == nil || task != p.task {
		p.erase()
		length := total
		if total <= 0 {
			length = -1
		}
		p.task, p.bar = task, progressbar.NewOptions64(length,
			progressbar.OptionSetWriter(p.out), progressbar.OptionSetDescription(task),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
	}
	_ = p.bar.Set64(done) // a bar that cannot be drawn is no reason to stop
	if total > 0 && done >= total {
		p.erase()
	}
}

// clear takes the bar off the screen. Call it before printing anything else.
func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
}

func (p *progress) erase() {
	if p.bar != nil {
		p.bar = nil
		_, _ = io.WriteString(p.out, "\r\x1b[K")
	}
}
