package forward

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/packet/flow"
)

func (r *run) group(t *thread, id uint32, at frame) {
	sw := r.at.node.Switch
	group := sw.Groups[id]
	switch {
	case group == nil && sw.Config.GroupsUnknown:
		r.giveUp(t, End{Why: NotDumped, Name: fmt.Sprintf("group %d is not in the dump; add the output of ovs-ofctl dump-groups", id)})
		return
	case group == nil:
		r.markSent(t)
		r.finish(t, End{Why: MissingGroup, Number: id})
		t.skips = skipList
		r.keep(t)
		return
	case r.exhausted(t, at):
		return
	}
	at.depth++
	buckets := r.usable(&group.Group)
	run := func(t *thread, i int) { r.onCopy(t, inSetOrder(buckets[i].Actions), at, asBucket) }
	switch {
	case len(buckets) == 0:
		t.end = End{Why: NoBucket, Name: fmt.Sprint("group ", id)}
		r.keep(t)
	case group.Type == flow.GroupTypeSelect:
		r.assume(r.at.node, HashUnknown, "")
		r.choose(t, len(buckets), func(i int) string { return fmt.Sprintf("bucket %d of group %d", buckets[i].ID, id) }, run)
	default:
		base := len(r.threads)
		r.keep(t)
		for i := range buckets {
			r.each(base, func(t *thread) { run(t, i) })
		}
	}
}

// usable returns the buckets that a group runs, or that a select group chooses among.
func (r *run) usable(group *flow.Group) []flow.Bucket {
	if group.Type == flow.GroupTypeAll || group.Type == flow.GroupTypeIndirect {
		return group.Buckets
	}
	live := slices.DeleteFunc(slices.Clone(group.Buckets), func(b flow.Bucket) bool { return !r.bucketLive(group, b, nil) })
	if group.Type == flow.GroupTypeFailover {
		return live[:min(1, len(live))]
	}
	return live
}

// bucketLive reports whether a bucket can be chosen. watching lists the groups on the way to it.
func (r *run) bucketLive(group *flow.Group, b flow.Bucket, watching []uint32) bool {
	switch {
	case group.Type == flow.GroupTypeSelect && b.Weight == 0:
		return false
	case b.WatchPort == flow.PortAny && b.WatchGroup == flow.GroupAny, b.WatchPort == flow.PortController,
		b.WatchPort != flow.PortAny && portLive(r.at.node, b.WatchPort):
		return true
	}
	watched := r.at.node.Switch.Groups[b.WatchGroup]
	return watched != nil && !slices.Contains(watching, b.WatchGroup) && slices.ContainsFunc(watched.Buckets, func(inner flow.Bucket) bool {
		return r.bucketLive(&watched.Group, inner, append(watching, b.WatchGroup))
	})
}

func (r *run) bundle(t *thread, a flow.Bundle, at frame) {
	live := slices.DeleteFunc(slices.Clone(a.Members), func(port uint32) bool {
		return port == flow.PortController || !isReserved(port) && !portLive(r.at.node, port)
	})
	switch {
	case len(live) == 0:
		live, t.end = []uint32{flow.PortAny}, End{Why: NoBucket, Name: "the bundle"}
	case a.Algorithm == flow.BundleActiveBackup:
		live = live[:1]
	}
	r.choose(t, len(live), func(i int) string { return "bundle member " + flow.PortID(live[i]) }, func(t *thread, i int) {
		if a.Dst.Field == flow.NoField {
			r.output(t, live[i], at)
		} else {
			r.store(t, a.Dst, bitString{value: flow.Uint(uint64(uint16(live[i])))}, allBits)
		}
	})
}
