package model

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/med/med/internal/packet/flow"
)

func (e *switchEdit) groupMod(m *flow.GroupMod) error {
	if m.Command == flow.Delete {
		e.deleteGroup(m.ID)
		return nil
	}
	old, group := e.Groups[m.ID], m.Group
	var err error
	switch {
	case m.Command == flow.Add && old != nil:
		err = e.refuse(fmt.Errorf("group %d exists already", m.ID))
	case m.Command == flow.Modify && old == nil && !e.Config.GroupsUnknown:
		err = e.refuse(fmt.Errorf("group %d does not exist", m.ID))
	case m.Command != flow.InsertBucket && m.Command != flow.RemoveBucket:
	case old == nil:
		err = fmt.Errorf("group %d does not exist", m.ID)
	case m.Command == flow.InsertBucket:
		group = old.Group
		group.Buckets, err = insertBuckets(old.Buckets, m.BucketID, m.Buckets)
	default:
		group = old.Group
		group.Buckets, err = removeBucket(old.Buckets, m.BucketID)
	}
	if err == nil && m.Command != flow.RemoveBucket && m.Command != flow.InsertBucket &&
		group.Type == flow.GroupTypeIndirect && len(group.Buckets) != 1 {
		err = e.refuse(errors.New("an indirect group has exactly one bucket"))
	}
	if err == nil {
		swap(&e.edit, old, &Group{group, e.origin})
	}
	return err
}

// deleteGroup deletes one group or all, and the rules that use them.
func (e *switchEdit) deleteGroup(id uint32) {
	if id != flow.GroupAll && e.Groups[id] == nil && !e.Config.GroupsUnknown {
		return
	}
	e.deleteRulesWith(func(action flow.Action) bool {
		a, ok := action.(flow.ToGroup)
		return ok && (id == flow.GroupAll || a.ID == id)
	})
	if id != flow.GroupAll {
		swap(&e.edit, e.Groups[id], nil)
		return
	}
	removeAll(&e.edit, e.Groups)
	e.configure(func(c *SwitchConfig) { c.GroupsUnknown = false })
}

func (e *switchEdit) deleteRulesWith(test func(flow.Action) bool) {
	var doomed []*Rule
	for r := range e.All() {
		if r.has(test) {
			doomed = append(doomed, r)
		}
	}
	for _, r := range doomed {
		swap(&e.edit, r, nil)
	}
}

func removeAll[T any](e *edit, objects map[uint32]*T) {
	for _, id := range slices.Sorted(maps.Keys(objects)) {
		swap(e, objects[id], nil)
	}
}

func bucketIndex(buckets []flow.Bucket, id uint32) int {
	return slices.IndexFunc(buckets, func(b flow.Bucket) bool { return b.ID == id })
}

// insertBuckets puts more at either end of buckets, or after the bucket that has the id.
func insertBuckets(buckets []flow.Bucket, id uint32, more []flow.Bucket) ([]flow.Bucket, error) {
	for _, b := range more {
		if bucketIndex(buckets, b.ID) >= 0 {
			return nil, fmt.Errorf("bucket %d exists already", b.ID)
		}
	}
	at := bucketIndex(buckets, id) + 1
	switch {
	case id == flow.BucketFirst:
		at = 0
	case id == flow.BucketLast:
		at = len(buckets)
	case at == 0:
		return nil, fmt.Errorf("bucket %d does not exist", id)
	}
	return slices.Concat(buckets[:at], more, buckets[at:]), nil
}

func removeBucket(buckets []flow.Bucket, id uint32) ([]flow.Bucket, error) {
	at := bucketIndex(buckets, id)
	switch {
	case id == flow.BucketAll, id >= flow.BucketFirst && len(buckets) == 0:
		return nil, nil
	case id == flow.BucketFirst:
		at = 0
	case id == flow.BucketLast:
		at = len(buckets) - 1
	case at < 0:
		return nil, fmt.Errorf("bucket %d does not exist", id)
	}
	return slices.Concat(buckets[:at], buckets[at+1:]), nil
}

func (e *switchEdit) meterMod(m *flow.MeterMod) error {
	old := e.Meters[m.ID]
	var err error
	switch {
	case m.Command == flow.Delete:
		e.deleteMeter(m.ID)
		return nil
	case m.Command == flow.Add && old != nil:
		err = fmt.Errorf("meter %d exists already", m.ID)
	case m.Command == flow.Modify && old == nil && !e.Config.MetersUnknown:
		err = fmt.Errorf("meter %d does not exist", m.ID)
	}
	swap(&e.edit, old, new(m.Meter))
	return e.refuse(err)
}

// deleteMeter deletes one meter or all, and the rules that use them.
func (e *switchEdit) deleteMeter(id uint32) {
	e.deleteRulesWith(func(action flow.Action) bool {
		a, ok := action.(flow.ToMeter)
		return ok && (id == flow.MeterAll || a.ID == id)
	})
	if id != flow.MeterAll {
		swap(&e.edit, e.Meters[id], nil)
		return
	}
	removeAll(&e.edit, e.Meters)
	e.configure(func(c *SwitchConfig) { c.MetersUnknown = false })
}
