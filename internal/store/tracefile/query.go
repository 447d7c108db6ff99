package tracefile

import (
	"bytes"
	"sort"

	"go.etcd.io/bbolt"
)

// An Op is what a Request asks for, besides the header that every Reply holds.
type Op uint8

// The operations. Their numbers cross the recorder's socket, maybe between releases.
const (
	ReadHeader Op = iota
	ReadBlocks    // some blocks, from the one that holds the event after ID
	FindBlock     // the first block that ends at or after Time, if any
	ReadBlob      // the cache's blob under Name with the highest id that is not above ID
	Follow        // as ReadBlocks, but a recorder waits a moment if there are none yet
	Append        // the recorder adds the events in Data
	ReadStatus    // a recorder's Sources, and only Progress from a file
)

// A Request is one question about a trace. Requests are the same for a file and for its recorder.
type Request struct {
	Op   Op
	ID   uint64
	Time int64
	Name string
	Data []byte
}

// A Reply answers a Request, from one version of the trace.
type Reply struct {
	Header   Header
	Progress Progress
	Sources  []SourceStatus
	Blocks   []Block
	BlobID   uint64
	Blob     []byte // packed; nil if there is none
	// Live says that a recorder answered, so more events may come.
	Live bool
}

// An Asker is a way to a trace: a [File] or a [Client].
type Asker interface {
	Ask(Request) (Reply, error)
}

// batchBytes is about how much one reply holds. Replies are copies, so that no transaction lasts:
// a long one would stall a recorder's commits.
const batchBytes = 1 << 20

func answer(db *database, request Request) (reply Reply, err error) {
	err = db.use(func() error {
		return db.View(func(tx *bbolt.Tx) (err error) {
			if reply.Header, err = readHeader(tx); err != nil {
				return err
			}
			reply.Progress = readProgress(tx)
			switch request.Op {
			case ReadBlocks, Follow:
				reply.Blocks, err = readBlocks(tx, reply.Header, request.ID, batchBytes)
			case FindBlock:
				reply.Blocks, err = findBlock(tx, reply.Header, request.Time)
			case ReadBlob:
				reply.BlobID, reply.Blob = readBlob(tx, request.Name, request.ID)
			case ReadHeader, Append, ReadStatus:
			}
			return err
		})
	})
	return reply, err
}

// readBlocks returns blocks from the one that holds the event above after, until they pass limit
// bytes. It returns what precedes damage first, and the error when asked to go on.
func readBlocks(tx *bbolt.Tx, header Header, after uint64, limit int) ([]Block, error) {
	if after >= header.Last {
		return nil, nil
	}
	next := max(after+1, header.First)
	var blocks []Block
	cursor := tx.Bucket(eventsBucket).Cursor()
	for key, value := cursor.Seek(idKey(next)); next <= header.Last && limit >= 0; key, value = cursor.Next() {
		var block Block
		packed, ok := unseal(key, value, &block.Extent)
		if !ok || block.First > next || block.Last < next {
			break
		}
		block.Packed = bytes.Clone(packed)
		blocks = append(blocks, block)
		next, limit = block.Last+1, limit-len(value)
	}
	if len(blocks) == 0 {
		return nil, damaged("event %d and some after it are unreadable", next)
	}
	return blocks, nil
}

// findBlock bisects the ids, as times never fall from one event to the next.
func findBlock(tx *bbolt.Tx, header Header, at int64) (found []Block, err error) {
	if header.Last == 0 {
		return nil, nil
	}
	sort.Search(int(header.Last-header.First+1), func(i int) bool {
		id := header.First + uint64(i)
		if err != nil || found != nil && id >= found[0].First {
			return true
		}
		var blocks []Block
		if blocks, err = readBlocks(tx, header, id-1, 0); err != nil || blocks[0].End < at {
			return false
		}
		found = blocks
		return true
	})
	return found, err
}
