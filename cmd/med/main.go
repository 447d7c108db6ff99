// Med is a flight recorder and time-travel debugger for networks of OpenFlow switches and Linux
// routers. Run "med help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/plain"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

// An exitStatus, returned as an error, ends the program with that status and no message.
type exitStatus int

// The statuses besides 0 that scripts rely on.
const (
	exitFindings exitStatus = 1
	exitError    exitStatus = 2
	exitUnknown  exitStatus = 3
)

func (s exitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }

// The groups that help lists commands in.
const (
	groupRecord  = "record"
	groupAsk     = "ask"
	groupRebuild = "rebuild"
)

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "med",
		Short: "A flight recorder and time-travel debugger for OpenFlow switches and Linux routers",
		Long: `MED records a network, and says who lost which connections, when, and by which change.
It checks a change in every order that the switches might apply it, and rebuilds any moment
with real packets. Start with "med demo".

Exit status: 0 nothing found, 1 findings or differences, 2 an error, 3 no finding but
something unknown.`,
		Version:       readVersion().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddGroup(
		&cobra.Group{ID: groupRecord, Title: "Record:"},
		&cobra.Group{ID: groupAsk, Title: "Ask:"},
		&cobra.Group{ID: groupRebuild, Title: "Rebuild and break:"},
	)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see \"%s --help\"", err, cmd.CommandPath())
	})
	root.AddCommand(
		newCheckCommand(),
		newDemoCommand(),
		newDiffCommand(),
		newDoctorCommand(),
		newImportCommand(),
		newInfoCommand(),
		newLogCommand(),
		newRacesCommand(),
		newReachCommand(),
		newShowCommand(),
		newTablesCommand(),
		newTopologyCommand(),
		newTraceCommand(),
		newUICommand(),
		newVersionCommand(),
	)
	root.AddCommand(kernelCommands()...)
	root.AddCommand(packagingCommands()...)
	return root
}

// The ballast is never touched, so it takes no memory. It makes the heap look larger to the garbage
// collector, which would otherwise run a dozen times while a small network loads.
const ballastSize = 24 << 20

func main() {
	ballast := make([]byte, ballastSize)
	// A check gives up before it gets near this limit. GOMEMLIMIT overrides it, and without one there is none.
	_, _ = memlimit.Set(memlimit.WithProvider(memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)))
	// The first signal asks the command to end in good order; the second ends the process.
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop)

	root := newRoot()
	var told sync.Once
	err := root.ExecuteContext(tracefile.WhenWaiting(ctx, func(path string) {
		told.Do(func() { warn(root, "waiting for the recorder of %s, which does not answer; is it stopped?", path) })
	}))
	if errors.Is(err, store.ErrDamaged) {
		err = fmt.Errorf("%w\n\"med import FILE -o NEW\" saves what is intact", err)
	}
	var status exitStatus
	if err != nil && !errors.As(err, &status) {
		fmt.Fprintln(os.Stderr, "med:", plain.Lines(err.Error()))
		status = exitError
	}
	runtime.KeepAlive(ballast)
	os.Exit(int(status))
}
