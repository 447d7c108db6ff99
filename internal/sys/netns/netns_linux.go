package netns

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// NamedDir is where ip netns keeps its names.
const NamedDir = "/run/netns"

// A Namespace is a network namespace, held by a descriptor. For Do and Start, nil is the process's own.
type Namespace struct{ file *os.File }

// New makes a namespace with no name, and its loopback up. The kernel frees it, links and all, once
// it is closed and no process or socket is left in it, so it cannot outlive a crash.
func New() (*Namespace, error) {
	var ns *Namespace
	err := OnThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return explain("make a network namespace", err)
		}
		if err := RaiseLoopback(); err != nil {
			return err
		}
		ns, err = Current()
		return err
	})
	return ns, err
}

// Current opens the calling thread's namespace.
func Current() (*Namespace, error) { return Open("/proc/thread-self/ns/net") }

// An absentError is the name of a namespace that does not exist. It is [fs.ErrNotExist].
type absentError string

func (name absentError) Error() string {
	return fmt.Sprintf("no network namespace is named %q; see \"ip netns list\"", string(name))
}

func (absentError) Unwrap() error { return fs.ErrNotExist }

// Open opens the namespace that ip netns knows by a name, or one at a path such as /proc/1/ns/net.
func Open(name string) (*Namespace, error) {
	path := name
	if !strings.Contains(name, "/") {
		path = filepath.Join(NamedDir, name)
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, absentError(name)
	} else if err != nil {
		return nil, explain("open the network namespace "+name, err)
	}
	if kind, err := unix.IoctlRetInt(int(file.Fd()), unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET {
		file.Close()
		return nil, fmt.Errorf("%q is not a network namespace", name)
	}
	return &Namespace{file}, nil
}

// Fd returns the descriptor, as netlink takes it. It is valid until Close.
func (ns *Namespace) Fd() int { return int(ns.file.Fd()) }

// Path returns a name by which other processes of this user can open the namespace until Close.
func (ns *Namespace) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.Fd()) }

// Close lets go of the namespace. It does nothing to nil.
func (ns *Namespace) Close() error {
	if ns == nil {
		return nil
	}
	return ns.file.Close()
}

// Do runs f inside the namespace. Sockets that f opens stay there for good; goroutines that it
// starts are outside.
func (ns *Namespace) Do(f func() error) error {
	if ns == nil {
		return f()
	}
	return OnThread(func() error {
		if err := ns.enter(); err != nil {
			return err
		}
		return f()
	})
}

// Start starts cmd inside the namespace. The kernel kills it when this process ends, however that
// happens, unless it changes its user. Its own children are not covered. The caller waits for it.
func (ns *Namespace) Start(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
	started := make(chan error)
	go onThread(func() {
		if err := ns.enter(); err != nil {
			started <- err
			return
		}
		if err := cmd.Start(); err != nil {
			started <- err
			return
		}
		pid := cmd.Process.Pid
		started <- nil
		// The signal comes when the starting thread ends, so that thread must outlast the child.
		for errors.Is(unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
	})
	return <-started
}

func (ns *Namespace) enter() error {
	if ns == nil {
		return nil
	}
	return explain("enter a network namespace", unix.Setns(ns.Fd(), unix.CLONE_NEWNET))
}

// OnThread runs f on a thread that is discarded afterwards, so f may move it into any namespace.
// Switching back instead is not allowed inside a user namespace.
func OnThread(f func() error) error {
	result := make(chan error, 1)
	go onThread(func() {
		err := errors.New("the function ended its goroutine")
		defer func() { result <- err }()
		err = f()
	})
	return <-result
}

// onThread must be all that its goroutine runs.
func onThread(f func()) {
	runtime.LockOSThread()
	if unix.Gettid() != os.Getpid() {
		f()
		return
	}
	// The main thread cannot be discarded, and /proc/self speaks for it. Keep it busy meanwhile.
	defer runtime.UnlockOSThread()
	moved := make(chan struct{})
	go onThread(func() {
		close(moved)
		f()
	})
	<-moved
}

// RaiseLoopback sets lo up in the calling thread's namespace.
func RaiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return explain("set lo up", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

// PrivateMounts gives the calling thread, which must be one to discard, mounts of its own and a /sys
// that shows its network namespace.
func PrivateMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return explain("make a mount namespace", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return explain("detach from the machine's mounts", err)
	}
	_ = unix.Mount("sysfs", "/sys", "sysfs", 0, "") // a container may forbid it
	return nil
}

func explain(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot %s: %w; run as root", doing, err)
	}
	return fmt.Errorf("cannot %s: %w", doing, err)
}
