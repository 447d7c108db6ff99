package capture

import (
	"bytes"
	"cmp"
	"slices"
)

// window is how far from its newest byte a stream can have a segment. One that lies further off
// belongs to another connection between the same ports.
const window = 128 << 20

// A ruler turns one direction's sequence numbers, which wrap, into offsets, which do not.
type ruler struct {
	set  bool
	zero uint32 // the sequence number at offset 0
	sent int64  // the sender is known to have sent everything below this offset
}

// offset places a sequence number. The first that it is given is at offset 0.
func (r *ruler) offset(sequence uint32) (offset int64, near bool) {
	if !r.set {
		r.set, r.zero = true, sequence
	}
	distance := int64(int32(sequence - r.zero - uint32(r.sent)))
	return r.sent + distance, -window < distance && distance < window
}

// place returns where a segment's data starts in the stream, and notes that it was sent.
func (r *ruler) place(s *segment) (offset int64, near bool) {
	sequence := s.seq
	if s.syn {
		sequence++
	}
	if offset, near = r.offset(sequence); near && !s.rst {
		r.sent = max(r.sent, offset+int64(s.length))
	}
	return offset, near
}

// acknowledge notes what a segment from the other side shows to have been sent.
func (r *ruler) acknowledge(s *segment) {
	if !s.acks {
		return
	}
	if offset, near := r.offset(s.ack); near {
		r.sent = max(r.sent, offset)
	}
}

// A span is the offsets from its start up to its end.
type span struct{ start, end int64 }

// coverage is the parts of a stream that were captured, in order and apart from each other.
type coverage []span

// add reports whether s held anything new.
func (c *coverage) add(s span) bool {
	spans := *c
	if n := len(spans); n > 0 && spans[n-1].end == s.start {
		spans[n-1].end = s.end
		return true
	}
	first, _ := slices.BinarySearchFunc(spans, s.start, func(e span, start int64) int { return cmp.Compare(e.end, start) })
	if first < len(spans) && spans[first].start <= s.start && s.end <= spans[first].end {
		return false
	}
	last := first
	for ; last < len(spans) && spans[last].start <= s.end; last++ {
		s = span{min(s.start, spans[last].start), max(s.end, spans[last].end)}
	}
	*c = slices.Replace(spans, first, last, s)
	return true
}

// holes returns the parts of whole that were not captured.
func (c coverage) holes(whole span) []span {
	var holes []span
	for _, s := range append(slices.Clip(c), span{whole.end, whole.end}) {
		if end := min(s.start, whole.end); end > whole.start {
			holes = append(holes, span{whole.start, end})
		}
		whole.start = max(whole.start, s.end)
	}
	return holes
}

// A piece is data that came before its turn.
type piece struct {
	offset int64
	data   []byte
}

// pieceCost is the memory that a piece takes besides its data.
const pieceCost = 128

// A stream puts one direction's segments in order for a framer.
type stream struct {
	framer
	next int64 // the offset that the framer waits for
	// patience is how many bytes may wait for a missing segment before that is given up.
	patience  int
	held      []piece // by offset
	heldBytes int
}

func (s *stream) add(offset int64, data []byte) {
	if offset <= s.next {
		s.take(offset, data)
		s.release()
		return
	}
	for s.hold(offset, data); s.heldBytes > s.patience; {
		s.skipTo(s.held[0].offset)
	}
}

func (s *stream) hold(offset int64, data []byte) {
	at, _ := slices.BinarySearchFunc(s.held, offset+1, func(p piece, offset int64) int { return cmp.Compare(p.offset, offset) })
	s.held = slices.Insert(s.held, at, piece{offset, bytes.Clone(data)})
	s.heldBytes += len(data) + pieceCost
}

// take passes on what is new in data, which starts no later than s.next.
func (s *stream) take(offset int64, data []byte) {
	if old := s.next - offset; old < int64(len(data)) {
		s.next = offset + int64(len(data))
		s.feed(data[old:])
	}
}

func (s *stream) release() {
	for len(s.held) > 0 && s.held[0].offset <= s.next {
		p := s.held[0]
		s.held[0], s.held = piece{}, s.held[1:]
		s.heldBytes -= len(p.data) + pieceCost
		s.take(p.offset, p.data)
	}
}

// skipTo gives up on the bytes before offset.
func (s *stream) skipTo(offset int64) {
	if offset > s.next {
		s.lose(offset - s.next)
		s.next = offset
	}
	s.release()
}

// finish passes on all that still waits.
func (s *stream) finish() {
	for len(s.held) > 0 {
		s.skipTo(s.held[0].offset)
	}
	s.flush()
}
