package capture

import (
	"bufio"
	"encoding/binary"
	"math/bits"
	"time"
)

// A pcapng clock may tick in a power of two. The library takes a tick for a whole number of
// nanoseconds, which is up to 7% off within each second, so those times are worked out here.

// nextTicks looks ahead for the raw timestamp of the next packet of a pcapng. in may be nil.
func nextTicks(in *bufio.Reader) (ticks uint64, found bool) {
	const obsoletePacket, simplePacket, enhancedPacket, header, littleMagic = 2, 3, 6, 20, 0x4d
	for at := 0; in != nil; {
		block, err := in.Peek(at + header)
		if err != nil {
			break
		}
		var order binary.ByteOrder = be
		if block = block[at:]; block[3] == 0 || be.Uint32(block) == pcapng && block[8] == littleMagic {
			order = binary.LittleEndian
		}
		kind, length := order.Uint32(block), order.Uint32(block[4:])
		if kind == enhancedPacket || kind == obsoletePacket {
			return uint64(order.Uint32(block[12:]))<<32 | uint64(order.Uint32(block[16:])), true
		}
		if kind == simplePacket || length < 12 || length > readBuffer {
			break
		}
		at += int(length)
	}
	return 0, false
}

func binaryTime(ticks uint64, exponent uint, offset uint64) time.Time {
	high, low := bits.Mul64(ticks&(1<<exponent-1), uint64(time.Second))
	return time.Unix(int64(ticks>>exponent+offset), int64(high<<(64-exponent)|low>>exponent)).UTC()
}
