package input

import (
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/source/dumps"
	"github.com/med/med/internal/source/merge"
	"github.com/med/med/internal/source/ovn"
	"github.com/med/med/internal/store"
)

// findDatabases returns the files of OVN's databases in a folder, and in the archives within it.
func (o *opener) findDatabases(folder string) []string {
	paths := ovn.Find(folder)
	for _, mounted := range o.disk.Mounted() {
		if within, err := filepath.Rel(folder, mounted); err != nil || !filepath.IsLocal(within) {
			continue
		}
		_ = o.disk.Walk(mounted, func(path string) { // a folder in memory can be listed
			if info, err := o.disk.Stat(path); err == nil && info.Mode().IsRegular() && dumps.IsDatabaseName(filepath.Base(path)) && o.disk.Link(path) == "" {
				paths = append(paths, path)
			}
		})
	}
	return paths
}

// inPairs does some jobs, two at a time, since each takes much memory.
func inPairs(jobs int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(2)
	for i := range jobs {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

// readDatabases reads files of OVN's databases that are, or lie within, an input.
func (o *opener) readDatabases(input Input, paths ...string) error {
	files := make([]*ovn.File, len(paths))
	err := inPairs(len(paths), func(i int) error {
		file, err := o.disk.Open(paths[i])
		if err != nil {
			return err
		}
		defer file.Close()
		files[i], err = ovn.Read(paths[i], file)
		return err
	})
	if err != nil {
		return err
	}
	for _, f := range files {
		for i := range f.Events {
			f.Events[i].Time = f.Events[i].Time.Add(input.Offset)
		}
		o.databases, o.Warnings = append(o.databases, f), append(o.Warnings, f.Warnings...)
	}
	return nil
}

// databaseParts returns a part for each database. They go ahead of the others, so that of events at
// one time theirs come first, as causes do.
func (o *opener) databaseParts() (parts []merge.Part) {
	for _, f := range ovn.Join(o.databases) {
		parts = append(parts, merge.Part{Source: store.Snapshot(f.Events), Path: f.Path})
	}
	o.databases = nil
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
