package steer

import (
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/fault/lane"
	"github.com/med/med/internal/fault/nft"
)

// The kernel clears a packet's mark and priority when that crosses into a lane's namespace: only the frame
// survives. So a packet that has either leaves them in maps, with its source MAC address, and takes a ticket
// in place of that address. When it is back, the ticket gets it all three again.
const (
	marks, priorities, sources = "marks", "priorities", "sources"
	// stashTime is longer than any lane holds a packet.
	stashTime = 3 * time.Minute

	sourceAt, sourceSize = 6, 6
	ticketAt, ticketSize = sourceAt + uint32(len(lane.TicketPrefix)), 4
	valueRegister        = unix.NFT_REG_2
)

func addStash(batch *nft.Batch) {
	batch.Map(marks, nftables.TypeMark, stashTime)
	batch.Map(priorities, nftables.TypeClassID, stashTime)
	batch.Map(sources, nftables.TypeEtherAddr, stashTime)
}

func readFrame(offset, size, register uint32) *expr.Payload {
	return &expr.Payload{Base: expr.PayloadBaseLLHeader, Offset: offset, Len: size, DestRegister: register}
}

func writeFrame(offset, size uint32) *expr.Payload {
	return &expr.Payload{OperationType: expr.PayloadWrite, Base: expr.PayloadBaseLLHeader, Offset: offset, Len: size, SourceRegister: nft.Register}
}

// divert sends a chain's packets into a lane.
func divert(batch *nft.Batch, chain string, entry int) {
	zero := nft.Is(nft.Native32(0))
	batch.Rule(chain, nft.Meta(expr.MetaKeyMARK), zero, nft.Meta(expr.MetaKeyPRIORITY), zero, nft.Forward(entry))
	ticket := nft.Join(nft.Of(
		&expr.Meta{Key: expr.MetaKeyMARK, Register: unix.NFT_REG32_00}, &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: unix.NFT_REG32_01},
		readFrame(sourceAt, sourceSize, unix.NFT_REG32_02),
	), nft.Hash(16, 1<<32-1, 0))
	put := func(name string, value expr.Any) nft.Expr {
		return nft.Join(ticket, nft.Of(value, &expr.Dynset{
			SrcRegKey: nft.Register, SrcRegData: valueRegister, SetName: name, Operation: unix.NFT_DYNSET_OP_UPDATE,
		}))
	}
	batch.Rule(chain,
		put(marks, &expr.Meta{Key: expr.MetaKeyMARK, Register: valueRegister}), put(priorities, &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: valueRegister}),
		put(sources, readFrame(sourceAt, sourceSize, valueRegister)),
		ticket, nft.Of(writeFrame(ticketAt, ticketSize), &expr.Immediate{Register: nft.Register, Data: []byte(lane.TicketPrefix)}, writeFrame(sourceAt, ticketAt-sourceAt)))
	batch.Rule(chain, nft.Forward(entry))
}

// redeem matches a packet with a ticket, and gives it back what it had.
func redeem() nft.Expr {
	get := func(name string, use expr.Any) nft.Expr {
		return nft.Of(readFrame(ticketAt, ticketSize, nft.Register),
			&expr.Lookup{SourceRegister: nft.Register, DestRegister: nft.Register, IsDestRegSet: true, SetName: name}, use)
	}
	set := func(key expr.MetaKey) expr.Any {
		return &expr.Meta{Key: key, SourceRegister: true, Register: nft.Register}
	}
	return nft.Join(nft.Of(readFrame(sourceAt, ticketAt-sourceAt, nft.Register)), nft.Is([]byte(lane.TicketPrefix)),
		get(marks, set(expr.MetaKeyMARK)), get(priorities, set(expr.MetaKeyPRIORITY)), get(sources, writeFrame(sourceAt, sourceSize)))
}
