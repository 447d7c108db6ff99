package emulate

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/lab/bridges"
	"github.com/med/med/internal/lab/fabric"
	"github.com/med/med/internal/lab/labctl"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/lab/sandbox"
	"github.com/med/med/internal/lab/timeline"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/sys/rundir"
)

// ErrClosed is returned by a lab that has been closed, or ended by "med halt".
var ErrClosed = errors.New("the lab has ended")

// Options adjust a lab. Each may be left zero.
type Options struct {
	// Controller is the TCP address of an OpenFlow controller, which gets the switches once they hold
	// their rules. On loopback it may listen inside the lab or outside.
	Controller string
	// NoHosts leaves the hosts out, so that nothing sends or answers packets.
	NoHosts bool
}

// A Lab is a working copy of a network. Time stands still in it: no rule expires, and no fault ends.
// Its methods are safe for concurrent use, and run one at a time.
type Lab struct {
	// life ends when closing begins, and done is closed when it is over.
	life     context.Context
	end      context.CancelFunc
	done     chan struct{}
	closeErr error

	entry *rundir.Registration
	box   *sandbox.Sandbox

	mu        sync.Mutex // guards the rest
	closers   []io.Closer
	recording *playback.Recording
	timeline  *timeline.Timeline
	planner   plan.Planner
	fabric    *fabric.Fabric
	bridges   bridges.Set
	faults    map[string]*fault
	holds     map[string]*hold // by the ID of their fault

	network   *model.Network
	loaded    *model.Network // the timeline's, if the switches hold what it did at its last Mark
	plan      *plan.Plan
	at        playback.Moment
	omissions []string
	// moved is closed and replaced by each Seek, for Play to notice. Held says that it went to
	// another moment than the end.
	moved chan struct{}
	held  bool
}

// Start builds the network as it was at a moment of a recording, with the faults that were on. The
// context bounds only that. The caller closes the lab, and keeps the recording's source open till then.
func Start(ctx context.Context, recording *playback.Recording, at playback.Moment, options Options) (*Lab, error) {
	return start(ctx, recording, options, func(l *Lab) error { return l.Seek(ctx, at) })
}

// Build is Start for a state that need not be a recorded one. See [Lab.Set].
func Build(ctx context.Context, state *playback.State, options Options) (*Lab, error) {
	return start(ctx, state.Recording(), options, func(l *Lab) error { return l.Set(ctx, state) })
}

func start(ctx context.Context, recording *playback.Recording, options Options, fill func(*Lab) error) (*Lab, error) {
	if !labctl.Privileged() {
		return nil, errors.New(`a lab needs root; run as root, or under "unshare --user --map-root-user"`)
	}
	controller, err := ControllerAddress(options.Controller)
	if err != nil {
		return nil, err
	}
	l := &Lab{done: make(chan struct{}), moved: make(chan struct{}), recording: recording, faults: map[string]*fault{}, holds: map[string]*hold{}}
	l.timeline, l.planner = timeline.New(l.recording), plan.Planner{Abilities: abilities(), NoHosts: options.NoHosts}
	if l.entry, err = rundir.Register(labctl.Kind, time.Now()); err != nil {
		return nil, err
	}
	l.life, l.end = context.WithCancel(context.WithoutCancel(ctx))
	loaded := make(chan struct{})
	err = l.open(controller, loaded)
	go l.closeAtEnd()
	if err == nil {
		stop := context.AfterFunc(ctx, l.end)
		if err = fill(l); !stop() {
			err = ctx.Err()
		}
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	close(loaded)
	return l, nil
}

func abilities() plan.Abilities {
	tun, err := os.OpenFile("/dev/net/tun", os.O_RDWR, 0)
	if err == nil {
		tun.Close()
	}
	known := map[string]bool{}
	return plan.Abilities{Taps: err == nil, LinkKind: func(kind string) bool {
		if _, ok := known[kind]; !ok {
			known[kind] = fabric.HasLinkKind(kind)
		}
		return known[kind]
	}}
}

// open makes an empty lab.
func (l *Lab) open(controller string, loaded <-chan struct{}) (err error) {
	if l.box, err = sandbox.New(l.entry.Dir); err != nil {
		return err
	}
	if l.fabric, err = fabric.New(l.box); err != nil {
		return err
	}
	if controller != "" {
		if err := l.relayController(controller, loaded); err != nil {
			return err
		}
	}
	listener, err := labctl.Serve(l.entry.Dir, l.answer)
	if err == nil {
		l.closers = append(l.closers, listener)
	}
	return err
}

// do runs f alone, with a context that also ends when the lab does.
func (l *Lab) do(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.Err(); err != nil {
		return err
	}
	if err := f(ctx); err != nil {
		return cmp.Or(l.Err(), err)
	}
	return nil
}

// Moment returns where in the recording the lab stands.
func (l *Lab) Moment() playback.Moment {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.at
}

// Omissions names, one a line, what the lab could not rebuild of the moment at which it stands.
func (l *Lab) Omissions() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.omissions)
}

// Exec starts a command on a host or a router or, if node is empty, beside the switches. There
// OVS_RUNDIR is set, and "med exec" and "med seek" work. The caller must wait for the command, which
// is killed when the lab ends, with all that it started.
func (l *Lab) Exec(node string, cmd *exec.Cmd) error {
	return l.do(l.life, func(context.Context) error {
		space, err := l.space(node)
		if err != nil {
			return err
		}
		client := ovs.Client{Dir: l.entry.Dir}
		cmd.Env = append(cmd.Environ(), append(client.Env(), labctl.Variable+"="+l.entry.Dir, rundir.Variable+"="+rundir.Path())...)
		return l.box.Start(cmd, l.fabric.Space(space).Namespace)
	})
}

// Done is closed when the lab is gone, by Close, by "med halt" or by the death of its Open vSwitch.
func (l *Lab) Done() <-chan struct{} { return l.done }

// Err returns ErrClosed once the lab has begun to end, and nil until then.
func (l *Lab) Err() error {
	if l.life.Err() != nil {
		return ErrClosed
	}
	return nil
}

// Close ends the lab, and returns when its processes and files are gone. Its error says if Open vSwitch
// had died, which ends a lab. A second Close is harmless.
func (l *Lab) Close() error {
	l.end()
	<-l.done
	return l.closeErr
}

func (l *Lab) closeAtEnd() {
	defer close(l.done)
	select {
	case <-l.life.Done():
	case <-l.entry.Halted():
		l.end()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, closer := range l.closers {
		closer.Close()
	}
	l.setFaults(nil, nil)
	l.bridges.Close()
	var closing sync.WaitGroup
	if l.fabric != nil {
		closing.Go(l.fabric.Close)
	}
	if l.bridges.OVS != nil {
		l.closeErr = l.bridges.OVS.Err()
		l.bridges.OVS.Close()
	}
	closing.Wait()
	if l.box != nil {
		l.box.Close()
	}
	l.closeErr = errors.Join(l.closeErr, l.entry.Close())
}
