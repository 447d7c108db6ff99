package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/sys/netns"
)

// initScript is the first process. Only a process inside can mount the /proc that shows the inside,
// and a shell that waits for a child reaps orphans meanwhile.
const initScript = `mount -t proc proc /proc
echo
(read -r _)
umount -l "$1/netns"
rm -rf -- "$1"`

// A Sandbox is safe for concurrent use.
type Sandbox struct {
	// Hub is the network namespace of the switches, and of the user's command.
	Hub *netns.Namespace

	dir        string
	init       *exec.Cmd
	lifeline   io.Closer
	mount, pid *os.File
	// machineHosts is the machine's own hosts file, and hosts what is before it in the sandbox's.
	machineHosts, hosts []byte
}

// New makes a sandbox that removes dir when it ends.
func New(dir string) (*Sandbox, error) {
	hub, err := netns.New()
	if err != nil {
		return nil, err
	}
	s := &Sandbox{Hub: hub, dir: dir}
	if err := hub.Do(s.startInit); err != nil {
		s.Close()
		return nil, fmt.Errorf("cannot make the lab's namespaces: %w", err)
	}
	return s, nil
}

func (s *Sandbox) startInit() error {
	if err := netns.PrivateMounts(); err != nil {
		return err
	}
	names := filepath.Join(s.dir, "netns")
	if err := os.Mkdir(names, 0o700); err != nil {
		return err
	}
	if err := unix.Mount("med", names, "tmpfs", 0, "mode=700"); err != nil {
		return err
	}
	// Where this works, ip netns knows the hosts and routers. Nothing else depends on it.
	_ = os.Mkdir(netns.NamedDir, 0o755)
	_ = unix.Mount("", names, "", unix.MS_SHARED, "")
	_ = unix.Mount(names, netns.NamedDir, "", unix.MS_BIND, "")
	s.machineHosts, _ = os.ReadFile(hostsFile) // a machine may have none
	if err := s.SetHosts(nil); err != nil {
		return err
	}
	_ = unix.Mount(filepath.Join(s.dir, "hosts"), hostsFile, "", unix.MS_BIND, "")

	cmd := exec.Command("/bin/sh", "-c", initScript, "med-lab", s.dir)
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin:" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Setsid: true}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	ready, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.init, s.lifeline = cmd, lifeline
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		return err
	}
	// The init's /proc may now hide the machine's here, so look from a thread outside.
	return netns.OnThread(func() (err error) {
		if s.mount, err = os.Open(fmt.Sprintf("/proc/%d/ns/mnt", cmd.Process.Pid)); err == nil {
			s.pid, err = os.Open(fmt.Sprintf("/proc/%d/ns/pid", cmd.Process.Pid))
		}
		return err
	})
}

const hostsFile = "/etc/hosts"

// SetHosts puts lines at the top of /etc/hosts, as the sandbox sees that. Calls must not overlap.
func (s *Sandbox) SetHosts(lines []byte) error {
	if s.hosts != nil && bytes.Equal(lines, s.hosts) {
		return nil
	}
	s.hosts = lines
	return os.WriteFile(filepath.Join(s.dir, "hosts"), slices.Concat(lines, s.machineHosts), 0o644)
}

// NetPath returns where processes inside the sandbox of dir find a named network namespace.
// The hub's name is empty.
func NetPath(dir, name string) string {
	if name == "" {
		return "/proc/1/ns/net"
	}
	return filepath.Join(dir, "netns", name)
}

// AddNet makes a network namespace that has a name inside the sandbox only. The caller closes it.
func (s *Sandbox) AddNet(name string) (*netns.Namespace, error) {
	ns, err := netns.New()
	if err != nil {
		return nil, err
	}
	err = netns.OnThread(func() error {
		if err := s.enterMounts(); err != nil {
			return err
		}
		path := NetPath(s.dir, name)
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return err
		}
		tree, err := unix.OpenTree(ns.Fd(), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
		if err != nil {
			return err
		}
		defer unix.Close(tree)
		return unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH)
	})
	if err != nil {
		ns.Close()
		return nil, fmt.Errorf("cannot name the namespace of %s: %w", name, err)
	}
	return ns, nil
}

func (s *Sandbox) enterMounts() error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return unix.Setns(int(s.mount.Fd()), unix.CLONE_NEWNS)
}

// Start starts cmd inside the sandbox, in one of its network namespaces. The caller must wait for
// it: the sandbox cannot end before its processes have been reaped.
func (s *Sandbox) Start(cmd *exec.Cmd, ns *netns.Namespace) error {
	if cmd.Dir == "" {
		cmd.Dir, _ = os.Getwd() // entering the mounts moves to the root
	}
	return ns.Do(func() error {
		if err := errors.Join(s.enterMounts(), unix.Setns(int(s.pid.Fd()), unix.CLONE_NEWPID)); err != nil {
			return fmt.Errorf("cannot enter the lab: %w", err)
		}
		if ns != s.Hub {
			if err := netns.PrivateMounts(); err != nil {
				return err
			}
		}
		return cmd.Start()
	})
}

// Close kills every process inside, and returns when they and the folder are gone.
func (s *Sandbox) Close() {
	if s.init != nil {
		s.lifeline.Close()
		_ = s.init.Wait() // the owner removes the folder too, and reports a failure
	}
	s.mount.Close()
	s.pid.Close()
	s.Hub.Close()
}
