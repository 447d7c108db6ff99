package capture

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/med/med/internal/codec/gunzip"
)

const readBuffer = 128 << 10

// ErrNotCapture says that a file is neither pcap nor pcapng.
var ErrNotCapture = errors.New("not a pcap or pcapng capture")

// A File is a capture on disk.
type File struct {
	Path string
	// Offset is added to the time of each packet.
	Offset time.Duration
	// Open, if not nil, gives the bytes of a file that is not at Path, such as standard input.
	Open func() (io.ReadSeekCloser, error)
}

func (f *File) open() (io.ReadSeekCloser, error) {
	if f.Open != nil {
		return f.Open()
	}
	return os.Open(f.Path)
}

// An extent is the part of a file that a survey read. Later passes read no further, so that they
// agree with it even if the capture is still being written.
type extent struct {
	File
	start   time.Time // of its first packet
	packets int64     // negative until the file has been read
	trouble error     // why reading ended early
}

// A packet is a record of a capture. Its data is valid until the next is read.
type packet struct {
	time time.Time
	link layers.LinkType
	data []byte
}

// A fileReader reads the packets of one file.
type fileReader struct {
	*extent
	file    io.ReadSeekCloser
	records gopacket.ZeroCopyPacketDataSource
	pcap    pcapBuffer    // zero unless the file is a pcap of the usual byte order
	ng      *bufio.Reader // what the library reads from, if the file is a pcapng
	read    int64         // packets
	packet  packet
}

// The numbers that captures begin with, read as big-endian.
const (
	pcapng                  = 0x0a0d0d0a
	bigMicros, littleMicros = 0xa1b2c3d4, 0xd4c3b2a1
	bigNanos, littleNanos   = 0xa1b23c4d, 0x4d3cb2a1
)

// Recognize reports whether some bytes, once unzipped, start as a capture does.
func Recognize(start []byte) bool {
	return len(start) >= 4 && slices.Contains([]uint32{pcapng, bigMicros, littleMicros, bigNanos, littleNanos}, be.Uint32(start))
}

func openFile(e *extent) (*fileReader, error) {
	file, err := e.open()
	if err != nil {
		return nil, err
	}
	r := &fileReader{extent: e, file: file}
	if err := r.readHeader(); err != nil {
		r.close()
		return nil, fmt.Errorf("%s: %w", e.Path, err)
	}
	return r, nil
}

func (r *fileReader) readHeader() error {
	in, err := gunzip.NewReader(bufio.NewReaderSize(r.file, readBuffer))
	if err != nil {
		return ErrNotCapture
	}
	magic, err := in.Peek(4)
	if err != nil {
		return ErrNotCapture
	}
	kind := binary.BigEndian.Uint32(magic)
	switch kind {
	case pcapng:
		r.ng = in
		r.records, err = pcapgo.NewNgReader(in, pcapgo.NgReaderOptions{WantMixedLinkType: true})
	case bigMicros, littleMicros, bigNanos, littleNanos:
		var pcap *pcapgo.Reader
		if pcap, err = pcapgo.NewReader(in); err == nil {
			r.records, r.packet.link = pcap, pcap.LinkType()
			if kind == littleMicros || kind == littleNanos {
				r.pcap = pcapBuffer{in, pcap.Snaplen(), kind == littleMicros}
			}
		}
	default:
		return ErrNotCapture
	}
	if err != nil {
		return fmt.Errorf("the capture's header is cut or damaged: %w", err)
	}
	return nil
}

// next reads a packet into r.packet. It returns io.EOF at a clean end.
func (r *fileReader) next() error {
	if r.read == r.packets {
		return io.EOF
	}
	if !r.pcap.take(&r.packet) {
		if err := r.readRecord(); err != nil {
			return err
		}
	}
	if r.read++; r.Offset != 0 {
		r.packet.time = r.packet.time.Add(r.Offset)
	}
	return nil
}

func (r *fileReader) readRecord() error {
	ticks, found := nextTicks(r.ng)
	data, info, err := r.records.ZeroCopyReadPacketData()
	if err != nil {
		if errors.Is(err, io.EOF) && info.CaptureLength > 0 {
			return io.ErrUnexpectedEOF
		}
		return err
	}
	if len(info.AncillaryData) > 0 {
		r.packet.link, _ = info.AncillaryData[0].(layers.LinkType)
	}
	r.packet.time, r.packet.data = info.Timestamp, data
	if ng, ok := r.records.(*pcapgo.NgReader); ok && found {
		if i, err := ng.Interface(info.InterfaceIndex); err == nil && i.TimestampResolution.Binary() {
			r.packet.time = binaryTime(ticks, uint(i.TimestampResolution.Exponent()), i.TimestampOffset)
		}
	}
	return nil
}

// A pcapBuffer takes sound records straight from the buffer that the library reads from, which is
// three times as fast as the library. It leaves any other record to that.
type pcapBuffer struct {
	in           *bufio.Reader
	snaplen      uint32
	microseconds bool
}

func (b *pcapBuffer) take(p *packet) bool {
	const header = 16
	if b.in == nil || b.in.Buffered() < header {
		return false
	}
	record, _ := b.in.Peek(b.in.Buffered()) // that much is there
	le := binary.LittleEndian
	fraction, captured := int64(le.Uint32(record[4:])), le.Uint32(record[8:])
	if captured > b.snaplen || captured > le.Uint32(record[12:]) || int64(captured) > int64(len(record)-header) {
		return false
	}
	if b.microseconds {
		fraction *= 1000
	}
	p.time, p.data = time.Unix(int64(le.Uint32(record)), fraction).UTC(), record[header:header+captured]
	_, _ = b.in.Discard(header + int(captured))
	return true
}

// advance is next for a whole pass. The first pass notes where the file ends, and why.
func (r *fileReader) advance() (more bool, err error) {
	err = r.next()
	switch {
	case err == nil:
		if r.packets < 0 && r.read == 1 {
			r.start = r.packet.time
		}
		return true, nil
	case r.packets < 0:
		r.packets = r.read
		if !errors.Is(err, io.EOF) {
			r.trouble = err
		}
	case r.read < r.packets:
		return false, fmt.Errorf("%s changed while it was being read: packet %d: %w", r.Path, r.read+1, err)
	}
	return false, nil
}

// position returns how many bytes of the file have been read.
func (r *fileReader) position() int64 {
	n, _ := r.file.Seek(0, io.SeekCurrent) // only a progress bar depends on it
	return n
}

func (r *fileReader) close() { _ = r.file.Close() } // nothing was written

// A pass reads files that are sorted by their start, and interleaves by time those that overlap.
type pass struct {
	waiting []*extent
	open    []*fileReader
	current *fileReader // holds the packet that next returned
	done    int64       // bytes of the files that have ended
}

// next returns the reader that holds the next packet, or nil at the end.
func (p *pass) next() (*fileReader, error) {
	if p.current != nil {
		if err := p.step(p.current); err != nil {
			return nil, err
		}
	}
	for {
		p.current = nil
		for _, r := range p.open {
			if p.current == nil || r.packet.time.Before(p.current.packet.time) {
				p.current = r
			}
		}
		if len(p.waiting) == 0 || p.current != nil && !p.waiting[0].start.Before(p.current.packet.time) {
			return p.current, nil
		}
		r, err := openFile(p.waiting[0])
		if err != nil {
			return nil, err
		}
		p.waiting, p.open = p.waiting[1:], append(p.open, r)
		if err := p.step(r); err != nil {
			return nil, err
		}
	}
}

func (p *pass) step(r *fileReader) error {
	more, err := r.advance()
	if !more {
		p.done += r.position()
		r.close()
		p.open = slices.DeleteFunc(p.open, func(other *fileReader) bool { return other == r })
	}
	return err
}

func (p *pass) position() int64 {
	n := p.done
	for _, r := range p.open {
		n += r.position()
	}
	return n
}

func (p *pass) close() {
	for _, r := range p.open {
		r.close()
	}
}
