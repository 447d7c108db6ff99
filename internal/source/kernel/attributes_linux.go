package kernel

import (
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// attributes holds the values of a message's attributes by type. One that is absent is nil.
type attributes [40][]byte

// split cuts data into a header of a fixed size and the attributes after it.
func split(data []byte, size int) (header []byte, a attributes, ok bool) {
	if len(data) < size {
		return nil, a, false
	}
	list, err := nl.ParseRouteAttr(data[size:])
	for _, attribute := range list {
		if kind := int(attribute.Attr.Type & nl.NLA_TYPE_MASK); kind < len(a) {
			a[kind] = attribute.Value
		}
	}
	return data[:size], a, err == nil
}

// number reads a value of 8, 16 or 32 bits, or the first 32 of a longer one.
func number(b []byte) uint32 {
	switch len(b) {
	case 0:
		return 0
	case 1:
		return uint32(b[0])
	case 2, 3:
		return uint32(native.Uint16(b))
	}
	return native.Uint32(b)
}

func address(b []byte) netip.Addr {
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

// prefix returns the zero Prefix for an absent address.
func prefix(b []byte, bits uint8) netip.Prefix {
	if addr := address(b); addr.IsValid() {
		return netip.PrefixFrom(addr, int(bits))
	}
	return netip.Prefix{}
}

func isIP(family uint8) bool { return family == unix.AF_INET || family == unix.AF_INET6 }
