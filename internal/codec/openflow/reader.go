package openflow

import (
	"bufio"
	"errors"
	"fmt"
	"io"
)

// ErrFraming says that a stream does not hold OpenFlow messages, or has lost its place.
var ErrFraming = errors.New("not an OpenFlow message")

// A Reader cuts a stream into messages.
type Reader struct{ in *bufio.Reader }

// NewReader returns a Reader that may read ahead in r.
func NewReader(r io.Reader) *Reader { return &Reader{bufio.NewReaderSize(r, 2*(MaxLength+1))} }

// Next returns the next message, whose bytes are valid until the next call: clone them to keep
// them or what is decoded from them. The error is io.EOF between messages and io.ErrUnexpectedEOF
// within one. After a timeout, Next may be called again.
func (r *Reader) Next() ([]byte, error) {
	header, err := r.peek(HeaderLength)
	if err != nil {
		return nil, err
	}
	if Length(header) < HeaderLength || !VersionOf(header).known() && TypeOf(header) != TypeHello {
		return nil, fmt.Errorf("%w: it starts with %x", ErrFraming, header)
	}
	msg, err := r.peek(Length(header))
	if err != nil {
		return nil, err
	}
	_, err = r.in.Discard(len(msg))
	return msg[:len(msg):len(msg)], err
}

// Ready reports whether Next can return a message without reading from the stream.
func (r *Reader) Ready() bool {
	held, _ := r.in.Peek(r.in.Buffered()) // cannot fail
	return len(held) >= max(HeaderLength, Length(held))
}

func (r *Reader) peek(n int) ([]byte, error) {
	b, err := r.in.Peek(n)
	if errors.Is(err, io.EOF) && len(b) > 0 {
		err = io.ErrUnexpectedEOF
	}
	return b, err
}
