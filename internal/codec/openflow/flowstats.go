package openflow

import (
	"slices"
	"time"

	"github.com/med/med/internal/packet/flow"
)

// The entries of OpenFlow 1.5's statistics (OXS), as whole headers.
const (
	statDuration = 0x8002<<16 | 0<<9 | 8
	statPackets  = 0x8002<<16 | 4<<9 | 8
	statBytes    = 0x8002<<16 | 5<<9 | 8
)

func (d *decoder) duration() time.Duration {
	return time.Duration(d.u32())*time.Second + time.Duration(min(d.u32(), uint32(time.Second-1)))
}

func (e *encoder) duration(t time.Duration) { e.u32(uint32(t/time.Second), uint32(t%time.Second)) }

func (d *decoder) stats15(s *FlowStats) {
	s.Packets, s.Bytes = ^uint64(0), ^uint64(0)
	start := d.pos
	_, outer := d.enterTyped("list of statistics")
	for d.more() {
		switch header := d.u32(); header {
		case statDuration:
			s.Duration = d.duration()
		case statPackets:
			s.Packets = d.u64()
		case statBytes:
			s.Bytes = d.u64()
		default:
			d.skip(int(header & 0xff))
		}
	}
	d.leave(outer)
	d.pad(d.pos - start)
}

func (e *encoder) stats15(s *FlowStats) {
	start := e.open(0)
	e.u32(statDuration)
	e.duration(s.Duration)
	e.u32(statPackets)
	e.u64(s.Packets)
	e.u32(statBytes)
	e.u64(s.Bytes)
	e.closeProperty(start)
}

func (d *decoder) flowStatsRequest(extended bool) *FlowStatsRequest {
	r := &FlowStatsRequest{OutGroup: flow.GroupAny}
	switch {
	case extended:
		r.OutPort = d.port16()
		length := d.length()
		r.Table = d.take(4)[0]
		var cookie cookieFilter
		r.Match, cookie = d.niciraMatch(length)
		r.Cookie, r.CookieMask = cookie.value, cookie.mask
	case d.version == V10:
		r.Match, r.Table, r.OutPort = d.match(), d.take(2)[0], d.port16()
	default:
		r.Table, r.OutPort, r.OutGroup = d.take(4)[0], d.u32(), uint32(d.u64()>>32)
		r.Cookie, r.CookieMask, r.Match = d.u64(), d.u64(), d.match()
		r.Cookie &= r.CookieMask
	}
	return r
}

func (e *encoder) flowStatsRequest(r *FlowStatsRequest) {
	switch {
	case e.version > V10:
		e.begin(TypeFlowStatsRequest)
		e.u32(uint32(r.Table)<<24, r.OutPort, r.OutGroup, 0)
		e.u64(r.Cookie, r.CookieMask)
		e.standardMatch(r.Match)
	case r.OutGroup != flow.GroupAny:
		e.cannot("a request that selects by group")
	case r.CookieMask == 0 && fitsMatch10(r.Match):
		e.begin(TypeFlowStatsRequest)
		e.match10(r.Match)
		e.u8(r.Table, 0)
		e.port16(r.OutPort)
	default:
		e.beginNicira(TypeFlowStatsRequest, false)
		e.port16(r.OutPort)
		lengthAt := e.reserve()
		e.u8(r.Table, 0, 0, 0)
		e.niciraMatch(lengthAt, r.Match, cookieFilter{r.Cookie, r.CookieMask})
	}
}

func (d *decoder) flowStatsList(extended bool) (list []FlowStats) {
	for d.more() {
		var s FlowStats
		outer := d.enterSized("rule")
		if d.version == V15 && !extended {
			d.flowDesc(&s)
		} else {
			d.flowStats(&s, extended)
		}
		s.Actions = d.dumpedInstructions()
		d.leave(outer)
		list = append(list, s)
	}
	return list
}

// dumpedInstructions keeps malformed instructions as one opaque item, so that one bad rule does not
// cost the rest of a dump.
func (d *decoder) dumpedInstructions() []flow.Action {
	if d.cut || d.err != nil {
		return nil
	}
	wire := d.msg[d.pos:d.end]
	list := d.instructions()
	if d.cut || d.err != nil {
		d.cut, d.err = false, nil
		return []flow.Action{flow.Opaque{Name: unnamedAction + "malformed", Wire: slices.Clone(wire), Instruction: d.version > V10}}
	}
	return list
}

// flowStats reads the layouts before OpenFlow 1.5. They differ in the place of the match, and in
// what became of six bytes of padding.
func (d *decoder) flowStats(s *FlowStats, extended bool) {
	s.Table = d.take(2)[0]
	if d.version == V10 && !extended {
		s.Match = d.match()
	}
	s.Duration, s.Priority, s.IdleTimeout, s.HardTimeout = d.duration(), d.u16(), d.u16(), d.u16()
	first, second := d.u16(), be.Uint16(d.take(4))
	s.Cookie, s.Packets, s.Bytes = d.u64(), d.u64(), d.u64()
	if extended {
		s.Match, _ = d.niciraMatch(int(first))
	} else if d.version > V10 {
		s.Flags = bit(d.version >= V13, flow.RuleFlags(first)&ruleFlags[d.version])
		s.Importance, s.Match = bit(d.version >= V14, second), d.match()
	}
}

func (d *decoder) flowDesc(s *FlowStats) {
	s.Table = d.take(4)[2]
	s.Priority, s.IdleTimeout, s.HardTimeout = d.u16(), d.u16(), d.u16()
	s.Flags, s.Importance, s.Cookie, s.Match = d.ruleFlags(), d.u16(), d.u64(), d.match()
	d.stats15(s)
}

func (e *encoder) flowStatsReply(r *FlowStatsReply) {
	extended := e.version == V10 && slices.ContainsFunc(r.Flows, func(s FlowStats) bool { return !fitsMatch10(s.Match) })
	if extended {
		e.beginNicira(TypeFlowStatsReply, r.More)
	} else {
		e.beginPart(TypeFlowStatsReply, r.More)
	}
	for i := range r.Flows {
		s, start := &r.Flows[i], e.reserve()
		if e.version == V15 {
			e.flowDesc(s)
		} else {
			e.flowStats(s, extended)
		}
		e.instructions(&s.Rule)
		e.setLength(start, start)
	}
}

func (e *encoder) flowStats(s *FlowStats, extended bool) {
	e.u8(s.Table, 0)
	if e.version == V10 && !extended {
		e.match10(s.Match)
	}
	e.duration(s.Duration)
	e.u16(s.Priority, s.IdleTimeout, s.HardTimeout)
	first := len(e.b)
	e.u16(bit(e.version >= V13, uint16(s.Flags&ruleFlags[e.version])), bit(e.version >= V14, s.Importance), 0)
	e.u64(s.Cookie, s.Packets, s.Bytes)
	if extended {
		e.niciraMatch(first, s.Match, cookieFilter{})
	} else if e.version > V10 {
		e.standardMatch(s.Match)
	}
}

func (e *encoder) flowDesc(s *FlowStats) {
	e.u8(0, 0, s.Table, 0)
	e.u16(s.Priority, s.IdleTimeout, s.HardTimeout)
	e.ruleFlags(s.Flags)
	e.u16(s.Importance)
	e.u64(s.Cookie)
	e.standardMatch(s.Match)
	e.stats15(s)
}

func (d *decoder) flowRemoved(extended bool) *FlowRemoved {
	var r FlowRemoved
	if d.version == V15 && !extended {
		r.Table, r.Reason = d.u8(), RemovedReason(d.u8())
		r.Priority, r.IdleTimeout, r.HardTimeout, r.Cookie, r.Match = d.u16(), d.u16(), d.u16(), d.u64(), d.match()
		d.stats15(&r.FlowStats)
		return &r
	}
	if d.version == V10 && !extended {
		r.Match = d.match()
	}
	r.Cookie, r.Priority, r.Reason, r.Table = d.u64(), d.u16(), RemovedReason(d.u8()), d.u8()
	r.Duration, r.IdleTimeout = d.duration(), d.u16()
	spare := d.u16()
	r.Packets, r.Bytes = d.u64(), d.u64()
	switch {
	case extended: // Nicira counts tables from 1, so that the old padding stands for "not told".
		r.Table--
		r.Match, _ = d.niciraMatch(int(spare))
	case d.version == V10:
		r.Table = flow.TableAll
	default:
		r.HardTimeout, r.Match = bit(d.version >= V12, spare), d.match()
	}
	return &r
}

func (e *encoder) flowRemoved(r *FlowRemoved) {
	if e.version == V15 {
		e.begin(TypeFlowRemoved)
		e.u8(r.Table, uint8(r.Reason))
		e.u16(r.Priority, r.IdleTimeout, r.HardTimeout)
		e.u64(r.Cookie)
		e.standardMatch(r.Match)
		e.stats15(&r.FlowStats)
		return
	}
	table, extended := r.Table, false
	if e.version == V10 {
		table, extended = r.Table+1, r.Table != flow.TableAll || !fitsMatch10(r.Match)
	}
	if extended {
		e.beginNicira(TypeFlowRemoved, false)
	} else if e.begin(TypeFlowRemoved); e.version == V10 {
		e.match10(r.Match)
	}
	e.u64(r.Cookie)
	e.u16(r.Priority)
	e.u8(uint8(r.Reason), table)
	e.duration(r.Duration)
	e.u16(r.IdleTimeout, bit(e.version >= V12, r.HardTimeout))
	spare := len(e.b) - 2
	e.u64(r.Packets, r.Bytes)
	if extended {
		e.niciraMatch(spare, r.Match, cookieFilter{})
	} else if e.version > V10 {
		e.standardMatch(r.Match)
	}
}
