package tracefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/zstd"
	"go.etcd.io/bbolt"
)

// Version is the format that this release writes, and the newest that it reads.
const Version = 2

// MaxBlock bounds a block or a blob before compression.
const MaxBlock = 1 << 30

var (
	metaBucket   = []byte("med")
	eventsBucket = []byte("events")
	cacheBucket  = []byte("cache")
	marksBucket  = []byte("marks")

	versionKey  = []byte("version")
	headerKey   = []byte("header")
	progressKey = []byte("progress")
)

// An Extent is a run of events: the ids of its first and last, and their times in Unix nanoseconds.
type Extent struct {
	First, Last uint64
	Start, End  int64
}

// A Header describes a whole trace.
type Header struct {
	Extent
	// Base is the last of the events that stand for dropped history, or zero.
	Base uint64
	// Identity is random. It tells a trace from another that later takes its name.
	Identity uint64
}

// A Block is a run of events, compressed.
type Block struct {
	Extent
	Packed []byte
}

func (h Header) initialize(tx *bbolt.Tx) error {
	for _, name := range [][]byte{metaBucket, eventsBucket, cacheBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return h.write(tx)
}

// write also raises the version of an older trace, whose blocks are valid in this one.
func (h Header) write(tx *bbolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	return errors.Join(put(meta, versionKey, uint64(Version), nil), put(meta, headerKey, h, nil))
}

func readHeader(tx *bbolt.Tx) (h Header, err error) {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return h, fmt.Errorf("%w: it is another program's bbolt database", ErrNotTrace)
	}
	var version uint64
	if _, ok := unseal(versionKey, meta.Get(versionKey), &version); !ok {
		return h, damaged("its format version is unreadable")
	}
	if version > Version {
		return h, fmt.Errorf("%w: its format is version %d and this release reads up to %d; upgrade MED",
			ErrNewer, version, Version)
	}
	_, ok := unseal(headerKey, meta.Get(headerKey), &h)
	if !ok || tx.Bucket(eventsBucket) == nil || tx.Bucket(cacheBucket) == nil {
		return h, damaged("its header is unreadable")
	}
	return h, nil
}

func idKey(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }

func putBlocks(tx *bbolt.Tx, blocks []Block) error {
	bucket := tx.Bucket(eventsBucket)
	bucket.FillPercent = 1 // nothing is ever inserted between blocks
	for _, block := range blocks {
		if err := put(bucket, idKey(block.Last), block.Extent, block.Packed); err != nil {
			return err
		}
	}
	return nil
}

func deleteBlocks(tx *bbolt.Tx, through uint64) error {
	bucket, last := tx.Bucket(eventsBucket), idKey(through)
	var keys [][]byte // deleting under a moving cursor skips keys
	cursor := bucket.Cursor()
	for key, _ := cursor.First(); key != nil && bytes.Compare(key, last) <= 0; key, _ = cursor.Next() {
		keys = append(keys, key)
	}
	for _, key := range keys {
		if err := bucket.Delete(key); err != nil {
			return err
		}
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// put stores fixed-size fields, then bytes, then a checksum of them and the key: bbolt has none.
func put(bucket *bbolt.Bucket, key []byte, fields any, rest []byte) error {
	value, err := binary.Append(make([]byte, 0, len(rest)+64), binary.BigEndian, fields)
	if err != nil {
		return err
	}
	value = append(value, rest...)
	return bucket.Put(key, binary.BigEndian.AppendUint32(value, checksum(key, value)))
}

// unseal undoes put. The bytes that it returns last only as long as the transaction.
func unseal(key, value []byte, fields any) (rest []byte, ok bool) {
	end := len(value) - crc32.Size
	if end < 0 || checksum(key, value[:end]) != binary.BigEndian.Uint32(value[end:]) {
		return nil, false
	}
	n, err := binary.Decode(value[:end], binary.BigEndian, fields)
	return value[n:end], err == nil
}

// These constructors fail only for invalid options.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(2), zstd.WithZeroFrames(true))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxBlock))
		return decoder
	})
)

// Pack compresses at most MaxBlock bytes.
func Pack(raw []byte) []byte {
	return compressor().EncodeAll(raw, make([]byte, 0, len(raw)/8+64))
}

// Unpack undoes Pack, into memory of its own.
func Unpack(packed []byte) ([]byte, error) {
	raw, err := decompressor().DecodeAll(packed, []byte{})
	if err != nil {
		return nil, damaged("%v", err)
	}
	return raw, nil
}
