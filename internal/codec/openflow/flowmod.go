package openflow

import "github.com/med/med/internal/packet/flow"

const (
	emergency10 = 1 << 2
	// keepCookie, as the cookie of an OpenFlow 1.0 or Nicira modify, leaves cookies alone.
	keepCookie = ^uint64(0)
)

// ruleFlags are the flags that each version numbers as package flow does.
var ruleFlags = [V15 + 1]flow.RuleFlags{
	V10: flow.ResetCounts - 1, V11: flow.ResetCounts - 1, V12: flow.NoPacketCounts - 1,
	V13: flow.Emergency - 1, V14: flow.Emergency - 1, V15: flow.Emergency - 1,
}

func (d *decoder) ruleFlags() flow.RuleFlags {
	flags := flow.RuleFlags(d.u16())
	return flags&ruleFlags[d.version] | bit(d.version == V10 && flags&emergency10 != 0, flow.Emergency)
}

func (e *encoder) ruleFlags(flags flow.RuleFlags) {
	emergency := flags&flow.Emergency != 0
	if emergency && e.version > V10 {
		e.cannot("an emergency rule")
	}
	e.u16(uint16(flags&ruleFlags[e.version] | bit[flow.RuleFlags](emergency, emergency10)))
}

func modifies(c flow.Command) bool { return c == flow.Modify || c == flow.ModifyStrict }
func deletes(c flow.Command) bool  { return c == flow.Delete || c == flow.DeleteStrict }

func (d *decoder) flowMod(extended bool) *flow.FlowMod {
	mod := &flow.FlowMod{OutGroup: flow.GroupAny}
	if extended || d.version == V10 {
		d.flowMod10(mod, extended)
	} else {
		d.flowMod11(mod)
	}
	if mod.Command > flow.DeleteStrict {
		d.fail("the command %d is unknown", mod.Command)
	}
	if !deletes(mod.Command) { // Controllers leave anything in the fields that a command ignores.
		mod.OutPort, mod.OutGroup = flow.PortAny, flow.GroupAny
	}
	mod.Actions = d.instructions()
	return mod
}

// flowMod10 reads OpenFlow 1.0's layout or Nicira's, which only moves the match to the end.
func (d *decoder) flowMod10(mod *flow.FlowMod, extended bool) {
	var m draft
	exact := !extended && d.match10(&m)
	cookie := d.u64()
	mod.Table, mod.Command = d.u8(), flow.Command(d.u8())
	mod.IdleTimeout, mod.HardTimeout, mod.Priority = d.u16(), d.u16(), d.u16()
	mod.BufferID, mod.OutPort, mod.Flags = d.u32(), d.port16(), d.ruleFlags()
	if extended {
		d.bareMatch(int(be.Uint16(d.take(8))), &m)
	}
	mod.Match = m.match()
	if exact { // OpenFlow 1.0 ranks a match without wildcards above all others.
		mod.Priority = 0xffff
	}
	if mod.Command == flow.Add {
		mod.Cookie = cookie
		if mod.Table == flow.TableAll { // The switch chooses, and Open vSwitch takes the first.
			mod.Table = 0
		}
		return
	}
	if mod.Table == 0 && d.version == V10 && !d.TableIDs {
		mod.Table = flow.TableAll
	}
	mod.FilterCookie, mod.FilterCookieMask = m.cookie.value, m.cookie.mask
	if modifies(mod.Command) && cookie != keepCookie {
		mod.Cookie, mod.SetsCookie, mod.AddsIfAbsent = cookie, true, m.cookie.mask == 0
	}
}

func (d *decoder) flowMod11(mod *flow.FlowMod) {
	cookie, mask := d.u64(), d.u64()
	mod.Table, mod.Command = d.u8(), flow.Command(d.u8())
	mod.IdleTimeout, mod.HardTimeout, mod.Priority = d.u16(), d.u16(), d.u16()
	mod.BufferID, mod.OutPort, mod.OutGroup, mod.Flags = d.u32(), d.u32(), d.u32(), d.ruleFlags()
	if importance := d.u16(); d.version >= V14 && mod.Command == flow.Add {
		mod.Importance = importance
	}
	mod.Match = d.match()
	mod.AddsIfAbsent = d.version == V11 && modifies(mod.Command) && mask == 0
	if mod.Command == flow.Add || mod.AddsIfAbsent {
		mod.Cookie = cookie
	} else {
		mod.FilterCookie, mod.FilterCookieMask = cookie&mask, mask
	}
}

func (e *encoder) flowMod(original *flow.FlowMod) {
	mod := *original
	if mod.Command > flow.DeleteStrict {
		e.cannot("command %d for a flow", mod.Command)
	}
	if !modifies(mod.Command) {
		mod.SetsCookie, mod.AddsIfAbsent = false, false
	}
	if !deletes(mod.Command) {
		mod.OutPort, mod.OutGroup = flow.PortAny, flow.GroupAny
	}
	if mod.Command == flow.Add {
		mod.FilterCookieMask = 0
	}
	if e.fitsFlowMod11(&mod) {
		e.flowMod11(&mod)
	} else {
		e.flowMod10(&mod)
	}
	e.instructions(&mod.Rule)
}

func (e *encoder) fitsFlowMod11(mod *flow.FlowMod) bool {
	adds := e.version == V11 && modifies(mod.Command) && mod.FilterCookieMask == 0
	everyTable := e.version >= V12 && deletes(mod.Command)
	return e.version > V10 && !mod.SetsCookie && mod.AddsIfAbsent == adds && (mod.Table != flow.TableAll || everyTable)
}

func (e *encoder) flowMod11(mod *flow.FlowMod) {
	e.begin(TypeFlowMod)
	if mod.Command == flow.Add || mod.AddsIfAbsent {
		e.u64(mod.Cookie, 0)
	} else {
		e.u64(mod.FilterCookie, mod.FilterCookieMask)
	}
	e.u8(mod.Table, uint8(mod.Command))
	e.u16(mod.IdleTimeout, mod.HardTimeout, mod.Priority)
	e.u32(mod.BufferID, mod.OutPort, mod.OutGroup)
	e.ruleFlags(mod.Flags)
	e.u16(bit(e.version >= V14, mod.Importance))
	e.standardMatch(mod.Match)
}

func (e *encoder) flowMod10(mod *flow.FlowMod) {
	if mod.OutGroup != flow.GroupAny {
		e.cannot("a delete that selects by group here")
	}
	if mod.AddsIfAbsent != (mod.SetsCookie && mod.FilterCookieMask == 0) {
		e.cannot("a modify that either sets cookies or adds a rule, but not both")
	}
	extended := e.version > V10 || mod.FilterCookieMask != 0 || !fitsMatch10(mod.Match) || outranks10(mod)
	if extended {
		e.beginNicira(TypeFlowMod, false)
	} else {
		e.begin(TypeFlowMod)
		e.match10(mod.Match)
	}
	if modifies(mod.Command) && !mod.SetsCookie {
		e.u64(keepCookie)
	} else {
		e.u64(mod.Cookie)
	}
	e.u8(e.table10(mod.Table), uint8(mod.Command))
	e.u16(mod.IdleTimeout, mod.HardTimeout, mod.Priority)
	e.u32(mod.BufferID)
	e.port16(mod.OutPort)
	e.ruleFlags(mod.Flags)
	if extended {
		lengthAt := e.reserve()
		e.zero(6)
		e.niciraMatch(lengthAt, mod.Match, cookieFilter{mod.FilterCookie, mod.FilterCookieMask})
	}
}

// outranks10 reports whether OpenFlow 1.0's match would raise the rule's priority.
func outranks10(mod *flow.FlowMod) bool {
	var m draft
	m.load(mod.Match)
	return m.wildcards10() == 0 && mod.Priority != 0xffff
}

func (e *encoder) table10(table uint8) uint8 {
	if e.version > V10 || e.TableIDs {
		return table
	}
	if table != 0 && table != flow.TableAll {
		e.cannot("table %d until table ids are turned on", table)
	}
	return 0
}
