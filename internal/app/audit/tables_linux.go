package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/lab/labctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/sys/rundir"
)

// A lesson is updates for one switch, in one version.
type lesson struct {
	version openflow.Version
	updates []any
}

// retold returns a state in which each switch holds what a real one does after the same messages. No
// packet is involved, so the switches need neither ports nor privileges.
func retold(ctx context.Context, state *playback.State) (_ *playback.State, err error) {
	lessons, err := lessonsUpTo(ctx, state)
	if err != nil {
		return nil, err
	}
	entry, err := rundir.Register(labctl.Kind, "tables")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, entry.Close()) }()
	instance, err := ovs.Start(ctx, ovs.Options{Dir: entry.Dir})
	if err != nil {
		return nil, err
	}
	defer instance.Close()
	if _, err := instance.Appctl(ctx, "time/stop"); err != nil { // the recording says what expires
		return nil, err
	}
	net := state.Network().Clone()
	for _, node := range net.Nodes {
		if node.Switch == nil || node.Status.Absent || node.WhyIncomplete() != "" {
			continue
		}
		dump, err := teach(ctx, instance, lessons[node.Index])
		if err != nil {
			return nil, fmt.Errorf("the lab's %s: %w", node.Name, err)
		}
		dump.Groups, dump.Meters = append([]flow.Group{}, dump.Groups...), append([]flow.Meter{}, dump.Meters...)
		node.Load(dump, model.Origin{Time: state.Moment().Time})
	}
	return stateLike(state, net), nil
}

// teach sends a new bridge its lessons, and returns what it then holds.
func teach(ctx context.Context, instance *ovs.Instance, lessons []lesson) (*model.SwitchDump, error) {
	const bridge = "pupil"
	if _, err := instance.Vsctl(ctx, "--if-exists", "del-br", bridge); err != nil {
		return nil, err
	}
	if err := instance.AddBridge(ctx, bridge); err != nil {
		return nil, err
	}
	for _, l := range lessons {
		channel, err := instance.OpenChannel(ctx, bridge, l.version, nil)
		if err != nil {
			return nil, err
		}
		_, _, err = channel.Exchange(ctx, l.updates) // what it refuses shows in what it holds
		if channel.Close(); err != nil {
			return nil, err
		}
	}
	_, dump, err := readBridge(ctx, &instance.Client, bridge)
	return dump, err
}

// lessonsUpTo returns, by the nodes' indexes, all that they were told. It adds what they did unasked, and
// what they held when first seen, but not what later dumps corrected.
func lessonsUpTo(ctx context.Context, state *playback.State) (map[int][]lesson, error) {
	lessons := map[int][]lesson{}
	add := func(node *model.Node, version openflow.Version, update flow.Update) {
		list := lessons[node.Index]
		if len(list) == 0 || list[len(list)-1].version != version {
			list = append(list, lesson{version: version})
		}
		last := &list[len(list)-1]
		last.updates, lessons[node.Index] = append(last.updates, update), list
	}
	for step, err := range state.Recording().Begin().Steps(ctx, state.Moment()) {
		if err != nil {
			return nil, err
		}
		for _, told := range step.Updates {
			add(step.Node, step.Message.Version, told.Update)
		}
		if step.Cause == playback.Told {
			continue
		}
		for _, change := range step.Changes {
			if old, _ := change.Old.(*model.Rule); slices.Contains(step.Compared, change.Node) && (old == nil || old.Uncertain == "") {
				continue
			}
			for _, update := range updatesFor(change) {
				add(change.Node, openflow.V15, update)
			}
		}
	}
	return lessons, nil
}

func updatesFor(change model.Change) []flow.Update {
	flowMod := func(command flow.Command, r *model.Rule) []flow.Update {
		return []flow.Update{&flow.FlowMod{Command: command, Rule: r.Rule, OutPort: flow.PortAny, OutGroup: flow.GroupAny, BufferID: flow.NoBuffer}}
	}
	switch now := change.New.(type) {
	case *model.Rule:
		return flowMod(flow.Add, now)
	case *model.Group:
		return []flow.Update{&flow.GroupMod{Command: flow.AddOrModify, Group: now.Group, BucketID: flow.BucketAll}}
	case *flow.Meter:
		return []flow.Update{&flow.MeterMod{Command: flow.Add, Meter: *now}, &flow.MeterMod{Command: flow.Modify, Meter: *now}}
	case *model.SwitchConfig:
		return []flow.Update{&flow.TLVMod{Command: flow.Add, Mappings: now.TLVs}}
	}
	switch old := change.Old.(type) {
	case *model.Rule:
		return flowMod(flow.DeleteStrict, old)
	case *model.Group:
		return []flow.Update{&flow.GroupMod{Command: flow.Delete, Group: flow.Group{ID: old.ID}, BucketID: flow.BucketAll}}
	case *flow.Meter:
		return []flow.Update{&flow.MeterMod{Command: flow.Delete, Meter: flow.Meter{ID: old.ID}}}
	}
	return nil
}
