package playback

import (
	"encoding/json"
	"fmt"

	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/model"
	"github.com/med/med/internal/openflow"
	"github.com/med/med/internal/payload"
	"github.com/med/med/traces"
)

var kindNames = [...]string{
	traces.Connect: "connect", traces.Disconnect: "disconnect", traces.Gap: "gap",
	traces.SwitchDump: "switch_dump", traces.RouterDump: "router_dump", traces.RouterUpdate: "router_update",
	traces.Wiring: "wiring", traces.Sample: "sample", traces.Fault: "fault",
}

// KindOf names an event's kind: for an OpenFlow message its type, such as "flow_mod". A message
// that is added to a bundle has the kind of the message within.
func KindOf(e *traces.Event) string {
	if IsMessage(e) {
		return innerType(e.Data).String()
	}
	if int(e.Kind) < len(kindNames) && kindNames[e.Kind] != "" {
		return kindNames[e.Kind]
	}
	return openflow.TypeUnknown.String()
}

// Kinds returns every name that KindOf gives.
func Kinds() []string {
	var names []string
	for t := range openflow.TypeCount {
		names = append(names, t.String())
	}
	return append(names, kindNames[traces.Connect:]...)
}

// IsMessage reports whether an event's Data is an OpenFlow message.
func IsMessage(e *traces.Event) bool { return e.Kind == traces.ToSwitch || e.Kind == traces.FromSwitch }

func innerType(msg []byte) openflow.Type {
	t := openflow.TypeOf(msg)
	if t == openflow.TypeBundleAdd {
		if inner := openflow.Bundled(msg); inner != nil {
			return openflow.TypeOf(inner)
		}
	}
	return t
}

// Payload decodes the JSON that an event carries.
func Payload[T any](e *traces.Event) (T, error) {
	var value T
	if len(e.Data) == 0 {
		return value, nil
	}
	if err := json.Unmarshal(e.Data, &value); err != nil {
		return value, fmt.Errorf("event %d (%s) is damaged: %w", e.ID, KindOf(e), err)
	}
	return value, nil
}

func originOf(e *traces.Event) model.Origin {
	origin := model.Origin{Event: e.ID, Time: e.Time}
	if IsMessage(e) {
		origin.XID = openflow.XID(e.Data)
	}
	return origin
}

// ofSwitch reports whether only a switch has events of a kind, and ofRouter the same of a router.
func ofSwitch(kind traces.Kind) bool {
	return kind >= traces.ToSwitch && kind <= traces.Disconnect || kind == traces.SwitchDump
}

func ofRouter(kind traces.Kind) bool { return kind == traces.RouterDump || kind == traces.RouterUpdate }

// atHandshake reports whether a switch that is first seen at this event is seen from its start.
func atHandshake(e *traces.Event) bool {
	if e.Kind == traces.Connect {
		c, err := Payload[payload.Connect](e)
		return err == nil && !c.MidStream && !c.Observer
	}
	return IsMessage(e) && openflow.TypeOf(e.Data) == openflow.TypeHello
}

// scopeOf returns the delete that selects the rules which a request asks to have listed, or nil.
func scopeOf(request any) *flow.FlowMod {
	scope := model.Everything()
	switch r := request.(type) {
	case *openflow.FlowStatsRequest:
		scope.Table, scope.Match, scope.OutPort, scope.OutGroup = r.Table, r.Match, r.OutPort, r.OutGroup
		scope.FilterCookie, scope.FilterCookieMask = r.Cookie, r.CookieMask
		return scope
	case *openflow.FlowMonitorRequest:
		const listing = openflow.MonitorInitial | openflow.MonitorActions
		if len(r.Monitors) == 1 && r.Monitors[0].Flags&listing == listing {
			m := r.Monitors[0]
			scope.Table, scope.Match, scope.OutPort, scope.OutGroup = m.Table, m.Match, m.OutPort, m.OutGroup
			return scope
		}
	}
	return nil
}
