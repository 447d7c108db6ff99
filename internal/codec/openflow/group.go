package openflow

import (
	"bytes"

	"github.com/med/med/internal/packet/flow"
)

// commands gives the meaning of a message's command numbers.
type commands map[uint16]flow.Command

var (
	// plainCommands serve meters and monitors.
	plainCommands = commands{0: flow.Add, 1: flow.Modify, 2: flow.Delete}
	groupCommands = commands{0: flow.Add, 1: flow.Modify, 2: flow.Delete, 3: flow.InsertBucket, 5: flow.RemoveBucket, 0x8000: flow.AddOrModify}
	tlvCommands   = commands{0: flow.Add, 1: flow.Delete, 2: flow.Clear}
)

func (d *decoder) command(known commands, number uint16) flow.Command {
	command, ok := known[number]
	if !ok {
		d.fail("the command %d is unknown", number)
	}
	return command
}

func (e *encoder) command(known commands, command flow.Command) uint16 {
	for number, c := range known {
		if c == command {
			return number
		}
	}
	e.cannot("command %d in this message", command)
	return 0
}

// The properties of a bucket.
const (
	bucketWeight = iota
	bucketWatchPort
	bucketWatchGroup
)

// Netronome's group property chooses how a select group hashes.
const (
	propertyExperimenter = 0xffff
	netronome            = 0x0000154d
	netronomeMistyped    = 0x00001540 // what Open vSwitch 2.4 sent
	selectionMethod      = 1
)

// groupsHaveProperties reports whether groups have the layout of OpenFlow 1.5, which is also the one
// that Nicira brought to 1.0.
func groupsHaveProperties(v Version) bool { return v == V10 || v == V15 }

func (d *decoder) groupMod(extended bool) *flow.GroupMod {
	mod := &flow.GroupMod{Command: d.command(groupCommands, d.u16()), BucketID: flow.BucketAll}
	mod.Type, mod.ID = flow.GroupType(d.take(2)[0]), d.u32()
	if extended || d.version == V15 {
		length, bucket := int(d.u32()>>16), d.u32()
		if mod.Command == flow.InsertBucket || mod.Command == flow.RemoveBucket {
			mod.BucketID = bucket
		}
		d.group15(&mod.Group, length)
	} else {
		d.buckets11(&mod.Group)
	}
	return mod
}

func (e *encoder) groupMod(mod *flow.GroupMod) {
	e.begin(TypeGroupMod)
	e.u16(e.command(groupCommands, mod.Command))
	bucket := uint32(flow.BucketAll)
	if mod.Command == flow.InsertBucket || mod.Command == flow.RemoveBucket {
		if bucket = mod.BucketID; !groupsHaveProperties(e.version) {
			e.cannot("a change to single buckets")
		}
	}
	e.group(&mod.Group, bucket)
}

func (d *decoder) groupDescs() (groups []flow.Group) {
	for d.more() {
		outer := d.enterSized("group")
		g := flow.Group{Type: flow.GroupType(d.take(2)[0]), ID: d.u32()}
		if groupsHaveProperties(d.version) {
			d.group15(&g, int(d.u64()>>48))
		} else {
			d.buckets11(&g)
		}
		d.leave(outer)
		groups = append(groups, g)
	}
	return groups
}

func (e *encoder) groupDescs(groups []flow.Group) {
	for i := range groups {
		start := e.reserve()
		e.group(&groups[i], 0)
		e.setLength(start, start)
	}
}

func (d *decoder) buckets11(g *flow.Group) {
	for d.more() {
		outer := d.enterSized("bucket")
		b := flow.Bucket{ID: uint32(len(g.Buckets)), Weight: d.u16(), WatchPort: d.u32(), WatchGroup: d.u32()}
		d.skip(4)
		b.Actions = d.actions(nil)
		d.leave(outer)
		g.Buckets = append(g.Buckets, b)
	}
}

func (d *decoder) group15(g *flow.Group, bucketBytes int) {
	outer := d.enter("list of buckets", bucketBytes)
	for d.more() {
		g.Buckets = append(g.Buckets, d.bucket15(g.Type))
	}
	d.leave(outer)
	d.properties(func(kind uint16) {
		if kind != propertyExperimenter {
			return
		}
		if vendor := d.u32(); (vendor == netronome || vendor == netronomeMistyped) && d.u32() == selectionMethod {
			d.selection(g)
		}
	})
}

// selection leaves out the fields that the table lacks: every bucket is a choice either way.
func (d *decoder) selection(g *flow.Group) {
	d.skip(4)
	g.SelectionMethod, g.SelectionParam = d.text(16), d.u64()
	for d.more() {
		if e := d.entry(); e.Field != flow.NoField {
			g.SelectionFields = append(g.SelectionFields, flow.FieldMask{Field: e.Field, Mask: e.value})
		}
	}
}

func defaultWeight(t flow.GroupType) uint16 { return bit[uint16](t == flow.GroupTypeSelect, 1) }

func (d *decoder) bucket15(t flow.GroupType) flow.Bucket {
	outer := d.enterSized("bucket")
	length := d.length()
	b := flow.Bucket{ID: d.u32(), Weight: defaultWeight(t), WatchPort: flow.PortAny, WatchGroup: flow.GroupAny}
	b.Actions = d.actionList(length)
	d.properties(func(kind uint16) {
		switch kind {
		case bucketWeight:
			b.Weight = d.u16()
		case bucketWatchPort:
			b.WatchPort = d.u32()
		case bucketWatchGroup:
			b.WatchGroup = d.u32()
		}
	})
	d.leave(outer)
	return b
}

// actionList reads n bytes of actions.
func (d *decoder) actionList(n int) []flow.Action {
	outer := d.enter("list of actions", n)
	list := d.actions(nil)
	d.leave(outer)
	return list
}

// group writes what a group mod and a description share. A description has padding for bucketID.
func (e *encoder) group(g *flow.Group, bucketID uint32) {
	e.u8(uint8(g.Type), 0)
	e.u32(g.ID)
	if !groupsHaveProperties(e.version) {
		if g.SelectionMethod != "" {
			e.cannot("a group's selection method")
		}
		for _, b := range g.Buckets {
			e.bucket11(b)
		}
		return
	}
	lengthAt := e.reserve()
	e.zero(2)
	e.u32(bucketID)
	start := len(e.b)
	for _, b := range g.Buckets {
		e.bucket15(b, g.Type)
	}
	e.setLength(lengthAt, start)
	e.selection(g)
}

func (e *encoder) bucket11(b flow.Bucket) {
	start := e.reserve()
	e.u16(b.Weight)
	e.u32(b.WatchPort, b.WatchGroup, 0)
	e.actions(b.Actions)
	e.setLength(start, start)
}

func (e *encoder) bucket15(b flow.Bucket, t flow.GroupType) {
	start, lengthAt := e.reserve(), e.reserve()
	e.u32(b.ID)
	e.actions(b.Actions)
	e.setLength(lengthAt, start+8)
	if t == flow.GroupTypeSelect || b.Weight != 0 {
		e.property(bucketWeight, []byte{byte(b.Weight >> 8), byte(b.Weight), 0, 0})
	}
	if b.WatchPort != flow.PortAny {
		e.numberProperty(bucketWatchPort, uint64(b.WatchPort), 4)
	}
	if b.WatchGroup != flow.GroupAny {
		e.numberProperty(bucketWatchGroup, uint64(b.WatchGroup), 4)
	}
	e.setLength(start, start)
}

func (e *encoder) selection(g *flow.Group) {
	if g.SelectionMethod == "" && g.SelectionParam == 0 && len(g.SelectionFields) == 0 {
		return
	}
	start := e.open(propertyExperimenter)
	e.u32(netronome, selectionMethod, 0)
	e.text(g.SelectionMethod, 16)
	e.u64(g.SelectionParam)
	for _, f := range g.SelectionFields {
		e.entry(f.Field, f.Mask, whole, false)
	}
	e.closeProperty(start)
}

// The types of meter band.
const (
	bandDrop   = 1
	bandRemark = 2
)

func (d *decoder) meterMod() *flow.MeterMod {
	return &flow.MeterMod{Command: d.command(plainCommands, d.u16()), Meter: d.meter()}
}

func (e *encoder) meterMod(mod *flow.MeterMod) {
	e.begin(TypeMeterMod)
	e.u16(e.command(plainCommands, mod.Command))
	e.meter(mod.Meter)
}

func (d *decoder) meterConfigs() (meters []flow.Meter) {
	for d.more() {
		outer := d.enterSized("meter")
		meters = append(meters, d.meter())
		d.leave(outer)
	}
	return meters
}

func (e *encoder) meterConfigs(meters []flow.Meter) {
	for _, m := range meters {
		start := e.reserve()
		e.meter(m)
		e.setLength(start, start)
	}
}

func (d *decoder) meter() flow.Meter {
	m := flow.Meter{Flags: d.u16(), ID: d.u32()}
	for d.more() {
		start := d.pos
		kind, outer := d.enterTyped("band")
		band := flow.Band{Type: kind, Rate: d.u32(), Burst: d.u32()}
		if kind == bandRemark {
			band.Precedence = d.u8()
		} else if kind != bandDrop {
			band.Wire = bytes.Clone(d.msg[start:d.end])
		}
		d.leave(outer)
		m.Bands = append(m.Bands, band)
	}
	return m
}

func (e *encoder) meter(m flow.Meter) {
	e.u16(m.Flags)
	e.u32(m.ID)
	for _, band := range m.Bands {
		if band.Wire != nil {
			e.bytes(band.Wire)
			continue
		}
		start := e.open(band.Type)
		e.u32(band.Rate, band.Burst)
		e.u8(band.Precedence)
		e.closePadded(start)
	}
}
