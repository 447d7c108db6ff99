package lane

import (
	"encoding/hex"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/med/med/network"
)

// Any frame may come down a lane. An answer to one must go back to whoever sent it.
func FuzzQuery(f *testing.F) {
	query, err := hex.DecodeString("020000000001020000000002" + "0800" + "450000310000000040110000c0000202c6336402" +
		"c0000035001d0000" + "123401000001000000000000" + "0377777700" + "00010001")
	if err != nil || affectedQuery(query, network.DNSFault{}) == nil {
		f.Fatal("the seed is no query")
	}
	f.Add(query)
	f.Fuzz(func(t *testing.T, frame []byte) {
		q := affectedQuery(frame, network.DNSFault{})
		if q == nil {
			return
		}
		if answer, err := q.answer([]netip.Addr{netip.MustParseAddr("192.0.2.80")}); err == nil {
			back := gopacket.NewPacket(answer, layers.LayerTypeEthernet, gopacket.Default)
			if back.LinkLayer().LinkFlow() != q.packet.LinkLayer().LinkFlow().Reverse() {
				t.Errorf("the answer goes %s", back.LinkLayer().LinkFlow())
			}
		}
	})
}
