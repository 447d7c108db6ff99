package store_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/med/med/internal/store"
)

// version1 was written by the first release, and every later one must read it. Never write it anew.
// It holds sample(1, 300, 24) in blocks of five, on enough pages to have a branch among them.
const version1 = "testdata/version1.med"

func readVersion1(t failer) []byte {
	t.Helper()
	whole, err := os.ReadFile(version1)
	must(t, err)
	return whole
}

func TestVersion1OpensForGood(t *testing.T) {
	before := readVersion1(t)
	expect(t, open(t, version1).Events(0), sample(1, 300, 24))
	if !bytes.Equal(readVersion1(t), before) {
		t.Error("reading changed the file")
	}
}

func editBolt(t *testing.T, path, bucket, key string, value []byte) {
	t.Helper()
	db, err := bbolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists([]byte(bucket))
		must(t, err)
		return b.Put([]byte(key), value)
	}))
	must(t, db.Close())
}

func TestBadFilesAreNamedAndLeftAlone(t *testing.T) {
	whole := readVersion1(t)
	newer := binary.BigEndian.AppendUint64(nil, 99)
	newer = binary.BigEndian.AppendUint32(newer,
		crc32.Checksum(append([]byte("version"), newer...), crc32.MakeTable(crc32.Castagnoli)))
	for name, test := range map[string]struct {
		content []byte
		edit    func(path string)
		want    error
		says    string
	}{
		"text":    {content: bytes.Repeat([]byte("hello\n"), 9000), want: store.ErrNotTrace},
		"tiny":    {content: []byte("x"), want: store.ErrNotTrace},
		"foreign": {edit: func(path string) { editBolt(t, path, "other", "k", nil) }, want: store.ErrNotTrace, says: "another program's"},
		"newer":   {content: whole, edit: func(path string) { editBolt(t, path, "med", "version", newer) }, want: store.ErrNewer, says: "version 99"},
		"cut":     {content: whole[:len(whole)/2], want: store.ErrDamaged, says: "cut short"},
		"stub":    {content: whole[:100], want: store.ErrDamaged, says: "cut short"},
		"zeroed":  {content: append(slices.Clone(whole[:8192]), make([]byte, len(whole))...), want: store.ErrDamaged, says: "page"},
	} {
		path := filepath.Join(t.TempDir(), name)
		must(t, os.WriteFile(path, test.content, 0o600))
		if test.edit != nil {
			test.edit(path)
		}
		before, _ := os.ReadFile(path)
		_, opening := store.Open(path)
		_, recording := store.Record(path)
		for _, err := range []error{opening, recording, store.Append(path, store.Event{})} {
			if !errors.Is(err, test.want) || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), test.says) {
				t.Errorf("%s: %v", name, err)
			}
		}
		if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
			t.Errorf("%s was changed", name)
		}
	}
	if _, err := store.Open(t.TempDir()); !errors.Is(err, store.ErrNotTrace) {
		t.Errorf("a folder: %v", err)
	}
}

// checkDamage requires that a changed copy of version1 gives its true events, and all of them
// unless it ends with an error that says why.
func checkDamage(t *testing.T, path string, content []byte, want []store.Event) {
	t.Helper()
	must(t, os.WriteFile(path, content, 0o600))
	var got []store.Event
	r, err := store.Open(path)
	if err == nil {
		got, err = collect(r.Events(0))
	}
	if err != nil && !errors.Is(err, store.ErrDamaged) && !errors.Is(err, store.ErrNotTrace) {
		t.Fatalf("an unclear error: %v", err)
	}
	if err != nil {
		want = want[:len(got)]
	}
	if !slices.EqualFunc(got, want, sameEvent) {
		t.Fatalf("%d wrong events, and the error %v", len(got), err)
	}
}

func TestDamageToEveryPage(t *testing.T) {
	whole, want, path := readVersion1(t), sample(1, 300, 24), filepath.Join(t.TempDir(), "t.med")
	for page := 0; page < len(whole); page += 4096 {
		for offset := 0; offset < 128; offset += 2 {
			// A page's own number, in place of a child's, makes a cycle.
			for _, value := range []byte{byte(page / 4096), 0xff} {
				content := slices.Clone(whole)
				content[page+offset] = value
				checkDamage(t, path, content, want)
			}
		}
	}
}

func FuzzDamage(f *testing.F) {
	whole, want := readVersion1(f), sample(1, 300, 24)
	f.Add(uint8(3), uint16(24), []byte{3}, uint16(0))
	f.Add(uint8(5), uint16(900), []byte("noise"), uint16(5000))
	f.Add(uint8(68), uint16(20), []byte("0"), uint16(15))
	f.Fuzz(func(t *testing.T, page uint8, offset uint16, noise []byte, cut uint16) {
		content, path := slices.Clone(whole), filepath.Join(t.TempDir(), "t.med")
		copy(content[(int(page)*4096+int(offset%4096))%len(content):], noise)
		checkDamage(t, path, content[:len(content)-int(cut)%len(content)], want)
		// Damage within a block does not stop a writer. Whatever it then does must not crash a reader.
		_ = store.Append(path, store.Event{})
		if r, err := store.Open(path); err == nil {
			_, _ = collect(r.Events(0))
		}
	})
}
