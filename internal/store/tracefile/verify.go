package tracefile

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
	"math"
)

// bbolt trusts its file: a wrong page number sends it round a cycle until the stack overflows,
// which nothing can recover from, and a wrong free list makes it overwrite events. Its own Check
// is as trusting. So the structure is verified here first, by plain reads. These constants and
// types are bbolt's file format, version 2, which is in the byte order of the machine.
const (
	boltMagic = 0xED0CDAED

	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
	bucketEntry  = 0x01

	pageHeaderSize   = 16
	elementSize      = 16
	bucketHeaderSize = 16
	noFreelist       = math.MaxUint64

	maxDepth = 64
)

type boltMeta struct {
	Magic, Version, PageSize, _           uint32
	Root, _, Freelist, Pages, Transaction uint64
	Checksum                              uint64
}

var native = binary.NativeEndian

// checkMagic tells a bbolt file, even a cut one or one with a spoilt first page, from other files.
func checkMagic(file io.ReaderAt, size int64) error {
	if size == 0 {
		return fmt.Errorf("%w: the file is empty", ErrNotTrace)
	}
	for _, page := range []int64{0, pageSize} {
		var magic [4]byte
		if _, err := file.ReadAt(magic[:], page+pageHeaderSize); err != nil || native.Uint32(magic[:]) != boltMagic {
			continue
		}
		if size < 4*pageSize {
			return damaged("it is cut short at %d bytes", size)
		}
		return nil
	}
	return ErrNotTrace
}

// readMeta returns the meta page that bbolt uses: the later of the two, if it is intact.
func readMeta(file io.ReaderAt) (boltMeta, error) {
	var best boltMeta
	for _, page := range []int64{0, pageSize} {
		var meta boltMeta
		raw := make([]byte, binary.Size(meta))
		if _, err := file.ReadAt(raw, page+pageHeaderSize); err != nil {
			return best, withoutPath(err)
		}
		sum := fnv.New64a()
		sum.Write(raw[:len(raw)-8])
		_, err := binary.Decode(raw, native, &meta)
		if err == nil && meta.Checksum == sum.Sum64() && meta.Magic == boltMagic && meta.Version == 2 &&
			(best.Magic == 0 || meta.Transaction > best.Transaction) {
			best = meta
		}
	}
	if best.PageSize != pageSize {
		return best, fmt.Errorf("%w: it is another program's bbolt database", ErrNotTrace)
	}
	return best, nil
}

// verify checks that the pages form a tree within the file, and that none is both used and free.
// It reads no values but those of buckets.
func verify(file io.ReaderAt, size int64, meta boltMeta) error {
	if meta.Pages > uint64(size/pageSize) {
		return damaged("it is cut short at %d of %d bytes", size, meta.Pages*pageSize)
	}
	v := verifier{file: file, taken: make([]bool, meta.Pages)}
	if err := v.tree(meta.Root, 0); err != nil || meta.Freelist == noFreelist {
		return err
	}
	return v.freelist(meta.Freelist)
}

type verifier struct {
	file  io.ReaderAt
	taken []bool // by page number
}

// A page is a run of the file's pages, or a small bucket's page within its parent.
type page struct {
	*io.SectionReader
	number      uint64
	kind, count uint16
}

func badPage(number uint64) error { return damaged("page %d is unreadable", number) }

func (p page) read(offset, length uint64) ([]byte, error) {
	if size := uint64(p.Size()); offset > size || length > size-offset {
		return nil, badPage(p.number)
	}
	raw := make([]byte, length)
	if _, err := p.ReadAt(raw, int64(offset)); err != nil && length > 0 {
		return nil, withoutPath(err)
	}
	return raw, nil
}

// pageAt reads the header of a page that begins at offset in from and may fill size bytes.
func pageAt(from io.ReaderAt, offset, size, number uint64) (p page, header []byte, err error) {
	p = page{SectionReader: io.NewSectionReader(from, int64(offset), int64(size)), number: number}
	if header, err = p.read(0, pageHeaderSize); err == nil {
		p.kind, p.count = native.Uint16(header[8:]), native.Uint16(header[10:])
	}
	return p, header, err
}

func (v *verifier) take(number uint64) bool {
	if number < 2 || number >= uint64(len(v.taken)) || v.taken[number] {
		return false
	}
	v.taken[number] = true
	return true
}

// load takes a page and those that it overflows into.
func (v *verifier) load(number uint64) (page, error) {
	if !v.take(number) {
		return page{}, badPage(number)
	}
	p, header, err := pageAt(v.file, number*pageSize, pageSize, number)
	if err != nil {
		return p, err
	}
	overflow := uint64(native.Uint32(header[12:]))
	for i := range overflow {
		if !v.take(number + 1 + i) {
			return p, badPage(number)
		}
	}
	if native.Uint64(header) != number {
		return p, badPage(number)
	}
	p.SectionReader = io.NewSectionReader(v.file, int64(number*pageSize), int64((1+overflow)*pageSize))
	return p, nil
}

func (v *verifier) tree(number uint64, depth int) error {
	p, err := v.load(number)
	if err != nil {
		return err
	}
	return v.node(p, depth)
}

func (v *verifier) node(p page, depth int) error {
	if depth > maxDepth || p.kind != leafPage && (p.kind != branchPage || p.count == 0) {
		return badPage(p.number)
	}
	elements, err := p.read(pageHeaderSize, uint64(p.count)*elementSize)
	for at := 0; err == nil && at < len(elements); at += elementSize {
		err = v.element(p, elements[at:], uint64(pageHeaderSize+at), depth)
	}
	return err
}

// element checks one entry of a page, whose key and value lie at a distance from its own offset.
func (v *verifier) element(p page, raw []byte, offset uint64, depth int) error {
	word := func(i int) uint64 { return uint64(native.Uint32(raw[4*i:])) }
	if p.kind == branchPage {
		if offset+word(0)+word(1) > uint64(p.Size()) {
			return badPage(p.number)
		}
		return v.tree(native.Uint64(raw[8:]), depth+1)
	}
	value, size := offset+word(1)+word(2), word(3)
	switch {
	case value+size > uint64(p.Size()), word(0)&bucketEntry != 0 && size < bucketHeaderSize:
		return badPage(p.number)
	case word(0)&bucketEntry != 0:
		return v.bucket(p, value, size, depth+1)
	}
	return nil
}

func (v *verifier) bucket(parent page, offset, size uint64, depth int) error {
	header, err := parent.read(offset, bucketHeaderSize)
	if err != nil {
		return err
	}
	if root := native.Uint64(header); root != 0 {
		return v.tree(root, depth)
	}
	inline, _, err := pageAt(parent, offset+bucketHeaderSize, size-bucketHeaderSize, parent.number)
	if err != nil || inline.kind != leafPage {
		return badPage(parent.number)
	}
	return v.node(inline, depth)
}

func (v *verifier) freelist(number uint64) error {
	p, err := v.load(number)
	if err != nil || p.kind != freelistPage {
		return badPage(number)
	}
	offset, count := uint64(pageHeaderSize), uint64(p.count)
	if count == math.MaxUint16 { // the true count comes first
		raw, err := p.read(offset, 8)
		if err != nil {
			return err
		}
		offset, count = offset+8, min(native.Uint64(raw), uint64(len(v.taken)))
	}
	free, err := p.read(offset, 8*count)
	for at := 0; at < len(free); at += 8 {
		if !v.take(native.Uint64(free[at:])) {
			return badPage(number)
		}
	}
	return err
}
