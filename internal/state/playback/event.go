package playback

import (
	"encoding/json"
	"fmt"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// IsMessage reports whether an event's Data is an OpenFlow message.
func IsMessage(e *store.Event) bool { return e.Kind == store.ToSwitch || e.Kind == store.FromSwitch }

func innerType(msg []byte) openflow.Type {
	t := openflow.TypeOf(msg)
	if t == openflow.TypeBundleAdd {
		if inner := openflow.Bundled(msg); inner != nil {
			return openflow.TypeOf(inner)
		}
	}
	return t
}

// Payload returns what an event carries as JSON. The caller must not change its slices or maps.
func Payload[T any](e *store.Event) (value T, err error) {
	if parsed, ok := store.ValueOf(e).(*T); ok {
		return *parsed, nil
	}
	if sample, ok := any(&value).(*payload.Sample); ok {
		if scanned, ok := payload.ScanSample(e.Data); ok {
			*sample = scanned
			return value, nil
		}
	}
	encoded, err := store.Encoded(*e)
	if err == nil && len(encoded.Data) > 0 {
		err = json.Unmarshal(encoded.Data, &value)
	}
	if err != nil {
		err = fmt.Errorf("event %d (%s) is damaged: %w", e.ID, KindOf(e), err)
	}
	return value, err
}

func originOf(e *store.Event) model.Origin {
	origin := model.Origin{Event: e.ID, Time: e.Time}
	if IsMessage(e) {
		origin.XID = openflow.XID(e.Data)
	}
	return origin
}

// atHandshake reports whether a switch that is first seen at this event is seen from its start.
func atHandshake(e *store.Event) bool {
	if e.Kind == store.Connect {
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
