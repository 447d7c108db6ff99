package archive

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/med/med/internal/codec/gunzip"
)

// The limits of one archive, with those within it. A large sosreport has 300,000 members and unpacks
// to 10 GiB, of which 100 MiB are wanted.
const (
	MaxMembers  = 1_000_000
	MaxUnpacked = 64 << 30
	// MaxKept bounds the members that are wanted, since those are held in memory.
	MaxKept = 1 << 30
	// maxDepth allows for a zip of sosreports.
	maxDepth = 2
	// maxName bounds the name of a member, and the target of a link.
	maxName = 4096
)

// Ending matches the end of an archive's name.
var Ending = regexp.MustCompile(`(?i)\.(tar(\.(gz|xz|bz2|zst))?|t[gx]z|zip)$`)

const (
	zipMagic, gzipMagic, xzMagic, bzip2Magic, zstdMagic = "PK\x03\x04", "\x1f\x8b", "\xfd7zXZ\x00", "BZh", "\x28\xb5\x2f\xfd"
	tarMagic, tarMagicAt                                = "ustar", 257
)

// Recognize reports whether some bytes, once unzipped, start as an archive does.
func Recognize(start []byte) bool {
	text := string(start[:min(len(start), 2*tarMagicAt)])
	return isTar(start) || strings.HasPrefix(text, zipMagic) || strings.HasPrefix(text, xzMagic) || strings.HasPrefix(text, zstdMagic) ||
		strings.HasPrefix(text, bzip2Magic) && strings.Contains(text, "1AY&SY")
}

func isTar(start []byte) bool {
	return len(start) > tarMagicAt && bytes.HasPrefix(start[tarMagicAt:], []byte(tarMagic)) && bytes.IndexByte(start[:tarMagicAt], 0) >= 0
}

// Mount reads the archive at path, which is a folder from then on. That holds only the members whose
// paths wanted accepts, and the archives among them as folders. A single folder that wraps all is left out.
func (f *Files) Mount(ctx context.Context, path string, wanted func(member string) bool) error {
	file, err := f.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	r := reader{stopped: ctx.Err, wanted: wanted, allowed: max(gunzip.Allowance, gunzip.MaxRatio*info.Size())}
	root, err := r.read(io.NewSectionReader(file, 0, info.Size()))
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the archive is cut short")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	f.mount(path, root)
	return nil
}

type reader struct {
	stopped func() error
	wanted  func(string) bool
	// allowed is how many bytes the archive's own size makes credible.
	allowed                 int64
	members, unpacked, kept int64
	depth                   int
}

// An entry is the header of a member.
type entry struct {
	name, link string
	size       int64
	modified   time.Time
}

func (r *reader) read(in *io.SectionReader) (*member, error) {
	root := &member{children: map[string]*member{}}
	buffered := bufio.NewReaderSize(in, 64<<10)
	var err error
	if start, _ := buffered.Peek(len(zipMagic)); string(start) == zipMagic {
		err = r.readZip(root, in)
	} else {
		err = r.readTar(root, buffered)
	}
	if len(root.children) == 1 {
		for _, only := range root.children {
			if only.IsDir() && !strings.HasPrefix(only.name, "sos_") {
				root = only
			}
		}
	}
	return root, err
}

func decompress(in *bufio.Reader) (io.ReadCloser, error) {
	const maxWindow = 128 << 20
	switch start, _ := in.Peek(len(xzMagic)); {
	case bytes.HasPrefix(start, []byte(gzipMagic)):
		return gzip.NewReader(in)
	case bytes.HasPrefix(start, []byte(xzMagic)):
		r, err := xz.NewReader(in)
		return io.NopCloser(r), err
	case bytes.HasPrefix(start, []byte(bzip2Magic)):
		return io.NopCloser(bzip2.NewReader(in)), nil
	case bytes.HasPrefix(start, []byte(zstdMagic)):
		r, err := zstd.NewReader(in, zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return r.IOReadCloser(), nil
	}
	return io.NopCloser(in), nil
}

func (r *reader) readTar(root *member, packed *bufio.Reader) error {
	plain, err := decompress(packed)
	if err != nil {
		return err
	}
	defer plain.Close()
	in := bufio.NewReader(plain)
	if start, _ := in.Peek(2 * tarMagicAt); !isTar(start) {
		return errors.New("it holds no tar archive; a single file must be plain or gzipped")
	}
	for members := tar.NewReader(in); ; {
		h, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		e := entry{name: h.Name, link: h.Linkname, size: h.Size, modified: h.ModTime}
		if err := r.count(e); err != nil {
			return err
		}
		if h.Typeflag == tar.TypeLink { // its target is a path from the top
			e.link = strings.Repeat("../", strings.Count(path.Clean(h.Name), "/")) + h.Linkname
			if same := root.find(root, path.Clean(h.Linkname), false, new(0)); same != nil && same.data != nil {
				root.add(e.name, &member{modified: e.modified, data: same.data, size: same.size})
				continue
			}
		}
		if h.Typeflag == tar.TypeReg || e.link != "" {
			if err := r.take(root, e, members); err != nil {
				return err
			}
		}
	}
}

func (r *reader) readZip(root *member, in *io.SectionReader) error {
	members, err := zip.NewReader(in, in.Size())
	if err != nil {
		return err
	}
	for _, f := range members.File {
		if err := r.count(entry{name: f.Name, size: int64(min(f.UncompressedSize64, MaxUnpacked+1))}); err != nil {
			return err
		}
	}
	for _, f := range members.File {
		if !f.FileInfo().IsDir() {
			if err := r.takeZipped(root, f); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) takeZipped(root *member, f *zip.File) error {
	data, err := f.Open()
	if err != nil {
		return fmt.Errorf("%.200q: %w", f.Name, err)
	}
	defer data.Close()
	e := entry{name: strings.ReplaceAll(f.Name, `\`, "/"), size: int64(f.UncompressedSize64), modified: f.Modified}
	if f.Mode()&fs.ModeSymlink != 0 {
		target, err := io.ReadAll(io.LimitReader(data, maxName))
		if e.link = string(target); err != nil {
			return err
		}
	}
	return r.take(root, e, data)
}

// count refuses a member by its header, before any of it is unpacked.
func (r *reader) count(e entry) error {
	const header = 512
	r.members, r.unpacked = r.members+1, r.unpacked+header+min(e.size, MaxUnpacked)
	switch {
	case r.members > MaxMembers:
		return fmt.Errorf("it has more than %d members, which is the limit", MaxMembers)
	case r.unpacked > MaxUnpacked:
		return fmt.Errorf("it unpacks to more than %d GiB, which is the limit", MaxUnpacked>>30)
	case r.unpacked > r.allowed:
		return gunzip.ErrBomb
	case len(e.name) > maxName || len(e.link) > maxName:
		return fmt.Errorf("a member's name is longer than %d bytes, which is the limit", maxName)
	}
	return r.stopped()
}

func (r *reader) take(root *member, e entry, data io.Reader) error {
	name := path.Clean("/" + e.name)[1:]
	if name == "" || !r.wanted(name) {
		return nil
	}
	m := &member{modified: e.modified, link: e.link}
	if e.link == "" {
		if r.kept += e.size; r.kept > MaxKept {
			return fmt.Errorf("its dumps take more than %d GiB, which is the limit", MaxKept>>30)
		}
		var content bytes.Buffer // it grows as data comes, whatever the header claims
		if _, err := content.ReadFrom(data); err != nil {
			return fmt.Errorf("%.200q: %w", name, err)
		}
		m.data, m.size = bytes.NewReader(content.Bytes()), int64(content.Len())
	}
	if m.data != nil && Ending.MatchString(name) && r.depth+1 < maxDepth {
		r.depth++
		inner, err := r.read(io.NewSectionReader(m.data, 0, m.size))
		if err != nil {
			return fmt.Errorf("%.200q: %w", name, err)
		}
		r.depth, r.kept, m = r.depth-1, r.kept-m.size, inner
	}
	root.add(name, m)
	return nil
}

// add puts a member at a path below m, and makes the folders on the way.
func (m *member) add(name string, added *member) {
	parts := strings.Split(path.Clean("/" + name)[1:], "/")
	for _, part := range parts[:len(parts)-1] {
		if below := m.children[part]; below == nil || !below.IsDir() {
			m.children[part] = &member{name: part, parent: m, children: map[string]*member{}}
		}
		m = m.children[part]
	}
	added.name, added.parent = parts[len(parts)-1], m
	m.children[added.name] = added
}
