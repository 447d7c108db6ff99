package frack

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A test that is left running after its fault would go on to pass. So COMMAND runs under a warden: a
// process that adopts all that COMMAND starts, and ends it when COMMAND or frack ends, however that happens.
// A process group would miss daemons, and take the terminal away from COMMAND.

// wardGrace is how long processes have between SIGTERM and SIGKILL.
const wardGrace = 2 * time.Second

// RunWarden is the warden's process. It runs a command until that ends, a signal comes, or the far end of
// lifeline is closed. It returns the status that a shell would give.
func RunWarden(lifeline *os.File, args []string) (status int, err error) {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	syscall.CloseOnExec(int(lifeline.Fd()))
	command := exec.Command(args[0], args[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := errors.Join(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), command.Start()); err != nil {
		return 0, err
	}
	go func() {
		_, _ = lifeline.Read(make([]byte, 1)) // nothing is ever written
		stop <- syscall.SIGTERM
	}()
	ended, empty := make(chan struct{}), make(chan int, 1)
	go func() { empty <- reap(command.Process.Pid, ended) }()
	select {
	case <-stop:
	case <-ended:
	}
	for next, wait := syscall.SIGTERM, wardGrace; ; next, wait = syscall.SIGKILL, 10*time.Millisecond {
		refused := false
		for _, pid := range descendants(os.Getpid()) {
			refused = errors.Is(syscall.Kill(pid, next), syscall.EPERM) || refused
		}
		select {
		case status = <-empty:
			return status, nil
		case <-time.After(wait):
			if refused && next == syscall.SIGKILL {
				return 0, errors.New("the command has left processes of another user running")
			}
		}
	}
}

// reap waits until this process has no children. It closes ended when one of them has ended, and returns its status.
func reap(command int, ended chan<- struct{}) (status int) {
	const signalled = 128
	for {
		var how syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &how, 0, nil)
		if errors.Is(err, syscall.ECHILD) {
			return status
		} else if pid == command {
			if status = how.ExitStatus(); how.Signaled() {
				status = signalled + int(how.Signal())
			}
			command = 0
			close(ended)
		}
	}
}

func descendants(ancestor int) []int {
	children := map[int][]int{}
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		stat, _ := os.ReadFile(file) // it may have ended
		// The state and the parent follow the name, which may hold anything.
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			parent, _ := strconv.Atoi(string(fields[1]))
			children[parent] = append(children[parent], pid)
		}
	}
	all := children[ancestor]
	for i := 0; i < len(all) && i < len(files); i++ {
		all = append(all, children[all[i]]...)
	}
	return all
}
