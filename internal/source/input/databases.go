package input

import (
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/source/merge"
	"github.com/med/med/internal/source/ovn"
	"github.com/med/med/internal/store"
)

// readDatabases reads files of OVN's databases that are, or lie within, an input.
func (s *Saved) readDatabases(input Input, paths ...string) error {
	files := make([]*ovn.File, len(paths))
	var group errgroup.Group
	group.SetLimit(2)
	for i, path := range paths {
		group.Go(func() (err error) {
			files[i], err = ovn.ReadFile(path)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, f := range files {
		for i := range f.Events {
			f.Events[i].Time = f.Events[i].Time.Add(input.Offset)
		}
		s.databases, s.Warnings = append(s.databases, f), append(s.Warnings, f.Warnings...)
	}
	return nil
}

// databaseParts returns a part for each database. They go ahead of the others, so that of events at
// one time theirs come first, as causes do.
func (s *Saved) databaseParts() (parts []merge.Part) {
	for _, f := range ovn.Join(s.databases) {
		parts = append(parts, merge.Part{Source: store.Snapshot(f.Events), Path: f.Path})
	}
	s.databases = nil
	return parts
}

// isOneSnapshot reports whether the parts are databases, and then one set of dumps. No nodes have to
// be told apart then, which spares printing and parsing each flow again.
func isOneSnapshot(parts []merge.Part) bool {
	for i, part := range parts {
		if _, inMemory := part.Source.(store.Snapshot); !inMemory || part.Shift != 0 || part.Snapshot && i < len(parts)-1 {
			return false
		}
	}
	return true
}

func together(parts []merge.Part) (all store.Snapshot) {
	for _, part := range parts {
		all = append(all, part.Source.(store.Snapshot)...)
	}
	slices.SortStableFunc(all, func(a, b store.Event) int { return a.Time.Compare(b.Time) })
	for i := range all {
		all[i].ID = uint64(i + 1)
	}
	return all
}
