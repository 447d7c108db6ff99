package forward

import (
	"encoding/binary"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
)

// A partition is how a table divides all the packets of a shape. It serves every shape that agrees
// in the bits which the table matches on, and in a long pipeline most do.
type partition struct {
	claims []claim
	ties   []tie
	missed bdd.Set
}

// divide is lookup for a set of packets, through the table's partition.
func (r *run) divide(table *model.Table, id uint8, key *shape, set bdd.Set) (missed bdd.Set) {
	p := r.partitionOf(table, id, key)
	for _, t := range p.ties {
		if t.set = r.Sets.And(t.set, r.Sets.Sometimes(set, FirstTie)); t.set != bdd.Empty {
			r.ties = append(r.ties, t)
		}
	}
	missed = r.Sets.And(set, p.missed)
	for i := 0; i < len(p.claims) && missed != set; i++ {
		c := p.claims[i]
		if c.set = r.Sets.And(c.set, set); c.set != bdd.Empty {
			r.claims = append(r.claims, c)
		}
		if c.set == set {
			break
		}
	}
	return missed
}

func (r *run) partitionOf(table *model.Table, id uint8, key *shape) *partition {
	matched := &r.of(r.at.node).liveness.tables[id].matched
	name := binary.LittleEndian.AppendUint32(r.name[:0], uint32(r.at.node.Index)<<8|uint32(id))
	for word, mask := range matched {
		if mask != 0 {
			name = binary.LittleEndian.AppendUint64(name, key.value[word]&mask)
			name = binary.LittleEndian.AppendUint64(name, key.free[word]&mask)
		}
	}
	for _, m := range key.moves {
		if matched[m.to/64]>>(63-m.to%64)&1 != 0 {
			name = binary.LittleEndian.AppendUint32(name, uint32(m.to)<<16|uint32(m.from))
		}
	}
	r.name = name
	p := r.partitions[string(name)]
	if p == nil {
		firstClaim, firstTie := len(r.claims), len(r.ties)
		p = &partition{missed: r.lookup(table, key, bdd.Full, true)}
		r.joinClaims(firstClaim)
		p.claims, p.ties = append(p.claims, r.claims[firstClaim:]...), append(p.ties, r.ties[firstTie:]...)
		r.claims, r.ties = r.claims[:firstClaim], r.ties[:firstTie]
		put(&r.partitions, string(name), p)
	}
	return p
}
