package inject

import (
	"cmp"
	"context"
	"errors"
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
	if _, err := spec.Plan(faultspec.Values{"iface": {Texts: []string{"any"}}}); err != nil {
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
func (s *Scenario) Play(ctx context.Context, node string, interfaces []string, speed float64, options Options) (err error) {
	if speed <= 0 {
		return errors.New("a scenario's speed must be above 0")
	}
	plan, err := s.spec.Plan(faultspec.Values{"iface": {Texts: interfaces}})
	if err != nil {
		return err
	}
	options.Lanes = cmp.Or(options.Lanes, plan.Lanes)
	if _, err := Check(plan.Steps[0], options); err != nil {
		return err
	}
	entry, err := rundir.Register(faultspec.PlanEntry, plan.Name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, entry.Close()) }()
	var injection *Injection
	var ended <-chan struct{}
	wait := time.Duration(float64(plan.Control) / speed)
	for i := 0; ; i++ {
		select {
		case <-ctx.Done():
			return nil
		case <-entry.Halted():
			return nil
		case <-ended:
			return nil
		case <-time.After(wait):
		}
		if i == len(plan.Steps) {
			return nil
		}
		fault := plan.Steps[i]
		wait = time.Duration(float64(fault.For) / speed)
		fault.Node, fault.For = node, network.Duration(wait)+faultspec.Handover
		if injection != nil {
			err = injection.Change(fault)
		} else if injection, err = Start(fault, options); err == nil {
			ended = injection.Done()
			defer func() { err = errors.Join(err, injection.Stop()) }()
		}
		if err != nil {
			return err
		}
	}
}
