package nft

import (
	"encoding/binary"
	"errors"

	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Register is where this package's expressions load and compare. It overlaps the first four 32-bit
// registers, which start at unix.NFT_REG32_00.
const Register = unix.NFT_REG_1

// An Expr is a part of a rule.
type Expr struct {
	encoded [][]byte
	err     error
}

// Of encodes expressions as one part.
func Of(expressions ...expr.Any) Expr {
	var part Expr
	for _, e := range expressions {
		encoded, err := expr.Marshal(family, e)
		part = Join(part, Expr{[][]byte{encoded}, err})
	}
	return part
}

// Join makes one part of several.
func Join(parts ...Expr) Expr {
	var joined Expr
	for _, part := range parts {
		joined = Expr{append(joined.encoded, part.encoded...), errors.Join(joined.err, part.err)}
	}
	return joined
}

func raw(name string, attributes ...netlink.Attribute) Expr {
	encoded, err := netlink.MarshalAttributes([]netlink.Attribute{text(unix.NFTA_EXPR_NAME, name), nested(unix.NFTA_EXPR_DATA, attributes...)})
	return Expr{[][]byte{encoded}, err}
}

// Meta loads a property of the packet.
func Meta(key expr.MetaKey) Expr { return Of(&expr.Meta{Key: key, Register: Register}) }

// Is requires the loaded value.
func Is(value []byte) Expr { return Of(&expr.Cmp{Op: expr.CmpOpEq, Register: Register, Data: value}) }

// Within requires the loaded value, which is big-endian, to be from first to last.
func Within(first, last []byte) Expr {
	return Of(&expr.Range{Op: expr.CmpOpEq, Register: Register, FromData: first, ToData: last})
}

// Masked clears bits of the loaded value.
func Masked(mask []byte) Expr {
	return Of(&expr.Bitwise{SourceRegister: Register, DestRegister: Register, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))})
}

// ToBig makes a loaded 32-bit number big-endian, the order in which the kernel compares.
func ToBig() Expr {
	return Of(&expr.Byteorder{SourceRegister: Register, DestRegister: Register, Op: expr.ByteorderHton, Len: 4, Size: 4})
}

// Hash loads the jhash of the first length bytes of the registers. Unlike expr.Hash, it takes a seed
// of 0 as it is, where the kernel would otherwise draw one.
func Hash(length, modulus, seed uint32) Expr {
	return raw("hash", number(unix.NFTA_HASH_SREG, Register), number(unix.NFTA_HASH_DREG, Register),
		number(unix.NFTA_HASH_LEN, length), number(unix.NFTA_HASH_MODULUS, modulus), number(unix.NFTA_HASH_SEED, seed))
}

// SetMark sets the packet's firewall mark.
func SetMark(mark uint32) Expr {
	return Of(&expr.Immediate{Register: Register, Data: Native32(mark)},
		&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: Register})
}

// Forward sends the frame, as it is, out of an interface.
func Forward(ifindex int) Expr {
	return Join(Of(&expr.Immediate{Register: Register, Data: Native32(uint32(ifindex))}),
		raw("fwd", number(unix.NFTA_FWD_SREG_DEV, Register)))
}

// Goto continues in another chain.
func Goto(chain string) Expr { return Of(&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}) }

// Accept lets the packet go on to the next table.
func Accept() Expr { return Of(&expr.Verdict{Kind: expr.VerdictAccept}) }

// Drop ends the packet.
func Drop() Expr { return Of(&expr.Verdict{Kind: expr.VerdictDrop}) }

// Count counts the packets that get this far.
func Count() Expr { return Of(&expr.Counter{}) }

// Big16 encodes a number as packets hold it.
func Big16(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }

// Big32 encodes a number as packets hold it.
func Big32(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }

// Native32 encodes a mark or an interface index.
func Native32(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }
