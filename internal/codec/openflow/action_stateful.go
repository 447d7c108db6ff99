package openflow

import (
	"net/netip"

	"github.com/med/med/internal/packet/flow"
)

// The flags of ct.
const (
	ctCommit = 1 << iota
	ctForce
)

// The flags of nat.
const (
	natSrc = 1 << iota
	natDst
	natPersistent
	natHash
	natRandom
)

// The parts that the range of a nat may have, in their order.
const (
	natMin4 = 1 << iota
	natMax4
	natMin6
	natMax6
	natMinPort
	natMaxPort
)

// The flags of learn.
const (
	learnSendRemoved = 1 << iota
	learnDeleteLearned
	learnResult
)

// The parts of the header of a learn's spec.
const (
	specBits      = 0x3ff
	specKindShift = 11
	specImmediate = 1 << 13
)

const unknownFlags = "unknown flags"

func (d *decoder) ct() flow.Action {
	flags, source, zone := d.u16(), d.u32(), d.u16()
	a := flow.CT{Commit: flags&ctCommit != 0, Force: flags&ctForce != 0, Table: d.take(4)[0], Alg: d.u16()}
	if flags&^(ctCommit|ctForce) != 0 {
		d.foreign = unknownFlags
	}
	if source == 0 {
		a.Zone = zone
	} else {
		offset, n := unpackRange(zone)
		a.ZoneSrc = d.sliceOf(unpackHeader(source), offset, n)
	}
	a.Actions = d.actions(nil)
	return a
}

func (e *encoder) ct(a flow.CT) int {
	start := e.openAction(opCT)
	e.u16(bit[uint16](a.Commit, ctCommit) | bit[uint16](a.Force, ctForce))
	if a.ZoneSrc == (flow.Slice{}) {
		e.u16(0, 0, a.Zone)
	} else {
		e.fieldName(a.ZoneSrc.Field, true)
		e.packedRange(a.ZoneSrc)
	}
	e.u8(a.Table, 0, 0, 0)
	e.u16(a.Alg)
	e.actions(a.Actions)
	return start
}

func (d *decoder) nat() flow.Action {
	d.skip(2)
	flags, present := d.u16(), d.u16()
	a := flow.NAT{
		Src: flags&natSrc != 0, Dst: flags&natDst != 0,
		Persistent: flags&natPersistent != 0, Hash: flags&natHash != 0, Random: flags&natRandom != 0,
	}
	if flags >= natRandom<<1 || present >= natMaxPort<<1 || present&(natMin4|natMax4) != 0 && present&(natMin6|natMax6) != 0 {
		d.foreign = unknownFlags
	}
	for i, addr := range []*netip.Addr{&a.AddrMin, &a.AddrMax} {
		if present&(natMin4<<i) != 0 {
			*addr = netip.AddrFrom4([4]byte(d.take(4)))
		} else if present&(natMin6<<i) != 0 {
			*addr = netip.AddrFrom16([16]byte(d.take(16)))
		}
	}
	if present&natMinPort != 0 {
		a.PortMin = d.u16()
	}
	if present&natMaxPort != 0 {
		a.PortMax = d.u16()
	}
	return a
}

func (e *encoder) nat(a flow.NAT) int {
	start := e.openAction(opNAT)
	e.u16(0,
		bit[uint16](a.Src, natSrc)|bit[uint16](a.Dst, natDst)|
			bit[uint16](a.Persistent, natPersistent)|bit[uint16](a.Hash, natHash)|bit[uint16](a.Random, natRandom),
		bit[uint16](a.AddrMin.Is4(), natMin4)|bit[uint16](a.AddrMax.Is4(), natMax4)|
			bit[uint16](a.AddrMin.Is6(), natMin6)|bit[uint16](a.AddrMax.Is6(), natMax6)|
			bit[uint16](a.PortMin != 0, natMinPort)|bit[uint16](a.PortMax != 0, natMaxPort))
	e.bytes(a.AddrMin.AsSlice())
	e.bytes(a.AddrMax.AsSlice())
	for _, port := range []uint16{a.PortMin, a.PortMax} {
		if port != 0 {
			e.u16(port)
		}
	}
	return start
}

func (d *decoder) learn(o op) flow.Action {
	a := flow.Learn{Idle: d.u16(), Hard: d.u16(), Priority: d.u16(), Cookie: d.u64()}
	flags := d.u16()
	a.SendRemoved, a.DeleteLearned = flags&learnSendRemoved != 0, flags&learnDeleteLearned != 0
	a.Table, a.FinIdle, a.FinHard = d.take(2)[0], d.u16(), d.u16()
	if flags >= learnResult<<1 {
		d.foreign = unknownFlags
	}
	if o == opLearn2 {
		a.Limit = d.u32()
		if offset := int(d.u32() >> 16); flags&learnResult != 0 {
			a.Result = d.slice(offset, 1)
		}
	}
	for d.more() {
		header := d.u16()
		if header == 0 {
			break
		}
		a.Specs = append(a.Specs, d.learnSpec(header))
	}
	return a
}

// immediateBytes is the room that a spec gives a value of n bits.
func immediateBytes(n int) int { return (n + 15) / 16 * 2 }

func (d *decoder) learnSpec(header uint16) flow.LearnSpec {
	spec := flow.LearnSpec{Kind: flow.LearnKind(header >> specKindShift & 3), Bits: int(header & specBits)}
	slice := func() flow.Slice { return d.sliceOf(unpackHeader(d.u32()), d.length(), spec.Bits) }
	if spec.Kind > flow.LearnOutput || spec.Bits == 0 || spec.Bits > 128 {
		d.foreign = "unknown spec"
	}
	if header&specImmediate != 0 {
		spec.Value = flow.FromBytes(d.take(immediateBytes(spec.Bits)))
	} else {
		spec.Src = slice()
	}
	if spec.Kind < flow.LearnOutput {
		spec.Dst = slice()
	}
	return spec
}

func (e *encoder) learn(a flow.Learn) int {
	result, o := a.Result != flow.Slice{}, opLearn
	if result || a.Limit != 0 {
		o = opLearn2
	}
	start := e.openAction(o)
	e.u16(a.Idle, a.Hard, a.Priority)
	e.u64(a.Cookie)
	e.u16(bit[uint16](a.SendRemoved, learnSendRemoved) | bit[uint16](a.DeleteLearned, learnDeleteLearned) | bit[uint16](result, learnResult))
	e.u8(a.Table, 0)
	e.u16(a.FinIdle, a.FinHard)
	if o == opLearn2 {
		e.u32(a.Limit)
		e.u16(uint16(a.Result.Offset), 0)
	}
	if result {
		e.fieldName(a.Result.Field, true)
	}
	for _, spec := range a.Specs {
		e.learnSpec(spec)
	}
	return start
}

func (e *encoder) learnSpec(spec flow.LearnSpec) {
	slice := func(s flow.Slice) {
		e.fieldName(s.Field, true)
		e.u16(uint16(s.Offset))
	}
	immediate := spec.Src == flow.Slice{}
	e.u16(uint16(spec.Bits) | uint16(spec.Kind)<<specKindShift | bit[uint16](immediate, specImmediate))
	if immediate {
		e.b = spec.Value.AppendBytes(e.b, immediateBytes(spec.Bits))
	} else {
		slice(spec.Src)
	}
	if spec.Kind != flow.LearnOutput {
		slice(spec.Dst)
	}
}
