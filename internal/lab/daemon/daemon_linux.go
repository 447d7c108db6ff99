package daemon

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Group holds the daemons of one lab. None is meant to end before the lab does, which kills them.
// It is safe for concurrent use.
type Group struct {
	fail context.CancelCauseFunc

	mu      sync.Mutex
	running []*Daemon
}

// A Daemon is one running program.
type Daemon struct {
	name    string
	process *os.Process
	log     tail
	ended   chan struct{}
	stopped bool // guarded by the group's mu
}

// NewGroup returns a group, and a context that ends when one of its daemons does. The cause of that
// holds the end of the daemon's log.
func NewGroup(ctx context.Context) (*Group, context.Context) {
	ctx, fail := context.WithCancelCause(ctx)
	return &Group{fail: fail}, ctx
}

// Start starts cmd by launch, and keeps the end of what it prints.
func (g *Group) Start(name string, cmd *exec.Cmd, launch func(*exec.Cmd) error) (*Daemon, error) {
	d := &Daemon{name: name, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &d.log, &d.log, 200*time.Millisecond
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of the terminal's Ctrl-C
	if err := launch(cmd); err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", name, err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	d.process, g.running = cmd.Process, append(g.running, d)
	go func() {
		defer close(d.ended)
		_ = cmd.Wait() // its state says the same
		g.mu.Lock()
		defer g.mu.Unlock()
		if !d.stopped {
			g.fail(fmt.Errorf("%s has ended (%s)%s", name, cmd.ProcessState, cmp.Or(d.log.quote(name), ", and printed nothing")))
		}
	}()
	return d, nil
}

// Stop kills a daemon on purpose, and waits for it.
func (g *Group) Stop(d *Daemon) {
	g.mu.Lock()
	d.stopped = true
	g.mu.Unlock()
	_ = d.process.Kill() // fails only if it has ended
	<-d.ended
}

// Logs returns the ends of the logs of the first few daemons that have printed something, to follow an error.
func (g *Group) Logs() string {
	const most = 6
	g.mu.Lock()
	defer g.mu.Unlock()
	var logs []string
	for _, d := range g.running {
		if log := d.log.quote(d.name); log != "" && len(logs) < most {
			logs = append(logs, log)
		}
	}
	return strings.Join(logs, "")
}

// Busy reports whether any thread in the daemons' lab is running, or waits for a processor or the
// disk. On a loaded machine, that tells a daemon which is slow from one which has nothing to do.
func (g *Group) Busy() bool {
	g.mu.Lock()
	var inside int
	for _, d := range g.running {
		if !d.stopped {
			inside = d.process.Pid
		}
	}
	g.mu.Unlock()
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/root/proc/[0-9]*/task/*/stat", inside)) // the lab's own /proc
	for _, path := range threads {
		stat, _ := os.ReadFile(path) // the thread may have ended
		if state := stat[bytes.LastIndexByte(stat, ')')+1:]; bytes.HasPrefix(state, []byte(" R")) || bytes.HasPrefix(state, []byte(" D")) {
			return true
		}
	}
	return false
}

// Run runs a command by launch to its end, and returns what it printed. That is in the error too, if it fails.
func Run(cmd *exec.Cmd, launch func(*exec.Cmd) error) (string, error) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	err := launch(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	said := strings.TrimSpace(output.String())
	if err != nil && said != "" {
		err = errors.New(said)
	}
	return said, err
}

// Await returns once ready holds, or with the cause of the context's end.
func Await(ctx context.Context, ready func() bool) error {
	for !ready() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

// A tail keeps the last bytes that are written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	const kept = 4096
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-kept):]
	return len(p), nil
}

// quote returns the last lines beneath a title, or "" if there are none.
func (t *tail) quote(name string) string {
	const most = 15
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.TrimSpace(string(t.text))
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	return "\nthe log of " + name + " ends:\n  " + strings.Join(lines[max(0, len(lines)-most):], "\n  ")
}
