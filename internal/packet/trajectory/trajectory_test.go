package trajectory

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
)

const testRate = 10

// chooser runs the filter, and takes no packet at random.
func chooser(t testing.TB) func(frame []byte) bool {
	program := Filter(testRate, 1, false)
	program[slices.Index(program, bpf.Instruction(bpf.LoadExtension{Num: bpf.ExtRand}))] = bpf.LoadConstant{Val: math.MaxUint32}
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	return func(frame []byte) bool {
		kept, _ := vm.Run(frame)
		return kept > 0
	}
}

// A wire writes packets. All that a path may change is random.
type wire struct{ *rand.Rand }

func (w wire) noise(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(w.Uint32())
	}
	return b
}

func u16(n int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(n)) }

func (w wire) ip(ipv6 bool, id int, proto byte, body []byte) []byte {
	if ipv6 {
		return slices.Concat([]byte{0x60 | byte(w.IntN(16)), 0}, u16(id), u16(len(body)), []byte{proto}, w.noise(33), body)
	}
	return slices.Concat([]byte{0x45}, w.noise(1), u16(20+len(body)), u16(id), u16(0x4000), w.noise(1), []byte{proto}, w.noise(10), body)
}

func typeOf(packet []byte) []byte {
	return u16(map[byte]int{4: ethIPv4, 6: ethIPv6}[packet[0]>>4])
}

func (w wire) ethernet(packet []byte) []byte {
	return slices.Concat(w.noise(12), bytes.Repeat([]byte{0x81, 0, 0, 7}, w.IntN(3)), typeOf(packet), packet)
}

// carry returns a packet as some link shows it.
func (w wire) carry(packet []byte) []byte {
	outer := func(proto byte, parts ...[]byte) []byte {
		return w.ip(w.IntN(2) == 0, w.Int(), proto, slices.Concat(parts...))
	}
	switch w.IntN(8) {
	case 0:
		packet = outer(protoUDP, w.noise(2), u16(portVXLAN), w.noise(12), w.ethernet(packet))
	case 1:
		packet = outer(protoUDP, w.noise(2), u16(portGeneve), w.noise(4), []byte{2}, w.noise(15), w.ethernet(packet))
	case 2:
		packet = outer(protoGRE, u16(0x2000), u16(ethBridging), w.noise(4), w.ethernet(packet))
	case 3:
		packet = outer(protoGRE, u16(0xb000), typeOf(packet), w.noise(12), packet)
	case 4:
		packet = outer(map[byte]byte{4: protoIPIP, 6: protoIPv6}[packet[0]>>4], packet)
	}
	return append(w.ethernet(packet), w.noise(w.IntN(9))...)
}

func (w wire) tcp(sequence uint32, data int) []byte {
	return slices.Concat(w.noise(4), be.AppendUint32(nil, sequence), []byte{1, 2, 3, 4, 0x50}, w.noise(7), make([]byte, data))
}

func labelsOf(frame []byte) []uint32 {
	return Labels(frame[:min(len(frame), 256)], len(frame), testRate)
}

func TestEveryNodeChoosesTheSamePackets(t *testing.T) {
	w, chosen := wire{rand.New(rand.NewPCG(1, 2))}, chooser(t)
	for name, packet := range map[string]func(i int) []byte{
		"UDP that differs in its id": func(i int) []byte {
			return w.ip(false, i, protoUDP, slices.Concat(w.noise(2), u16(w.IntN(999)), w.noise(4), make([]byte, i%7)))
		},
		"UDP that differs in its payload": func(i int) []byte {
			return w.ip(true, 0, protoUDP, slices.Concat(w.noise(2), u16(443), w.noise(4), make([]byte, 20), u16(i), make([]byte, 500)))
		},
		"ping": func(i int) []byte {
			return w.ip(true, 7, protoICMPv6, slices.Concat([]byte{128, 0}, w.noise(4), u16(i), make([]byte, 8)))
		},
		"ESP": func(i int) []byte {
			return w.ip(false, 0, 50, slices.Concat(make([]byte, 6), u16(i), make([]byte, 16)))
		},
		"ACK": func(i int) []byte { return w.ip(false, w.Int(), protoTCP, w.tcp(uint32(i), 0)) },
	} {
		const count = 3000
		distinct := map[uint32]bool{}
		for i := range count {
			here, there := w.carry(packet(i)), w.carry(packet(i))
			if chosen(here) != chosen(there) || len(labelsOf(here)) != 1 || !slices.Equal(labelsOf(here), labelsOf(there)) {
				t.Fatalf("%s: these differ:\n%x\n%x", name, here, there)
			}
			if chosen(here) {
				distinct[labelsOf(here)[0]] = true
			}
		}
		if len(distinct) < 230 || len(distinct) > 370 {
			t.Errorf("%s: %d of %d packets were chosen", name, len(distinct), count)
		}
	}
}

func TestOffloadChangesNoLabel(t *testing.T) {
	w, chosen := wire{rand.New(rand.NewPCG(3, 4))}, chooser(t)
	const stream = 200 * fullSegment * testRate
	var want []uint32
	for _, largest := range []int{fullSegment, 100, 9000, 60_000} {
		var labels []uint32
		for sent := 0; sent < stream; {
			size := min(largest/2+w.IntN(largest/2), stream-sent)
			if frame := w.carry(w.ip(false, w.Int(), protoTCP, w.tcp(uint32(12345+sent), size))); chosen(frame) {
				labels = append(labels, labelsOf(frame)...)
			}
			sent += size
		}
		if slices.Sort(labels); want == nil {
			want = labels
		}
		if len(labels) != 200 || !slices.Equal(labels, want) {
			t.Errorf("segments of up to %d bytes have %d labels, or others", largest, len(labels))
		}
	}
}

func FuzzLabels(f *testing.F) {
	w := wire{rand.New(rand.NewPCG(5, 6))}
	for range 16 {
		f.Add(w.carry(w.ip(false, 1, protoTCP, w.tcp(1, 9))), uint16(0))
	}
	f.Fuzz(func(t *testing.T, frame []byte, cut uint16) {
		labels := Labels(frame, len(frame)+int(cut), 1)
		if _, _, ok := FlowOf(frame); !ok && cut == 0 && labels != nil || len(labels) > (len(frame)+2<<16)/fullSegment {
			t.Errorf("%x has %d labels", frame, len(labels))
		}
	})
}
