package ofctl

import (
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

func mustRule(t testing.TB, text string) flow.Rule {
	t.Helper()
	rule, err := ParseRule(text, nil)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return rule
}

func requireEqual[T any](t testing.TB, text string, got, want T, err error) {
	t.Helper()
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%s\nreads as %+v (error: %v)\nwant     %+v", text, got, err, want)
	}
}

func requireRoundTrip(t testing.TB, rule flow.Rule) {
	t.Helper()
	text := FormatRule(&rule)
	again, err := ParseRule(text, nil)
	requireEqual(t, text, again, rule, err)
}

// A generator makes random values that are valid, though seldom sensible.
type generator struct{ *rand.Rand }

func pick[T any](g generator, items ...T) T { return items[g.IntN(len(items))] }

var allFields = slices.Collect(flow.Fields())

func (g generator) bits() flow.Value {
	return pick(g, flow.Value{}, flow.Uint(g.Uint64N(4)), flow.Ones(128), flow.Value{Hi: g.Uint64(), Lo: g.Uint64()})
}
func (g generator) u16() uint16 { return uint16(g.bits().Lo) }
func (g generator) u32() uint32 { return uint32(g.bits().Lo) }
func (g generator) flag() bool  { return g.IntN(2) == 0 }
func (g generator) port() uint32 {
	return pick[uint32](g, 1, 0xff05, 0xfffe, 70000, flow.PortMax+1, flow.PortLocal, flow.PortNormal, flow.PortInPort)
}

func (g generator) mask(f flow.Field) flow.Value {
	return pick(g, flow.Ones(128), flow.Ones(128).Shl(g.IntN(f.Span().Bits)), g.bits()).And(whole(f))
}

func (g generator) slice(bits int) flow.Slice {
	for {
		if f := pick(g, allFields...); f.Width() >= bits {
			return flow.Slice{Field: f, Offset: g.IntN(f.Width() - bits + 1), Bits: bits}
		}
	}
}

func (g generator) match() (m flow.Match) {
	for range g.IntN(5) {
		f := pick(g, allFields...)
		mask := g.mask(f)
		m.Set(f, g.bits(), mask)
		for _, t := range pick(g, f.Info().Needs.Ways()...).Terms {
			var h flow.Header
			h[t.Word] = t.Mask
			for _, needed := range []flow.Field{flow.EthType, flow.IPProto, flow.ICMPv6Type, flow.VLANTCI} {
				value, _ := flow.Match{Terms: []flow.Term{t}}.Get(needed)
				m.Set(needed, value, h.Get(needed))
			}
		}
	}
	if m.Normalize(); g.IntN(8) == 0 {
		m.Opaque = []flow.OpaqueField{{Name: "oxm 0xffff:9, (x)", Wire: []byte{0xff, 0xff, 18, 0}}}
	}
	return m
}

func (g generator) actions(depth int) (actions []flow.Action) {
	for range g.IntN(4 - depth) {
		actions = append(actions, g.action(depth))
	}
	return actions
}

func (g generator) action(depth int) flow.Action {
	f, width := pick(g, allFields...), 1+g.IntN(64)
	mask, loaded := g.mask(f), g.slice(width)
	loadMask := flow.Ones(width).Shl(loaded.Offset).And(whole(loaded.Field))
	address := pick(g, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1"))
	nat := flow.NAT{Src: true, Random: g.flag(), AddrMin: address, AddrMax: pick(g, netip.Addr{}, address.Next()), PortMin: g.u16(), PortMax: g.u16()}
	return pick[flow.Action](g,
		flow.Output{Port: g.port()}, flow.Output{Port: flow.PortController, MaxLen: g.u16()},
		flow.OutputField{Src: g.slice(width), MaxLen: wholePacket}, flow.OutputTruncated{Port: g.port(), MaxLen: g.u32()},
		flow.Enqueue{Port: g.port(), Queue: g.u32()}, flow.ToGroup{ID: g.u32()}, flow.ToMeter{ID: g.u32()},
		flow.Controller{MaxLen: g.u16(), ID: g.u16(), Reason: uint8(g.u16()), Userdata: pick(g, nil, []byte{0, 1}), Pause: g.flag(), Meter: g.u32()},
		flow.Bundle{Fields: g.u16(), Algorithm: g.u16(), Members: pick(g, nil, []uint32{g.port(), 2}), Dst: pick(g, flow.Slice{}, g.slice(16))},
		flow.SetField{Field: f, Value: g.bits().And(mask), Mask: mask},
		flow.SetField{Field: loaded.Field, Value: g.bits().And(loadMask), Mask: loadMask, Spelling: choose(loadMask.IsZero(), flow.AsSetField, flow.AsLoad)},
		flow.Move{Src: g.slice(width), Dst: g.slice(width)}, flow.StackPush{Src: g.slice(width)}, flow.StackPop{Dst: g.slice(width)},
		flow.SetVLANVID{VID: g.u16() >> 4, Push: g.flag()}, flow.PopVLAN{Strip: g.flag()}, flow.CopyTTL{Inward: g.flag()},
		flow.Multipath{Fields: g.u16(), MaxLink: g.u16(), Arg: g.u32(), Dst: g.slice(16)},
		flow.Resubmit{Port: g.port(), Table: uint8(g.u16()), CT: g.flag()}, flow.WriteMetadata{Value: 1, Mask: g.bits().Lo | 1},
		flow.Clone{Actions: g.nested(depth)}, flow.WriteActions{Actions: g.nested(depth)},
		flow.CT{Commit: g.flag(), Zone: g.u16(), Table: uint8(g.u16()), Alg: g.u16(), Actions: append(g.nested(depth), nat)},
		flow.Sample{Probability: g.u16(), Domain: g.u32(), PointSrc: g.slice(32), Port: g.port(), Direction: uint8(g.IntN(3))},
		flow.Learn{Priority: g.u16(), Table: uint8(g.u16()), Specs: []flow.LearnSpec{
			{Kind: pick(g, flow.LearnMatch, flow.LearnLoad), Bits: width, Dst: loaded, Value: g.bits().And(flow.Ones(width))},
			{Kind: flow.LearnMatch, Bits: f.Width(), Dst: flow.Slice{Field: f, Bits: f.Width()}, Value: g.bits().And(flow.Ones(f.Width()))},
			{Kind: pick(g, flow.LearnMatch, flow.LearnLoad), Bits: width, Dst: loaded, Src: g.slice(width)},
		}},
		flow.Opaque{Name: "experimenter 0x1234, (7)", Wire: []byte{0xff, 0xff, 0, 8}, Instruction: g.flag()},
	)
}

func (g generator) nested(depth int) []flow.Action {
	if depth > 0 || g.IntN(4) > 0 {
		return nil
	}
	return g.actions(depth + 1)
}

func TestRandomRulesAndGroupsParseBack(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	for range 10000 {
		requireRoundTrip(t, flow.Rule{
			Table: uint8(g.u16()), Priority: g.u16(), IdleTimeout: g.u16(), HardTimeout: g.u16(), Importance: g.u16(),
			Flags: flow.RuleFlags(g.IntN(64)), Cookie: g.bits().Lo, Match: g.match(), Actions: g.actions(0),
		})
	}
	for range 1000 {
		group := flow.Group{ID: g.u32(), Type: flow.GroupType(g.IntN(5))}
		for i := range uint32(g.IntN(3)) {
			group.Buckets = append(group.Buckets, flow.Bucket{ID: pick(g, i, 9+i), Weight: g.u16(), WatchPort: g.port(), WatchGroup: g.u32(), Actions: g.actions(0)})
		}
		again, err := ParseGroup(FormatGroup(&group), nil)
		requireEqual(t, FormatGroup(&group), again, group, err)
	}
}

func TestRandomPacketsParseBack(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(3, 4))}
	for range 10000 {
		header, port := without(g.match(), flow.InPort).Header(), pick(g, "", "1", "eth0.100", `a "b",c`)
		text := FormatPacket(&header, port)
		packet, err := ParsePacket(text)
		requireEqual(t, text, packet.Header, header, err)
		requireEqual(t, text, packet.InPort, port, nil)
	}
}

func addSeeds(f *testing.F, path string) {
	for _, line := range read(f, path).Lines {
		f.Add(line.Text)
	}
}

func FuzzParseRule(f *testing.F) {
	addSeeds(f, "testdata/spellings.flows")
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := ParseRule(text, nil); err == nil {
			printed := FormatRule(&rule)
			again := mustRule(t, printed)
			requireEqual(t, printed, ruleKey(&again), ruleKey(&rule), nil)
		}
	})
}

func FuzzParseUpdate(f *testing.F) {
	for _, line := range read(f, "testdata/spellings.groups").Lines {
		f.Add("group add " + line.Text)
	}
	f.Add("meter modify meter=1 kbps burst bands=type=drop rate=1 burst_size=2")
	f.Add("delete_strict cookie=1/-1,out_port=2,priority=3,ip")
	f.Fuzz(func(t *testing.T, text string) {
		if update, err := ParseUpdate(text, nil); err == nil && FormatUpdate(update) == "" {
			t.Errorf("%q prints as nothing", text)
		}
	})
}

func FuzzParsePacket(f *testing.F) {
	f.Add("in_port=1,tcp,nw_dst=192.0.2.9,tp_dst=443,ct_next=trk|est")
	f.Add("in_port=eth0 " + arpFrame)
	f.Fuzz(func(t *testing.T, text string) {
		if packet, err := ParsePacket(text); err == nil {
			if _, err := ParsePacket(FormatPacket(&packet.Header, "1")); err != nil {
				t.Errorf("%q does not parse back: %v", text, err)
			}
		}
	})
}

func FuzzReadDumps(f *testing.F) {
	f.Add(cleanDump)
	f.Add(showOutput)
	f.Add(tlvOutput)
	f.Fuzz(func(t *testing.T, text string) {
		file := textfile.FromString("f", text)
		dump, _ := ReadFlows(file, &Names{MakeUp: true})
		if len(dump.Items) != len(dump.Lines) {
			t.Errorf("%d flows on %d lines", len(dump.Items), len(dump.Lines))
		}
		_, _ = ReadGroups(file, nil)
		_, _ = ReadMeters(file)
		_, _ = ReadPorts(file)
		_, _ = ReadTLVs(file)
	})
}
