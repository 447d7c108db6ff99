package races

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/med/med/internal/codec/changefile"
	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
)

// ChangeTo works out the change that gives the nodes of one state what those of the same names hold
// in another. What wanted leaves out, a node or one kind of dump, stays as it is.
func ChangeTo(from, wanted *playback.State) (*Change, error) {
	var d derivation
	for _, want := range verdict.Present(wanted.Network()) {
		if want.WhyUnknown() != "" {
			continue
		}
		have, err := from.Network().Node(want.Name)
		switch {
		case err != nil:
			return nil, err
		case have.WhyIncomplete() != "" || want.WhyIncomplete() != "":
			return nil, fmt.Errorf("no change can be worked out for %s: %s", have.Name, cmp.Or(have.WhyIncomplete(), want.WhyIncomplete()))
		case (have.Router == nil) != (want.Router == nil):
			return nil, fmt.Errorf("%s is a switch in one source, and a router in the other", have.Name)
		}
		d.have, d.want = have, want
		if err := d.node(); err != nil {
			return nil, err
		}
	}
	if d.want == nil {
		return nil, errors.New("it holds no node's flows or routes")
	}
	steps := slices.Concat(d.phases[:]...)
	for i := range steps {
		steps[i].Line = i + 1
	}
	c, err := newChange(from, textfile.File{Name: "the change"}, steps)
	if err == nil {
		c.derived = true
	}
	return c, err
}

// The phases of a change that is worked out. It makes before it breaks.
const (
	preparing = iota
	adding
	altering
	removing
	tidying
	phases
)

// A derivation gathers the steps from what a node has to what it is wanted to.
type derivation struct {
	have, want *model.Node
	phases     [phases][]changefile.Step
	// whole says that want leaves nothing out, so that what it lacks is to go.
	whole bool
}

func (d *derivation) node() error {
	if d.ports(); d.have.Router == nil {
		return d.bridge()
	}
	d.router()
	return nil
}

func (d *derivation) add(phase int, step changefile.Step) {
	step.Node = d.have.Name
	d.phases[phase] = append(d.phases[phase], step)
}

// compare calls differs for each key whose objects are not the same. One of the two may be nil.
func compare[K comparable, T any](have, want []*T, key func(*T) K, same func(a, b *T) bool, differs func(old, wanted *T)) {
	held := make(map[K]*T, len(have))
	for _, old := range have {
		held[key(old)] = old
	}
	for _, wanted := range want {
		k := key(wanted)
		if old := held[k]; old == nil || !same(old, wanted) {
			differs(old, wanted)
		}
		delete(held, k)
	}
	for _, old := range have {
		if held[key(old)] == old {
			differs(old, nil)
		}
	}
}

func byNumber[T any](objects map[uint32]*T) (sorted []*T) {
	for _, number := range slices.Sorted(maps.Keys(objects)) {
		sorted = append(sorted, objects[number])
	}
	return sorted
}

func (d *derivation) ports() {
	for _, wanted := range byNumber(d.want.Ports) {
		id := d.want.PortID(wanted.Number)
		number, _ := d.have.NamedPort(id)
		if old := d.have.Ports[number]; old != nil && old.Dead && !wanted.Dead {
			d.add(preparing, changefile.Step{Port: &changefile.PortState{Port: id, Up: true}})
		} else if old != nil && !old.Dead && wanted.Dead {
			d.add(tidying, changefile.Step{Port: &changefile.PortState{Port: id}})
		}
	}
}

func (d *derivation) bridge() error {
	have, want := d.have.Switch, d.want.Switch
	// Without a list of ports their numbers are made up, so the rules are read again by the names.
	numbers := map[uint32]uint32{}
	for made, name := range want.Config.PortNames {
		number, ok := d.have.NamedPort(name)
		if numbers[made] = number; !ok {
			return fmt.Errorf("%s has no port named %q", d.have.Name, name)
		}
	}
	if !maps.Equal(have.Config.TableNames, want.Config.TableNames) && len(want.Config.TableNames) > 0 {
		return fmt.Errorf("the tables of %s have other names than in the source; dump its flows with --no-names", d.have.Name)
	}
	if !want.Config.GroupsUnknown || d.whole {
		if err := d.groups(numbers); err != nil {
			return err
		}
	}
	compare(byNumber(have.Meters), byNumber(want.Meters), func(m *flow.Meter) uint32 { return m.ID },
		func(a, b *flow.Meter) bool { return reflect.DeepEqual(a, b) }, func(old, wanted *flow.Meter) {
			if wanted != nil {
				d.add(preparing, changefile.Step{Switch: &flow.MeterMod{Command: addOrModify(old == nil), Meter: *wanted}})
			} else if d.whole {
				d.add(tidying, changefile.Step{Switch: &flow.MeterMod{Command: flow.Delete, Meter: flow.Meter{ID: old.ID}}})
			}
		})
	return d.flows(numbers)
}

func addOrModify(absent bool) flow.Command {
	if absent {
		return flow.Add
	}
	return flow.Modify
}

func (d *derivation) groups(numbers map[uint32]uint32) error {
	want := byNumber(d.want.Switch.Groups)
	for i := 0; i < len(want) && len(numbers) > 0; i++ {
		group, err := ofctl.ParseGroup(renumber(ofctl.FormatGroup(&want[i].Group), numbers), nil)
		if want[i] = (&model.Group{Group: group}); err != nil {
			return err
		}
	}
	compare(byNumber(d.have.Switch.Groups), want, func(g *model.Group) uint32 { return g.ID },
		func(a, b *model.Group) bool { return ofctl.GroupKey(&a.Group) == ofctl.GroupKey(&b.Group) },
		func(old, wanted *model.Group) {
			switch {
			case wanted == nil:
				d.add(tidying, changefile.Step{Switch: &flow.GroupMod{Command: flow.Delete, Group: flow.Group{ID: old.ID}}})
			case old == nil:
				d.add(preparing, changefile.Step{Switch: &flow.GroupMod{Command: flow.Add, Group: wanted.Group}})
			default:
				d.add(altering, changefile.Step{Switch: &flow.GroupMod{Command: flow.Modify, Group: wanted.Group}})
			}
		})
	return nil
}

// renumber replaces the port numbers in the text of a rule or a group.
func renumber(text string, numbers map[uint32]uint32) string {
	return ofctl.ReplacePorts(text, func(old uint32) string { return flow.PortID(cmp.Or(numbers[old], old)) })
}

func (d *derivation) flows(numbers map[uint32]uint32) error {
	want := d.want.Switch.Rules()
	for i := 0; i < len(want) && len(numbers) > 0; i++ {
		rule, err := ofctl.ParseRule(renumber(ofctl.FormatRule(&want[i].Rule), numbers), nil)
		if want[i] = (&model.Rule{Rule: rule}); err != nil {
			return err
		}
	}
	key := func(r *model.Rule) string { return fmt.Sprint(r.Table, r.Priority, ofctl.MatchKey(r.Match)) }
	same := func(old, wanted *model.Rule) bool {
		rule := wanted.Rule
		rule.Match = old.Match
		return old.Uncertain == "" && model.SameRule(&old.Rule, &rule)
	}
	compare(d.have.Switch.Rules(), want, key, same, func(old, wanted *model.Rule) {
		mod, phase := &flow.FlowMod{OutPort: flow.PortAny, OutGroup: flow.GroupAny, BufferID: flow.NoBuffer}, adding
		switch {
		case wanted == nil:
			mod.Command, mod.Rule, phase = flow.DeleteStrict, old.Rule, removing
			mod.Actions, mod.Flags = nil, 0
		case old == nil:
			mod.Rule = wanted.Rule
		default:
			mod.Rule, phase = wanted.Rule, altering
			mod.Match = old.Match // in the spelling that replaces it
		}
		mod.Flags &^= flow.CheckOverlap
		d.add(phase, changefile.Step{Switch: mod})
	})
	return nil
}

func (d *derivation) route(phase int, update routing.Update) {
	d.add(phase, changefile.Step{Router: &update})
}

func (d *derivation) router() {
	have, want := d.have.Router, d.want.Router
	if d.have.Status.AddressesListed && d.want.Status.AddressesListed {
		compare(have.Addresses, want.Addresses, func(a *routing.Address) routing.Address { return *a },
			func(_, _ *routing.Address) bool { return true }, func(old, wanted *routing.Address) {
				if wanted != nil {
					d.route(preparing, routing.Update{Op: routing.Replace, Address: wanted})
				} else {
					d.route(tidying, routing.Update{Op: routing.Delete, Address: old})
				}
			})
	}
	if len(want.Nexthops) > 0 || d.whole {
		d.nexthops()
	}
	if want.Policy.Origin != (model.Origin{}) || d.whole { // the kernel's defaults, where no dump says otherwise
		for _, rule := range want.Policy.Rules {
			if !slices.Contains(have.Policy.Rules, rule) {
				d.route(altering, routing.Update{Op: routing.Append, Rule: &rule})
			}
		}
		for _, rule := range have.Policy.Rules {
			if !slices.Contains(want.Policy.Rules, rule) {
				d.route(removing, routing.Update{Op: routing.Delete, Rule: &rule})
			}
		}
	}
	d.routes()
}

func (d *derivation) nexthops() {
	want := byNumber(d.want.Router.Nexthops)
	slices.SortStableFunc(want, func(a, b *routing.Nexthop) int { return len(a.Group) - len(b.Group) }) // members first
	compare(byNumber(d.have.Router.Nexthops), want, func(n *routing.Nexthop) uint32 { return n.ID },
		func(a, b *routing.Nexthop) bool { return iproute.FormatNexthop(*a) == iproute.FormatNexthop(*b) },
		func(old, wanted *routing.Nexthop) {
			if wanted != nil {
				d.route(preparing, routing.Update{Op: routing.Replace, Nexthop: wanted})
			} else {
				d.route(tidying, routing.Update{Op: routing.Delete, Nexthop: &routing.Nexthop{ID: old.ID}})
			}
		})
}

// routes compares the tables and families that wanted has routes in, since "ip route" prints just one
// of each. The kernel's own routes come and go with addresses.
func (d *derivation) routes() {
	type table struct {
		id   uint32
		ipv6 bool
	}
	type place struct {
		routing.RouteKey
		rank int
	}
	dumped, places := map[table]bool{{routing.TableMain, false}: true}, map[*model.Route]place{}
	list := func(router *model.Router, wanted bool) []*model.Route {
		ranks := map[routing.RouteKey]int{}
		return slices.DeleteFunc(router.Routes(), func(r *model.Route) bool {
			in := table{r.Table, r.Dst.Addr().Is6()}
			if r.Implied || r.Protocol == "kernel" || !wanted && !dumped[in] && !d.whole {
				return true
			}
			dumped[in], places[r] = true, place{r.Key(), ranks[r.Key()]}
			ranks[r.Key()]++
			return false
		})
	}
	want := list(d.want.Router, true)
	text := func(r *model.Route) string { return iproute.FormatUpdate(routing.Update{Route: &r.Route}) }
	compare(list(d.have.Router, false), want, func(r *model.Route) place { return places[r] },
		func(a, b *model.Route) bool { return text(a) == text(b) }, func(old, wanted *model.Route) {
			if wanted != nil && places[wanted].rank == 0 {
				d.route(map[bool]int{true: adding, false: altering}[old == nil], routing.Update{Op: routing.Replace, Route: &wanted.Route})
				return
			}
			if wanted != nil {
				d.route(altering, routing.Update{Op: routing.Append, Route: &wanted.Route})
			}
			if old != nil {
				d.route(removing, routing.Update{Op: routing.Delete, Route: &old.Route})
			}
		})
}
