package playback

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

func (p *Player) switchDump(n *model.Node, e *store.Event) error {
	text, rules, err := parsedSwitch(e)
	if err != nil {
		return err
	}
	p.step.Cause, p.step.Snapshot = Dumped, true
	if text.Gone {
		p.changed(n.Load(&model.SwitchDump{Rules: []model.HeldRule{}, Groups: []flow.Group{}, Meters: []flow.Meter{}, Ports: []flow.Port{}}, p.step.Origin))
		p.setStatus(n, func(s *model.Status) { *s = model.Status{Absent: true} })
		*p.Nodes[n.Index] = nodeMemory{}
		return nil
	}
	d, err := parseDump(&text)
	if err != nil {
		return fmt.Errorf("event %d, the dump of %s: %w", e.ID, e.Node, err)
	}
	if rules != nil {
		d.Rules = rules
	}
	p.changed(n.Configure(func(c *model.SwitchConfig) {
		c.FailMode = cmp.Or(text.FailMode, c.FailMode)
		if text.Addresses != nil {
			c.Addresses = text.Addresses
		}
		if text.TLVs != nil {
			c.TLVs = text.TLVs
		}
		if d.Rules != nil || text.TableNames != nil || text.PortNames != nil {
			c.TableNames, c.PortNames = text.TableNames, text.PortNames
		}
	}))
	p.load(n, d)
	p.qualify(n, &text)
	p.configure(n, &text)
	if text.Carried != nil {
		p.carryOn(n, d, text.Carried)
	}
	return nil
}

func parseDump(text *payload.SwitchDump) (*model.SwitchDump, error) {
	d := &model.SwitchDump{Ports: text.Ports, Interfaces: text.Interfaces}
	var errs [3]error
	d.Rules, errs[0] = parseLines(text.Flows, func(line string) (model.HeldRule, error) {
		rule, err := ofctl.ParseRule(line, nil)
		return model.HeldRule{Rule: rule, Age: -1}, err
	})
	d.Groups, errs[1] = parseLines(text.Groups, func(line string) (flow.Group, error) { return ofctl.ParseGroup(line, nil) })
	d.Meters, errs[2] = parseLines(text.Meters, ofctl.ParseMeter)
	return d, errors.Join(errs[:]...)
}

// parseLines returns nil for nil.
func parseLines[T any](lines []string, parse func(string) (T, error)) ([]T, error) {
	if lines == nil {
		return nil, nil
	}
	items := make([]T, len(lines))
	for i, line := range lines {
		var err error
		if items[i], err = parse(line); err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
	}
	return items, nil
}

func (p *Player) routerDump(n *model.Node, e *store.Event) error {
	d, err := Payload[routing.Dump](e)
	if err != nil {
		return err
	}
	p.comparing(n, d.Routes != nil && d.Partial == "")
	p.step.Snapshot = true
	p.changed(n.LoadRouting(&d, p.step.Origin))
	if d.Partial != "" {
		p.setStatus(n, func(s *model.Status) { s.Unknown = d.Partial })
	}
	return nil
}

func (p *Player) routerUpdate(n *model.Node, e *store.Event) error {
	updates, err := Payload[[]routing.Update](e)
	if err != nil {
		return err
	}
	p.step.Cause, p.step.Routing = Reported, updates
	for _, u := range updates {
		p.changed(n.AcceptRouting(u, p.step.Origin))
	}
	return nil
}

type runningFault struct {
	Fault network.Fault
	Since time.Time // of its last event
}

func (p *Player) fault(_ *model.Node, e *store.Event) error {
	f, err := Payload[network.Fault](e)
	p.step.Cause = Faulted
	if f.Node = cmp.Or(e.Node, f.Node); f.State == network.FaultEnded {
		delete(p.Running, f.ID)
	} else {
		put(&p.Running, f.ID, runningFault{f, e.Time})
	}
	return err
}

// Faults returns the faults that are in force, each with the time that it may still last.
func (p *Player) Faults() []network.Fault {
	var faults []network.Fault
	for _, id := range slices.Sorted(maps.Keys(p.Running)) {
		f := p.Running[id].Fault
		if f.For > 0 {
			if f.For -= network.Duration(p.at.Time.Sub(p.Running[id].Since)); f.For <= 0 {
				continue
			}
		}
		faults = append(faults, f)
	}
	return faults
}
