package labctl

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/sys/rundir"
)

// Privileged reports whether this process may make namespaces and links.
func Privileged() bool {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW
	var held [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0])
	return err == nil && held[0].Effective&needed == needed
}

// rerunMark is set for the second run, which must not start a third.
const rerunMark = "MED_USER_NAMESPACE"

const noUserNamespaces = "a lab needs root, or user namespaces, which this machine forbids; run it with sudo"

// Rerun starts this program again, with the same arguments, as the root of a new user namespace. A
// process with threads cannot enter one. The caller waits for it.
func Rerun() (*exec.Cmd, error) {
	if os.Getenv(rerunMark) != "" { // a security module has taken its privileges
		return nil, errors.New(noUserNamespaces)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), rerunMark+"=1", rundir.Variable+"="+rundir.Path())
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	if err := (*netns.Namespace)(nil).Start(cmd); err != nil {
		return nil, fmt.Errorf("%s (%w)", noUserNamespaces, err)
	}
	return cmd, nil
}
