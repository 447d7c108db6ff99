package facts

import (
	"github.com/med/med/internal/packet/flow"
)

// The slots of an action set, in the order that Open vSwitch runs them. Each holds its last action,
// except that all rewrites run. Of the slots from slotCT on only the highest runs, and a set that
// has none of them does nothing.
const (
	slotPopVLAN = iota
	slotPopMPLS
	slotPushMPLS
	slotPushVLAN
	slotDecTTL
	slotDecMPLSTTL
	slotRewrite
	slotCT
	slotCTClear
	slotResubmit
	slotOutput
	slotGroup
	slotIgnored
)

func slotOf(action flow.Action) int {
	switch action.(type) {
	case flow.PopVLAN:
		return slotPopVLAN
	case flow.PopMPLS:
		return slotPopMPLS
	case flow.PushMPLS:
		return slotPushMPLS
	case flow.PushVLAN:
		return slotPushVLAN
	case flow.DecTTL:
		return slotDecTTL
	case flow.DecMPLSTTL:
		return slotDecMPLSTTL
	case flow.SetField, flow.SetTransportPort, flow.SetVLANVID, flow.SetVLANPCP, flow.Move, flow.CopyTTL, flow.Opaque:
		return slotRewrite
	case flow.CT:
		return slotCT
	case flow.CTClear:
		return slotCTClear
	case flow.Resubmit:
		return slotResubmit
	case flow.Output:
		return slotOutput
	case flow.ToGroup:
		return slotGroup
	}
	return slotIgnored
}

// InSetOrder returns the actions that an action set or a bucket performs.
func InSetOrder(written []flow.Action) []flow.Action {
	if len(written) == 1 && slotOf(written[0]) == slotOutput {
		return written
	}
	var slots [slotIgnored + 1][]flow.Action
	for i, action := range written {
		if _, opaque := action.(flow.Opaque); opaque {
			return written[i : i+1]
		}
		if slot := slotOf(action); slot == slotRewrite {
			slots[slot] = append(slots[slot], action)
		} else {
			slots[slot] = written[i : i+1]
		}
	}
	for final := slotGroup; final >= slotCT; final-- {
		if slots[final] != nil {
			var ordered []flow.Action
			for _, slot := range slots[:slotCT] {
				ordered = append(ordered, slot...)
			}
			return append(ordered, slots[final]...)
		}
	}
	return nil
}
