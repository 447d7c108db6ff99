package ofctl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/packet/flow"
)

// ParseMeter reads a meter as add-meter takes it.
func ParseMeter(text string) (flow.Meter, error) {
	var p parser
	return result(&p, p.meter(text))
}

func (p *parser) meter(text string) flow.Meter { return p.meterMod(flow.Add, text).Meter }

var (
	bandKeys  = words{"rate", "burst_size", "prec_level", "wire"}
	meterKeys = slices.Concat(words{"meter", "bands", "type"}, meterFlagWords, bandKeys)
)

func (p *parser) meterMod(command flow.Command, s string) *flow.MeterMod {
	mod := &flow.MeterMod{Command: command, Meter: flow.Meter{ID: flow.MeterAll}}
	hasID := false
	for t := (token{}); p.next(&s, &t) && p.err == nil; {
		switch key := strings.ToLower(t.key); {
		case key == "meter" || key == "meter_id":
			mod.ID, hasID = p.id(meterIDs, t.value), true
		case key == "bands" || key == "band":
			s = t.fromValue
		case key == "flags":
			mod.Flags |= p.uint16(t.value)
		case meterFlagWords.index(key) >= 0:
			mod.Flags |= 1 << meterFlagWords.index(key)
		case key == "type":
			mod.Bands = append(mod.Bands, flow.Band{Type: uint16(p.word(bandWords, t.value, 16))})
		case bandKeys.index(key) < 0:
			p.unknown(t.key, meterKeys)
		case len(mod.Bands) == 0:
			p.fail(`%s stands before the band's "type="`, key)
		default:
			p.bandOption(&mod.Bands[len(mod.Bands)-1], key, t.value)
		}
	}
	if !hasID && command != flow.Delete {
		p.fail(`the meter has no "meter="`)
	}
	return mod
}

func (p *parser) bandOption(band *flow.Band, key, s string) {
	switch key {
	case "rate":
		band.Rate = p.uint32(s)
	case "burst_size":
		band.Burst = p.uint32(s)
	case "prec_level":
		band.Precedence = p.uint8(s)
	case "wire":
		band.Wire = p.bytes(s)
	}
	p.blame(nil, key)
}

// FormatMeter prints a meter as add-meter reads it.
func FormatMeter(m *flow.Meter) string {
	parts := append([]string{"meter=" + meterIDs.name(m.ID)}, meterFlagWords.set(uint64(m.Flags))...)
	if others := m.Flags &^ (1<<len(meterFlagWords) - 1); others != 0 {
		parts = append(parts, fmt.Sprintf("flags:%#x", others))
	}
	for i, band := range m.Bands {
		parts = append(parts, fmt.Sprintf("%stype=%s rate=%d", choose(i == 0, "bands=", ""), bandWords.name(int(band.Type)), band.Rate))
		if band.Burst != 0 {
			parts = append(parts, fmt.Sprint("burst_size=", band.Burst))
		}
		if band.Precedence != 0 {
			parts = append(parts, fmt.Sprint("prec_level=", band.Precedence))
		}
		if band.Wire != nil {
			parts = append(parts, fmt.Sprintf("wire=%x", band.Wire))
		}
	}
	return strings.Join(parts, " ")
}
