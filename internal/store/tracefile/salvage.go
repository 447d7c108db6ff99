package tracefile

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// In a leaf page a key lies just before its value, and each value has a checksum. So the blocks of a
// damaged file can be found, and trusted, with no help from bbolt's own structure.
const (
	keySize    = 8
	extentSize = 32
	headerSize = extentSize + 16
	scanBytes  = 4 << 20
)

var zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

// A Remnant is a block that lies intact in a damaged file.
type Remnant struct {
	Extent
	offset, size int64 // of its frame
}

// Read returns the block.
func (r Remnant) Read(file io.ReaderAt) (Block, error) {
	packed := make([]byte, r.size)
	_, err := file.ReadAt(packed, r.offset)
	return Block{r.Extent, packed}, withoutPath(err)
}

// Salvage returns the intact blocks of a file in order, and the latest header that is intact, which
// may be zero. Events are missing where one block does not follow on another.
func Salvage(ctx context.Context, file io.ReaderAt) (header Header, remnants []Remnant, err error) {
	const overlap = 128 // holds a header with its key, which may straddle two reads
	window := make([]byte, scanBytes+overlap)
	for base := int64(0); ; base += scanBytes {
		n, err := file.ReadAt(window, base)
		if err != nil && !errors.Is(err, io.EOF) || ctx.Err() != nil {
			return header, nil, cmp.Or(ctx.Err(), withoutPath(err))
		}
		if n == 0 {
			return header, chain(remnants, header.First), nil
		}
		eachIndex(window[:n], zstdMagic, func(at int) {
			if r, ok := remnantAt(file, base+int64(at)); ok {
				remnants = append(remnants, r)
			}
		})
		eachIndex(window[:n], headerKey, func(at int) {
			var h Header
			value := window[at+len(headerKey) : n]
			if _, ok := unseal(headerKey, value[:min(len(value), headerSize+crc32.Size)], &h); ok && h.Last >= header.Last && h.Base >= header.Base {
				header = h
			}
		})
	}
}

// eachIndex visits each place of word that starts within the first scanBytes.
func eachIndex(window, word []byte, visit func(at int)) {
	for at := 0; ; at++ {
		found := bytes.Index(window[at:], word)
		if at += found; found < 0 || at >= scanBytes {
			return
		}
		visit(at)
	}
}

func remnantAt(file io.ReaderAt, offset int64) (r Remnant, ok bool) {
	const lead = keySize + extentSize
	start := make([]byte, lead)
	if _, err := file.ReadAt(start, offset-lead); err != nil || !bytes.Equal(start[:keySize], start[2*keySize:3*keySize]) {
		return r, false
	}
	if r.offset, r.size = offset, frameSize(file, offset); r.size == 0 {
		return r, false
	}
	entry := make([]byte, lead+r.size+crc32.Size)
	if _, err := file.ReadAt(entry, offset-lead); err != nil {
		return r, false
	}
	_, ok = unseal(entry[:keySize], entry[keySize:], &r.Extent)
	return r, ok
}

// frameSize follows the blocks of a Zstandard frame (RFC 8878, 3.1.1.2). It is zero if they lead nowhere.
func frameSize(file io.ReaderAt, offset int64) int64 {
	var header zstd.Header
	raw := make([]byte, zstd.HeaderMaxSize)
	if n, _ := file.ReadAt(raw, offset); header.Decode(raw[:n]) != nil {
		return 0
	}
	for size := int64(header.HeaderSize); size < MaxBlock; {
		var word [4]byte
		if _, err := file.ReadAt(word[:3], offset+size); err != nil {
			return 0
		}
		const repeated = 1
		bits := binary.LittleEndian.Uint32(word[:])
		length := int64(bits >> 3)
		if bits>>1&3 == repeated {
			length = 1
		}
		if size += 3 + length; bits&1 != 0 {
			return size
		} else if bits == 0 {
			break // a wiped page
		}
	}
	return 0
}

// chain picks blocks that do not overlap. Free pages hold old copies, and history that was dropped;
// the state that replaced that starts later.
func chain(remnants []Remnant, first uint64) (kept []Remnant) {
	slices.SortFunc(remnants, func(a, b Remnant) int { return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Start, a.Start)) })
	for _, r := range remnants {
		if r.First >= first && (kept == nil || r.Start >= kept[len(kept)-1].End) {
			kept, first = append(kept, r), r.Last+1
		}
	}
	return kept
}
