package ofctl

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/med/med/internal/packet/flow"
)

// MatchKey returns a text that two matches share if they hold the same packets. It goes further than
// flow.Match.Equal in one point: "no VLAN tag" has one mask in OpenFlow 1.0 and another later.
func MatchKey(m flow.Match) string {
	if value, mask := m.Get(flow.VLANTCI); value.IsZero() && mask.Lo&flow.VLANPresent != 0 {
		m = m.Clone()
		m.SetExact(flow.VLANTCI, value)
	}
	return FormatMatch(m)
}

// ActionsKey returns a text that two action lists share if they differ only in spelling or OpenFlow
// version. m is the match of their rule, or the zero Match for a bucket.
//
// The equivalences are those by which Open vSwitch shows one rule in several versions. A goto_table
// equals a resubmit only if that is the rule's last action and names just a table.
func ActionsKey(m flow.Match, actions []flow.Action) string {
	if last := len(actions) - 1; last >= 0 {
		if jump, ok := actions[last].(flow.GotoTable); ok {
			actions = append(actions[:last:last], flow.Resubmit{Port: flow.PortInPort, Table: jump.Table})
		}
	}
	return FormatActions(respell(m.Typed(), actions))
}

// GroupKey is ActionsKey for a whole group. It leaves out bucket ids, which only OpenFlow 1.5 shows,
// and weights and watches where the group's type ignores them.
func GroupKey(g *flow.Group) string {
	plain := *g
	plain.Buckets = slices.Clone(g.Buckets)
	for i := range plain.Buckets {
		b := &plain.Buckets[i]
		b.ID, b.Actions = uint32(i), respell(flow.Match{}, b.Actions)
		if g.Type != flow.GroupTypeSelect {
			b.Weight = 0
		}
		if g.Type == flow.GroupTypeAll || g.Type == flow.GroupTypeIndirect {
			b.WatchPort, b.WatchGroup = flow.PortAny, flow.GroupAny
		}
	}
	return FormatGroup(&plain)
}

// A respeller rewrites a list of actions in one spelling. The result serves only to be printed.
type respeller struct {
	known  flow.Match // what is known of the packet's type at this point
	writes flow.Match // the bits that the current run of writes sets
	out    []flow.Action
}

func respell(known flow.Match, actions []flow.Action) []flow.Action {
	r := respeller{known: known.Clone()}
	for _, a := range actions {
		if !r.write(a) {
			r.other(a)
		}
	}
	r.emit()
	return r.out
}

// emit ends the run of writes, and adds actions after it. A run is one item, since versions split a
// masked or wide write differently.
func (r *respeller) emit(actions ...flow.Action) {
	if len(r.writes.Terms) > 0 {
		r.out = append(r.out, flow.Opaque{Text: fmt.Sprintf("write%x", r.writes.Terms)})
		r.writes = flow.Match{}
	}
	r.out = append(r.out, actions...)
}

// write takes an action if it writes a constant.
func (r *respeller) write(action flow.Action) bool {
	switch a := action.(type) {
	case flow.SetField:
		r.set(a.Field, a.Value, a.Mask)
	case flow.WriteMetadata:
		r.set(flow.Metadata, flow.Uint(a.Value), flow.Uint(a.Mask))
	case flow.SetVLANVID:
		r.requireTag(a.Push)
		r.set(flow.VLANVID, flow.Uint(uint64(a.VID)|flow.VLANPresent), whole(flow.VLANVID))
	case flow.SetVLANPCP:
		r.requireTag(a.Push)
		r.set(flow.VLANPCP, flow.Uint(uint64(a.PCP)), whole(flow.VLANPCP))
	case flow.SetTransportPort:
		if !exists(flow.TCPDst, r.known) {
			return false
		}
		r.writes.SetExact(choose(a.Dst, flow.TCPDst, flow.TCPSrc), flow.Uint(uint64(a.Port)))
	default:
		return false
	}
	return true
}

func (r *respeller) set(f flow.Field, value, mask flow.Value) {
	if f == flow.IPTOS {
		f, value, mask = flow.IPDSCP, value.Shr(2), mask.Shr(2)
	}
	mask = mask.And(whole(f))
	if !f.Info().Needs.MetBy(r.known) {
		r.emit(flow.SetField{Field: f, Value: value.And(mask), Mask: mask})
		return
	}
	if f == flow.VLANVID && flow.HasVLAN.MetBy(r.known) && value.Lo&flow.VLANPresent == mask.Lo&flow.VLANPresent {
		mask.Lo &^= flow.VLANPresent // it is set already
	}
	r.writes.Set(f, value, mask)
	if f == flow.VLANTCI || f == flow.VLANVID {
		r.known.Set(f, value, mask)
	}
}

// requireTag spells out the tag that mod_vlan_vid and mod_vlan_pcp add.
func (r *respeller) requireTag(push bool) {
	const ethVLAN = 0x8100
	if push && !flow.HasVLAN.MetBy(r.known) {
		r.other(flow.PushVLAN{EthType: ethVLAN})
	}
}

func (r *respeller) other(action flow.Action) {
	switch a := action.(type) {
	case flow.PushVLAN:
		r.known.Set(flow.VLANTCI, flow.Uint(flow.VLANPresent), flow.Uint(flow.VLANPresent))
	case flow.PopVLAN:
		r.known, action = without(r.known, flow.VLANTCI), flow.PopVLAN{}
	case flow.PushMPLS:
		r.known.SetExact(flow.EthType, flow.Uint(uint64(a.EthType)))
	case flow.PopMPLS:
		r.known.SetExact(flow.EthType, flow.Uint(uint64(a.EthType)))
	case flow.Enqueue:
		r.emit(flow.SetQueue{Queue: a.Queue}, output(a.Port))
		action = flow.PopQueue{}
	case flow.Clone:
		action = flow.Clone{Actions: respell(r.known, a.Actions)}
	case flow.WriteActions:
		if len(a.Actions) == 0 {
			return
		}
		action = flow.WriteActions{Actions: respell(r.known, a.Actions)}
	case flow.CT:
		a.Actions, a.ZoneSrc = respell(r.known, a.Actions), widest(a.ZoneSrc)
		action = a
	default:
		action = respellAlone(action)
	}
	r.emit(action)
}

// respellAlone handles the actions whose plain form does not depend on the packet.
func respellAlone(action flow.Action) flow.Action {
	switch a := action.(type) {
	case flow.Controller:
		if a.Reason == reasonAction && a.ID == 0 && len(a.Userdata) == 0 && !a.Pause && a.Meter == 0 {
			return flow.Output{Port: flow.PortController, MaxLen: a.MaxLen}
		}
	case flow.OutputField:
		return flow.OutputField{Src: widest(a.Src)}
	case flow.Move:
		return flow.Move{Src: widest(a.Src), Dst: widest(a.Dst)}
	case flow.StackPush:
		return flow.StackPush{Src: widest(a.Src)}
	case flow.StackPop:
		return flow.StackPop{Dst: widest(a.Dst)}
	case flow.DecTTL:
		if slices.Equal(a.Controllers, []uint16{0}) {
			return flow.DecTTL{}
		}
	case flow.Note:
		return flow.Note{Data: bytes.TrimRight(a.Data, "\x00")} // the wire pads it
	case flow.NAT:
		if a.AddrMax == a.AddrMin {
			a.AddrMax = flow.NAT{}.AddrMax
		}
		a.PortMax = choose(a.PortMax == a.PortMin, 0, a.PortMax)
		return a
	}
	return action
}

// widest names a slice of a register by its xxreg.
func widest(s flow.Slice) flow.Slice {
	if s.Field < flow.Reg0 || s.Field > flow.XXReg7 {
		return s
	}
	end := s.Span().Start + s.Bits - flow.XXReg0.Span().Start
	index := (end - 1) / 128
	return flow.Slice{Field: flow.XXReg0 + flow.Field(index), Offset: 128*(index+1) - end, Bits: s.Bits}
}
