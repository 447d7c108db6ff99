package capture

import (
	"slices"

	"github.com/med/med/internal/codec/openflow"
)

// A listener hears what a framer finds. The bytes are valid only during the call.
type listener interface {
	message(msg []byte)
	// spoiled tells of a message that lacks n bytes. Its start holds at least the header.
	spoiled(start []byte, n int64)
	// missed tells of n bytes that were lost with the header of their message.
	missed(n int64)
	// skipped tells of n bytes that were captured, but belong to no whole message.
	skipped(n int)
}

// Bounds on the search for the start of a message.
const (
	maxCandidates = 256
	// maxEcho keeps an address such as 10.1.2.3 from passing for the header of a long echo request.
	maxEcho = 256
	// proof is the number of headers in a row that settle where messages start.
	proof = 3
)

// A framer cuts a byte stream into messages. Where it does not know its place, at the start or
// after a loss, it searches for headers that lead from one to the next.
type framer struct {
	listener listener
	// version and direction, where they are not zero, narrow the search.
	version   openflow.Version
	direction openflow.Direction

	placed bool
	buffer []byte // the start of a message, or what is being searched
	skip   int64  // the rest of a spoiled message

	candidates []candidate
	searched   int  // offsets of the buffer that have been tried
	moved      bool // the search has left its first byte behind
}

// A candidate is an offset at which a message may start.
type candidate struct {
	offset int
	// edge says that a segment started there, as most messages do.
	edge bool
}

func (f *framer) feed(data []byte) {
	spoiled := min(f.skip, int64(len(data)))
	f.skip, data = f.skip-spoiled, data[spoiled:]
	edge := len(f.buffer)
	if edge > 0 {
		f.buffer = append(f.buffer, data...)
		data = f.buffer
	}
	f.consume(data, edge, false)
}

// consume takes the whole messages out of data, and buffers the rest.
func (f *framer) consume(data []byte, edge int, final bool) {
	for {
		if !f.placed {
			if data = f.search(data, edge, final); !f.placed {
				break
			}
		}
		if data = f.cut(data); f.placed {
			break
		}
		edge = -1
	}
	f.buffer = append(f.buffer[:0], data...)
}

// cut passes on messages until data ends or stops making sense. It accepts types that it does not know.
func (f *framer) cut(data []byte) (rest []byte) {
	for len(data) >= openflow.HeaderLength {
		n, version := openflow.Length(data), openflow.VersionOf(data)
		if n < openflow.HeaderLength || (version < openflow.V10 || version > openflow.V15) && !futureHello(data) {
			f.restartSearch()
			break
		}
		if n > len(data) {
			break
		}
		f.listener.message(data[:n:n])
		data = data[n:]
	}
	return data
}

// futureHello reports whether b starts a hello that offers a version after the last one.
func futureHello(b []byte) bool {
	return openflow.TypeOf(b) == openflow.TypeHello && openflow.VersionOf(b) < 0x10 && openflow.Length(b) <= maxEcho
}

func (f *framer) restartSearch() {
	f.placed, f.candidates, f.searched, f.moved = false, f.candidates[:0], 0, false
}

// search returns data from the first message on, or else the part that may yet hold one.
func (f *framer) search(data []byte, edge int, final bool) []byte {
	for ; f.searched+openflow.HeaderLength <= len(data) && len(f.candidates) < maxCandidates; f.searched++ {
		first := f.searched == 0 && !f.moved
		if f.mayStart(data[f.searched:], first) {
			f.candidates = append(f.candidates, candidate{f.searched, first || f.searched == edge})
		}
	}
	full := len(f.candidates) == maxCandidates
	start, found := f.choose(data, final)
	if full && !found && len(f.candidates) == maxCandidates {
		f.candidates = slices.Delete(f.candidates, 0, maxCandidates/2)
		start = f.candidates[0].offset
	}
	if start > 0 {
		f.listener.skipped(start)
		f.moved, f.searched = true, f.searched-start
		for i := range f.candidates {
			f.candidates[i].offset -= start
		}
	}
	if f.placed = found; full && !found {
		return f.search(data[start:], edge-start, final)
	}
	return data[start:]
}

// choose drops the candidates that are refuted. It returns the first that is confirmed, or else
// the first offset that is still in question.
func (f *framer) choose(data []byte, final bool) (start int, found bool) {
	open := f.candidates[:0]
	// A long message at the very start is likelier than anything that seems to lie within it.
	waiting := false
	for _, c := range f.candidates {
		headers, exact, refuted := f.follow(data[c.offset:])
		switch {
		case refuted:
		case !waiting && (headers > 1 || exact && (c.edge || final)):
			return c.offset, true
		default:
			open = append(open, c)
			waiting = waiting || c.offset == 0 && !f.moved && !final
		}
	}
	if f.candidates = open; len(open) > 0 {
		return open[0].offset, false
	}
	return f.searched, false
}

// follow goes from header to header. It counts them, and says whether data ends with a message.
func (f *framer) follow(data []byte) (headers int, exact, refuted bool) {
	version := openflow.VersionOf(data)
	for headers < proof && len(data) >= openflow.HeaderLength {
		if headers > 0 && (!f.mayStart(data, false) || version != 0 && openflow.VersionOf(data) != version) {
			return headers, false, true
		}
		if openflow.TypeOf(data) == openflow.TypeHello {
			version = 0 // yet to be agreed on
		}
		headers++
		if openflow.Length(data) > len(data) {
			return headers, false, false
		}
		data = data[openflow.Length(data):]
	}
	return headers, len(data) == 0, false
}

// mayStart reports whether b looks like a message. A hello looks like too much else to count
// anywhere but first.
func (f *framer) mayStart(b []byte, first bool) bool {
	version := openflow.Version(b[0])
	if version < openflow.V10 || version > openflow.V15 || !openflow.Plausible(b) {
		return false
	}
	switch t := openflow.TypeOf(b); {
	case t == openflow.TypeHello:
		return first
	case f.version != 0 && version != f.version && !first:
		return false
	case t == openflow.TypeEchoRequest || t == openflow.TypeEchoReply:
		return first || openflow.Length(b) <= maxEcho
	default:
		return f.direction == openflow.EitherWay || t.Direction() == openflow.EitherWay || t.Direction() == f.direction
	}
}

// lose tells the framer that the next n bytes were not captured.
func (f *framer) lose(n int64) {
	f.flush()
	switch {
	case !f.placed:
	case len(f.buffer) >= openflow.HeaderLength:
		f.skip = int64(openflow.Length(f.buffer) - len(f.buffer))
		f.listener.spoiled(f.buffer, min(n, f.skip))
	default:
		n += int64(len(f.buffer))
	}
	f.buffer = f.buffer[:0]
	if n <= f.skip {
		f.skip -= n
		return
	}
	f.listener.missed(n - f.skip)
	f.skip = 0
	f.restartSearch()
}

// flush ends a search, as no more data will follow on what is buffered.
func (f *framer) flush() {
	if f.placed {
		return
	}
	if f.consume(f.buffer, -1, true); !f.placed && len(f.buffer) > 0 {
		f.listener.skipped(len(f.buffer))
		f.buffer = f.buffer[:0]
		f.restartSearch()
	}
}
