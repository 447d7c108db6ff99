package experiment

import (
	"context"
	"errors"
	"fmt"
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
	for i, step := range e.preview.Steps {
		if ctx.Err() != nil {
			return nil
		}
		last := i == len(e.Plan.Steps)-1
		phase := &Phase{Name: step.Name, Expected: &step.Expected}
		if err := e.inject(phase, step.Fault, last); err != nil {
			return err
		}
		report.Phases = append(report.Phases, phase)
		if err := e.runPhase(ctx, cancel, phase, time.Duration(step.Fault.For), last); err != nil {
			return err
		}
	}
	return nil
}

func (e *Experiment) inject(phase *Phase, fault network.Fault, last bool) (err error) {
	length := fault.For
	if !last {
		fault.For += faultspec.Handover
	}
	if e.injection != nil {
		err = e.injection.Change(fault)
	} else {
		e.injection, err = inject.Start(fault, e.Options)
	}
	if err != nil {
		return err
	}
	status, err := e.injection.Status()
	phase.Fault, status.Fault.For = &status.Fault, length
	return err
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
	if e.injection != nil {
		ended = e.injection.Done()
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
	if e.injection != nil {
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
func (e *Experiment) conclude(cancel context.CancelCauseFunc, phase *Phase, reason string, stop bool) error {
	injection := e.injection
	var failure error
	if stop {
		failure = e.stop(reason)
	}
	status, err := injection.Status()
	if why := status.Fault.Reason; status.Fault.State == network.FaultEnded {
		phase.Until, failure = status.Until, errors.Join(failure, e.stop(reason))
		if why != reason && why != inject.ReasonTime {
			cancel(ending{Stopped, why})
		}
	}
	phase.Readings, phase.Measured = status.Readings, new(measure(status.Readings))
	phase.warn()
	return errors.Join(failure, err)
}

func (e *Experiment) stop(reason string) (err error) {
	if e.injection != nil {
		err, e.injection = e.injection.StopFor(reason), nil
	}
	return err
}

func (p *Phase) warn() {
	m, i := p.Measured, p.Fault.Impairment
	switch {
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
		running.Go(func() { results[i] = p.summarise(p.run(ctx, timeout(phase.Fault)), phase.Fault) })
	}
	return func() {
		cancel()
		running.Wait()
		phase.Probes = results
		if len(results) > 0 && results[0].Attempts == 0 {
			phase.Warnings = append(phase.Warnings, fmt.Sprintf("too short for probes, which need more than %s", timeout(phase.Fault)))
		}
	}
}

// startCommand returns a channel for the command's exit status, or nil if there is no command.
func (e *Experiment) startCommand(ctx context.Context) (exited chan int, err error) {
	const signalled, grace = 128, 2 * time.Second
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
