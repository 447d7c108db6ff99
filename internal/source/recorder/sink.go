package recorder

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
)

// A sink is one source's way into the recorder.
type sink struct {
	*directory
	*warner
	name  string
	queue *queue
	ready func()
	dumps live.Signal
	down  atomic.Value // why, as a string
}

func (s *sink) Emit(events ...store.Event) { s.queue.put(s.name, events) }
func (s *sink) SetDown(why string)         { s.down.Store(why) }
func (s *sink) Ready()                     { s.ready() }
func (s *sink) Dumps() <-chan struct{}     { return s.dumps }

// A directory holds the ports of every node.
type directory struct {
	mu     sync.Mutex
	byNode map[string][]live.Port
	stale  chan struct{}
}

func newDirectory() *directory {
	return &directory{byNode: map[string][]live.Port{}, stale: make(chan struct{})}
}

func (d *directory) SetPorts(node string, ports []live.Port) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.Equal(d.byNode[node], ports) {
		return
	}
	if d.byNode[node] = slices.Clone(ports); len(ports) == 0 {
		delete(d.byNode, node)
	}
	close(d.stale)
	d.stale = make(chan struct{})
}

func (d *directory) Ports() (ports []live.Port, stale <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, node := range slices.Sorted(maps.Keys(d.byNode)) {
		ports = append(ports, d.byNode[node]...)
	}
	return ports, d.stale
}

// repeatAfter is how long a warning is not repeated.
const repeatAfter = 10 * time.Second

// A warner passes warnings on without waiting, as the terminal may be stalled.
type warner struct {
	messages chan string

	mu    sync.Mutex
	said  map[string]bool
	since time.Time
}

func (w *warner) Warn(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.since) > repeatAfter {
		w.said, w.since = map[string]bool{}, time.Now()
	}
	if w.said[message] {
		return
	}
	select {
	case w.messages <- message:
		w.said[message] = true
	default:
	}
}
