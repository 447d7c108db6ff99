package inject

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/sys/rundir"
	"github.com/med/med/network"
)

// A Scenario is a control run with no fault, followed by steps.
type Scenario struct{ spec *faultspec.Scenario }

// LoadScenario reads one of the shipped scenarios by its name, or else a scenario file.
func LoadScenario(nameOrPath string) (*Scenario, error) {
	spec, err := faultspec.Load(nameOrPath)
	if err != nil {
		return nil, err
	}
	// The steps are checked now, wherever they will be played.
	if _, err := spec.Plan(faultspec.Values{"iface": {Texts: []string{"any"}}}, nil); err != nil {
		return nil, err
	}
	return &Scenario{spec}, nil
}

// Place returns the node and the interfaces that the scenario names. The shipped ones name none.
func (s *Scenario) Place() (node string, interfaces []string) {
	return strings.Join(s.spec.Given("netns"), ""), s.spec.Given("iface")
}

// Play runs the scenario's faults on interfaces of a node, speed times as fast as written, until it
// is over, ctx ends or Halt is called. It runs no probes and no checks.
func (s *Scenario) Play(ctx context.Context, node string, interfaces []string, speed float64, options Options) error {
	plan, err := s.spec.Plan(faultspec.Values{"iface": {Texts: interfaces}}, nil)
	if err != nil {
		return err
	}
	return PlayPlan(ctx, plan, speed, func(string) (string, Options) { return node, options })
}

// PlayPlan is [Scenario.Play] for a plan, whose faults have places as in [Stage.Set].
func PlayPlan(ctx context.Context, plan *faultspec.Plan, speed float64, place func(node string) (string, Options)) (err error) {
	if speed <= 0 {
		return errors.New("a scenario's speed must be above 0")
	}
	withLanes := func(node string) (string, Options) {
		name, options := place(node)
		options.Lanes = cmp.Or(options.Lanes, plan.Lanes)
		return name, options
	}
	for _, fault := range plan.Steps[0] {
		var options Options
		fault.Node, options = withLanes(fault.Node)
		if _, err := Check(fault, options); err != nil {
			return err
		}
	}
	entry, err := rundir.Register(faultspec.PlanEntry, plan.Name)
	if err != nil {
		return err
	}
	var stage Stage
	defer func() { err = errors.Join(err, stage.Stop("stopped"), entry.Close()) }()
	wait := time.Duration(float64(plan.Control) / speed)
	for i := 0; ; i++ {
		select {
		case <-ctx.Done():
			return nil
		case <-entry.Halted():
			return nil
		case <-stage.Ended():
			return nil
		case <-time.After(wait):
		}
		if i == len(plan.Steps) {
			return nil
		}
		faults := slices.Clone(plan.Steps[i])
		wait = time.Duration(float64(plan.Steps[i].For()) / speed)
		for j := range faults {
			faults[j].For = network.Duration(wait) + faultspec.Handover
		}
		if err := stage.Set(faults, withLanes); err != nil {
			return err
		}
	}
}
