package dumps

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/source/snapshot"
)

// A folder holds dumps that were saved together, usually those of one machine.
type folder struct {
	path string
	// machine names the machine of all of its nodes. It is empty if there may be several.
	machine string
	// manifest is a snapshot's own, or what a sosreport says of the same things.
	manifest snapshot.Manifest
	// tolerant says that a failed command is to be expected, as sos tries every OpenFlow version.
	tolerant   bool
	modified   time.Time // of its newest dump
	nodes      []*node
	byName     map[nodeKey]*node
	databases  []dumpFile
	topologies []string
	notes
}

type nodeKey struct {
	name   string
	router bool
}

// ErrNoDumps is the error of Read for a folder that has nothing for it.
var ErrNoDumps = errors.New("holds no dumps: no NODE.flows or NODE.routes, no sosreport, and no folder of those")

const sosCommands = "sos_commands"

var (
	topologyName = regexp.MustCompile(`(?i)^topology\.(ya?ml|json)(\.gz)?$`)
	databaseName = regexp.MustCompile(`^ovn[ns]b_db\.db(\.gz)?$`) // package ovn reads these
	// Files that nobody takes for dumps, and that editors and archivers leave behind.
	unremarkable = regexp.MustCompile(`(?i)^(\.|readme|licen[cs]e|thumbs\.db$|desktop\.ini$|__macosx$)|(~|\.conf)$`)
)

// survey finds the dumps at a path, and reads only what it must to tell what they are.
func survey(path string) (*source, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		d, err := byContent(path)
		f := &folder{path: filepath.Dir(path)}
		f.add(d, info)
		return &source{folders: []*folder{f}}, err
	}
	top, below, err := readFolder(path)
	if err != nil {
		return nil, err
	}
	s := &source{}
	if top.holdsDumps() {
		s.folders = append(s.folders, top)
	} else {
		s.topologies, s.notes = top.topologies, top.notes
	}
	for _, path := range below {
		if err := s.addMachine(path, top); err != nil {
			return nil, err
		}
	}
	if len(s.folders) == 0 {
		return nil, fmt.Errorf("%s %w", path, ErrNoDumps)
	}
	s.nameMachines()
	return s, nil
}

// addMachine adds the folder of one machine, which may only wrap a sosreport.
func (s *source) addMachine(path string, top *folder) error {
	f, below, err := readFolder(path)
	if err == nil && !f.holdsDumps() && len(below) == 1 && isSosreport(below[0]) {
		f, _, err = readFolder(below[0])
		below = nil
	}
	if err != nil {
		return err
	}
	f.path = path
	switch {
	case !f.holdsDumps():
		s.warnf("%s: ignored: it holds no dumps", path)
	case slices.ContainsFunc(f.nodes, func(n *node) bool { return top.find(n.local, n.isRouter()) != nil }):
		s.warnf("%s: ignored: it repeats nodes of the folder above it", path)
	default:
		s.folders = append(s.folders, f)
		for _, path := range below {
			f.warnf("%s: ignored: folders within a machine's folder are not read", path)
		}
	}
	return nil
}

// nameMachines names each machine after its folder, unless its user or sos gave a better name.
func (s *source) nameMachines() {
	uses := map[string]int{}
	for _, f := range s.folders {
		f.machine = f.manifest.Machine
		uses[f.machine]++
	}
	if len(s.folders) == 1 {
		return
	}
	folderNames := map[string]bool{}
	for _, f := range s.folders {
		folderNames[filepath.Base(f.path)] = true
	}
	for _, f := range s.folders {
		if !f.manifest.Named || uses[f.machine] > 1 || folderNames[f.machine] {
			absolute, _ := filepath.Abs(f.path) // only to name "."
			f.machine = filepath.Base(cmp.Or(absolute, f.path))
		}
	}
}

func isSosreport(path string) bool {
	info, err := os.Stat(filepath.Join(path, sosCommands))
	return err == nil && info.IsDir()
}

// readFolder finds the dumps of a folder, and returns the folders within it that it did not read.
func readFolder(path string) (f *folder, below []string, err error) {
	f = &folder{path: path}
	if filepath.Base(path) == sosCommands {
		return f, nil, f.readSosreport(filepath.Dir(path))
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, nil, err
	}
	sos := isSosreport(path)
	for _, entry := range entries {
		name, file := entry.Name(), filepath.Join(path, entry.Name())
		info, err := os.Stat(file)
		d := byName(file)
		switch {
		case topologyName.MatchString(name):
			f.topologies = append(f.topologies, file)
		case sos || unremarkable.MatchString(name) || databaseName.MatchString(name):
		case name == snapshot.ManifestName:
			if err := f.readManifest(file); err != nil {
				return nil, nil, err
			}
		case err != nil && d.kind != unknown:
			return nil, nil, err
		case err == nil && info.IsDir():
			below = append(below, file)
		case d.kind != unknown && info.Mode().IsRegular():
			f.add(d, info)
		default:
			f.warnf("%s: ignored: a dump is a file named NODE.flows, NODE.routes or the like", file)
		}
	}
	if sos {
		return f, nil, f.readSosreport(path)
	}
	return f, below, nil
}

func (f *folder) holdsDumps() bool { return len(f.nodes)+len(f.databases) > 0 }

func (f *folder) add(d dumpFile, info fs.FileInfo) {
	if info.ModTime().After(f.modified) {
		f.modified = info.ModTime()
	}
	if d.kind == bridges || d.kind == records {
		f.databases = append(f.databases, d)
		return
	}
	n := f.find(d.node, d.kind == ipOutput)
	if n == nil {
		n = f.addNode(d.node, d.kind == ipOutput)
	}
	n.files = append(n.files, d)
}

// find returns the switch or router whose files bear this name, or nil.
func (f *folder) find(name string, router bool) *node {
	return f.byName[nodeKey{name, router}]
}

func (f *folder) readManifest(path string) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(text.Text()), &f.manifest); err != nil {
		return text.Errorf(0, "not as med snapshot wrote it: %w", err)
	}
	for _, missing := range f.manifest.Missing {
		f.warnf("%s: the snapshot lacks %s", f.path, strings.TrimSpace(missing))
	}
	return nil
}
