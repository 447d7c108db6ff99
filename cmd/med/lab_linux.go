package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/lab/emulate"
	"github.com/med/med/internal/lab/labctl"
	"github.com/med/med/internal/state/playback"
)

const labHelp = `Inside, "med exec NODE COMMAND" runs a command on a host or router, "med seek TIME" moves in
time, and ovs-ofctl and tcpdump see the switches. The lab is gone when COMMAND ends, with all that
was started in it, and med exits with COMMAND's status. It needs Open vSwitch's programs, and root
or user namespaces.`

// gainLabPrivileges returns nil if this process can build a lab. Otherwise it runs the whole command
// again in a user namespace, and returns its exitStatus, even 0.
func gainLabPrivileges(cmd *cobra.Command) error {
	if labctl.Privileged() {
		return nil
	}
	again, err := labctl.Rerun()
	if err != nil {
		return err
	}
	// Ctrl-C reaches both processes, and a second signal would cut the other's ending short.
	defer context.AfterFunc(cmd.Context(), func() {
		time.Sleep(200 * time.Millisecond)
		_ = again.Process.Signal(syscall.SIGTERM)
	})()
	return shellStatus(again, again.Wait())
}

// shellStatus returns the exitStatus that a shell would report for a command that has ended.
func shellStatus(command *exec.Cmd, err error) error {
	if command.ProcessState == nil {
		return err
	}
	if status := command.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return exitStatus(128 + status.Signal())
	}
	return exitStatus(command.ProcessState.ExitCode())
}

// labArgs requires "SOURCE [-- COMMAND]".
func labArgs(cmd *cobra.Command, args []string) error {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		args = args[:dash]
	}
	if len(args) > 1 {
		return usageError(cmd, fmt.Sprintf(`unexpected argument %q; put "--" before a command`, args[1]))
	}
	return wantArgs(1, 1)(cmd, args)
}

// labFlags are the flags of the commands that give the user a lab.
type labFlags struct {
	sourceFlags
	timeFlags
	options emulate.Options
}

func (f *labFlags) register(cmd *cobra.Command) {
	f.sourceFlags.register(cmd)
	cmd.Flags().StringVar(&f.options.Controller, "controller", "",
		"hand the switches, tables intact, to the OpenFlow controller at `ADDRESS`")
}

// A session is a lab with the user's command in it.
type session struct {
	*emulate.Lab
	cmd    *cobra.Command
	warned map[string]bool
}

// startSession builds a lab. The caller runs it.
func (f *labFlags) startSession(cmd *cobra.Command, source *load.Source, at playback.Moment) (*session, error) {
	lab, err := f.startLab(cmd, source, at)
	if err != nil {
		return nil, err
	}
	s := &session{lab, cmd, map[string]bool{}}
	s.warnOfOmissions()
	return s, nil
}

func (f *labFlags) startLab(cmd *cobra.Command, source *load.Source, at playback.Moment) (*emulate.Lab, error) {
	if !f.imagined() {
		return emulate.Start(cmd.Context(), source.Recording, at, f.options)
	}
	state, err := f.imaginedState(cmd, source)
	if err != nil {
		return nil, err
	}
	return emulate.Build(cmd.Context(), state, f.options)
}

func (s *session) warnOfOmissions() {
	fresh := slices.DeleteFunc(s.Omissions(), func(o string) bool { return s.warned[o] })
	for _, omission := range fresh {
		s.warned[omission] = true
	}
	warnOfOmissions(s.cmd, fresh)
}

func warnOfOmissions(cmd *cobra.Command, omissions []string) {
	const most = 50
	for _, omission := range omissions[:min(len(omissions), most)] {
		warn(cmd, "not as recorded: %s", omission)
	}
	if len(omissions) > most {
		warn(cmd, "not as recorded: %d more", len(omissions)-most)
	}
}

// run runs a command, or a shell, and meanwhile the tasks. Then it closes the lab, and returns the
// command's exitStatus. A task that fails ends it all.
func (s *session) run(args []string, tasks ...func(context.Context) error) (err error) {
	command := s.userCommand(args)
	if err := s.Exec("", command); err != nil {
		return errors.Join(err, s.Close())
	}
	ended := make(chan error, 1)
	go func() { ended <- shellStatus(command, command.Wait()) }()
	ctx, stop := context.WithCancel(s.cmd.Context())
	defer stop()
	failed := make(chan error, len(tasks))
	for _, task := range tasks {
		go func() {
			if err := task(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, emulate.ErrClosed) {
				failed <- err
			}
		}()
	}
	for waiting := true; waiting; {
		waiting = false
		select {
		case err = <-ended:
		case err = <-failed:
		case <-ctx.Done():
			err = interrupt(command, ended)
		case <-time.After(time.Second):
			if waiting = true; len(tasks) > 0 {
				s.warnOfOmissions()
			}
		}
	}
	stop()
	ending, failure := s.Err(), s.Close()
	if ending != nil && failure == nil {
		warn(s.cmd, `the lab was ended by "med halt"`)
	}
	return cmp.Or(failure, err)
}

// interrupt gives the command a moment to end in good order.
func interrupt(command *exec.Cmd, ended <-chan error) error {
	// Ctrl-C has reached it already, so the first signal waits a little.
	polite := time.AfterFunc(200*time.Millisecond, func() { _ = command.Process.Signal(syscall.SIGTERM) })
	defer polite.Stop()
	select {
	case status := <-ended:
		return status
	case <-time.After(2 * time.Second):
		return exitStatus(128 + syscall.SIGKILL)
	}
}

func (s *session) userCommand(args []string) *exec.Cmd {
	if len(args) == 0 {
		args = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
		fmt.Fprintf(s.cmd.ErrOrStderr(), "This shell is in a lab at %s. Try \"ip netns\", \"ovs-vsctl show\", \"med exec\" and \"med seek\"; \"exit\" ends it.\n",
			formatTime(s.Moment().Time))
	}
	// The commands of a lab are this program's, also where it is not installed.
	if self, err := os.Executable(); err == nil {
		os.Setenv("PATH", os.Getenv("PATH")+":"+filepath.Dir(self)+":/usr/sbin:/sbin")
	}
	command := exec.Command(args[0], args[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	return command
}
