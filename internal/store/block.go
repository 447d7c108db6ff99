package store

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/med/med/internal/store/tracefile"
)

const (
	// blockBytes is the size at which a block is closed. A larger one compresses little better,
	// and makes a seek dearer.
	blockBytes = 128 << 10
	// maxEventBytes bounds an event's Data, Node and Source together.
	maxEventBytes = tracefile.MaxBlock - 2*blockBytes
)

// The times that nanoseconds since 1970 can express.
var earliest, latest = time.Unix(0, math.MinInt64), time.Unix(0, math.MaxInt64)

// An origin is what many events of a block have in common. A block spells each out once.
type origin struct {
	node, source string
	conn         uint32
	clock
}

// A clock says where an event got its time. Version 1 of the format has none.
type clock struct {
	machine      string
	offset, late time.Duration
}

// An encoder lays out the events of one block, as docs/reference/trace-format.md describes.
type encoder struct {
	raw      []byte
	origins  map[origin]uint64
	previous int64 // the last event's time
}

// add stores an event at a time, to which it was moved by so much.
func (c *encoder) add(e *Event, at int64, moved time.Duration) {
	c.raw = binary.AppendVarint(c.raw, at-c.previous)
	c.previous = at
	c.raw = append(c.raw, byte(e.Kind))
	from := origin{e.Node, e.Source, e.Conn, clock{e.Machine, e.Offset, e.Late + moved}}
	if index, known := c.origins[from]; known {
		c.raw = binary.AppendUvarint(c.raw, index)
	} else {
		if c.origins == nil {
			c.origins = map[origin]uint64{}
		}
		index = uint64(len(c.origins))
		c.origins[from] = index
		c.define(from, index)
	}
	c.raw = appendSized(c.raw, e.Data)
}

// define spells an origin out. Skipping an index says that a clock follows.
func (c *encoder) define(from origin, index uint64) {
	clocked := from.clock != clock{}
	if clocked {
		index++
	}
	c.raw = binary.AppendUvarint(c.raw, index)
	c.raw = appendSized(appendSized(c.raw, from.node), from.source)
	if c.raw = binary.AppendUvarint(c.raw, uint64(from.conn)); clocked {
		c.raw = appendSized(c.raw, from.machine)
		c.raw = binary.AppendVarint(binary.AppendVarint(c.raw, int64(from.offset)), int64(from.late))
	}
}

func (c *encoder) reset() {
	if cap(c.raw) > 4*blockBytes {
		c.raw = nil // do not hold on to the room that one large dump took
	}
	c.raw, c.previous = c.raw[:0], 0
	clear(c.origins)
}

func appendSized[T string | []byte](raw []byte, value T) []byte {
	return append(binary.AppendUvarint(raw, uint64(len(value))), value...)
}

// A decoder reads what an encoder wrote. After a read past the end, bad is set and reads give zeros.
type decoder struct {
	raw      []byte
	origins  []origin
	previous int64
	bad      bool
}

func (d *decoder) skip(n int) {
	if n <= 0 {
		d.bad, n = true, len(d.raw)
	}
	d.raw = d.raw[n:]
}

func (d *decoder) number() uint64 {
	value, n := binary.Uvarint(d.raw)
	d.skip(n)
	return value
}

func (d *decoder) signed() int64 {
	value, n := binary.Varint(d.raw)
	d.skip(n)
	return value
}

func (d *decoder) text() string { return string(d.bytes(d.number())) }

func (d *decoder) bytes(n uint64) []byte {
	if n > uint64(len(d.raw)) {
		d.skip(0)
		return []byte{0}
	}
	value := d.raw[:n:n]
	d.raw = d.raw[n:]
	return value
}

// next returns the next event, without its ID. It reports whether there was a whole one.
func (d *decoder) next() (Event, bool) {
	d.previous += d.signed()
	kind := Kind(d.bytes(1)[0])
	index := d.number()
	if unused := uint64(len(d.origins)); index == unused || index == unused+1 {
		from := origin{node: d.text(), source: d.text(), conn: uint32(d.number())}
		if index > unused {
			from.clock = clock{d.text(), time.Duration(d.signed()), time.Duration(d.signed())}
		}
		d.origins, index = append(d.origins, from), unused
	}
	data := d.bytes(d.number())
	if d.bad || index >= uint64(len(d.origins)) {
		return Event{}, false
	}
	from := &d.origins[index]
	return Event{
		Time: timeOf(d.previous), Node: from.node, Source: from.source, Conn: from.conn, Kind: kind, Data: data,
		Machine: from.machine, Offset: from.offset, Late: from.late,
	}, true
}

// Encode lays events out as a block does, without their IDs and without compression.
func Encode(events []Event) ([]byte, error) {
	var encoded encoder
	for i := range events {
		at, err := nanosecondsOf(&events[i])
		if err != nil {
			return nil, err
		}
		encoded.add(&events[i], at, 0)
	}
	return encoded.raw, nil
}

// Decode undoes Encode. The events share raw's memory.
func Decode(raw []byte) (events []Event, err error) {
	for d := (decoder{raw: raw}); len(d.raw) > 0; {
		e, ok := d.next()
		if !ok {
			return nil, fmt.Errorf("event %d of a batch is unreadable", len(events)+1)
		}
		events = append(events, e)
	}
	return events, nil
}

func timeOf(nanoseconds int64) time.Time { return time.Unix(0, nanoseconds).UTC() }

// nanosecondsOf returns the time at which to store an event, or why it cannot be stored.
func nanosecondsOf(e *Event) (int64, error) {
	switch size := len(e.Data) + len(e.Node) + len(e.Source); {
	case size > maxEventBytes:
		return 0, fmt.Errorf("an event of %d bytes is above the limit of %d", size, maxEventBytes)
	case e.Time.IsZero():
		return time.Now().UnixNano(), nil
	case e.Time.Before(earliest) || e.Time.After(latest):
		return 0, fmt.Errorf("an event's time, %s, is outside the years 1678 to 2261", e.Time.Format(time.RFC3339))
	}
	return e.Time.UnixNano(), nil
}

// eachEvent yields a block's events until yield returns false, and reports whether it never did.
func eachEvent(block tracefile.Block, yield func(Event) bool) (bool, error) {
	raw, err := tracefile.Unpack(block.Packed)
	if err != nil {
		return false, err
	}
	d := decoder{raw: raw}
	for id := block.First; id <= block.Last; id++ {
		e, ok := d.next()
		if !ok {
			return false, fmt.Errorf("%w: event %d is unreadable", ErrDamaged, id)
		}
		if e.ID = id; !yield(e) {
			return false, nil
		}
	}
	return true, nil
}

// A batch gathers consecutive events into blocks.
type batch struct {
	encoder
	open   tracefile.Extent // of the events in encoder; with none there, only Last and End count
	blocks []tracefile.Block
	packed int // bytes in blocks
}

// batchAfter returns an empty batch whose events will follow the given id and time.
func batchAfter(id uint64, at int64) batch {
	return batch{open: tracefile.Extent{Last: id, End: at}}
}

func (b *batch) append(e *Event, at int64) {
	b.open.Last, b.open.End = b.open.Last+1, max(at, b.open.End)
	if len(b.raw) == 0 {
		b.open.First, b.open.Start = b.open.Last, b.open.End
	}
	if b.add(e, b.open.End, time.Duration(b.open.End-at)); len(b.raw) >= blockBytes {
		b.closeBlock()
	}
}

func (b *batch) closeBlock() {
	if len(b.raw) > 0 {
		block := tracefile.Block{Extent: b.open, Packed: tracefile.Pack(b.raw)}
		b.blocks, b.packed = append(b.blocks, block), b.packed+len(block.Packed)
		b.reset()
	}
}

// take empties the batch and returns its blocks.
func (b *batch) take() []tracefile.Block {
	b.closeBlock()
	blocks := b.blocks
	b.blocks, b.packed = nil, 0
	return blocks
}
