package kernel

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/netns"
)

const (
	// defaultBacklog holds some 300,000 announcements. The kernel takes the memory only while they wait.
	defaultBacklog = 128 << 20
	// retryAfter is the pause before another try, and between looks at whether a namespace still has its name.
	retryAfter = 200 * time.Millisecond
)

// errGone says that a namespace has lost its name. A socket would keep it and its links alive.
var errGone = errors.New("the namespace was deleted")

// A Router is a [live.Source] for one network namespace.
type Router struct {
	// Node names the router, and Machine the machine that it is on.
	Node, Machine string
	// Namespace is a name as for ip netns, or empty for this process's own.
	Namespace string

	backlog int // zero for the default
}

// Name says which namespace is watched.
func (r *Router) Name() string {
	if r.Namespace == "" {
		return "routes"
	}
	return "netns " + r.Namespace
}

// Run records until ctx ends. After any trouble it starts afresh, with a gap and a dump.
func (r *Router) Run(ctx context.Context, sink live.Sink) error {
	defer sink.SetPorts(r.Node, nil)
	for started := false; ; {
		s := &session{Router: r, sink: sink}
		err := s.run(ctx)
		switch started = started || s.dumped; {
		case ctx.Err() != nil:
			return nil
		case !started && !errors.Is(err, unix.ENOBUFS):
			return explain(err)
		case s.dumped && errors.Is(err, errGone):
			sink.Warn("%s: %v; it will be recorded again if it returns", r.Name(), err)
			sink.SetPorts(r.Node, nil)
			nothing := emptyDump()
			nothing.Machine = r.Machine
			sink.Emit(live.Event(r.Node, store.RouterDump, nothing))
		case s.dumped:
			sink.Warn("%s: %v", r.Name(), explain(err))
			sink.Emit(live.Event(r.Node, store.Gap, payload.Gap{Reason: explain(err).Error()}))
		case !errors.Is(err, fs.ErrNotExist):
			sink.Warn("%s: %v", r.Name(), explain(err))
		}
		live.SetDown(sink, explain(err).Error())
		select {
		case <-ctx.Done():
		case <-time.After(retryAfter):
		}
	}
}

func explain(err error) error {
	if errors.Is(err, unix.ENOBUFS) {
		return errors.New("the kernel announced changes faster than they were read")
	}
	return err
}

// open opens a namespace by its name in the directory of ports.
func open(name string) (*netns.Namespace, error) {
	if name == "" {
		return netns.Current()
	}
	return netns.Open(name)
}

// stillNamed reports whether name leads to ns.
func stillNamed(ns *netns.Namespace, name string) bool {
	now, err := open(name)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer now.Close()
	return sameNamespace(ns, now)
}

func sameNamespace(a, b *netns.Namespace) bool {
	first, err1 := os.Stat(a.Path())
	second, err2 := os.Stat(b.Path())
	return err1 == nil && err2 == nil && os.SameFile(first, second)
}
