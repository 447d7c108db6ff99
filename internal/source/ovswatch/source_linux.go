package ovswatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/switches"
	"github.com/med/med/internal/source/vswitch"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/network"
)

const (
	// scanEvery is how often new bridges are looked for, and the most often that the database is read.
	scanEvery = 50 * time.Millisecond
	// retryAfter is the pause before another try at what has failed.
	retryAfter = time.Second
)

// A Source watches every bridge of the Open vSwitch whose sockets are in Dir.
type Source struct {
	Dir    string
	Roster *switches.Roster
	// Machine, if not empty, is the name of its machine, whatever the database says.
	Machine string
	// Await waits for an Open vSwitch that is not running, where that would be an error.
	Await bool
}

// Name implements [live.Source].
func (s *Source) Name() string { return "ovs " + s.Dir }

// A watcher is a running Source. One goroutine owns it; sessions talk to that through channels.
type watcher struct {
	*Source
	sink    live.Sink
	client  *ovs.Client
	running sync.WaitGroup

	stale    live.Signal // the configuration may have changed
	outcomes chan outcome
	config   configuration
	count    atomic.Int64 // of the bridges in config, for sessions to read
	bridges  map[string]*bridge
	wired    []network.Link // the veth pairs that the trace has been told of
}

// A bridge is one whose socket has been seen.
type bridge struct {
	session  *session // nil while there is none
	recorded bool     // the trace has it
	starting bool     // its first session has neither taken a snapshot nor ended
	retryAt  time.Time
	newest   openflow.Version // to offer
}

// An outcome is a session's news: its snapshot is taken or, with an error, it has ended.
type outcome struct {
	session *session
	err     error
	at      time.Time
}

// Run implements [live.Source].
func (s *Source) Run(ctx context.Context, sink live.Sink) error {
	w := &watcher{
		Source: s, sink: sink, client: &ovs.Client{Dir: s.Dir},
		stale: live.NewSignal(), outcomes: make(chan outcome), bridges: map[string]*bridge{},
	}
	defer w.client.Close()
	if err := w.begin(ctx); err != nil {
		return err
	}
	defer w.running.Wait()
	w.running.Go(func() { w.watchDatabase(ctx) })
	w.scan(ctx)
	for scans := time.Tick(scanEvery); ; {
		if !w.starting() {
			sink.Ready()
		}
		live.SetDown(sink, w.whyDown())
		select {
		case <-ctx.Done():
			return nil
		case o := <-w.outcomes:
			w.take(ctx, o)
		case <-sink.Dumps():
			w.dump(ctx)
		case <-scans:
			w.scan(ctx)
		}
	}
}

// begin makes sure that there is something to watch.
func (w *watcher) begin(ctx context.Context) error {
	err := w.refresh(ctx)
	switch {
	case err == nil || ctx.Err() != nil:
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; run as root, or as the user of Open vSwitch", err)
	case len(w.sockets()) == 0 && w.Await:
		w.sink.Warn("%s: no Open vSwitch is running there; it will be recorded once it starts", w.Name())
		return nil
	case len(w.sockets()) == 0:
		return fmt.Errorf("no Open vSwitch is running there (%w); start it, or set OVS_RUNDIR to the folder of its sockets", err)
	}
	w.sink.Warn("%s: patch ports, tunnels and VLAN tags are unknown without the database: %v", w.Name(), err)
	return nil
}

// whyDown names a bridge that was recorded and is out of reach. A machine that has never had one is not down.
func (w *watcher) whyDown() (why string) {
	for name, b := range w.bridges {
		if b.recorded && b.session == nil {
			why = max(why, "no connection to "+name)
		}
	}
	return why
}

func (w *watcher) starting() bool {
	for _, b := range w.bridges {
		if b.starting {
			return true
		}
	}
	return false
}

func (w *watcher) watchDatabase(ctx context.Context) {
	for ctx.Err() == nil {
		_ = w.client.Watch(ctx, vswitch.Columns, w.stale.Raise) // it ends when the database does, and refresh tells of that
		w.stale.Raise()
		select {
		case <-ctx.Done():
		case <-time.After(retryAfter):
		}
	}
}

func (w *watcher) sockets() (bridges []string) {
	entries, _ := os.ReadDir(w.Dir) // the folder may vanish during a restart
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".mgmt"); ok && entry.Type()&fs.ModeSocket != 0 {
			bridges = append(bridges, name)
		}
	}
	return bridges
}

// scan takes in changes to the database, and starts a session for each bridge that has none.
func (w *watcher) scan(ctx context.Context) {
	select {
	case <-w.stale:
		w.refreshOrWarn(ctx)
	default:
	}
	for _, name := range w.sockets() {
		if w.bridges[name] == nil {
			w.bridges[name] = &bridge{starting: true, newest: openflow.V15}
		}
		if b := w.bridges[name]; b.session == nil && time.Now().After(b.retryAt) {
			w.connect(ctx, name, b)
		}
	}
}

func (w *watcher) connect(ctx context.Context, name string, b *bridge) {
	conn, err := w.client.Dial(name)
	if err != nil {
		// Any other error is a socket that a dead ovs-vswitchd left behind.
		if b.starting = false; errors.Is(err, fs.ErrPermission) {
			w.sink.Warn("%s: cannot watch %s: %v", w.Name(), name, err)
		}
		return
	}
	s := newSession(name, conn, w.sink, w.Roster, w.stale)
	s.inspector = inspector{client: w.client, bridge: name, bridges: &w.count}
	s.description.Store(w.config.describe(name))
	b.session = s
	newest := b.newest
	tell := func(err error) {
		select {
		case w.outcomes <- outcome{s, err, time.Now()}:
		case <-ctx.Done():
		}
	}
	w.running.Go(func() { tell(s.run(ctx, newest, func() { tell(nil) })) })
}

func (w *watcher) take(ctx context.Context, o outcome) {
	name := o.session.bridge
	b := w.bridges[name]
	if o.err == nil {
		b.recorded, b.starting = true, false
		w.wire()
		return
	}
	if b.session = nil; ctx.Err() != nil {
		return
	}
	if !o.session.started {
		w.failed(name, b, o)
		return
	}
	disconnect := store.Event{Time: o.at, Node: name, Conn: o.session.id, Kind: store.Disconnect, Data: []byte(o.err.Error())}
	w.sink.Emit(disconnect)
	if w.refreshOrWarn(ctx); b.recorded { // it was not deleted, so ovs-vswitchd has ended or hung up
		gap := live.Event(name, store.Gap, payload.Gap{Reason: "the connection to ovs-vswitchd ended"})
		gap.Time = o.at
		w.sink.Emit(gap)
		w.sink.Warn("%s: lost the connection to %s; the trace has a gap until it is back", w.Name(), name)
		w.scan(ctx)
	}
}

// failed takes the end of a session that never took its snapshot.
func (w *watcher) failed(name string, b *bridge, o outcome) {
	if errors.Is(o.err, errNoMonitor) && o.session.version > openflow.V10 {
		b.newest = openflow.V10 // Open vSwitch before 3.0 monitors flows only in that
		return
	}
	b.starting, b.newest = false, openflow.V15
	if !isHangUp(o.err) {
		b.retryAt = time.Now().Add(retryAfter)
		w.sink.Warn("%s: cannot watch %s: %v", w.Name(), name, o.err)
	}
}

func (w *watcher) dump(ctx context.Context) {
	w.wired = nil
	w.refreshOrWarn(ctx)
	for _, b := range w.bridges {
		if b.session != nil {
			b.session.dumpWanted.Raise()
		}
	}
}

func (w *watcher) refreshOrWarn(ctx context.Context) {
	if err := w.refresh(ctx); err != nil && ctx.Err() == nil && len(w.bridges) > 0 {
		w.sink.Warn("%s: cannot read the database: %v", w.Name(), err)
	}
}

// refresh reads the configuration, and passes on what has changed.
func (w *watcher) refresh(ctx context.Context) error {
	config, err := readConfiguration(ctx, w.client)
	if err != nil {
		return err
	}
	config.machine = cmp.Or(w.Machine, config.machine)
	w.config = config
	w.count.Store(int64(len(config.bridges)))
	for name, b := range w.bridges {
		switch {
		case b.session != nil:
			b.session.description.Store(config.describe(name))
			b.session.described.Raise()
		case config.bridges[name] == nil:
			if b.recorded {
				w.sink.Emit(live.Event(name, store.SwitchDump, payload.SwitchDump{Gone: true}))
				w.sink.SetPorts(name, nil)
			}
			b.recorded = false
			delete(w.bridges, name)
		}
	}
	w.wire()
	return nil
}

// wire publishes the ports of the recorded bridges, and emits the veth pairs that newly join two.
// Playback finds the other links in the dumps and the packet-ins.
func (w *watcher) wire() {
	var ports []live.Port
	for name, b := range w.config.bridges {
		if state := w.bridges[name]; state != nil && state.recorded {
			w.sink.SetPorts(name, b.ports)
			ports = append(ports, b.ports...)
		}
	}
	links := w.config.vethLinks(ports)
	fresh := slices.DeleteFunc(slices.Clone(links), func(l network.Link) bool { return slices.Contains(w.wired, l) })
	if w.wired = links; len(fresh) > 0 {
		w.sink.Emit(live.Event("", store.Wiring, network.Topology{Links: fresh}))
	}
}
