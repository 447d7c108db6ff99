// Package archive shows tar and zip files as folders, without unpacking them to disk.
package archive

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// Files is the disk, with a folder in the place of each archive that was mounted. The zero value is
// just the disk. Its methods may run at the same time.
type Files struct {
	mu     sync.RWMutex
	mounts map[string]*member
}

// A member is a file, a folder or a link within an archive. It is its own fs.FileInfo.
type member struct {
	name     string
	modified time.Time
	parent   *member
	children map[string]*member // not nil for a folder
	link     string
	data     io.ReaderAt
	size     int64
}

func (m *member) Name() string       { return m.name }
func (m *member) Size() int64        { return m.size }
func (m *member) ModTime() time.Time { return m.modified }
func (m *member) IsDir() bool        { return m.children != nil }
func (m *member) Sys() any           { return nil }

func (m *member) Mode() fs.FileMode {
	if m.IsDir() {
		return fs.ModeDir | 0o500
	}
	return 0o400
}

// find returns the member at a path below m, or nil. No link leads out of root, nor through more than
// *links others. A link at the path's end is followed only if follow is set.
func (m *member) find(root *member, path string, follow bool, links *int) *member {
	parts := strings.Split(path, "/")
	for i, part := range parts {
		switch {
		case part == "" && i == 0 && path != "":
			m = root
		case part == "" || part == "." || part == ".." && m == root:
		case part == "..":
			m = m.parent
		default:
			if m = m.children[part]; m != nil && m.link != "" && (follow || i < len(parts)-1) {
				if *links--; *links < 0 {
					return nil
				}
				m = m.parent.find(root, m.link, true, links)
			}
		}
		if m == nil {
			return nil
		}
	}
	return m
}

// lookUp returns the member at a path, which is nil if the path is not within a mount.
func (f *Files) lookUp(path string, follow bool) (*member, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if len(f.mounts) == 0 {
		return nil, nil
	}
	path = filepath.Clean(path)
	for top := path; ; top = filepath.Dir(top) {
		if root := f.mounts[top]; root != nil {
			links := 40
			if m := root.find(root, filepath.ToSlash(strings.TrimLeft(path[len(top):], `/\`)), follow, &links); m != nil {
				return m, nil
			}
			return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
		}
		if top == filepath.Dir(top) {
			return nil, nil
		}
	}
}

func (f *Files) mount(path string, root *member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.mounts == nil {
		f.mounts = map[string]*member{}
	}
	f.mounts[filepath.Clean(path)] = root
}

// Replace makes path a regular file with some data, such as a copy of what a pipe held.
func (f *Files) Replace(path string, data io.ReaderAt, size int64) {
	f.mount(path, &member{name: filepath.Base(path), modified: time.Now(), data: data, size: size})
}

// OnDisk reports whether the path is no member of a mount.
func (f *Files) OnDisk(path string) bool {
	m, err := f.lookUp(path, false)
	return m == nil && err == nil
}

// Stat is os.Stat.
func (f *Files) Stat(path string) (fs.FileInfo, error) {
	if m, err := f.lookUp(path, true); err != nil {
		return nil, err
	} else if m != nil {
		return m, nil
	}
	return os.Stat(path)
}

// Link returns where a symbolic link points, or "" if the path is none.
func (f *Files) Link(path string) string {
	if m, _ := f.lookUp(path, false); m != nil {
		return m.link
	}
	target, _ := os.Readlink(path)
	return target
}

// List returns the paths within a folder, in order.
func (f *Files) List(folder string) (paths []string, err error) {
	m, err := f.lookUp(folder, true)
	if m != nil {
		paths = slices.Sorted(maps.Keys(m.children))
	} else if err == nil {
		var entries []fs.DirEntry
		entries, err = os.ReadDir(folder)
		for _, entry := range entries {
			paths = append(paths, entry.Name())
		}
	}
	for i, name := range paths {
		paths[i] = filepath.Join(folder, name)
	}
	return paths, err
}

// Walk calls visit for each path below a folder that is no folder itself. It follows no link.
func (f *Files) Walk(folder string, visit func(path string)) error {
	paths, err := f.List(folder)
	for _, path := range paths {
		if info, statErr := f.Stat(path); statErr == nil && info.IsDir() && f.Link(path) == "" {
			err = errors.Join(err, f.Walk(path, visit))
		} else {
			visit(path)
		}
	}
	return err
}

// Mounted returns the paths of the archives that are mounted, in order.
func (f *Files) Mounted() []string {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.mounts)), func(path string) bool { return !f.mounts[path].IsDir() })
}

// A File is open for reading.
type File interface {
	fs.File
	io.Seeker
	io.ReaderAt
}

type openMember struct {
	*io.SectionReader
	member *member
}

func (o openMember) Stat() (fs.FileInfo, error) { return o.member, nil }
func (openMember) Close() error                 { return nil }

// Open is os.Open.
func (f *Files) Open(path string) (File, error) {
	m, err := f.lookUp(path, true)
	switch {
	case err != nil:
		return nil, err
	case m == nil:
		return os.Open(path)
	case m.data == nil:
		return openMember{io.NewSectionReader(bytes.NewReader(nil), 0, 0), m}, nil
	}
	return openMember{io.NewSectionReader(m.data, 0, m.size), m}, nil
}
