package ovn

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/store"
)

// Recognize reports whether some bytes, once unzipped, start as an OVSDB database of any schema does.
func Recognize(start []byte) bool { return strings.HasPrefix(string(start), ovsdb.Magic) }

func withFile(file fs.File, read func(in *bufio.Reader, modified time.Time) error) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	in := bufio.NewReader(file)
	if magic, _ := in.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(in)
		if err != nil {
			return err
		}
		in = bufio.NewReader(io.LimitReader(unzipped, 4*ovsdb.MaxRecord))
	}
	return read(in, info.ModTime())
}

// A File is the history that one database's file holds.
type File struct {
	Path, Database string
	// Events are numbered from 1. They are none if the database is not OVN's.
	Events []store.Event
	// Warnings say what the file lacks.
	Warnings []string
}

// Read reads a standalone or clustered database.
func Read(path string, file fs.File) (*File, error) {
	f := &File{Path: path}
	err := withFile(file, func(in *bufio.Reader, modified time.Time) error {
		log, err := ovsdb.ReadLog(in, tablesOf)
		if err != nil {
			return err
		}
		if f.Database = log.Schema.Name; tablesOf(f.Database) == nil {
			f.warnf("ignored: it holds the database %.40q, and only OVN's northbound and southbound ones are read", f.Database)
			return nil
		}
		return f.take(log, modified.UTC())
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func (f *File) warnf(format string, args ...any) {
	f.Warnings = append(f.Warnings, f.Path+": "+fmt.Sprintf(format, args...))
}

func (f *File) take(log *ovsdb.Log, modified time.Time) error {
	if len(log.Commits) == 0 {
		if log.Damage != nil {
			return log.Damage
		}
		log.Commits = []ovsdb.Commit{{Transaction: ovsdb.Transaction{Database: f.Database, Whole: true}}}
	}
	// A commit without a date has that of the one before it, or at the start that of the first with one.
	at := modified
	if i := slices.IndexFunc(log.Commits, func(c ovsdb.Commit) bool { return !c.Time.IsZero() }); i >= 0 {
		at = log.Commits[i].Time
	}
	if log.Compacted {
		f.warnf("the database was compacted, so its history begins at %s", at.Format(time.RFC3339))
	}
	for _, c := range log.Commits {
		if c.Time.After(at) { // the servers of a cluster each have a clock
			at = c.Time
		}
		if err := f.add(at, withoutSecrets(c.Transaction)); err != nil {
			return err
		}
	}
	if log.Damage == nil {
		return nil
	}
	f.warnf("%v; its history ends at %s", log.Damage, at.Format(time.RFC3339))
	return f.add(at, ovsdb.Transaction{Database: f.Database, Lost: "its file is damaged: " + log.Damage.Error()})
}

func (f *File) add(at time.Time, t ovsdb.Transaction) error {
	data, err := json.Marshal(t)
	f.Events = append(f.Events, store.Event{ID: uint64(len(f.Events) + 1), Time: at, Source: f.Path, Kind: store.Database, Data: data})
	return err
}

// Join returns one history for each database. Several machines may hold copies of one, and a later
// copy may have been compacted: each adds what follows the end of those that begin before it.
func Join(files []*File) (joined []*File) {
	files = slices.DeleteFunc(slices.Clone(files), func(f *File) bool { return len(f.Events) == 0 })
	slices.SortStableFunc(files, func(a, b *File) int { return a.Events[0].Time.Compare(b.Events[0].Time) })
	for _, f := range files {
		i := slices.IndexFunc(joined, func(other *File) bool { return other.Database == f.Database })
		if i < 0 {
			joined = append(joined, &File{Path: f.Path, Database: f.Database, Events: slices.Clone(f.Events)})
			continue
		}
		all := joined[i]
		end := all.Events[len(all.Events)-1].Time
		for _, e := range f.Events {
			if e.ID = uint64(len(all.Events) + 1); e.Time.After(end) {
				all.Events = append(all.Events, e)
			}
		}
	}
	return joined
}

// sosFolders are where a sosreport has the databases, by distribution and release.
var sosFolders = []string{
	"var/lib/ovn", "var/lib/ovn/etc", "etc/ovn", "var/lib/openvswitch", "var/lib/openvswitch/ovn", "etc/openvswitch",
	"usr/local/etc/ovn", "usr/local/etc/openvswitch", "var/lib/ovn-ic/etc", "var/snap/microovn/common/data/central/db",
}

// Find returns the databases' files in a folder of dumps or a sosreport, and in the folders of its machines.
func Find(folder string) (paths []string) {
	if info, err := os.Stat(folder); err != nil || !info.IsDir() {
		return nil // to open a pipe would wait for a writer
	}
	root, err := os.OpenRoot(folder) // the symbolic links of a sosreport may point at this machine's own files
	if err != nil {
		return nil
	}
	defer root.Close()
	machines := append([]string{"."}, folders(root, ".", "")...)
	for _, machine := range machines[1:] {
		machines = append(machines, folders(root, machine, "sosreport-")...)
	}
	for _, machine := range machines {
		for _, below := range append([]string{"."}, sosFolders...) {
			for _, file := range []string{"ovnnb_db.db", "ovnsb_db.db", "ovnnb_db.db.gz", "ovnsb_db.db.gz"} {
				name := path.Join(machine, below, file)
				if info, err := root.Stat(name); err == nil && info.Mode().IsRegular() {
					paths = append(paths, filepath.Join(folder, name))
				}
			}
		}
	}
	return paths
}

// folders returns those within a folder whose names have a prefix. It opens nothing else, as that may be a pipe.
func folders(root *os.Root, within, prefix string) (names []string) {
	entries, _ := fs.ReadDir(root.FS(), within) // what cannot be listed holds no database
	for _, entry := range entries {
		name := path.Join(within, entry.Name())
		if entry.Type().IsRegular() || !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if info, err := root.Stat(name); err == nil && info.IsDir() {
			names = append(names, name)
		}
	}
	return names
}
