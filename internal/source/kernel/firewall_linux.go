package kernel

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/ruleset"
	"github.com/med/med/internal/store"
)

// A firewallWatch is a session's view of its namespace's firewall.
type firewallWatch struct {
	// sightings is closed when the watch is over, and err then says why.
	sightings chan ruleset.Sighting
	err       error
	stop      chan struct{}
	// current is nil until the first sighting, and for good if the firewall may not be read.
	current *firewall.Dump
}

// watchFirewall starts the watch, and waits for its first sighting.
func (s *session) watchFirewall(ctx context.Context) error {
	w := &s.firewall
	sightings := make(chan ruleset.Sighting)
	w.sightings, w.stop = sightings, make(chan struct{})
	s.workers.Go(func() {
		defer close(sightings)
		w.err = ruleset.Watch(ctx, s.entered, w.stop, func(sighting ruleset.Sighting) {
			select {
			case sightings <- sighting:
			case <-ctx.Done():
			}
		})
	})
	if first, ok := <-sightings; ok {
		s.sawFirewall(first)
		return nil
	}
	switch w.sightings = nil; {
	case errors.Is(w.err, unix.EPERM):
		s.sink.Warn("%s: the firewall is not recorded, as that takes root or CAP_NET_ADMIN", s.Name())
	case errors.Is(w.err, unix.EPROTONOSUPPORT):
		s.sink.Warn("%s: the firewall is not recorded, as this kernel has no netlink for netfilter", s.Name())
	default:
		return w.err
	}
	return nil
}

// sawFirewall emits all that has changed in the firewall as one update.
func (s *session) sawFirewall(seen ruleset.Sighting) {
	old := s.firewall.current
	s.firewall.current = &seen.Dump
	if old == nil || !slices.Equal(old.Lacks, seen.Lacks) {
		for _, err := range seen.Trouble {
			s.sink.Warn("%s: %v", s.Name(), err)
		}
		if s.dumped {
			s.sink.Emit(live.Event(s.Node, store.RouterDump, routing.Dump{Machine: s.Machine, Firewall: &seen.Dump}))
		}
	} else if edits := firewall.Compare(old.Sections, seen.Sections); len(edits) > 0 && s.dumped {
		change := &firewall.Change{Edits: edits}
		if seen.Transactions > 1 {
			change.Transactions = seen.Transactions
		}
		s.emit(seen.Time, routing.Update{Op: routing.Change, Firewall: change})
	}
}

// drainFirewall ends the watch, and emits what its last look finds.
func (s *session) drainFirewall() error {
	if s.firewall.sightings == nil {
		return nil
	}
	close(s.firewall.stop)
	for sighting := range s.firewall.sightings {
		s.sawFirewall(sighting)
	}
	return s.firewall.err
}
