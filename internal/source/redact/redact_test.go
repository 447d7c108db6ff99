package redact

import (
	"bytes"
	"slices"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func encode(version openflow.Version, body any) []byte {
	return must(openflow.Encode(openflow.Message{Version: version, Body: body}))
}

// carriers returns each kind of message that can hold a packet.
func carriers(data []byte) map[string][]byte {
	out := &openflow.PacketOut{BufferID: flow.NoBuffer, InPort: 1, Data: data}
	bundled := encode(openflow.V14, &openflow.BundleAdd{Message: openflow.Message{Version: openflow.V14, Body: out}})
	refusal := func(quoted []byte) []byte {
		return encode(openflow.V14, &openflow.Error{Name: "OFPBAC_BAD_OUT_GROUP", Data: quoted[:len(quoted)-3]})
	}
	paused := encode(openflow.V13, &openflow.PacketIn{InPort: 1, Data: data, Continuation: []byte("state")})
	resume := slices.Clone(paused)
	resume[15] = 28
	return map[string][]byte{
		"1.0 packet-in": encode(openflow.V10, &openflow.PacketIn{InPort: 1, Cookie: openflow.NoCookie, Data: data}),
		"1.3 packet-in": encode(openflow.V13, &openflow.PacketIn{InPort: 1, Data: data}),
		"packet-in 2":   paused, "resume": resume, "1.5 packet-out": encode(openflow.V15, out), "bundle": bundled,
		"refused packet-out": refusal(encode(openflow.V14, out)), "refused bundle": refusal(bundled),
	}
}

func TestOnlyHeadersAreKept(t *testing.T) {
	for _, text := range []string{"tcp,tp_dst=80", "udp6,dl_vlan=5,tp_dst=53", "icmp,icmp_type=8", "ip,nw_proto=47", "dl_type=0x1234"} {
		header := must(ofctl.ParsePacket(text)).Header
		data := must(frame.Build(&header, bytes.Repeat([]byte("hunter2 "), 20)))
		headers := data[:bytes.Index(data, []byte("hunter2"))]
		for name, msg := range carriers(data) {
			before := slices.Clone(msg)
			got := Message(msg)
			if bytes.Contains(got, []byte("hunt")) || !bytes.Contains(got, headers) || len(got) != len(msg) || !bytes.Equal(msg, before) {
				t.Errorf("%s with %s became %x", name, text, got)
			}
		}
	}
}

func TestDiscoveryIsKeptWhole(t *testing.T) {
	solicitation := must(ofctl.ParsePacket("icmp6,icmp_type=135,nd_target=2001:db8::1,nd_sll=02:00:00:00:00:01")).Header
	for _, data := range [][]byte{frame.BuildLLDP(frame.Origin{DatapathID: 1, Port: 2}, [6]byte{2}), must(frame.Build(&solicitation, nil))} {
		for name, msg := range carriers(data) {
			if got := Message(msg); !bytes.Equal(got, msg) {
				t.Errorf("%s: %x became %x", name, msg, got)
			}
		}
	}
}

func FuzzMessage(f *testing.F) {
	for _, msg := range carriers(must(frame.Build(new(must(ofctl.ParsePacket("tcp6")).Header), []byte("payload")))) {
		f.Add(msg)
	}
	f.Fuzz(func(t *testing.T, msg []byte) {
		if got := Message(msg); len(got) != len(msg) {
			t.Errorf("%x became %x", msg, got)
		}
	})
}
