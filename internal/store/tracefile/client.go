package tracefile

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
)

// A Client reads a trace by name. It holds the file only while it answers a request, so it never
// keeps a recorder from starting; while there is a recorder, it asks that. Any goroutine may use it.
type Client struct {
	ctx      context.Context // ends the wait for a frozen recorder, and nothing else
	path     string
	verified atomic.Value // the revision that last passed verification
}

// A revision tells one state of a file from another.
type revision struct {
	transaction    int
	size, modified int64
}

// NewClient returns a client of the trace at path. It opens nothing yet.
func NewClient(ctx context.Context, path string) *Client {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	return &Client{ctx: ctx, path: path}
}

// Ask answers a request to read, from the file or else from its recorder.
func (c *Client) Ask(request Request) (reply Reply, err error) {
	err = whileLocked(func() error {
		if reply, err = c.askFile(request); errors.Is(err, errLocked) {
			reply, err = askRecorder(c.ctx, c.path, request)
		}
		if errors.Is(err, errHungUp) {
			return errLocked // the recorder has just ended, and reading twice does no harm
		}
		return err
	})
	return reply, err
}

func (c *Client) askFile(request Request) (Reply, error) {
	file, err := openTrace(c.path)
	if err != nil {
		return Reply{}, withoutPath(err)
	}
	defer file.Close()
	db, err := openBolt(c.path, true)
	if err != nil {
		return Reply{}, err
	}
	defer db.Close()

	// Nothing writes the file now that it is locked.
	info, err := file.Stat()
	if err != nil {
		return Reply{}, withoutPath(err)
	}
	meta, err := readMeta(file)
	if err != nil {
		return Reply{}, err
	}
	if now := (revision{int(meta.Transaction), info.Size(), info.ModTime().UnixNano()}); c.verified.Load() != now {
		if err := verify(file, info.Size(), meta); err != nil {
			return Reply{}, err
		}
		c.verified.Store(now)
	}
	return answer(db, request)
}

// openTrace opens a file if it begins as a bbolt file does.
func openTrace(path string) (*os.File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() { // reading from a pipe would take its bytes from whoever can use them
		return nil, ErrNotTrace
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := checkMagic(file, info.Size()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
