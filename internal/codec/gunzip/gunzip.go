// Package gunzip reads files that may be gzipped, and refuses those that were made to explode.
package gunzip

import (
	"bufio"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
)

// Compressed data may expand by MaxRatio, or to Allowance bytes if that is more. Dumps, logs and
// captures expand by 5 to 50.
const (
	MaxRatio  = 200
	Allowance = 32 << 20
)

// ErrBomb says that data expands past those limits.
var ErrBomb = fmt.Errorf("it unpacks to more than %d times its size, which is the limit", MaxRatio)

// NewReader returns a reader of in's bytes, unzipped if they begin as gzip does.
func NewReader(in *bufio.Reader) (*bufio.Reader, error) {
	if magic, _ := in.Peek(2); string(magic) != "\x1f\x8b" {
		return in, nil
	}
	g := &guard{packed: counter{Reader: in}}
	var err error
	if g.unzipped, err = gzip.NewReader(&g.packed); err != nil {
		return nil, fmt.Errorf("damaged gzip data: %w", err)
	}
	return bufio.NewReaderSize(g, in.Size()), nil
}

type counter struct {
	io.Reader
	bytes int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.bytes += int64(n)
	return n, err
}

type guard struct {
	packed   counter
	unzipped io.Reader
	bytes    int64
}

func (g *guard) Read(p []byte) (int, error) {
	if g.bytes > max(Allowance, MaxRatio*g.packed.bytes) {
		return 0, ErrBomb
	}
	n, err := g.unzipped.Read(p)
	g.bytes += int64(n)
	return n, err
}
