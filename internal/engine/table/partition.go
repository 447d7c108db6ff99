package table

import (
	"encoding/binary"

	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/model"
)

// A partition is how a table divides all the packets of a shape. It serves every shape that agrees
// in the bits which the table matches on, and in a long pipeline most do.
type partition struct {
	claims []Claim
	ties   []step.Tie
	missed bdd.Set
}

// Divide is lookup for a set of packets, through the table's partition.
func (r *Lookup) Divide(table *model.Table, id uint8, key *symbolic.Shape, set bdd.Set) (missed bdd.Set) {
	p := r.partitionOf(table, id, key)
	for _, t := range p.ties {
		if t.Set = r.Sets.And(t.Set, r.Sets.Sometimes(set, symbolic.FirstTie)); t.Set != bdd.Empty {
			r.Ties = append(r.Ties, t)
		}
	}
	missed = r.Sets.And(set, p.missed)
	for i := 0; i < len(p.claims) && missed != set; i++ {
		c := p.claims[i]
		if c.Set = r.Sets.And(c.Set, set); c.Set != bdd.Empty {
			r.Claims = append(r.Claims, c)
		}
		if c.Set == set {
			break
		}
	}
	return missed
}

func (r *Lookup) partitionOf(table *model.Table, id uint8, key *symbolic.Shape) *partition {
	matched := &r.Of(r.At.Node).Liveness.Tables[id].Matched
	name := binary.LittleEndian.AppendUint32(r.name[:0], uint32(r.At.Node.Index)<<8|uint32(id))
	for word, mask := range matched {
		if mask != 0 {
			name = binary.LittleEndian.AppendUint64(name, key.Value[word]&mask)
			name = binary.LittleEndian.AppendUint64(name, key.Free[word]&mask)
		}
	}
	for _, m := range key.Moves {
		if matched[m.To/64]>>(63-m.To%64)&1 != 0 {
			name = binary.LittleEndian.AppendUint32(name, uint32(m.To)<<16|uint32(m.From))
		}
	}
	r.name = name
	p := r.partitions[string(name)]
	if p == nil {
		firstClaim, firstTie := len(r.Claims), len(r.Ties)
		p = &partition{missed: r.Match(table, key, bdd.Full, true)}
		r.JoinClaims(firstClaim)
		p.claims, p.ties = append(p.claims, r.Claims[firstClaim:]...), append(p.ties, r.Ties[firstTie:]...)
		r.Claims, r.Ties = r.Claims[:firstClaim], r.Ties[:firstTie]
		pool.Put(&r.partitions, string(name), p)
	}
	return p
}
