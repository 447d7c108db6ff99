package bridges

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A batch is updates, each with the model's object that it adds, or nil.
type batch struct {
	updates []any
	objects []any
}

func (b *batch) add(update flow.Update, object any) {
	b.updates, b.objects = append(b.updates, update), append(b.objects, object)
}

// load sends the difference between what the bridge was given and what its node holds. It adds before
// it deletes, so that packets meet no state emptier than both.
func (b *Bridge) load(ctx context.Context, planned *plan.Bridge) (changed bool, err error) {
	s := planned.Node.Switch
	var first, older, rules, last batch
	if !slices.Equal(b.tlvs, s.Config.TLVs) { // a mapping cannot change while a rule uses it
		first.add(model.Everything(), nil)
		first.add(&flow.TLVMod{Command: flow.Clear}, nil)
		first.add(&flow.TLVMod{Command: flow.Add, Mappings: s.Config.TLVs}, "the TLV map")
		b.tlvs, b.rules = s.Config.TLVs, map[*model.Rule]struct{}{}
		clear(b.refused)
	}
	b.diffMeters(s, &first, &last)
	b.diffGroups(s, &first, &last)
	b.diffRules(s, &older, &rules)
	for _, step := range []struct {
		batch
		versions []openflow.Version
	}{
		{first, []openflow.Version{openflow.V15}}, {older, []openflow.Version{openflow.V10, openflow.V15}}, {rules, b.versions[:]},
		{last, []openflow.Version{openflow.V15}}, {b.diffMisses(s), []openflow.Version{openflow.V12}},
	} {
		changed = changed || len(step.updates) > 0
		refused, err := b.send(ctx, step.updates, step.versions)
		if err != nil {
			return false, err
		}
		for i, reason := range refused {
			if object := step.objects[i]; object != nil {
				b.refused[object] = fmt.Sprintf("%s: %v", ofctl.FormatUpdate(step.updates[i].(flow.Update)), reason)
			}
		}
	}
	return changed, nil
}

func (b *Bridge) diffMeters(s *model.Switch, first, last *batch) {
	meters := b.withStandIns(s)
	for id, meter := range meters {
		if old := b.meters[id]; old == nil || b.refused[old] != "" && old != meter {
			first.add(&flow.MeterMod{Command: flow.Add, Meter: *meter}, meter)
		} else if old != meter {
			first.add(&flow.MeterMod{Command: flow.Modify, Meter: *meter}, meter)
		}
	}
	for id, old := range b.meters {
		if meters[id] == nil {
			last.add(&flow.MeterMod{Command: flow.Delete, Meter: flow.Meter{ID: id}}, nil)
		}
		if meters[id] != old {
			delete(b.refused, old)
		}
	}
	b.meters = meters
}

// withStandIns returns a switch's meters. If they were never dumped, each that a rule names is
// there too, and passes every packet.
func (b *Bridge) withStandIns(s *model.Switch) map[uint32]*flow.Meter {
	const packetsPerSecond, dropBand, unreached = 2, 1, 100_000_000
	meters := map[uint32]*flow.Meter{}
	maps.Copy(meters, s.Meters)
	held := b.standIns
	if b.standIns = map[uint32]*flow.Meter{}; !s.Config.MetersUnknown {
		return meters
	}
	for r := range s.All() {
		for _, action := range r.Actions {
			if to, ok := action.(flow.ToMeter); ok && meters[to.ID] == nil {
				meters[to.ID] = cmp.Or(held[to.ID], &flow.Meter{ID: to.ID, Flags: packetsPerSecond, Bands: []flow.Band{{Type: dropBand, Rate: unreached}}})
				b.standIns[to.ID] = meters[to.ID]
			}
		}
	}
	return meters
}

func (b *Bridge) diffGroups(s *model.Switch, first, last *batch) {
	for id, group := range s.Groups {
		if b.groups[id] != group {
			first.add(&flow.GroupMod{Command: flow.AddOrModify, Group: group.Group, BucketID: flow.BucketAll}, group)
		}
	}
	for id, old := range b.groups {
		if s.Groups[id] == nil {
			last.add(&flow.GroupMod{Command: flow.Delete, Group: flow.Group{ID: id}, BucketID: flow.BucketAll}, nil)
		}
		if s.Groups[id] != old {
			delete(b.refused, old)
		}
	}
	b.groups = maps.Clone(s.Groups)
}

// diffRules goes by identity, which is all it takes between the states of one player. Rules
// that only OpenFlow 1.0 can spell go to older.
func (b *Bridge) diffRules(s *model.Switch, older, out *batch) {
	var added []*model.Rule
	kept := 0
	for r := range s.All() {
		if _, ok := b.rules[r]; ok {
			kept++
		} else {
			added = append(added, r)
		}
	}
	var deletes batch
	if kept < len(b.rules) {
		for old := range b.rules {
			now := s.Find(&old.Rule)
			if now == old {
				continue
			}
			if now == nil {
				deletes.add(flowMod(flow.DeleteStrict, flow.Rule{Table: old.Table, Priority: old.Priority, Match: old.Match}), nil)
			} else if b.refused[old] == "" && model.SameRule(new(frozen(old)), new(frozen(now))) {
				b.rules[now] = struct{}{}
			}
			delete(b.rules, old)
			delete(b.refused, old)
		}
	}
	for _, r := range added {
		if _, same := b.rules[r]; same {
			continue
		}
		if b.rules[r] = struct{}{}; slices.ContainsFunc(r.Actions, onlyInOpenFlow10) {
			older.add(flowMod(flow.Add, frozen(r)), r)
		} else {
			out.add(flowMod(flow.Add, frozen(r)), r)
		}
	}
	out.updates, out.objects = append(out.updates, deletes.updates...), append(out.objects, deletes.objects...)
}

// onlyInOpenFlow10 reports whether a switch would show an action as another, had it come in a later version.
func onlyInOpenFlow10(action flow.Action) bool {
	switch a := action.(type) {
	case flow.SetVLANVID:
		return a.Push
	case flow.SetVLANPCP:
		return a.Push
	case flow.Enqueue:
		return true
	}
	return false
}

// frozen returns a rule that never expires, and is taken whatever it overlaps.
func frozen(r *model.Rule) flow.Rule {
	rule := r.Rule
	rule.IdleTimeout, rule.HardTimeout = 0, 0
	rule.Flags &^= flow.CheckOverlap
	return rule
}

func flowMod(command flow.Command, rule flow.Rule) *flow.FlowMod {
	return &flow.FlowMod{Command: command, Rule: rule, OutPort: flow.PortAny, OutGroup: flow.GroupAny, BufferID: flow.NoBuffer}
}

// diffMisses makes table-mods, which say how to miss only in OpenFlow 1.1 and 1.2.
func (b *Bridge) diffMisses(s *model.Switch) (out batch) {
	for table, miss := range s.Config.Miss[:flow.TableAll-1] {
		if miss == b.miss[table] {
			continue
		}
		if b.miss[table] = miss; miss == flow.MissDefault {
			miss = flow.MissController
		}
		out.add(&flow.TableMod{Table: uint8(table), Miss: miss}, nil)
	}
	return out
}

// send tries updates in each version, and what remains as text, which is the only form of actions
// that MED does not know. It returns by index why some were not taken.
func (b *Bridge) send(ctx context.Context, updates []any, versions []openflow.Version) (map[int]error, error) {
	reasons := map[int]error{}
	places := make([]int, len(updates))
	for i := range places {
		places[i] = i
	}
	for _, version := range versions {
		if len(places) == 0 {
			break
		}
		c, err := b.conn(ctx, version)
		if err != nil {
			return nil, err
		}
		bodies := make([]any, len(places))
		for i, place := range places {
			bodies[i] = updates[place]
		}
		_, refused, err := c.Exchange(ctx, bodies)
		if err != nil {
			return nil, err
		}
		var left []int
		for i, place := range places {
			if refused[i] == nil {
				delete(reasons, place)
			} else if left = append(left, place); reasons[place] == nil {
				reasons[place] = refused[i]
			}
		}
		places = left
	}
	runs := maxTextRuns
	b.sendText(ctx, updates, places, reasons, &runs)
	return reasons, ctx.Err()
}

// maxTextRuns bounds the search for the updates that spoil a bundle.
const maxTextRuns = 64

func (b *Bridge) sendText(ctx context.Context, updates []any, places []int, reasons map[int]error, runs *int) {
	if *runs--; len(places) == 0 || *runs < 0 {
		return
	}
	var text strings.Builder
	for _, place := range places {
		text.WriteString(strings.ReplaceAll(ofctl.FormatBundled(updates[place].(flow.Update)), "\n", " ") + "\n")
	}
	if _, err := b.set.OVS.Ofctl(ctx, text.String(), "-O", "OpenFlow15", "--no-names", "bundle", b.name, "-"); err == nil {
		for _, place := range places {
			delete(reasons, place)
		}
	} else if half := len(places) / 2; half > 0 {
		b.sendText(ctx, updates, places[:half], reasons, runs)
		b.sendText(ctx, updates, places[half:], reasons, runs)
	}
}

func (b *Bridge) omissions(n *model.Node) (list []string) {
	for _, reason := range b.refused {
		list = append(list, n.Name+": "+reason)
	}
	for id := range b.standIns {
		list = append(list, fmt.Sprintf("%s: meter %d was not dumped, so it limits nothing", n.Name, id))
	}
	slices.Sort(list)
	return list
}
