package tracefile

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

// CacheOf returns the cache of a *traces.Reader or a *traces.Writer, and nil for anything else.
// Package traces sets it, which keeps the cache out of the public API.
var CacheOf func(source any) Cache
