package bridges

import (
	"context"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/sys/ovs"
)

// Hand empties some bridges and gives each a new connection to a controller. A new row in the database
// connects at once, where a connection that was merely cut would wait for a second.
func (s *Set) Hand(ctx context.Context, target string, names []string) error {
	const allGroups, allMeters = 0xfffffffc, 0xffffffff
	var leave, join transaction
	set := func(t *transaction, name string, controller any) {
		t.operations = append(t.operations, ovs.Operation{"op": "update", "table": "Bridge", "where": []any{ovs.Is("name", name)}, "row": ovs.Row{"controller": controller}})
	}
	for _, name := range names {
		set(&leave, name, ovs.Set[string]())
		set(&join, name, join.insert("Controller", ovs.Row{"target": target, "max_backoff": 1000}))
	}
	if err := s.commit(ctx, &leave); err != nil {
		return err
	}
	for _, name := range names {
		_, err := s.bridges[name].ask(ctx, openflow.V15, model.Everything(),
			&flow.GroupMod{Command: flow.Delete, Group: flow.Group{ID: allGroups}, BucketID: flow.BucketAll},
			&flow.MeterMod{Command: flow.Delete, Meter: flow.Meter{ID: allMeters}})
		if err != nil {
			return err
		}
	}
	return s.commit(ctx, &join)
}
