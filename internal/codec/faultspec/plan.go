package faultspec

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/network"
)

// The kinds of entry in the run folder: a fault that is on, and a plan that may yet start one.
const (
	FaultEntry = "fault"
	PlanEntry  = "plan"
)

// Handover is how long a step's fault may outlast the step, so that there is no gap before the next.
const Handover = network.Duration(2 * time.Second)

// A Plan is a control run with no fault, then faults one after another. They are all valid, and
// share their interfaces and direction.
type Plan struct {
	Name      string
	Namespace string
	Lanes     string
	Watch
	Control time.Duration
	Steps   []network.Fault
}

func defaults() spec {
	const seeds = 1_000_000 // few enough digits to type again
	return spec{
		Fault:   network.Fault{For: network.Duration(time.Minute), Share: 1, Seed: rand.Uint32N(seeds)},
		Watch:   Watch{Patience: network.Duration(2 * time.Second)},
		control: -1, stages: 5,
	}
}

// Choice returns the fault that flags describe, checked only as far as it takes to say which flows it hits.
func Choice(flags Values) (network.Fault, error) {
	first, _, ramps, err := flags.ends(defaults())
	fault := first.fault()
	switch _, seeded := flags["seed"]; {
	case err != nil:
		return fault, err
	case ramps:
		return fault, errors.New("a ramp hits other flows at each stage; give one share")
	case !seeded && fault.Share < 1:
		return fault, errors.New("the seed decides which flows are hit; give --seed")
	}
	return fault, validateChoice(&fault)
}

// Plan lays flags over the scenario and its steps. The zero Scenario is one step, made of the flags.
func (s *Scenario) Plan(flags Values) (*Plan, error) {
	base := defaults()
	whole, _, _, err := merge(s.values, flags).ends(base)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Name: s.Name, Namespace: whole.namespace, Lanes: whole.lanes, Watch: whole.Watch, Control: time.Duration(whole.control)}
	steps := s.steps
	if len(steps) == 0 {
		steps = []textfile.Located[Values]{{}}
	}
	for _, step := range steps {
		if err := plan.addSteps(merge(s.values, step.Value, flags), base); err != nil {
			var located *textfile.Error
			if s.file != "" && !errors.As(err, &located) {
				err = &textfile.Error{File: s.file, Line: step.Line, Err: err}
			}
			return nil, err
		}
	}
	if plan.Patience == 0 {
		return nil, errors.New("patience must be above 0s")
	}
	if whole.control < 0 {
		plan.Control = plan.defaultControl(s.file != "")
	}
	return plan, nil
}

func (p *Plan) defaultControl(scenario bool) time.Duration {
	switch first := time.Duration(p.Steps[0].For); {
	case scenario:
		return min(first, 10*time.Second)
	case len(p.Probes) > 0:
		return min(first, 2*time.Second)
	}
	return 0
}

func (p *Plan) addSteps(values Values, base spec) error {
	first, last, ramps, err := values.ends(base)
	if err != nil {
		return err
	}
	count, before := 1, len(p.Steps)
	if ramps {
		count = first.stages
	}
	for stage := range count {
		fault := interpolate(first, last, float64(stage)/float64(max(1, count-1))).fault()
		err := Validate(&fault)
		switch {
		case errors.Is(err, errNoImpairment) && (stage < count-1 || len(p.Steps) > before):
			continue // a ramp may start or end at nothing
		case err != nil:
			return err
		case len(p.Steps) == maxSteps:
			return fmt.Errorf("a scenario takes at most %d steps", maxSteps)
		case len(p.Steps) > 0 && p.Steps[0].Direction != fault.Direction:
			return errors.New("the steps differ in their default direction; give one for the whole scenario")
		}
		p.Steps = append(p.Steps, fault)
	}
	return nil
}
