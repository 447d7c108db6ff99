package steer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/fault/nft"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/network"
)

// Each fault in a namespace takes a slot, which gives it a table name, a place in the order of
// chains, and a mark. A packet that returns from a lane meets the hook a second time. Its mark takes
// it past the faults that it has met, and the fault that set the mark gives it its own again.
const (
	slots         = 64
	firstMark     = 0x6d656400 // "med"
	firstPriority = -450
	leaseSet      = "lease"
)

// A Point is one way across an interface.
type Point struct {
	Name string
	Way  network.Direction
	// Divert is the interface that leads into this point's lane, or 0 if there is none.
	Divert int
}

// A Table steers one fault's packets in one namespace. It is not safe for concurrent use.
type Table struct {
	table *nft.Table
	slot  uint32
}

// Open hooks the points. Nothing is steered before Apply and Renew.
func Open(ns *netns.Namespace, points []Point) (*Table, error) {
	t, err := takeSlot(ns)
	if err != nil {
		return nil, err
	}
	batch := t.table.Batch()
	batch.EtherTypeSet(leaseSet)
	addStash(batch)
	for i, point := range points {
		hook := nft.Ingress
		if point.Way == network.Out {
			hook = nft.Egress
		}
		batch.BaseChain(chainName("hook", i), hook, point.Name, firstPriority+int32(t.slot))
	}
	if err := batch.Commit(); err != nil {
		return nil, errors.Join(explain(err), t.Close())
	}
	return t, nil
}

func takeSlot(ns *netns.Namespace) (*Table, error) {
	for slot := range uint32(slots) {
		table, err := nft.Create(ns, firewall.FaultTablePrefix+strconv.Itoa(int(slot)))
		if err == nil {
			return &Table{table, slot}, nil
		} else if !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.EPERM) {
			return nil, explain(err)
		}
	}
	return nil, fmt.Errorf("no nftables table can be made: %d faults are on in this namespace, or the permission is missing", slots)
}

func explain(err error) error {
	return fmt.Errorf("%w; faults need Linux 5.19 or later, with nftables' netdev family and its hash and fwd expressions", err)
}

// Mark returns the firewall mark that packets must bear when they return from a lane.
func (t *Table) Mark() uint32 { return firstMark + t.slot }

// Apply replaces the rules, all at once, and starts the counters again. The points are those given
// to Open, but for their lanes.
func (t *Table) Apply(fault *network.Fault, points []Point) error {
	batch := t.table.Batch()
	batch.FlushRules()
	for i, point := range points {
		hook := chainName("hook", i)
		back := nft.Join(nft.Meta(expr.MetaKeyMARK), nft.Is(nft.Native32(t.Mark())))
		batch.Rule(hook, back, redeem(), nft.Accept())
		batch.Rule(hook, back, nft.SetMark(0), nft.Accept())
		batch.Rule(hook, nft.Meta(expr.MetaKeyMARK), nft.ToBig(), nft.Within(nft.Big32(t.Mark()), nft.Big32(firstMark+slots)), nft.Accept())
		first := chooser{batch, fault, i}.write(point.Divert)
		batch.Rule(hook, nft.Meta(expr.MetaKeyPROTOCOL), nft.Of(&expr.Lookup{SourceRegister: nft.Register, SetName: leaseSet}), nft.Goto(first))
	}
	if err := batch.Commit(); err != nil {
		return explain(err)
	}
	return nil
}

// Renew makes the rules act for a time from now, and no longer. Zero ends the lease.
func (t *Table) Renew(lease time.Duration) error {
	batch := t.table.Batch()
	batch.Refill(leaseSet, lease, unix.ETH_P_IP, unix.ETH_P_IPV6)
	return batch.Commit()
}

// Close removes the table.
func (t *Table) Close() error { return t.table.Close() }

// A Reading is what the kernel holds for one point.
type Reading struct {
	Table                      string
	Seed, Lanes, ImpairedLanes uint32
	// Packets that matched the aim, that were in an impaired lane, and that a rule dropped.
	Aimed, Chosen, Dropped uint64
}

// Read reads a point's settings and counters back from the kernel.
func (t *Table) Read(point int) (Reading, error) {
	reading := Reading{Table: t.table.Name}
	counters := map[string]*uint64{countAimed: &reading.Aimed, countChosen: &reading.Chosen, countDropped: &reading.Dropped}
	for _, chain := range []string{chainName("hash", point), chainName("hit", point)} {
		rules, err := t.table.Rules(chain)
		if err != nil {
			return reading, fmt.Errorf("cannot read the fault's rules back: %w", err)
		}
		for _, rule := range rules {
			comment, _ := userdata.GetString(rule.UserData, userdata.TypeComment)
			for _, e := range rule.Exprs {
				reading.note(e, counters[comment])
			}
		}
	}
	return reading, nil
}

func (r *Reading) note(e expr.Any, counter *uint64) {
	switch e := e.(type) {
	case *expr.Counter:
		if counter != nil {
			*counter += e.Packets
		}
	case *expr.Hash:
		r.Seed, r.Lanes = e.Seed, e.Modulus
	case *expr.Cmp:
		if e.Op == expr.CmpOpLt {
			r.ImpairedLanes = binary.BigEndian.Uint32(e.Data)
		}
	}
}

func chainName(stage string, point int) string { return stage + "-" + strconv.Itoa(point) }
