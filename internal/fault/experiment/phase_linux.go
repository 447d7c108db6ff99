package experiment

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/network"
)

func (e *Experiment) runPhases(ctx context.Context, cancel context.CancelCauseFunc, report *Report) error {
	if e.Plan.Control > 0 {
		control := &Phase{Name: "control"}
		report.Phases = append(report.Phases, control)
		if err := e.runPhase(ctx, cancel, control, e.Plan.Control, false); err != nil {
			return err
		}
	}
	for i, step := range e.steps {
		if ctx.Err() != nil {
			return nil
		}
		last := i == len(e.Plan.Steps)-1
		phase := &Phase{Name: e.stepName(i), Expected: new(expect(&step[0]))}
		if err := e.inject(phase, step, last); err != nil {
			return err
		}
		report.Phases = append(report.Phases, phase)
		if err := e.runPhase(ctx, cancel, phase, step.For(), last); err != nil {
			return err
		}
	}
	return nil
}

func (e *Experiment) inject(phase *Phase, step faultspec.Step, last bool) error {
	faults := slices.Clone(step)
	for i := 0; i < len(faults) && !last; i++ {
		faults[i].For += faultspec.Handover
	}
	if err := e.stage.Set(faults, e.place); err != nil {
		return err
	}
	for _, injection := range e.stage.On {
		status, err := injection.Status()
		if err != nil {
			return err
		}
		status.Fault.For = step[0].For
		phase.Faults = append(phase.Faults, status.Fault)
	}
	phase.Fault = &phase.Faults[0]
	return nil
}

// runPhase lasts for length or, given a command, until that ends. The fault never lasts longer than
// length. It stays on only if the next step follows at once.
func (e *Experiment) runPhase(ctx context.Context, cancel context.CancelCauseFunc, phase *Phase, length time.Duration, last bool) error {
	phase.Since = time.Now().UTC()
	over := time.After(length)
	e.Began(phase)
	stopProbes := e.startProbes(ctx, phase)
	exited, err := e.startCommand(ctx)
	if err != nil {
		stopProbes()
		return err
	}
	var ended <-chan struct{}
	if phase.Fault != nil {
		ended = e.stage.Ended()
	} else if exited != nil {
		over = nil // a control run lasts as long as the command
	}
	reason := inject.ReasonTime
	select {
	case <-over:
	case <-ended:
	case <-ctx.Done():
		reason = endingOf(ctx).reason
	case status := <-exited:
		reason, phase.Status, exited = "its command ended", &status, nil
	}
	stopProbes()
	phase.Until = time.Now().UTC()
	if phase.Fault != nil {
		err = e.conclude(cancel, phase, reason, last || exited != nil || ctx.Err() != nil)
	}
	if exited != nil {
		if status := <-exited; ctx.Err() == nil {
			phase.Status = &status
			phase.Warnings = append(phase.Warnings, "the command outlasted the fault; give a longer --for")
		}
	}
	return err
}

// conclude reads the step's counters, after it has stopped the fault if it is to.
func (e *Experiment) conclude(cancel context.CancelCauseFunc, phase *Phase, reason string, stop bool) (failure error) {
	on := e.stage.On
	if stop {
		failure = e.stage.Stop(reason)
	}
	for i, injection := range on {
		status, err := injection.Status()
		if why := status.Fault.Reason; status.Fault.State == network.FaultEnded {
			phase.Until, failure = status.Until, errors.Join(failure, e.stage.Stop(reason))
			if why != reason && why != inject.ReasonTime {
				cancel(ending{Stopped, why})
			}
		}
		phase.Readings, failure = append(phase.Readings, status.Readings...), errors.Join(failure, err)
		phase.warn(measure(status.Readings), phase.Faults[i].Impairment)
	}
	phase.Measured = new(measure(phase.Readings))
	return failure
}

func (p *Phase) warn(m Measured, i network.Impairment) {
	switch {
	case i.Down: // nothing counts its packets
	case m.Aimed == 0:
		p.Warnings = append(p.Warnings, "the fault did not bite: no packet matched its interface, direction and aim")
	case m.Chosen == 0:
		p.Warnings = append(p.Warnings, "the fault did not bite: no flow was in an impaired lane; try more flows or another seed")
	case m.Dropped == 0 && (i.Loss > 0 || i.RefuseNew || i.DNS.Block):
		p.Warnings = append(p.Warnings, "the fault did not bite: it dropped no packet")
	case m.answered == 0 && len(i.DNS.Redirect) > 0:
		p.Warnings = append(p.Warnings, "the fault did not bite: no query was for its names")
	}
	if m.overrun > 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("a lane could not keep up, and lost %d packets that it was not meant to", m.overrun))
	}
}

// startProbes returns a function that stops the probes and puts their results into the phase.
func (e *Experiment) startProbes(ctx context.Context, phase *Phase) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	results := make([]ProbeResult, len(e.probes))
	for i, p := range e.probes {
		running.Go(func() { results[i] = p.summarise(p.run(ctx, timeout(phase.Faults)), phase.Faults) })
	}
	return func() {
		cancel()
		running.Wait()
		phase.Probes = results
		if len(results) > 0 && results[0].Attempts == 0 {
			phase.Warnings = append(phase.Warnings, fmt.Sprintf("too short for probes, which need more than %s", timeout(phase.Faults)))
		}
	}
}

// startCommand returns a channel for the command's exit status, or nil if there is no command.
func (e *Experiment) startCommand(ctx context.Context) (exited chan int, err error) {
	const signalled, grace = 128, 5 * time.Second
	if e.Command != nil && ctx.Err() == nil {
		cmd := e.Command(ctx)
		cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, grace
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		exited = make(chan int, 1)
		go func() {
			_ = cmd.Wait() // the status tells
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				exited <- signalled + int(status.Signal())
			} else {
				exited <- cmd.ProcessState.ExitCode()
			}
		}()
	}
	return exited, err
}
