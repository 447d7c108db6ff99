package frame_test

import (
	"bytes"
	"encoding/hex"
	"os/exec"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/testkit/testenv"
)

const addresses = "dl_src=02:00:00:00:00:01,dl_dst=02:00:00:00:00:02,"

var packets = []string{
	"tcp,nw_src=192.0.2.1,nw_dst=192.0.2.2,nw_tos=32,nw_ecn=1,nw_ttl=9,tp_src=1000,tp_dst=2000,tcp_flags=0x12",
	"udp,dl_vlan=100,dl_vlan_pcp=3,nw_dst=192.0.2.2,nw_ttl=64,tp_src=1000,tp_dst=2000",
	"sctp,nw_dst=192.0.2.2,nw_ttl=64,tp_src=1000,tp_dst=2000",
	"icmp,nw_dst=192.0.2.2,nw_ttl=64,icmp_type=8",
	"ip,nw_proto=253,nw_ttl=1",
	"udp,nw_ttl=64,ip_frag=first,tp_dst=2000",
	"udp,nw_ttl=64,ip_frag=later",
	"tcp6,ipv6_src=2001:db8::1,ipv6_dst=2001:db8::2,ipv6_label=0x12345,nw_tos=16,nw_ttl=64,tp_dst=2000",
	"udp6,nw_ttl=64,ip_frag=first,tp_dst=2000",
	"ipv6,nw_proto=44,nw_ttl=64,ip_frag=later",
	"icmp6,nw_ttl=64,icmp_type=128",
	"icmp6,nw_ttl=255,icmp_type=135,nd_target=2001:db8::2,nd_sll=02:00:00:00:00:01",
	"icmp6,nw_ttl=255,icmp_type=136,nd_target=2001:db8::2,nd_tll=02:00:00:00:00:02",
	"arp,arp_op=2,arp_spa=192.0.2.1,arp_tpa=192.0.2.2,arp_sha=02:00:00:00:00:01,arp_tha=02:00:00:00:00:02",
	"mpls,mpls_label=77,mpls_tc=2,mpls_ttl=5,mpls_bos=1",
	"dl_type=0x88b5",
	"dl_type=0x05ff",
	"dl_type=0x05ff,dl_vlan=7",
}

func header(t testing.TB, text string) *flow.Header {
	m, err := ofctl.ParseMatch(addresses+text, nil)
	if err != nil {
		t.Fatal(err)
	}
	h := m.Header()
	return &h
}

func build(t testing.TB, text string, payload []byte) []byte {
	b, err := frame.Build(header(t, text), payload)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return b
}

func expect(t *testing.T, b []byte, text string) {
	t.Helper()
	if got, err := frame.Parse(b); err != nil || got != *header(t, text) {
		t.Errorf("%x is\n\t%s (%v), not\n\t%s", b, ofctl.FormatPacket(&got, ""), err, text)
	}
}

func TestBuiltFramesAreValid(t *testing.T) {
	for _, text := range packets {
		for _, payload := range [][]byte{nil, []byte("an odd payload.")} {
			b := build(t, text, payload)
			expect(t, b, text)
			err, wrong := gopacket.NewPacket(b, layers.LayerTypeEthernet, gopacket.DecodeOptions{}).VerifyChecksums()
			if !bytes.Contains(b, payload) || len(wrong) > 0 {
				t.Errorf("%s: %x has the wrong checksums %v (%v)", text, b, wrong, err)
			}
		}
	}
}

func TestOpenVSwitchReadsBuiltFrames(t *testing.T) {
	testenv.Programs(t, "ovs-ofctl")
	for _, text := range packets {
		b := build(t, text, nil)
		packetOut := append([]byte{1, 13, 0, byte(16 + len(b)), 0, 0, 0, 0, 255, 255, 255, 255, 0, 1, 0, 0}, b...)
		out, err := exec.Command("ovs-ofctl", "ofp-print", hex.EncodeToString(packetOut)).Output()
		if err != nil {
			t.Fatal(err)
		}
		fields := strings.Fields(strings.Split(string(out), "\n")[1])[0]
		if m, err := ofctl.ParseMatch(fields, nil); err != nil || m.Header() != *header(t, text) {
			t.Errorf("Open vSwitch reads %s as %s (%v)", text, fields, err)
		}
	}
}

func fromHex(t *testing.T, digits string) []byte {
	b, err := hex.DecodeString("020000000002020000000001" + strings.ReplaceAll(digits, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestUnusualFrames(t *testing.T) {
	const zeros = "00000000000000000000000000000000"
	const ip, udp = "45000100 00000000 4011 0000 c0000201 c0000202", "0001 0002 00ec 0000"
	const ipFields = "udp,nw_src=192.0.2.1,nw_dst=192.0.2.2,nw_ttl=64"
	for digits, want := range map[string]string{
		"0800" + ip + udp:                   ipFields + ",tp_src=1,tp_dst=2", // cut after the UDP header
		"0800" + ip + "0001":                ipFields,
		"0800 4500":                         "ip",
		"0800 44" + ip[2:] + udp:            "ip",
		"0030 aaaa03000000 0800" + ip + udp: ipFields + ",tp_src=1,tp_dst=2",
		"0030 424203":                       "dl_type=0x05ff",
		"8100 00":                           "dl_type=0x8100",
		"86dd 60000000 0010 00 40" + zeros + zeros + "1100 000000000000" + udp: "udp6,nw_ttl=64,tp_src=1,tp_dst=2",
	} {
		expect(t, fromHex(t, digits), want)
	}
	h, err := frame.Parse(fromHex(t, "88a8 0005 8100 0006 8847 00001040 00002140"))
	if err != nil || h.Get(flow.VLANTCI).Lo != 0x1005 || h.Get(flow.InnerTCI).Lo != 0x1006 || h.Get(flow.MPLSEntry1).Lo != 0x2140 {
		t.Errorf("two tags and two labels are read as %s (%v)", ofctl.FormatPacket(&h, ""), err)
	}
	if _, err := frame.Parse(make([]byte, 13)); err == nil {
		t.Error("13 bytes pass for a frame")
	}
}

// lldp makes a frame of TLVs, each given as its type and then its value.
func lldp(ethType string, tlvs ...string) []byte {
	b := append(make([]byte, 12), ethType...)
	for _, tlv := range tlvs {
		b = append(append(b, tlv[0]<<1, byte(len(tlv)-1)), tlv[1:]...)
	}
	return append(b, 0, 0)
}

func TestLLDPSpellings(t *testing.T) {
	const standard, broadcast, mac, ttl = "\x88\xcc", "\x89\x42", "\x01\x04\x0e\x00\x00\x00\x00\x01", "\x03\x00\x78"
	const onos = "\x7f\xa4\x23\x05\x02of:0100000000000123"
	want := frame.Origin{DatapathID: 0x0100000000000123, Port: 18}
	for name, b := range map[string][]byte{
		"ours":             frame.BuildLLDP(want, [6]byte{2}),
		"Ryu":              lldp(standard, "\x01\x07dpid:0100000000000123", "\x02\x02\x00\x00\x00\x12", ttl),
		"POX":              lldp(standard, "\x01\x07dpid:100000000000123", "\x02\x0218", ttl, "\x06dpid:100000000000123"),
		"early ONOS":       lldp(standard, mac, "\x02\x02\x00\x00\x00\x12", ttl, "\x7f\xa4\x23\x05\x01ONOS Discovery", onos),
		"ONOS, broadcast":  lldp(broadcast, mac, "\x02\x0218", ttl, onos),
		"OpenDaylight":     lldp(standard, mac, "\x02\x0712", ttl, "\x05openflow:72057594037928227", "\x7f\x00\x26\xe1\x00openflow:72057594037928227:18"),
		"its system name":  lldp(standard, mac, "\x02\x0712", ttl, "\x05openflow:72057594037928227"),
		"Floodlight":       lldp(standard, mac, "\x02\x02\x00\x12", ttl, "\x7f\x00\x26\xe1\x00\x01\x00\x00\x00\x00\x00\x01\x23", "\x73\x01"),
		"Faucet, in a tag": lldp("\x81\x00\x00\x05"+standard, mac, "\x02\x0518", ttl, "\x05sw1", "\x7f\x0e\x00\x00\x0172057594037928227"),
	} {
		if got, ok := frame.ParseLLDP(b); !ok || got != want {
			t.Errorf("%s: got %+v, %v", name, got, ok)
		}
	}
	for name, b := range map[string][]byte{
		"a host's": lldp(standard, mac, "\x02\x05eth0", ttl, "\x05server", "\x7f\x00\x80\xc2\x01\x00\x01"),
		"not LLDP": lldp("\x08\x00", "\x01\x07dpid:1", "\x02\x021"),
		"cut":      frame.BuildLLDP(want, [6]byte{})[:41],
	} {
		if got, ok := frame.ParseLLDP(b); ok {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range packets {
		f.Add(build(f, text, nil))
	}
	f.Add(frame.BuildLLDP(frame.Origin{DatapathID: 1, Port: 2}, [6]byte{}))
	f.Fuzz(func(t *testing.T, b []byte) {
		frame.ParseLLDP(b)
		h, err := frame.Parse(b)
		if err != nil {
			return
		}
		built, err := frame.Build(&h, nil)
		if again, _ := frame.Parse(built); err != nil || again.Get(flow.EthDst) != h.Get(flow.EthDst) || again.Get(flow.IPDst) != h.Get(flow.IPDst) {
			t.Errorf("%x was rebuilt as %x (%v)", b, built, err)
		}
	})
}
