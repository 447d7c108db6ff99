package experiment

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/sys/rundir"
	"github.com/med/med/network"
)

// An Experiment is a plan, and where it runs. Fill it in, then call Prepare, Run and Close.
type Experiment struct {
	Plan *faultspec.Plan
	// Places holds the place of each Node that the plan's faults have.
	Places map[string]*Place
	// ProbeNamespace is where probes start, in the form of inject.Options.Namespace.
	ProbeNamespace string
	// Command, if set, makes the user's test, which runs once in each phase and ends it.
	Command func(context.Context) *exec.Cmd
	// Began is told when a phase is on.
	Began func(*Phase)

	preview *Preview
	checks  []*check
	probes  []*probe
	probeNS *netns.Namespace
	steps   []faultspec.Step // with the checks' endpoints spared
	stage   inject.Stage
}

// A Place is a namespace, or a node of a lab.
type Place struct {
	inject.Options
	// Node is the name under which its faults are recorded, and Traces are where Record puts them.
	Node   string
	Traces []string
}

func (e *Experiment) place(node string) (string, inject.Options) {
	return e.Places[node].Node, e.Places[node].Options
}

func (e *Experiment) stepName(i int) string {
	if len(e.Plan.Steps) == 1 {
		return "fault"
	}
	return fmt.Sprint("step ", i+1)
}

// An Outcome says how an experiment ended.
type Outcome string

// The outcomes.
const (
	Completed Outcome = "completed"
	Stopped   Outcome = "stopped" // by a signal, a halt, or a lapse of the lease
	Unhealthy Outcome = "unhealthy"
)

// A Report is all that an experiment found.
type Report struct {
	Scenario string  `json:"scenario,omitempty"`
	Kernel   string  `json:"kernel"`
	Seed     uint32  `json:"seed"`
	Outcome  Outcome `json:"outcome"`
	Reason   string  `json:"reason,omitempty"`
	// Checks passed before the first phase. Unless the outcome is Unhealthy, they did ever after.
	Checks []string `json:"checks"`
	// After is how the checks failed once the faults were over.
	After  []string `json:"failed_after,omitempty"`
	Phases []*Phase `json:"phases"`
}

// A Phase is the control run, which has no Fault, or a step. If that has several faults, Fault and
// Expected are of the first, and the rest is of all.
type Phase struct {
	Name     string           `json:"name"`
	Since    time.Time        `json:"since"`
	Until    time.Time        `json:"until"`
	Fault    *network.Fault   `json:"fault,omitempty"`
	Faults   []network.Fault  `json:"faults,omitempty"`
	Readings []inject.Reading `json:"readings,omitempty"`
	Expected *Impact          `json:"expected,omitempty"`
	Measured *Measured        `json:"measured,omitempty"`
	Probes   []ProbeResult    `json:"probes,omitempty"`
	// Status is the command's exit status, if it ran to its end.
	Status   *int     `json:"command_status,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// An ending cuts an experiment short.
type ending struct {
	outcome Outcome
	reason  string
}

func (e ending) Error() string { return e.reason }

func endingOf(ctx context.Context) ending {
	if e, ok := errors.AsType[ending](context.Cause(ctx)); ok {
		return e
	}
	return ending{Stopped, "interrupted"}
}

// A Preview is what an experiment will do.
type Preview struct {
	Control network.Duration `json:"control"`
	Steps   []Step           `json:"steps"`
	Checks  []string         `json:"checks"`
	Traces  []string         `json:"traces,omitempty"`
}

// A Step is a fault to come. Those that are on together have one name.
type Step struct {
	Name     string        `json:"name"`
	Fault    network.Fault `json:"fault"`
	Expected Impact        `json:"expected"`
	// Lanes is the kind of lane, or empty where rules do the job.
	Lanes string `json:"lanes,omitempty"`
}

// Prepare resolves the checks and probes, spares the checks' endpoints, and refuses what could not
// run. It changes nothing in the network. The preview may come with the error that refuses it.
func (e *Experiment) Prepare(ctx context.Context) (*Preview, error) {
	if err := e.prepareChecks(ctx); err != nil {
		return nil, err
	}
	e.preview = &Preview{Control: network.Duration(e.Plan.Control), Checks: []string{}}
	for _, place := range e.Places {
		e.preview.Traces = slices.Compact(slices.Sorted(slices.Values(append(e.preview.Traces, place.Traces...))))
	}
	var endpoints []network.Service
	for _, c := range e.checks {
		e.preview.Checks, endpoints = append(e.preview.Checks, c.name), append(endpoints, c.endpoints...)
	}
	var refusal error
	for i, faults := range e.Plan.Steps {
		e.steps = append(e.steps, slices.Clone(faults))
		for j := range faults {
			for _, endpoint := range endpoints {
				faultspec.Spare(&e.steps[i][j], endpoint)
			}
			step := Step{Name: e.stepName(i), Fault: e.steps[i][j], Expected: expect(&faults[j])}
			var options inject.Options
			if step.Fault.Node, options = e.place(faults[j].Node); refusal == nil {
				step.Lanes, refusal = inject.Check(step.Fault, options)
			}
			e.preview.Steps = append(e.preview.Steps, step)
		}
	}
	if refusal == nil {
		refusal = e.prepareProbes(ctx)
	}
	return e.preview, refusal
}

func (e *Experiment) prepareChecks(ctx context.Context) error {
	for _, url := range e.Plan.Health {
		c, err := urlCheck(ctx, "health check", url)
		if err != nil {
			return err
		}
		e.checks = append(e.checks, c)
	}
	for _, line := range e.Plan.HealthCommands {
		e.checks = append(e.checks, commandCheck(line))
	}
	if e.Plan.Heartbeat != "" {
		c, err := urlCheck(ctx, "heartbeat", e.Plan.Heartbeat)
		if err != nil {
			return err
		}
		c.forgiving = true
		e.checks = append(e.checks, c)
	}
	for _, c := range e.checks {
		c.patience = time.Duration(e.Plan.Patience)
	}
	return nil
}

func (e *Experiment) prepareProbes(ctx context.Context) (err error) {
	if e.probeNS, err = open(e.ProbeNamespace); err != nil {
		return err
	}
	first := e.Places[e.Plan.Steps[0][0].Node]
	node, err := open(first.Namespace)
	if err != nil {
		return err
	}
	defer node.Close()
	for _, url := range e.Plan.Probes {
		p, err := newProbe(ctx, url, e.probeNS)
		if err != nil {
			return err
		}
		if p.node = first.Node; first.Locate == nil {
			p.locate(node)
		}
		e.probes = append(e.probes, p)
	}
	return nil
}

func open(namespace string) (ns *netns.Namespace, err error) {
	if namespace != "" {
		ns, err = netns.Open(namespace)
	}
	return ns, err
}

// Close releases what Prepare opened.
func (e *Experiment) Close() error { return e.probeNS.Close() }

// Run runs the phases. A check that fails before them is an error. No fault outlasts the call.
func (e *Experiment) Run(ctx context.Context) (*Report, error) {
	entry, err := rundir.Register(faultspec.PlanEntry, e.Plan.Name)
	if err != nil {
		return nil, err
	}
	defer entry.Close()
	for _, c := range e.checks {
		if err := c.run(ctx); err != nil {
			return nil, fmt.Errorf("%w; no fault was started", err)
		}
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return nil, err
	}
	report := &Report{
		Scenario: e.Plan.Name, Kernel: unix.ByteSliceToString(system.Release[:]), Seed: e.Plan.Steps[0][0].Seed,
		Outcome: Completed, Checks: e.preview.Checks, Phases: []*Phase{},
	}
	if err := e.runWatched(ctx, entry.Halted(), report); err != nil {
		return nil, err
	}
	if err := entry.Close(); err != nil { // a halt need not wait for the last checks
		return nil, err
	}
	e.checkAfter(context.WithoutCancel(ctx), report)
	return report, nil
}

func (e *Experiment) runWatched(ctx context.Context, halted <-chan struct{}, report *Report) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer cancel(nil)
	watchers.Go(func() {
		select {
		case <-halted:
			cancel(ending{Stopped, inject.ReasonHalted})
		case <-ctx.Done():
		}
	})
	for _, c := range e.checks {
		watchers.Go(func() {
			if err := c.watch(ctx); err != nil {
				cancel(ending{Unhealthy, err.Error()})
			}
		})
	}
	err := e.runPhases(ctx, cancel, report)
	if ctx.Err() != nil {
		report.Outcome, report.Reason = endingOf(ctx).outcome, endingOf(ctx).reason
	}
	return errors.Join(err, e.stage.Stop("an error"))
}

func (e *Experiment) checkAfter(ctx context.Context, report *Report) {
	for _, c := range e.checks {
		if err := c.run(ctx); err != nil {
			report.After = append(report.After, err.Error())
			if report.Outcome == Completed {
				report.Outcome, report.Reason = Unhealthy, "afterwards, "+err.Error()
			}
		}
	}
}
