package dumps

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/source/archive"
	"github.com/med/med/internal/source/snapshot"
)

// A folder holds dumps that were saved together, usually those of one machine.
type folder struct {
	*Options
	path string
	// machine names the machine of all of its nodes. It is empty if there may be several.
	machine string
	// manifest is a snapshot's own, or what a sosreport says of the same things.
	manifest snapshot.Manifest
	// tolerant says that a failed command is to be expected, as sos tries every OpenFlow version.
	tolerant bool
	// unnamed says that no file has the name of a dump, so that they were known by what they hold.
	unnamed    bool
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
	unremarkable = regexp.MustCompile(`(?i)^(\.|readme|licen[cs]e|thumbs\.db$|desktop\.ini$|__macosx$)|(~|\.sha256|\.md5|\.conf)$`)
)

// IsDatabaseName reports whether a file has the name of one of OVN's databases, which Read passes over.
func IsDatabaseName(name string) bool { return databaseName.MatchString(name) }

// survey finds the dumps at a path, and reads their text.
func survey(path string, o *Options) (*source, error) {
	info, err := o.Files.Stat(path)
	if err != nil {
		return nil, err
	}
	s := &source{Options: o}
	if !info.IsDir() {
		f, p := &folder{Options: o, path: filepath.Dir(path)}, newPaste(path, info)
		s.folders, p.alone = []*folder{f}, true
		return s, f.read([]*paste{p})
	}
	top, below, err := s.readFolder(path)
	if err != nil {
		return nil, err
	}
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
	if slices.ContainsFunc(s.folders, func(f *folder) bool { return !f.unnamed }) { // the others hold notes, not machines
		s.folders = slices.DeleteFunc(s.folders, func(f *folder) bool {
			if f.unnamed {
				s.warnf("%s: ignored: no file in it is named as a dump", f.path)
			}
			return f.unnamed
		})
	}
	if len(s.folders) == 0 {
		return nil, fmt.Errorf("%s %w", path, ErrNoDumps)
	}
	s.nameMachines()
	return s, nil
}

// addMachine adds the folder of one machine, which may only wrap a sosreport.
func (s *source) addMachine(path string, top *folder) error {
	f, below, err := s.readFolder(path)
	if err == nil && !f.holdsDumps() && len(below) == 1 && s.isSosreport(below[0]) {
		f, _, err = s.readFolder(below[0])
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
			f.machine = archive.Ending.ReplaceAllString(filepath.Base(cmp.Or(absolute, f.path)), "")
		}
	}
}

func (s *source) isSosreport(path string) bool {
	info, err := s.Files.Stat(filepath.Join(path, sosCommands))
	return err == nil && info.IsDir()
}

// readFolder finds the dumps of a folder, and returns the folders within it that it did not read.
func (s *source) readFolder(path string) (f *folder, below []string, err error) {
	f = &folder{Options: s.Options, path: path}
	if filepath.Base(path) == sosCommands {
		return f, nil, f.readSosreport(filepath.Dir(path))
	}
	files, err := s.Files.List(path)
	if err != nil {
		return nil, nil, err
	}
	sos := s.isSosreport(path)
	var named, unnamed []*paste
	for _, file := range files {
		name := filepath.Base(file)
		info, err := s.Files.Stat(file)
		switch {
		case topologyName.MatchString(name):
			f.topologies = append(f.topologies, file)
		case sos || unremarkable.MatchString(name) || databaseName.MatchString(name) || slices.Contains(s.Others, file):
		case name == snapshot.ManifestName:
			if err := f.readManifest(file); err != nil {
				return nil, nil, err
			}
		case err != nil && (s.Strict || byName(file).kind != unknown):
			return nil, nil, err
		case err == nil && info.IsDir():
			below = append(below, file)
		case err != nil || !info.Mode().IsRegular():
			f.ignore(file)
		default:
			if p := newPaste(file, info); p.named.kind != unknown || s.Strict {
				named = append(named, p)
			} else {
				unnamed = append(unnamed, p)
			}
		}
	}
	if sos {
		return f, nil, f.readSosreport(path)
	}
	if named == nil && below == nil && s.folders == nil && len(s.Others) == 0 || named == nil && s.byContent {
		f.readAnyDumps(unnamed)
		s.byContent, f.unnamed = f.holdsDumps(), true
		return f, below, nil
	}
	for _, p := range unnamed {
		f.ignore(p.named.path)
	}
	return f, below, f.read(named)
}

func (f *folder) ignore(path string) {
	f.warnf("%s: ignored: a dump is a file named NODE.flows, NODE.routes or the like", path)
}

func newPaste(path string, info fs.FileInfo) *paste {
	p := &paste{named: byName(path)}
	p.named.modified = info.ModTime()
	return p
}

// read adds the dumps of files that must hold some.
func (f *folder) read(pastes []*paste) error {
	err := inParallel(pastes, func(p *paste) error { return p.read(f.Files) })
	for _, p := range pastes {
		f.add(p)
	}
	return err
}

// readAnyDumps adds the dumps of a folder whose files' names say nothing.
func (f *folder) readAnyDumps(pastes []*paste) {
	for _, p := range pastes {
		if err := p.read(f.Files); err != nil {
			f.warnf("ignored: %v", err)
		} else {
			f.add(p)
		}
	}
}

func (f *folder) holdsDumps() bool { return len(f.nodes)+len(f.databases) > 0 }

func (f *folder) add(p *paste) {
	if f.warnings = append(f.warnings, p.warnings...); p.named.modified.After(f.modified) {
		f.modified = p.named.modified
	}
	for _, d := range p.dumps {
		if d.ofMachine() {
			f.databases = append(f.databases, d)
			continue
		}
		n := f.find(d.node, d.kind == ipOutput)
		if n == nil {
			n = f.addNode(d.node, d.kind == ipOutput)
		}
		n.files = append(n.files, d)
	}
}

// find returns the switch or router whose files bear this name, or nil.
func (f *folder) find(name string, router bool) *node {
	return f.byName[nodeKey{name, router}]
}

func (f *folder) readManifest(path string) error {
	text, err := readText(f.Files, path)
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
