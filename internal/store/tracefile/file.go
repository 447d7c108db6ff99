package tracefile

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
)

// A File is a trace that this process has open for writing. Any goroutine may use it.
type File struct {
	path string
	swap sync.RWMutex // Shrink holds it to replace db, and all else to use db
	db   *database

	lastRead atomic.Int64 // when another process last read history, in Unix nanoseconds
	server   *server

	mu       sync.Mutex
	header   Header
	changed  chan struct{} // closed and replaced at each change of header
	progress Progress
	sources  []SourceStatus
}

// Create makes a trace with no events. The name appears only once the file is a whole trace, so a
// crash leaves nothing under it that cannot be opened. Its error is [fs.ErrExist] if the name is taken.
func Create(path string) (*File, error) {
	return create(path, func(temporary string) error {
		err := os.Link(temporary, path) // unlike a rename, this never replaces a file
		if _, absent := os.Lstat(path); err != nil && absent != nil {
			return os.Rename(temporary, path) // the file system has no hard links
		}
		return err
	})
}

func create(path string, publish func(temporary string) error) (*File, error) {
	temporary := filepath.Join(filepath.Dir(path), ".med-"+rand.Text())
	defer os.Remove(temporary)
	db, err := openBolt(temporary, false)
	if err != nil {
		return nil, withoutPath(err)
	}
	header := Header{Identity: randomIdentity()}
	if err = db.Update(header.initialize); err == nil {
		err = publish(temporary)
	}
	if err != nil {
		return nil, errors.Join(withoutPath(err), db.Close())
	}
	return newFile(db, path, Reply{Header: header}), nil
}

func randomIdentity() uint64 {
	var b [8]byte
	rand.Read(b[:])
	return binary.BigEndian.Uint64(b[:])
}

// Continue opens a trace for writing, or makes it if the file is missing or empty. Its error is
// [ErrRecording] if another process is recording it.
func Continue(path string) (f *File, err error) {
	err = whileLocked(func() error {
		if f, err = tryContinue(path); errors.Is(err, errLocked) && IsServed(path) {
			return ErrRecording
		}
		return err
	})
	return f, err
}

func tryContinue(path string) (*File, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		f, err := Create(path)
		if errors.Is(err, fs.ErrExist) {
			return nil, errLocked // another process was quicker
		}
		return f, err
	case err == nil && info.Mode().IsRegular() && info.Size() == 0:
		return create(path, func(temporary string) error { return os.Rename(temporary, path) })
	}
	// Opening for writing trusts the file's list of free pages, so it is verified first.
	if _, err := NewClient(context.Background(), path).askFile(Request{}); err != nil {
		return nil, err
	}
	db, err := openBolt(path, false)
	if err != nil {
		return nil, err
	}
	reply, err := answer(db, Request{})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return newFile(db, path, reply), nil
}

func newFile(db *database, path string, found Reply) *File {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	return &File{db: db, path: path, header: found.Header, progress: found.Progress, changed: make(chan struct{})}
}

// Header returns the header as last committed.
func (f *File) Header() Header {
	header, _ := f.watch()
	return header
}

func (f *File) watch() (Header, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.header, f.changed
}

// Ask answers a request to read.
func (f *File) Ask(request Request) (Reply, error) {
	f.swap.RLock()
	defer f.swap.RUnlock()
	return answer(f.db, request)
}

// update commits a change, whole or not at all, together with what it does to the header.
func (f *File) update(change func(*bbolt.Tx, *Header) error) error {
	f.swap.RLock()
	defer f.swap.RUnlock()
	var header Header
	err := f.db.use(func() error {
		return f.db.Update(func(tx *bbolt.Tx) (err error) {
			if header, err = readHeader(tx); err != nil {
				return err
			}
			if err := change(tx, &header); err != nil {
				return err
			}
			releasePages(tx)
			return errors.Join(header.write(tx), f.Progress().write(tx))
		})
	})
	if err != nil {
		return withoutPath(err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if header.Last > f.header.Last || header.Base > f.header.Base {
		close(f.changed)
		f.header, f.changed = header, make(chan struct{})
	}
	return nil
}

// Append commits blocks that follow the last event, together with marks. Either may be empty.
func (f *File) Append(blocks []Block, marks Marks) error {
	return f.update(func(tx *bbolt.Tx, header *Header) error {
		if err := marks.write(tx); err != nil || len(blocks) == 0 {
			return err
		}
		if header.Last == 0 {
			header.First, header.Start = blocks[0].First, blocks[0].Start
		}
		header.Last, header.End = blocks[len(blocks)-1].Last, blocks[len(blocks)-1].End
		return putBlocks(tx, blocks)
	})
}

// ReplaceStart commits blocks in place of every event up to their last, which must end a block, and
// empties the cache. The events up to base are those that stand for the dropped history.
func (f *File) ReplaceStart(blocks []Block, base uint64) error {
	return f.update(func(tx *bbolt.Tx, header *Header) error {
		header.First, header.Start, header.Base = blocks[0].First, blocks[0].Start, base
		if err := deleteBlocks(tx, blocks[len(blocks)-1].Last); err != nil {
			return err
		}
		if err := tx.DeleteBucket(cacheBucket); err != nil {
			return err
		}
		if _, err := tx.CreateBucket(cacheBucket); err != nil {
			return err
		}
		return putBlocks(tx, blocks)
	})
}

// Size returns the size of the file, and how much of that is in use. The rest is used again
// before the file grows.
func (f *File) Size() (size, used int64) {
	f.swap.RLock()
	defer f.swap.RUnlock()
	_ = f.db.use(func() error { // fails only once the file is closed or cut
		return f.db.View(func(tx *bbolt.Tx) error {
			size = tx.Size()
			return nil
		})
	})
	return size, size - int64(f.db.Stats().FreeAlloc)
}

// Shrink gives the free pages back to the disk, by putting a copy without them in the file's place.
// Everything else waits meanwhile.
func (f *File) Shrink() error {
	f.swap.Lock()
	defer f.swap.Unlock()
	if err := f.db.isAt(f.path); err != nil {
		return err
	}
	path, err := filepath.EvalSymlinks(f.path)
	if err != nil {
		return withoutPath(err)
	}
	temporary := filepath.Join(filepath.Dir(path), companion(path, "copy"))
	_ = os.Remove(temporary) // a killed recorder's
	defer os.Remove(temporary)
	small, err := openBolt(temporary, false)
	if err != nil {
		return err
	}
	const bytesPerCommit = 16 << 20
	if err = f.db.use(func() error { return bbolt.Compact(small.DB, f.db.DB, bytesPerCommit) }); err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		return errors.Join(withoutPath(err), small.Close())
	}
	large := f.db
	f.db = small
	return large.Close()
}

// companion returns the name, short and hidden, of a file that goes with a trace.
func companion(path, kind string) string {
	return fmt.Sprintf(".med-%.8x.%s", sha256.Sum256([]byte(filepath.Base(path))), kind)
}

// LastRead returns when another process last read events that were already history.
func (f *File) LastRead() time.Time { return time.Unix(0, f.lastRead.Load()) }

// Close releases the file.
func (f *File) Close() error {
	f.mu.Lock()
	f.progress.Open = f.progress.Open && f.sources == nil // a killed recorder's mark is not for others to clear
	f.mu.Unlock()
	// bbolt silently falls back on the commit before the last if the last one's meta page is damaged.
	// After an empty commit the two are the same. On a full disk the trace does without.
	_ = f.update(func(*bbolt.Tx, *Header) error { return nil })
	if f.server != nil {
		f.server.close()
	}
	f.swap.Lock()
	defer f.swap.Unlock()
	return f.db.Close()
}

// withoutPath strips a file's name from an error: it may be a temporary one, and callers add the
// name that the user gave.
func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return e.Err
	}
	return err
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}
