package tracefile

import (
	"bytes"
	"os"
	"time"

	"go.etcd.io/bbolt"
)

// Progress is how far a trace's recorder got. It is zero for a trace that had none.
type Progress struct {
	// Quiet is the time, in Unix nanoseconds, up to which the trace has all that was seen.
	Quiet int64
	// Open says that the recorder has not ended in good order: it is at work, or was killed.
	Open bool
}

// A SourceStatus says whether a live source, or a machine of a fleet, is being recorded.
type SourceStatus struct {
	Name string `json:"name"`
	Down string `json:"down,omitempty"` // why not
}

func readProgress(tx *bbolt.Tx) (p Progress) {
	if _, ok := unseal(progressKey, tx.Bucket(metaBucket).Get(progressKey), &p); !ok {
		return Progress{}
	}
	return p
}

func (p Progress) write(tx *bbolt.Tx) error { return put(tx.Bucket(metaBucket), progressKey, p, nil) }

// Progress returns what Advance last said, or else what the file did.
func (f *File) Progress() Progress {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.progress
}

// Advance says that all that happened up to a time is committed, and how the sources stand. Readers
// learn of it at once, and the disk with the next commit.
func (f *File) Advance(quiet time.Time, sources []SourceStatus) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.progress.Open, f.sources = true, append([]SourceStatus{}, sources...); !quiet.IsZero() {
		f.progress.Quiet = max(f.progress.Quiet, quiet.UnixNano())
	}
}

// Live returns what Advance last said. The caller must not change the sources.
func (f *File) Live() (Progress, []SourceStatus) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.progress, f.sources
}

// status reads the progress before the header, so that the events up to Quiet are among the header's.
func (f *File) status() (Reply, error) {
	progress, sources := f.Live()
	reply, err := f.Ask(Request{})
	reply.Progress, reply.Sources = progress, sources
	return reply, err
}

// Marks are a writer's own notes, by name. They are committed with events, so that after a crash
// they say exactly how far it had got.
type Marks map[string][]byte

func (m Marks) write(tx *bbolt.Tx) error {
	if len(m) == 0 {
		return nil
	}
	bucket, err := tx.CreateBucketIfNotExists(marksBucket)
	for name, value := range m {
		if err == nil {
			err = put(bucket, []byte(name), struct{}{}, value)
		}
	}
	return err
}

// Marks returns every mark.
func (f *File) Marks() (Marks, error) {
	f.swap.RLock()
	defer f.swap.RUnlock()
	marks := Marks{}
	read := func(key, value []byte) error {
		rest, ok := unseal(key, value, &struct{}{})
		if !ok {
			return damaged("the mark %q is unreadable", key)
		}
		marks[string(key)] = bytes.Clone(rest)
		return nil
	}
	return marks, f.db.use(func() error {
		return f.db.View(func(tx *bbolt.Tx) error {
			if bucket := tx.Bucket(marksBucket); bucket != nil {
				return bucket.ForEach(read)
			}
			return nil
		})
	})
}

// Displaced says why what is written would not be found under the file's name, or returns nil.
func (f *File) Displaced() error {
	f.swap.RLock()
	defer f.swap.RUnlock()
	return f.db.isAt(f.path)
}

// Renew leaves a displaced file, and goes on in a new one under its name. What has that name, unless
// it is empty, is kept under another, which Renew returns.
func (f *File) Renew() (aside string, err error) {
	f.swap.Lock()
	defer f.swap.Unlock()
	if info, err := os.Lstat(f.path); err == nil && (info.Size() > 0 || info.IsDir()) {
		aside = f.path + time.Now().UTC().Format(".20060102T150405.000Z")
		if err := os.Rename(f.path, aside); err != nil {
			return "", withoutPath(err)
		}
	}
	fresh, err := create(f.path, func(temporary string) error { return os.Rename(temporary, f.path) })
	if err != nil {
		return aside, err
	}
	old := f.db
	f.db = fresh.db
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.changed)
	f.header, f.changed = fresh.header, make(chan struct{})
	return aside, old.Close()
}
