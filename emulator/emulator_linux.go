package emulator

import (
	"context"
	"os/exec"

	"github.com/med/med/fracker"
	"github.com/med/med/internal/lab/emulate"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

// ErrClosed is returned by a lab that has been closed, or ended by "med halt".
var ErrClosed = emulate.ErrClosed

// Options adjust a lab. Each may be left zero.
type Options = emulate.Options

// A Growing is the source of a recording that is in progress.
type Growing = emulate.Growing

// A Path is the way that one copy of a real packet took.
type Path = emulate.Path

// A Hop is a packet's passage through a node. InPort is "LOCAL" for a router's own packet, and OutPort
// is empty where the packet did not leave.
type Hop = emulate.Hop

// A Playing says how to play a recording.
type Playing struct {
	// Until is where to stop. Zero is the end.
	Until replay.Moment
	// Speed is how many times as fast as recorded to play. Zero is 1.
	Speed float64
	// Samples sends again each sampled packet that came in at an edge port.
	Samples bool
}

// A Lab is a working copy of a network. Time stands still in it: no rule expires, and no fault ends.
// Its methods are safe for concurrent use, and run one at a time.
type Lab struct{ inner *emulate.Lab }

// Start builds the network as it was at a moment of a recording, with the faults that were on. The
// context bounds only that. The caller closes the lab, and keeps the recording's source open till then.
func Start(ctx context.Context, recording *replay.Recording, at replay.Moment, options Options) (*Lab, error) {
	return wrap(emulate.Start(ctx, (*playback.Handle)(recording).Recording(), playback.Moment(at), options))
}

// Build is Start for a state that need not be a recorded one. See [Lab.Set].
func Build(ctx context.Context, state *replay.State, options Options) (*Lab, error) {
	return wrap(emulate.Build(ctx, (*playback.State)(state), options))
}

func wrap(lab *emulate.Lab, err error) (*Lab, error) {
	if err != nil {
		return nil, err
	}
	return &Lab{lab}, nil
}

// Close ends the lab, and returns when its processes and files are gone. A second Close is harmless.
func (l *Lab) Close() error {
	return l.inner.Close()
}

// Done is closed when the lab is gone, by Close or by "med halt".
func (l *Lab) Done() <-chan struct{} {
	return l.inner.Done()
}

// Err returns ErrClosed once the lab has begun to end, and nil until then.
func (l *Lab) Err() error {
	return l.inner.Err()
}

// Exec starts a command on a host or a router or, if node is empty, beside the switches. There
// OVS_RUNDIR is set, and "med exec" and "med seek" work. The caller must wait for the command, which
// is killed when the lab ends, with all that it started.
func (l *Lab) Exec(node string, cmd *exec.Cmd) error {
	return l.inner.Exec(node, cmd)
}

// Follow keeps the lab at the end of its recording, and returns when that ends. A Seek to an earlier
// moment holds the lab there, until one to the end.
func (l *Lab) Follow(ctx context.Context, source Growing) error {
	return l.inner.Follow(ctx, source)
}

// Inject sends a switch an update, written as a line of ovs-ofctl bundle: "flow add
// priority=9,ip,actions=drop", "group delete group_id=1" and so on. It returns the switch's refusal,
// or nil once packets meet the change. For a router, use [Lab.Exec] to run ip.
func (l *Lab) Inject(ctx context.Context, node, update string) error {
	return l.inner.Inject(ctx, node, update)
}

// Locate returns the function that [inject.Options] needs to put a fault on the ports of a switch,
// a router or a host of the lab.
func (l *Lab) Locate(node string) func(port string, way network.Direction) (fracker.Site, error) {
	return l.inner.Locate(node)
}

// Moment returns where in the recording the lab stands.
func (l *Lab) Moment() replay.Moment {
	return replay.Moment(l.inner.Moment())
}

// Omissions names, one a line, what the lab could not rebuild of the moment at which it stands.
func (l *Lab) Omissions() []string {
	return l.inner.Omissions()
}

// Play plays on from where the lab stands, and returns at the end. Changes that come faster than the
// lab can take them are applied together. After a Seek meanwhile, it plays on from there.
func (l *Lab) Play(ctx context.Context, playing Playing) error {
	return l.inner.Play(ctx, emulate.Playing{Until: playback.Moment(playing.Until), Speed: playing.Speed, Samples: playing.Samples})
}

// Rules returns the flows that a switch of the lab really holds, by table and falling priority.
func (l *Lab) Rules(ctx context.Context, node string) (rules []network.Rule, err error) {
	return l.inner.Rules(ctx, node)
}

// Seek moves the lab forward or back to a moment, by applying only the difference. So it leaves what
// others have changed in the lab, unless the recording changes the same. When it returns, packets
// meet the new state.
func (l *Lab) Seek(ctx context.Context, at replay.Moment) error {
	return l.inner.Seek(ctx, playback.Moment(at))
}

// Send sends one real packet into a switch or a router, and returns where each copy went. A copy
// that loops is stopped. Other traffic in the lab at the time may add to the rules that are named.
// A TCP packet is a SYN, unless it gives tcp_flags.
func (l *Lab) Send(ctx context.Context, node string, packet network.Packet) (paths []Path, err error) {
	return l.inner.Send(ctx, node, packet)
}

// Set is Seek for any state of the lab's recording, such as one that another order of messages would
// have led to. The state must stay valid until the next Seek or Set.
func (l *Lab) Set(ctx context.Context, state *replay.State) error {
	return l.inner.Set(ctx, (*playback.State)(state))
}
