package sample

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/frame"
)

func build(t testing.TB, packet string, payload []byte) []byte {
	match, err := ofctl.ParseMatch(packet, nil)
	if err != nil {
		t.Fatal(err)
	}
	header := match.Header()
	built, err := frame.Build(&header, payload)
	if err != nil {
		t.Fatal(err)
	}
	return built
}

func TestHeadersAreKeptAndPayloadIsNot(t *testing.T) {
	secret := bytes.Repeat([]byte("secret"), 200)
	for packet, want := range map[string]int{
		"tcp,nw_dst=192.0.2.1,tp_dst=443":      54,
		"udp,dl_vlan=5,tp_src=53,tp_dst=53":    46,
		"udp,tp_dst=4789":                      42,
		"icmp,icmp_type=8":                     42,
		"tcp6,ipv6_dst=2001:db8::1,tp_dst=443": 74,
		"icmp6,icmp_type=128":                  62,
		"ip,nw_proto=50":                       34,
		"dl_type=0x1234":                       14,
	} {
		whole := build(t, packet, secret)
		kept := whole[:frame.HeadersLength(whole[:256])]
		all, _ := frame.Parse(whole)
		if header, err := frame.Parse(kept); len(kept) != want || err != nil || header != all {
			t.Errorf("%s: %d bytes are kept, want %d with the same fields: %x", packet, len(kept), want, kept)
		}
	}
}

func words(values ...uint32) (b []byte) {
	for _, value := range values {
		b = binary.BigEndian.AppendUint32(b, value)
	}
	return b
}

func FuzzSFlow(f *testing.F) {
	record := slices.Concat(words(headerEthernet, 68, 4, 64), build(f, "udp", make([]byte, 22)))
	sample := slices.Concat(words(1, 0, 10, 10, 0, 3, 4, 1, 1, uint32(len(record))), record)
	datagram := slices.Concat(words(5, 1, 0x7f000001, 0, 1, 0, 1, 1, uint32(len(sample))), sample)
	if samples, err := decodeSFlow(datagram); err != nil || len(samples) != 1 || samples[0].in != 3 || samples[0].out != 4 || samples[0].Length != 64 {
		f.Fatalf("got %+v, %v", samples, err)
	}
	f.Add(datagram)
	f.Fuzz(func(t *testing.T, datagram []byte) {
		samples, _ := decodeSFlow(datagram)
		for _, s := range samples {
			if n := frame.HeadersLength(s.Frame); n < 0 || n > len(s.Frame) || s.Length < len(s.Frame) {
				t.Errorf("the headers of %+v end at %d", s, n)
			}
		}
	})
}
