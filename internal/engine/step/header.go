package step

import (
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// Tagged returns the packets that have a VLAN tag.
func (r *Run) Tagged(t *Thread) bdd.Set { return r.Holding(t, flow.VLANPCP) }

// PushTag gives t's packets an outer VLAN tag.
func (r *Run) PushTag(t *Thread, vid uint16) {
	r.Push(t, symbolic.VlanStack)
	r.SetField(t, flow.VLANTCI, flow.Uint(flow.VLANPresent|uint64(vid)))
}

// Push moves each entry of a stack one down, and leaves the top as it was.
func (r *Run) Push(t *Thread, stack []flow.Span) {
	for i := len(stack) - 1; i > 0; i-- {
		r.Write(t, stack[i], t.Packet.Read(stack[i-1]), symbolic.AllBits)
	}
}

// Pop removes the outermost of a stack of tags or labels.
func (r *Run) Pop(t *Thread, stack []flow.Span) {
	for i, below := range stack[1:] {
		r.Write(t, stack[i], t.Packet.Read(below), symbolic.AllBits)
	}
	r.Write(t, stack[len(stack)-1], symbolic.BitString{}, symbolic.AllBits)
}

// InVLAN returns the packets whose outer tag has a VLAN id.
func (r *Run) InVLAN(t *Thread, vlan uint16) bdd.Set {
	return t.Packet.Having(r.Sets, symbolic.VlanID, flow.Uint(uint64(vlan)))
}

// Holding returns the packets that have a field.
func (r *Run) Holding(t *Thread, f flow.Field) bdd.Set {
	needs := f.Info().Needs
	if needs == flow.Always {
		return bdd.Full
	} else if t.Packet.Shallow && needs != flow.HasVLAN {
		return bdd.Empty
	}
	set := t.Packet.MeetingAny(r.Sets, needs.Ways())
	if needs >= flow.IsTCP {
		set = r.Sets.Minus(set, t.Packet.Meeting(r.Sets, laterFragment.Terms))
	}
	return set
}

// WithPorts returns the packets that have transport ports.
func (r *Run) WithPorts(t *Thread) bdd.Set {
	return r.Sets.Or(r.Holding(t, flow.TCPDst), r.Sets.Or(r.Holding(t, flow.UDPDst), r.Holding(t, flow.SCTPDst)))
}

// UsualTTL is what most hosts send with. A free TTL is taken to be at least that.
const UsualTTL = 64

// Lower lowers a TTL, unless it expires. A free one is taken to be high enough, and stays as it is.
func (r *Run) Lower(t *Thread, ttl flow.Field) bool {
	value, known := t.Packet.Constant(ttl.Span())
	if known && value.Lo > 1 {
		r.SetField(t, ttl, flow.Uint(value.Lo-1))
	}
	return !known || value.Lo > 1
}

var laterFragment = symbolic.Matching(flow.IPFrag, flow.FragLater, flow.FragLater)
