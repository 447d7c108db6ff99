package ovs

import (
	"fmt"
	"slices"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
)

func (r *Pipeline) group(t *step.Thread, id uint32, at frame) {
	sw := r.At.Node.Switch
	group := sw.Groups[id]
	r.Reads.Groups = true
	switch {
	case group == nil && sw.Config.GroupsUnknown:
		r.GiveUp(t, step.End{Why: step.NotDumped, Name: fmt.Sprintf("group %d is not in the dump; add the output of ovs-ofctl dump-groups", id)})
		return
	case group == nil:
		r.MarkSent(t)
		r.Finish(t, step.End{Why: step.MissingGroup, Number: id})
		t.Skips = step.SkipList
		r.Keep(t)
		return
	case r.exhausted(t, at):
		return
	}
	at.depth++
	buckets := r.usable(&group.Group)
	run := func(t *step.Thread, i int) { r.onCopy(t, facts.InSetOrder(buckets[i].Actions), at, asBucket) }
	switch {
	case len(buckets) == 0:
		t.End = step.End{Why: step.NoBucket, Name: fmt.Sprint("group ", id)}
		r.Keep(t)
	case len(buckets[0].Actions) > 0 && !slices.ContainsFunc(group.Buckets, sends):
		r.Remark(t, "%s", ofctl.FormatGroup(&group.Group))
		t.End = step.End{Why: step.NoOutput, Number: id}
		r.Keep(t)
	case group.Type == flow.GroupTypeSelect:
		r.Assume(r.At.Node, step.HashUnknown, "")
		r.Choose(t, len(buckets), func(i int) string { return fmt.Sprintf("bucket %d of group %d", buckets[i].ID, id) }, run)
	default:
		base := len(r.Threads)
		r.Keep(t)
		for i := range buckets {
			r.Each(base, func(t *step.Thread) { run(t, i) })
		}
	}
}

// sends reports whether a bucket may send a packet somewhere, or has some other effect than to rewrite it.
func sends(bucket flow.Bucket) bool {
	return slices.ContainsFunc(bucket.Actions, func(action flow.Action) bool {
		switch action.(type) {
		case flow.SetField, flow.Move, flow.DecTTL, flow.SetTransportPort, flow.SetVLANVID, flow.SetVLANPCP, flow.PushVLAN, flow.PopVLAN, flow.PushMPLS, flow.PopMPLS:
			return false
		}
		return true
	})
}

// usable returns the buckets that a group runs, or that a select group chooses among.
func (r *Pipeline) usable(group *flow.Group) []flow.Bucket {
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
func (r *Pipeline) bucketLive(group *flow.Group, b flow.Bucket, watching []uint32) bool {
	r.Reads.Ports = append(r.Reads.Ports, b.WatchPort)
	switch config := r.At.Node.Switch.Config; {
	case group.Type == flow.GroupTypeSelect && b.Weight == 0:
		return false
	case b.WatchPort == flow.PortAny && b.WatchGroup == flow.GroupAny,
		b.WatchPort == flow.PortController && (config.Bridge.Connected || !config.Described),
		!facts.IsReserved(b.WatchPort) && facts.PortEnabled(r.At.Node, b.WatchPort):
		return true
	}
	watched := r.At.Node.Switch.Groups[b.WatchGroup]
	return watched != nil && !slices.Contains(watching, b.WatchGroup) && slices.ContainsFunc(watched.Buckets, func(inner flow.Bucket) bool {
		return r.bucketLive(&watched.Group, inner, append(watching, b.WatchGroup))
	})
}

func (r *Pipeline) bundle(t *step.Thread, a flow.Bundle, at frame) {
	r.Reads.Ports = append(r.Reads.Ports, a.Members...)
	live := slices.DeleteFunc(slices.Clone(a.Members), func(port uint32) bool {
		return port == flow.PortController || !facts.IsReserved(port) && !facts.PortEnabled(r.At.Node, port)
	})
	switch {
	case len(live) == 0:
		live, t.End = []uint32{flow.PortAny}, step.End{Why: step.NoBucket, Name: "the bundle"}
	case a.Algorithm == flow.BundleActiveBackup:
		live = live[:1]
	}
	r.Choose(t, len(live), func(i int) string { return "bundle member " + flow.PortID(live[i]) }, func(t *step.Thread, i int) {
		if a.Dst.Field == flow.NoField {
			r.output(t, live[i], at)
		} else {
			r.rewriter.store(t, a.Dst, symbolic.BitString{Value: flow.Uint(uint64(uint16(live[i])))}, symbolic.AllBits)
		}
	})
}
