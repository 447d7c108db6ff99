package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

// grace is how long work that leaves nothing behind may go on after a signal.
const grace = 500 * time.Millisecond

// abandonOnSignal ends the process soon after a signal, until its result is called. Long work heeds
// its context where it can, but not within one large step, or while it waits on a pipe.
func abandonOnSignal(cmd *cobra.Command) (release func()) {
	released := make(chan struct{})
	go func() {
		select {
		case <-cmd.Context().Done():
		case <-released:
			return
		}
		if context.Cause(cmd.Context()) == context.Canceled { //nolint:errorlint // a signal's cause wraps it
			return // the command has ended by itself
		}
		select {
		case <-time.After(grace):
			fmt.Fprintln(os.Stderr, "med:", errInterrupted)
			os.Exit(int(exitError))
		case <-released:
		}
	}()
	return func() { close(released) }
}

var errInterrupted = errors.New("interrupted")

// onlyAnswers reports whether a command just prints an answer. The others have a lab to take down, or
// run until they are interrupted and then end in good order.
func onlyAnswers(cmd *cobra.Command) bool {
	return cmd.GroupID == groupAsk && cmd.Name() != "ui" && !slices.ContainsFunc([]string{"follow", "live", "confirm", "against"}, cmd.Flags().Changed)
}
