package tracefile

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// randomBlocks returns blocks of some events each, whose bytes do not compress. Neighbours may share a time.
func randomBlocks(random *rand.Rand, count, size int) (blocks []Block) {
	var last Extent
	for range count {
		start := last.End + random.Int64N(3)
		last = Extent{First: last.Last + 1, Last: last.Last + 1 + random.Uint64N(5), Start: start, End: start + random.Int64N(3)}
		packed := make([]byte, size)
		for i := range packed {
			packed[i] = byte(random.Uint32())
		}
		blocks = append(blocks, Block{last, packed})
	}
	return blocks
}

func fileOf(t *testing.T, blocks []Block) (*File, string) {
	path := filepath.Join(t.TempDir(), "t.med")
	f, err := Create(path)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	for some := range slices.Chunk(blocks, 16) {
		must(t, f.Append(some, Marks{}))
	}
	return f, path
}

// readAll asks until there are no more blocks, as a reader does.
func readAll(from Asker, after uint64) (blocks []Block, err error) {
	for {
		reply, err := from.Ask(Request{Op: ReadBlocks, ID: after})
		if err != nil || len(reply.Blocks) == 0 {
			return blocks, err
		}
		blocks, after = append(blocks, reply.Blocks...), reply.Blocks[len(reply.Blocks)-1].Last
	}
}

func TestBlocksAreFoundByEventAndByTime(t *testing.T) {
	blocks := randomBlocks(rand.New(rand.NewPCG(1, 0)), 40, batchBytes/16)
	f, path := fileOf(t, blocks)
	last := blocks[len(blocks)-1]
	check := func(from Asker) {
		for after := uint64(0); after <= last.Last; after += 7 {
			want := slices.DeleteFunc(slices.Clone(blocks), func(b Block) bool { return b.Last <= after })
			if got, err := readAll(from, after); err != nil || len(got)+len(want) > 0 && !reflect.DeepEqual(got, want) {
				t.Fatalf("after event %d: got %d blocks and %v, want %d", after, len(got), err, len(want))
			}
		}
		for at := int64(-1); at <= last.End+1; at++ {
			reply, err := from.Ask(Request{Op: FindBlock, Time: at})
			must(t, err)
			i := slices.IndexFunc(blocks, func(b Block) bool { return b.End >= at })
			if (i < 0) != (len(reply.Blocks) == 0) || i >= 0 && reply.Blocks[0].Extent != blocks[i].Extent {
				t.Fatalf("at time %d: got %d blocks, want block %d", at, len(reply.Blocks), i)
			}
		}
	}
	check(f)
	must(t, f.Close())
	check(NewClient(t.Context(), path))
}

func TestDroppingHistoryEmptiesTheCacheAndGivesSpaceBack(t *testing.T) {
	blocks := randomBlocks(rand.New(rand.NewPCG(2, 0)), 64, 32<<10)
	f, path := fileOf(t, blocks)
	must(t, f.Put("state", 3, []byte("of the dropped events")))
	before, _ := f.Size()
	kept := blocks[59:]
	kept[0].Packed = []byte("stands for the past")
	must(t, f.ReplaceStart(kept[:1], kept[0].Last))
	must(t, f.Shrink())
	if after, _ := f.Size(); after > before/4 {
		t.Errorf("the file went from %d bytes to %d", before, after)
	}
	if _, blob, err := f.Get("state", 1000); blob != nil || err != nil {
		t.Errorf("the cache still holds %q (%v)", blob, err)
	}
	must(t, f.Close())
	f, err := Continue(path)
	must(t, err)
	defer f.Close()
	got, err := readAll(f, 0)
	if header := f.Header(); err != nil || !reflect.DeepEqual(got, kept) || header.First != kept[0].First || header.Base != kept[0].Last {
		t.Errorf("got %d blocks, %v and %+v, want the last %d", len(got), err, header, len(kept))
	}
}

func TestCacheGivesTheLatestBlobOfItsName(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 0))
	f, _ := fileOf(t, nil)
	names := []string{"a", "ab", "b"} // one begins another
	type key struct {
		name string
		id   uint64
	}
	held := map[key][]byte{}
	for step := range 60 {
		k := key{names[random.IntN(len(names))], 1 + random.Uint64N(8)}
		if delete(held, k); random.IntN(3) == 0 {
			must(t, f.Delete(k.name, k.id))
		} else {
			held[k] = []byte{byte(step)}
			must(t, f.Put(k.name, k.id, held[k]))
		}
		asked := key{names[random.IntN(len(names))], random.Uint64N(10)}
		want := asked
		for want.id > 0 && held[want] == nil {
			want.id--
		}
		if id, blob, err := f.Get(asked.name, asked.id); err != nil || id != want.id || !bytes.Equal(blob, held[want]) {
			t.Fatalf("step %d: for %v got %d, %v, %v, want %d, %v", step, asked, id, blob, err, want.id, held[want])
		}
	}
}

func TestADamagedBlockEndsTheReadingAfterWhatPrecedesIt(t *testing.T) {
	blocks := randomBlocks(rand.New(rand.NewPCG(4, 0)), 9, 100)
	f, path := fileOf(t, blocks)
	must(t, f.Close())
	data, err := os.ReadFile(path)
	must(t, err)
	harmed := slices.Clone(blocks[5].Packed)
	harmed[50] ^= 1
	must(t, os.WriteFile(path, bytes.ReplaceAll(data, blocks[5].Packed, harmed), 0o600))
	if got, err := readAll(NewClient(t.Context(), path), 0); !errors.Is(err, ErrDamaged) || !reflect.DeepEqual(got, blocks[:5]) {
		t.Errorf("got %d blocks and %v, want 5 and damage", len(got), err)
	}
}

func TestOtherFilesAreRefusedByKind(t *testing.T) {
	for want, change := range map[error]func(*bbolt.Tx) error{
		ErrNotTrace: func(tx *bbolt.Tx) error { return tx.DeleteBucket(metaBucket) },
		ErrNewer:    func(tx *bbolt.Tx) error { return put(tx.Bucket(metaBucket), versionKey, uint64(Version+1), nil) },
		ErrDamaged:  func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(headerKey, []byte("no header")) },
	} {
		f, path := fileOf(t, nil)
		must(t, f.Close())
		db, err := bbolt.Open(path, 0o600, nil)
		must(t, err)
		must(t, errors.Join(db.Update(change), db.Close()))
		if _, err := Continue(path); !errors.Is(err, want) {
			t.Errorf("continuing gave %v, want %v", err, want)
		}
		if _, err := Create(path); !errors.Is(err, fs.ErrExist) {
			t.Errorf("creating it again gave %v", err)
		}
	}
}
