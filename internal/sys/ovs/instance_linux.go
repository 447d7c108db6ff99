package ovs

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/sys/netns"
)

// A Datapath is a bridge's datapath_type. Neither kind needs the kernel's module.
type Datapath string

const (
	// Dummy needs no privileges. Its internal ports are imaginary, but it carries real packets
	// between veths.
	Dummy Datapath = "dummy"
	// Netdev makes a tap for each internal port, so it needs a namespace of its own and /dev/net/tun.
	Netdev Datapath = "netdev"
)

// Options say how to run an Instance.
type Options struct {
	// Dir is an existing folder for the database, sockets and logs. The caller removes it.
	Dir string
	// Datapath defaults to Dummy.
	Datapath Datapath
	// Namespace is where the daemons run; nil is this process's.
	Namespace *netns.Namespace
	// Launch, if set, starts the daemons in place of Namespace.Start.
	Launch func(*exec.Cmd) error
}

// An Instance is an Open vSwitch that shares nothing with the machine's, and dies with this process.
type Instance struct {
	Client
	Datapath Datapath

	daemons []daemon
}

type daemon struct {
	command *exec.Cmd
	ended   chan struct{}
}

// Start starts an instance with no bridges, and returns once it answers. The context bounds only that.
func Start(ctx context.Context, options Options) (*Instance, error) {
	in := &Instance{Client: Client{Dir: options.Dir}, Datapath: options.Datapath}
	if in.Datapath == "" {
		in.Datapath = Dummy
	}
	if options.Launch == nil {
		options.Launch = options.Namespace.Start
	}
	if err := in.start(ctx, options.Launch); err != nil {
		in.Close()
		return nil, err
	}
	return in, nil
}

func (in *Instance) start(ctx context.Context, launch func(*exec.Cmd) error) error {
	if _, err := output(in.Command(ctx, "ovsdb-tool", "create")); err != nil {
		return err
	}
	initialize := func() error {
		_, err := in.Transact(ctx, Insert("Open_vSwitch", "", Row{}))
		return err
	}
	if err := in.startDaemon(ctx, launch, initialize, "ovsdb-server", "--remote=punix:db.sock"); err != nil {
		return err
	}
	args := []string{"--disable-system"}
	if in.Datapath == Dummy {
		args = append(args, "--enable-dummy")
	}
	answers := func() error {
		_, err := in.Appctl(ctx, "version")
		return err
	}
	return in.startDaemon(ctx, launch, answers, "ovs-vswitchd", args...)
}

// startDaemon returns once ready succeeds.
func (in *Instance) startDaemon(ctx context.Context, launch func(*exec.Cmd) error, ready func() error, program string, args ...string) error {
	logPath := filepath.Join(in.Dir, program+".log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := in.Command(context.WithoutCancel(ctx), program, append(args, "--pidfile", "-vsyslog:off", "-vconsole:warn")...)
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of the terminal's Ctrl-C
	if err := launch(cmd); err != nil {
		return err
	}
	d := daemon{cmd, make(chan struct{})}
	in.daemons = append(in.daemons, d)
	go func() {
		_ = cmd.Wait() // it ends only by a signal, or with the reason in its log
		close(d.ended)
	}()
	for ready() != nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-d.ended:
			said, _ := os.ReadFile(logPath)
			return fmt.Errorf("%s ended at once: %s", program, bytes.TrimSpace(said))
		case <-time.After(2 * time.Millisecond):
		}
	}
	return nil
}

// Ended returns a channel that is closed when a daemon has ended, by Close or by itself.
func (in *Instance) Ended() <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		select {
		case <-in.daemons[0].ended:
		case <-in.daemons[1].ended:
		}
	}()
	return ended
}

// Err says, before Close, which daemon has died and what it last said.
func (in *Instance) Err() error {
	for _, d := range in.daemons {
		select {
		case <-d.ended:
			program := filepath.Base(d.command.Path)
			log, _ := os.ReadFile(filepath.Join(in.Dir, program+".log"))
			log = bytes.TrimSpace(log)
			return fmt.Errorf("%s has died (%v); its log ends with %q", program, d.command.ProcessState, log[bytes.LastIndexByte(log, '\n')+1:])
		default:
		}
	}
	return nil
}

// AddBridge adds a bridge that holds no rule, hidden or not, and speaks every OpenFlow version.
// More is further arguments of ovs-vsctl: settings of the bridge, then other commands after "--".
func (in *Instance) AddBridge(ctx context.Context, name string, more ...string) error {
	_, err := in.Vsctl(ctx, append([]string{"add-br", name, "--", "set", "bridge", name,
		"datapath_type=" + string(in.Datapath), "fail_mode=secure", "other_config:disable-in-band=true"}, more...)...)
	return err
}

// Close kills the daemons and waits for them. A second Close is harmless.
func (in *Instance) Close() error {
	var sockets []int
	for _, d := range in.daemons {
		sockets = append(sockets, d.packetSockets()...)
		_ = d.command.Process.Kill() // fails only if it has ended
	}
	for _, d := range in.daemons {
		<-d.ended
	}
	var closing sync.WaitGroup
	for _, fd := range sockets {
		closing.Go(func() { unix.Close(fd) })
	}
	closing.Wait()
	return in.Client.Close()
}

// packetSockets returns copies of the daemon's packet sockets, as many as can be had. The last close
// of each waits some 15 ms for the kernel's readers, and a dying process closes one at a time; whoever
// holds the last copies can wait for all at once.
func (d daemon) packetSockets() (sockets []int) {
	const most = 4000 // each close takes a thread
	files, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.command.Process.Pid))
	_ = d.command.Process.WithHandle(func(pidfd uintptr) {
		for _, file := range files {
			theirs, _ := strconv.Atoi(file.Name())
			fd, err := unix.PidfdGetfd(int(pidfd), theirs, 0)
			if err != nil {
				continue
			}
			if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain == unix.AF_PACKET && len(sockets) < most {
				sockets = append(sockets, fd)
			} else {
				unix.Close(fd)
			}
		}
	})
	return sockets
}
