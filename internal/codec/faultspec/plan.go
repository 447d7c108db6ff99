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

// A Plan is a control run with no fault, then steps one after another.
type Plan struct {
	Name  string
	Lanes string
	Watch
	Control time.Duration
	Steps   []Step
}

// A Step is the faults that are on together. They are valid, and last equally long. The Node of each is
// the name of its namespace, or of a lab's node, or empty for this process's own.
type Step []network.Fault

// For returns how long the step lasts.
func (s Step) For() time.Duration { return time.Duration(s[0].For) }

func defaults(lab Lab) spec {
	const seeds = 1_000_000 // few enough digits to type again
	return spec{
		Fault:   network.Fault{For: network.Duration(time.Minute), Share: 1, Seed: rand.Uint32N(seeds)},
		Watch:   Watch{Patience: network.Duration(2 * time.Second)},
		control: -1, stages: 5, lab: lab,
	}
}

// Choice returns the fault that flags describe, checked only as far as it takes to say which flows it hits.
func Choice(flags Values, lab Lab) (network.Fault, error) {
	first, _, ramps, err := flags.ends(defaults(lab))
	fault := first.fault()
	if faults, err := first.faults(); err == nil {
		fault = faults[0]
	}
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
func (s *Scenario) Plan(flags Values, lab Lab) (*Plan, error) {
	base := defaults(lab)
	whole, _, _, err := merge(s.values, flags).ends(base)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Name: s.Name, Lanes: whole.lanes, Watch: whole.Watch, Control: time.Duration(whole.control)}
	steps := s.steps
	if len(steps) == 0 {
		steps = []textfile.Located[writtenStep]{{Value: writtenStep{faults: s.faults}}}
	}
	for _, step := range steps {
		var faults []Values
		for _, fault := range step.Value.each(s.faults) {
			faults = append(faults, merge(s.values, step.Value.values, fault, flags))
		}
		if err := plan.addSteps(faults, base); err != nil {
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
	switch first := p.Steps[0].For(); {
	case scenario:
		return min(first, 10*time.Second)
	case len(p.Probes) > 0:
		return min(first, 2*time.Second)
	}
	return 0
}

// addSteps adds one step, or one for each stage if a fault has a ramp.
func (p *Plan) addSteps(faults []Values, base spec) error {
	var ends [][2]spec
	count := 1
	for _, values := range faults {
		first, last, ramps, err := values.ends(base)
		if err != nil {
			return err
		} else if ends = append(ends, [2]spec{first, last}); ramps {
			count = first.stages
		}
	}
	acts := make([]bool, len(ends))
	for stage := range count {
		var step Step
		for i, end := range ends {
			placed, err := interpolate(end[0], end[1], float64(stage)/float64(max(1, count-1))).faults()
			for j := 0; j < len(placed) && err == nil; j++ {
				err = Validate(&placed[j])
			}
			if err == nil {
				step, acts[i] = append(step, placed...), true
			} else if !errors.Is(err, errNoImpairment) || stage == count-1 && !acts[i] { // a ramp may start or end at nothing
				return err
			}
		}
		switch {
		case len(step) > maxAtOnce:
			return fmt.Errorf("a step takes at most %d faults", maxAtOnce)
		case len(p.Steps) == maxSteps:
			return fmt.Errorf("a scenario takes at most %d steps", maxSteps)
		case step != nil:
			p.Steps = append(p.Steps, step)
		}
	}
	return nil
}
