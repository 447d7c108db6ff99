package openflow

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/packet/flow"
)

// An op is an action's type, whoever defined it. Those of OpenFlow 1.1 and later are numbered as on
// the wire.
type op uint32

const (
	opOutput op = iota
	opSetVID
	opSetPCP
	opSetEthSrc
	opSetEthDst
	opSetIPSrc
	opSetIPDst
	opSetTOS
	opSetECN
	opSetSrcPort
	opSetDstPort
	opCopyTTLOut
	opCopyTTLIn
	opSetMPLSLabel
	opSetMPLSTC
	opSetMPLSTTL
	opDecMPLSTTL
	opPushVLAN
	opPopVLAN
	opPushMPLS
	opPopMPLS
	opSetQueue
	opGroup
	opSetTTL
	opDecTTL
	opSetField
	opPushPBB
	opPopPBB
	opCopyField
	opMeter

	opExperimenter op = 0xffff
)

// Other ops hold their number on the wire in the lower half.
const (
	only10 op = (1 + iota) << 16 // defined by OpenFlow 1.0 alone
	nx                           // Nicira's
	ext                          // the ONF's

	opEnqueue      = only10 | 11
	opONFCopyField = ext | 3200

	opResubmit      = nx | 1
	opSetTunnel     = nx | 2
	opPopQueue      = nx | 5
	opMove          = nx | 6
	opLoad          = nx | 7
	opNote          = nx | 8
	opSetTunnel64   = nx | 9
	opMultipath     = nx | 10
	opBundle        = nx | 12
	opBundleLoad    = nx | 13
	opResubmitTable = nx | 14
	opOutputField   = nx | 15
	opLearn         = nx | 16
	opExit          = nx | 17
	opFinTimeout    = nx | 19
	opController    = nx | 20
	opDecTTLIDs     = nx | 21
	opWriteMetadata = nx | 22
	opStackPush     = nx | 27
	opStackPop      = nx | 28
	opSample        = nx | 29
	opOutputField2  = nx | 32
	opLoad2         = nx | 33
	opConjunction   = nx | 34
	opCT            = nx | 35
	opNAT           = nx | 36
	opController2   = nx | 37
	opSample2       = nx | 38
	opOutputTrunc   = nx | 39
	opSample3       = nx | 41
	opClone         = nx | 42
	opCTClear       = nx | 43
	opResubmitCT    = nx | 44
	opLearn2        = nx | 45
	opCheckLarger   = nx | 49
)

// ops10 gives the meaning of OpenFlow 1.0's action types.
var ops10 = [...]op{opOutput, opSetVID, opSetPCP, opPopVLAN, opSetEthSrc, opSetEthDst, opSetIPSrc, opSetIPDst,
	opSetTOS, opSetSrcPort, opSetDstPort, opEnqueue}

// backports are the Nicira actions that bring later standard actions to OpenFlow 1.0.
var backports = [...]op{4: opSetQueue, 18: opDecTTL, 23: opPushMPLS, 24: opPopMPLS, 25: opSetMPLSTTL, 26: opDecMPLSTTL,
	30: opSetMPLSLabel, 31: opSetMPLSTC, 40: opGroup}

// opNames has the actions that may end up opaque.
var opNames = map[op]string{
	opSetField: "set_field", opLoad2: "set_field", opLoad: "load", opCopyField: "move", opONFCopyField: "move", opMove: "move",
	opPushPBB: "push_pbb", opPopPBB: "pop_pbb", opMultipath: "multipath", opBundle: "bundle", opBundleLoad: "bundle_load",
	opOutputField: "output", opOutputField2: "output", opLearn: "learn", opLearn2: "learn", opStackPush: "push", opStackPop: "pop",
	opCT: "ct", opNAT: "nat", opController2: "controller", opCheckLarger: "check_pkt_larger",
	nx | 46: "encap", nx | 47: "decap", nx | 48: "dec_nsh_ttl", nx | 50: "delete_field", nx | 51: "sample",
	nx | 254: "debug_slow", nx | 255: "debug_recirc",
}

const unnamedAction = "action_"

func (o op) name() string {
	switch name := opNames[o]; {
	case name != "":
		return name
	case o&^0xffff == nx:
		return fmt.Sprint("nicira_action_", uint16(o))
	case o&^0xffff == ext || o == opExperimenter:
		return "experimenter_action"
	}
	return fmt.Sprint(unnamedAction, uint16(o))
}

// actions appends the actions that are left in the part.
func (d *decoder) actions(list []flow.Action) []flow.Action {
	d.descend()
	foreign := d.foreign
	for d.more() {
		d.foreign = ""
		list = append(list, d.action())
	}
	d.foreign = foreign
	d.depth--
	return list
}

func (d *decoder) action() flow.Action {
	start := d.pos
	kind, outer := d.enterTyped("action")
	if (d.end-start)%8 != 0 {
		d.fail("the length of the action is not a multiple of 8")
	}
	o := d.op(kind)
	a := d.standardAction(o)
	if a == nil {
		a = d.niciraAction(o)
	}
	d.leave(outer)
	switch {
	case a == nil:
		return flow.Opaque{Name: o.name(), Wire: bytes.Clone(d.msg[start:d.pos])}
	case d.foreign != "":
		return flow.Opaque{Name: o.name() + "(" + d.foreign + ")", Wire: bytes.Clone(d.msg[start:d.pos])}
	}
	return a
}

// op reads the rest of an action's header.
func (d *decoder) op(kind uint16) op {
	switch {
	case op(kind) == opExperimenter:
		return d.experimenterOp()
	case d.version > V10:
		return op(kind)
	case int(kind) < len(ops10):
		return ops10[kind]
	}
	return only10 | op(kind)
}

func (d *decoder) experimenterOp() op {
	switch d.u32() {
	case onf:
		return ext | op(d.u16())
	case nicira:
		subtype := d.u16()
		if int(subtype) >= len(backports) || backports[subtype] == 0 {
			return nx | op(subtype)
		}
		if hasWordArgument(backports[subtype]) {
			d.skip(2)
		}
		return backports[subtype]
	}
	return opExperimenter
}

// hasWordArgument reports whether padding must align a backported action's argument.
func hasWordArgument(o op) bool { return o == opSetQueue || o == opSetMPLSLabel || o == opGroup }

// lowOutputs spares the commonest action an allocation.
var lowOutputs = func() (outputs [256]flow.Action) {
	for port := range outputs {
		outputs[port] = flow.Output{Port: uint32(port)}
	}
	return outputs
}()

// standardAction returns nil if o is not one.
func (d *decoder) standardAction(o op) flow.Action {
	switch o {
	case opOutput:
		port, maxLen := d.port(), d.u16()
		if port < uint32(len(lowOutputs)) {
			return lowOutputs[port]
		}
		return flow.Output{Port: port, MaxLen: bit(port == flow.PortController, maxLen)}
	case opEnqueue:
		port := d.port16()
		d.skip(6)
		return flow.Enqueue{Port: port, Queue: d.u32()}
	case opGroup:
		return flow.ToGroup{ID: d.u32()}
	case opMeter:
		return flow.ToMeter{ID: d.u32()}
	case opSetQueue:
		return flow.SetQueue{Queue: d.u32()}
	case opSetVID:
		return flow.SetVLANVID{VID: d.u16() & vidBits, Push: d.version == V10}
	case opSetPCP:
		return flow.SetVLANPCP{PCP: d.u8() & 7, Push: d.version == V10}
	case opSetSrcPort, opSetDstPort:
		return flow.SetTransportPort{Dst: o == opSetDstPort, Port: d.u16()}
	case opCopyTTLIn, opCopyTTLOut:
		return flow.CopyTTL{Inward: o == opCopyTTLIn}
	case opDecTTL:
		return flow.DecTTL{}
	case opDecMPLSTTL:
		return flow.DecMPLSTTL{}
	case opPushVLAN:
		return flow.PushVLAN{EthType: d.u16()}
	case opPopVLAN:
		return flow.PopVLAN{Strip: d.version == V10}
	case opPushMPLS:
		return flow.PushMPLS{EthType: d.u16()}
	case opPopMPLS:
		return flow.PopMPLS{EthType: d.u16()}
	}
	return d.rewrite(o)
}

func actionName(a flow.Action) string {
	if opaque, ok := a.(flow.Opaque); ok {
		return opaque.Name
	}
	return strings.TrimPrefix(fmt.Sprintf("%T", a), "flow.")
}

func (e *encoder) actions(list []flow.Action) {
	if e.descend() {
		for _, a := range list {
			e.action(a)
		}
	}
	e.depth--
}

// openAction writes an action's header, for closePadded to finish.
func (e *encoder) openAction(o op) (start int) {
	switch {
	case o&^0xffff == nx:
		start = e.open(uint16(opExperimenter))
		e.u32(nicira)
		e.u16(uint16(o))
		return start
	case e.version > V10:
		return e.open(uint16(o))
	case slices.Contains(ops10[:], o):
		return e.open(uint16(slices.Index(ops10[:], o)))
	case !slices.Contains(backports[:], o):
		e.cannot("action %d of OpenFlow 1.1", o)
	}
	start = e.openAction(nx | op(uint16(slices.Index(backports[:], o))))
	if hasWordArgument(o) {
		e.zero(2)
	}
	return start
}

// simpleAction writes an action whose only argument, if any, is a number of the given width.
func (e *encoder) simpleAction(o op, argument uint64, width int) {
	start := e.openAction(o)
	e.b = flow.Uint(argument).AppendBytes(e.b, width)
	e.closePadded(start)
}

// actionSince returns the first version that has a way to say a.
func actionSince(a flow.Action) Version {
	switch a.(type) {
	case flow.PushVLAN, flow.CopyTTL:
		return V11
	case flow.ToMeter:
		return V15
	}
	return V10
}

func (e *encoder) action(a flow.Action) {
	if e.version < actionSince(a) {
		e.cannot("the action %s here", actionName(a))
		return
	}
	e.tagged = e.tagged && keepsTag(a)
	switch a := a.(type) {
	case flow.Output:
		start := e.openAction(opOutput)
		e.port(a.Port)
		e.u16(a.MaxLen)
		e.closePadded(start)
	case flow.Enqueue:
		e.enqueue(a)
	case flow.ToGroup:
		e.simpleAction(opGroup, uint64(a.ID), 4)
	case flow.ToMeter:
		e.simpleAction(opMeter, uint64(a.ID), 4)
	case flow.SetQueue:
		e.simpleAction(opSetQueue, uint64(a.Queue), 4)
	case flow.CopyTTL:
		e.simpleAction(opCopyTTLOut+bit[op](a.Inward, 1), 0, 0)
	case flow.DecMPLSTTL:
		e.simpleAction(opDecMPLSTTL, 0, 0)
	case flow.PushVLAN:
		e.simpleAction(opPushVLAN, uint64(a.EthType), 2)
	case flow.PopVLAN:
		e.simpleAction(opPopVLAN, 0, 0)
	case flow.PushMPLS:
		e.simpleAction(opPushMPLS, uint64(a.EthType), 2)
	case flow.PopMPLS:
		e.simpleAction(opPopMPLS, uint64(a.EthType), 2)
	case flow.Opaque:
		e.opaqueAction(a)
	default:
		if !e.rewrite(a) && !e.niciraAction(a) {
			e.cannot("the action %s here", actionName(a))
		}
	}
}

func (e *encoder) enqueue(a flow.Enqueue) {
	if e.version > V10 {
		e.actions([]flow.Action{flow.SetQueue{Queue: a.Queue}, flow.Output{Port: a.Port}, flow.PopQueue{}})
		return
	}
	start := e.openAction(opEnqueue)
	e.port16(a.Port)
	e.zero(6)
	e.u32(a.Queue)
	e.closePadded(start)
}

func (e *encoder) opaqueAction(a flow.Opaque) {
	// The standard actions that have a name all came after OpenFlow 1.0.
	standard := len(a.Wire) >= 2 && op(be.Uint16(a.Wire)) != opExperimenter
	if a.Instruction || e.version == V10 && standard && !strings.HasPrefix(a.Name, unnamedAction) {
		e.cannot("the action %s here", a.Name)
	}
	e.opaque(a)
}

func (e *encoder) opaque(a flow.Opaque) {
	if a.Wire == nil {
		e.cannot("the action %s, which is known only as text", a.Name)
	}
	e.bytes(a.Wire)
}
