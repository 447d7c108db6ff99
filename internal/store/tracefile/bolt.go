package tracefile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Errors that say why a file cannot be used.
var (
	ErrNotTrace  = errors.New("not a MED trace")
	ErrDamaged   = errors.New("the trace is damaged")
	ErrNewer     = errors.New("the trace is from a newer release of MED")
	ErrRecording = errors.New("another process is recording this trace")

	errLocked = errors.New("another process holds the file's lock and does not answer")
)

const (
	pageSize = 4096 // on every machine, so that a trace is the same everywhere
	// lockPatience is how long to wait for a process that holds the lock without serving the file.
	lockPatience = 10 * time.Second
)

// openBolt opens a bbolt file, or fails at once with errLocked. Many readers or one writer can
// have it open.
func openBolt(path string, readOnly bool) (_ *database, err error) {
	var db *bbolt.DB
	var file *os.File
	options := &bbolt.Options{
		ReadOnly: readOnly,
		PageSize: pageSize,
		Timeout:  time.Nanosecond,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	}
	err = guard(func() (err error) {
		db, err = bbolt.Open(path, 0o600, options)
		return err
	})
	switch {
	case err == nil:
		db.AllocSize = pageSize // the file grows by what it needs, so that its size means something
		return &database{DB: db, file: file}, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, errLocked
	case errors.Is(err, ErrDamaged):
		_ = file.Close() // bbolt panicked with the file open and locked
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum),
		errors.Is(err, bolterrors.ErrVersionMismatch):
		return nil, damaged("both of its first pages are unreadable")
	}
	return nil, withoutPath(err)
}

// A database is an open bbolt file. bbolt maps it, and a fault in the mapping of a file that was
// truncated leaves its locks held; so the file's size is looked at before each use.
type database struct {
	*bbolt.DB
	file *os.File

	mu   sync.Mutex
	size int64 // the largest that it has had
	cut  bool
}

var errCut = damaged("it was truncated")

func (d *database) whole() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if info, err := d.file.Stat(); err == nil { // bbolt tells of a file that is closed
		d.size, d.cut = max(d.size, info.Size()), d.cut || info.Size() < d.size
	}
	if d.cut {
		return errCut
	}
	return nil
}

func (d *database) use(use func() error) error {
	if err := d.whole(); err != nil {
		return err
	}
	err := guard(use)
	return cmp.Or(d.whole(), err)
}

// isAt says why the file is not, whole, under a name.
func (d *database) isAt(path string) error {
	if d.whole() != nil {
		return errors.New("it was truncated")
	}
	own, err := d.file.Stat()
	if err != nil {
		return withoutPath(err)
	}
	switch named, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("it was deleted or moved")
	case err == nil && !os.SameFile(own, named):
		return errors.New("another file took its name")
	}
	return nil
}

// Close releases the file, without waiting for locks that a fault may have left held.
func (d *database) Close() error {
	if d.whole() == nil {
		return d.DB.Close()
	}
	go func() { _ = guard(d.DB.Close) }()
	return nil
}

// whileLocked repeats try for as long as it fails with errLocked, within reason.
func whileLocked(try func() error) error {
	deadline := time.Now().Add(lockPatience)
	for {
		if err := try(); !errors.Is(err, errLocked) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// guard turns a panic into an error. bbolt panics at what it does not expect, and faults when the
// file that it has mapped is cut short or its disk fails.
func guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	return use()
}
