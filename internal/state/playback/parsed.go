package playback

import (
	"encoding/json"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// A ParsedSwitch is the value of a SwitchDump event whose flows are rules already, and not text.
type ParsedSwitch struct {
	payload.SwitchDump
	Flows []model.HeldRule
}

// MarshalJSON gives the payload.SwitchDump that a trace holds.
func (d *ParsedSwitch) MarshalJSON() ([]byte, error) {
	text := d.SwitchDump
	if d.Flows != nil {
		text.Flows = make([]string, len(d.Flows))
	}
	for i := range d.Flows {
		text.Flows[i] = ofctl.FormatRule(&d.Flows[i].Rule)
	}
	return json.Marshal(text)
}

// parsedSwitch returns a SwitchDump event's payload, with the rules if they need no parsing.
func parsedSwitch(e *store.Event) (payload.SwitchDump, []model.HeldRule, error) {
	if d, ok := store.ValueOf(e).(*ParsedSwitch); ok {
		return d.SwitchDump, d.Flows, nil
	}
	text, err := Payload[payload.SwitchDump](e)
	return text, nil, err
}

// A presence is true for a JSON value that is there and not null. It spares decoding a long list.
type presence bool

func (p *presence) UnmarshalJSON(value []byte) error {
	*p = value[0] != 'n'
	return nil
}

// A switchOutline is a switch's dump that says only whether its flows were dumped.
type switchOutline struct {
	payload.SwitchDump
	Flows presence `json:"flows"`
}

func outlineSwitch(e *store.Event) (switchOutline, error) {
	if d, ok := store.ValueOf(e).(*ParsedSwitch); ok {
		return switchOutline{d.SwitchDump, d.Flows != nil}, nil
	}
	return Payload[switchOutline](e)
}

// A routerOutline is a router's dump that says only whether its routes were dumped.
type routerOutline struct {
	routing.Dump
	Routes presence `json:"routes"`
}

func outlineRouter(e *store.Event) (routerOutline, error) {
	if d, ok := store.ValueOf(e).(*routing.Dump); ok {
		return routerOutline{*d, d.Routes != nil}, nil
	}
	return Payload[routerOutline](e)
}
