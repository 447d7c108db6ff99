package tracefile

import (
	"bytes"
	"errors"
	"fmt"

	"go.etcd.io/bbolt"
)

// A Cache holds blobs that were computed from a trace's events and can be computed again. Each is
// kept under a name and the id of the last event that it takes into account. Put the version of a
// blob's encoding in its name. Dropping a trace's oldest history empties its cache.
type Cache interface {
	// Get returns, of the blobs under name, the one with the highest id that is not above atMost.
	// The blob is nil if there is none.
	Get(name string, atMost uint64) (id uint64, blob []byte, err error)
	// Put compresses and stores a blob. Only a writer's cache can be changed.
	Put(name string, id uint64, blob []byte) error
	// Delete removes a blob, if it is there.
	Delete(name string, id uint64) error
}

func blobKey(name string, id uint64) []byte { return append([]byte(name+"\x00"), idKey(id)...) }

func readBlob(tx *bbolt.Tx, name string, atMost uint64) (id uint64, packed []byte) {
	cursor, want := tx.Bucket(cacheBucket).Cursor(), blobKey(name, atMost)
	key, value := cursor.Seek(want)
	switch {
	case key == nil:
		key, value = cursor.Last()
	case !bytes.Equal(key, want):
		key, value = cursor.Prev()
	}
	if !bytes.HasPrefix(key, want[:len(name)+1]) {
		return 0, nil
	}
	packed, ok := unseal(key, value, &id)
	if !ok {
		return 0, nil // a damaged blob is as good as a missing one
	}
	return id, bytes.Clone(packed)
}

func unpackBlob(reply Reply, err error) (uint64, []byte, error) {
	if err != nil || reply.Blob == nil {
		return 0, nil, err
	}
	blob, err := Unpack(reply.Blob)
	return reply.BlobID, blob, err
}

// Get implements [Cache].
func (f *File) Get(name string, atMost uint64) (uint64, []byte, error) {
	return unpackBlob(f.Ask(Request{Op: ReadBlob, Name: name, ID: atMost}))
}

// Put implements [Cache].
func (f *File) Put(name string, id uint64, blob []byte) error {
	if len(blob) > MaxBlock {
		return fmt.Errorf("%d bytes are too many for the trace's cache", len(blob))
	}
	packed := Pack(blob)
	return f.update(func(tx *bbolt.Tx, _ *Header) error {
		return put(tx.Bucket(cacheBucket), blobKey(name, id), id, packed)
	})
}

// Delete implements [Cache].
func (f *File) Delete(name string, id uint64) error {
	return f.update(func(tx *bbolt.Tx, _ *Header) error {
		return tx.Bucket(cacheBucket).Delete(blobKey(name, id))
	})
}

// CacheAt returns the cache for a reader who opened the trace when it had the given header. It
// hides what was computed from other events than that reader sees.
func (c *Client) CacheAt(opened Header) Cache { return readerCache{c, opened} }

type readerCache struct {
	client *Client
	opened Header
}

var errReadOnly = errors.New("the trace is open only for reading")

func (c readerCache) Get(name string, atMost uint64) (uint64, []byte, error) {
	reply, err := c.client.Ask(Request{Op: ReadBlob, Name: name, ID: min(atMost, c.opened.Last)})
	if reply.Header.Base != c.opened.Base || reply.Header.Identity != c.opened.Identity {
		return 0, nil, err
	}
	return unpackBlob(reply, err)
}

func (readerCache) Put(string, uint64, []byte) error { return errReadOnly }
func (readerCache) Delete(string, uint64) error      { return errReadOnly }
