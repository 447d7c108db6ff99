package trajectory

import (
	"math"

	"golang.org/x/net/bpf"
)

// The filter's scratch memory. Its register X holds the offset of the header that it is at.
const (
	slotHash = iota
	slotProto
	slotEnd // of the IP packet
	slotAt
	slotSize
)

// Filter returns a socket filter that takes one packet in rate, and copies up to keep bytes of it.
// Bare packets have no Ethernet header. Those that nothing can be hashed of are taken at random.
func Filter(rate, keep uint32, bare bool) []bpf.Instruction {
	if rate == 1 {
		return []bpf.Instruction{bpf.RetConstant{Val: keep}}
	}
	a := &assembler{labels: map[string]int{}}
	if a.emit(bpf.LoadConstant{Dst: bpf.RegX}); bare {
		a.emit(bpf.LoadExtension{Num: bpf.ExtProto})
		a.jumpIf(ethIPv4, "outer ipv4")
		a.jumpIf(ethIPv6, "outer ipv6")
		a.jump("random")
	}
	a.ethernet("outer ")
	a.tunnels()
	a.ethernet("inner ")
	a.transport()
	a.tcp(rate)
	a.words()

	a.label("hashed")
	a.emit(get(slotHash), tax, op(bpf.ALUOpShiftRight, 15), opX(bpf.ALUOpXor), op(bpf.ALUOpMul, secondMultiplier), bpf.Jump{Skip: 1})
	a.label("random")
	a.emit(bpf.LoadExtension{Num: bpf.ExtRand}, bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: math.MaxUint32 / rate, SkipTrue: 1})
	a.label("take")
	a.emit(bpf.RetConstant{Val: keep})
	a.label("leave")
	a.emit(bpf.RetConstant{})
	return a.link()
}

// ethernet goes from an Ethernet header to what follows its IP header.
func (a *assembler) ethernet(layer string) {
	a.label(layer + "ethernet")
	for range 2 {
		a.emit(load(12, 2), bpf.JumpIf{Val: ethVLAN, SkipTrue: 1}, bpf.JumpIf{Val: ethServiceTag, SkipFalse: 3})
		a.advance(4)
	}
	a.emit(load(12, 2), put(slotProto))
	a.advance(14)
	a.emit(get(slotProto))
	a.jumpIf(ethIPv6, layer+"ipv6")
	a.jumpUnless(bpf.JumpEqual, ethIPv4, "random")

	a.label(layer + "ipv4")
	a.emit(load(6, 2), op(bpf.ALUOpAnd, 0x1fff))
	a.jumpUnless(bpf.JumpEqual, 0, "random")
	a.emit(load(4, 2), put(slotHash), load(9, 1), put(slotProto), load(2, 2))
	a.end(0)
	a.emit(load(0, 1), op(bpf.ALUOpAnd, 0xf), op(bpf.ALUOpShiftLeft, 2), opX(bpf.ALUOpAdd), tax)
	a.jump(layer + "transport")

	a.label(layer + "ipv6")
	a.emit(load(0, 4), op(bpf.ALUOpAnd, 0xfffff), put(slotHash), load(6, 1), put(slotProto), load(4, 2))
	a.end(40)
	a.advance(40)
	a.label(layer + "transport")
}

// end notes where an IP packet ends, given its length field. In BIG TCP that is zero.
func (a *assembler) end(header uint32) {
	a.emit(bpf.JumpIf{Val: 0, SkipFalse: 2}, bpf.LoadExtension{Num: bpf.ExtLen}, bpf.Jump{Skip: 2},
		opX(bpf.ALUOpAdd), op(bpf.ALUOpAdd, header), put(slotEnd))
}

// tunnels goes past a tunnel's header, if there is one.
func (a *assembler) tunnels() {
	a.emit(get(slotProto))
	a.jumpIf(protoTCP, "tcp")
	a.jumpIf(protoIPIP, "inner ipv4")
	a.jumpIf(protoIPv6, "inner ipv6")
	a.jumpIf(protoGRE, "gre")
	a.jumpUnless(bpf.JumpEqual, protoUDP, "inner transport")
	a.emit(load(2, 2))
	a.jumpIf(portVXLAN, "vxlan")
	a.jumpIf(portLinuxVXLAN, "vxlan")
	a.jumpUnless(bpf.JumpEqual, portGeneve, "inner transport")
	a.emit(load(8, 1), op(bpf.ALUOpAnd, 0x3f), op(bpf.ALUOpShiftLeft, 2), opX(bpf.ALUOpAdd), tax)
	a.label("vxlan")
	a.advance(16)
	a.jump("inner ethernet")

	a.label("gre")
	a.emit(load(2, 2), put(slotProto), load(0, 1), put(slotSize))
	for _, present := range []uint32{0x80, 0x20, 0x10} {
		a.emit(get(slotSize), bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: present, SkipFalse: 3})
		a.advance(4)
	}
	a.advance(4)
	a.emit(get(slotProto))
	a.jumpIf(ethIPv4, "inner ipv4")
	a.jumpIf(ethIPv6, "inner ipv6")
	a.jumpUnless(bpf.JumpEqual, ethBridging, "random")
}

// transport goes past the ports and the checksum.
func (a *assembler) transport() {
	a.emit(get(slotProto))
	a.jumpIf(protoUDP, "udp")
	a.jumpIf(protoTCP, "tcp")
	a.jumpIf(protoSCTP, "sctp")
	a.jumpIf(protoICMP, "icmp")
	a.jumpIf(protoICMPv6, "icmp")
	for _, header := range extensionHeaders {
		a.jumpIf(header, "random")
	}
	past := func(label string, bytes uint32) {
		a.label(label)
		a.advance(bytes)
		a.jump("words")
	}
	past("other", 4)
	past("udp", 8)
	past("sctp", 12)
	a.label("icmp")
	a.emit(load(0, 1))
	for _, echo := range echoTypes {
		a.jumpIf(echo, "echo")
	}
	a.jump("random")
	past("echo", 6)
}

func (a *assembler) tcp(rate uint32) {
	a.label("tcp")
	a.emit(load(4, 4), put(slotHash), load(8, 4), put(slotAt),
		load(12, 1), op(bpf.ALUOpShiftRight, 4), op(bpf.ALUOpShiftLeft, 2), opX(bpf.ALUOpAdd), tax,
		get(slotEnd), opX(bpf.ALUOpSub), tax, // X is now the length of the data
		get(slotHash), opX(bpf.ALUOpAdd), op(bpf.ALUOpSub, 1), op(bpf.ALUOpMod, stride(rate)),
		bpf.JumpIfX{Cond: bpf.JumpGreaterOrEqual, SkipTrue: 1})
	a.jump("take")
	a.emit(bpf.TXA{})
	a.jumpUnless(bpf.JumpLessOrEqual, smallSegment, "leave")
	a.emit(get(slotHash), op(bpf.ALUOpMul, multiplier), getX(slotAt), opX(bpf.ALUOpXor), op(bpf.ALUOpMul, multiplier), put(slotHash))
	a.jump("hashed")
}

// words hashes the first whole words of a payload, and none of the padding that a wire adds.
func (a *assembler) words() {
	a.label("words")
	a.emit(get(slotHash), op(bpf.ALUOpMul, multiplier), put(slotHash), bpf.StoreScratch{Src: bpf.RegX, N: slotAt},
		get(slotEnd), bpf.JumpIfX{Cond: bpf.JumpGreaterThan, SkipTrue: 1})
	a.jump("hashed")
	a.emit(opX(bpf.ALUOpSub), put(slotSize))
	for i := range uint32(hashedWords) {
		a.emit(get(slotSize))
		a.jumpUnless(bpf.JumpGreaterOrEqual, 4*i+4, "hashed")
		a.emit(getX(slotAt), load(4*i, 4), getX(slotHash), opX(bpf.ALUOpXor), op(bpf.ALUOpMul, multiplier), put(slotHash))
	}
}

var tax = bpf.TAX{}

func load(offset uint32, size int) bpf.Instruction { return bpf.LoadIndirect{Off: offset, Size: size} }
func get(slot int) bpf.Instruction                 { return bpf.LoadScratch{Dst: bpf.RegA, N: slot} }
func getX(slot int) bpf.Instruction                { return bpf.LoadScratch{Dst: bpf.RegX, N: slot} }
func put(slot int) bpf.Instruction                 { return bpf.StoreScratch{Src: bpf.RegA, N: slot} }
func op(which bpf.ALUOp, value uint32) bpf.Instruction {
	return bpf.ALUOpConstant{Op: which, Val: value}
}
func opX(which bpf.ALUOp) bpf.Instruction { return bpf.ALUOpX{Op: which} }

// An assembler lets a program jump to labels, which must lie ahead.
type assembler struct {
	program []bpf.Instruction
	labels  map[string]int
	jumps   []jump
}

type jump struct {
	from int
	to   string
}

func (a *assembler) emit(instructions ...bpf.Instruction) {
	a.program = append(a.program, instructions...)
}

func (a *assembler) label(name string) { a.labels[name] = len(a.program) }

// advance takes three instructions.
func (a *assembler) advance(bytes uint32) { a.emit(bpf.TXA{}, op(bpf.ALUOpAdd, bytes), tax) }

func (a *assembler) jump(label string) {
	a.jumps = append(a.jumps, jump{len(a.program), label})
	a.emit(nil)
}

func (a *assembler) jumpIf(value uint32, label string) { a.jumpUnless(bpf.JumpNotEqual, value, label) }

// jumpUnless steps over a plain jump, since a conditional one reaches no further than 255 instructions.
func (a *assembler) jumpUnless(test bpf.JumpTest, value uint32, label string) {
	a.emit(bpf.JumpIf{Cond: test, Val: value, SkipTrue: 1})
	a.jump(label)
}

func (a *assembler) link() []bpf.Instruction {
	for _, j := range a.jumps {
		a.program[j.from] = bpf.Jump{Skip: uint32(a.labels[j.to] - j.from - 1)}
	}
	return a.program
}
