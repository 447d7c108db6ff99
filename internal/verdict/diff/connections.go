package diff

import (
	"context"
	"errors"

	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/internal/verdict/symptom"
)

// compareConnections adds those that open and close to a difference that has the packets.
func (d *differ) compareConnections(ctx context.Context, before, after *playback.State, difference *Difference) error {
	opened, closed, notes, err := reach.CompareSome(ctx, before, after, func(to *bdd.Space, hosts *inventory.Hosts) reach.Connections {
		sets, changed := d.engines[0].Sets, symptom.Traffic{}
		for _, group := range d.groups {
			changed.Add(sets, group.packets)
		}
		found, carry := reach.NewSenders(sets, hosts).Using(changed.Lookup(sets), nil), to.Copier(sets)
		found.Update(func(_ reach.Source, set bdd.Set) bdd.Set { return carry(set) })
		return found
	})
	if errors.Is(err, bdd.ErrTooLarge) {
		difference.Unknown = append(difference.Unknown, "the connections were not compared: "+err.Error())
		return nil
	}
	difference.Opened, difference.Closed = append(difference.Opened, opened...), append(difference.Closed, closed...)
	difference.Notes = append(difference.Notes, notes...)
	return err
}
