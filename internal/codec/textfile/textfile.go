// Package textfile is the one way that MED reads a file that people type, save or paste.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/med/med/internal/codec/gunzip"
)

// MaxSize is the most text, in bytes after decompression, that a file may hold.
const MaxSize = 512 << 20

// maxLines bounds the memory that a file of very short lines takes.
const maxLines = 1 << 23

// MaxLine is the longest line, in bytes, other than one of JSON. Open vSwitch's longest flow is a tenth of it.
const MaxLine = 4 << 20

// ErrLongLine says that a line is longer than MaxLine.
var ErrLongLine = fmt.Errorf("a line is longer than %d MiB, which is the limit", MaxLine>>20)

// maxCause is how many bytes of an error's cause are shown, since that may quote a line of any length.
const maxCause = 1000

// A File is a text file's lines, with the name that errors give it.
type File struct {
	Name  string
	Lines []Line
	// Unended says that the last line had no line ending, as in a file that was cut.
	Unended bool
}

// A Line has no line ending. Number counts from 1.
type Line struct {
	Number int
	Text   string
}

// Read reads the file at path, as Decode does.
func Read(path string) (File, error) {
	in, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer func() { _ = in.Close() }()
	var size int64
	if info, err := in.Stat(); err == nil {
		size = info.Size()
	}
	return DecodeSized(path, in, size)
}

// Decode reads text that may be gzipped. It is UTF-8, unless a byte order mark says UTF-16.
func Decode(name string, r io.Reader) (File, error) { return DecodeSized(name, r, 0) }

// DecodeSized is Decode for a reader that is expected to hold size bytes.
func DecodeSized(name string, r io.Reader, size int64) (File, error) {
	text, err := decode(r, size, MaxSize)
	if err != nil {
		return File{}, &Error{File: name, Err: err}
	}
	return FromString(name, text), nil
}

// NewReader returns a stream of the text in r, as Decode understands it.
func NewReader(r io.Reader) (io.Reader, error) {
	unzipped, err := gunzip.NewReader(bufio.NewReader(r))
	if err != nil {
		return nil, err
	}
	return transform.NewReader(unzipped, unicode.BOMOverride(encoding.Nop.NewDecoder())), nil
}

// decode makes room for the expected number of bytes at once.
func decode(r io.Reader, expected, limit int64) (string, error) {
	r, err := NewReader(r)
	if err != nil {
		return "", err
	}
	g := gatherer{limit: limit}
	g.text.Grow(int(min(expected, limit)))
	_, err = io.CopyBuffer(&g, r, make([]byte, min(expected+4096, 128<<10)))
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the file is cut short")
	}
	return g.text.String(), err
}

// A gatherer keeps the text that is written to it, and fails as soon as that is past a limit.
type gatherer struct {
	text       strings.Builder
	limit      int64
	lfs, crs   int
	lineOffset int // where the last line starts
}

func (g *gatherer) Write(p []byte) (int, error) {
	g.lfs, g.crs = g.lfs+bytes.Count(p, []byte{'\n'}), g.crs+bytes.Count(p, []byte{'\r'})
	if end := bytes.LastIndexAny(p, "\r\n"); end >= 0 {
		g.lineOffset = g.text.Len() + end + 1
	}
	g.text.Write(p)
	switch line := g.text.String()[g.lineOffset:]; {
	case bytes.IndexByte(p, 0) >= 0:
		return 0, errors.New("not a text file: it holds NUL bytes (UTF-16 needs a byte order mark)")
	case int64(g.text.Len()) > g.limit:
		return 0, fmt.Errorf("more than %d MiB of text, which is the limit", g.limit>>20)
	case max(g.lfs, g.crs) > maxLines:
		return 0, fmt.Errorf("more than %d lines, which is the limit", maxLines)
	case len(line) > MaxLine && line[0] != '[' && line[0] != '{':
		return 0, ErrLongLine
	}
	return len(p), nil
}

// FromString splits text into lines, which may end in LF, CRLF or CR.
func FromString(name, text string) File {
	lines := make([]Line, 0, strings.Count(text, "\n")+1)
	hasCR := strings.Contains(text, "\r")
	for ended := range strings.Lines(text) {
		if !hasCR {
			lines = append(lines, Line{len(lines) + 1, strings.TrimSuffix(ended, "\n")})
			continue
		}
		for line := range strings.SplitSeq(strings.TrimRight(ended, "\r\n"), "\r") {
			lines = append(lines, Line{len(lines) + 1, line})
		}
	}
	return File{name, lines, text != "" && text[len(text)-1] != '\n' && text[len(text)-1] != '\r'}
}

// Text returns the lines, each ended by LF.
func (f File) Text() string {
	var text strings.Builder
	for _, line := range f.Lines {
		text.WriteString(line.Text)
		text.WriteByte('\n')
	}
	return text.String()
}

// Errorf returns an *Error at a line of f, or about all of f if line is 0.
func (f File) Errorf(line int, format string, args ...any) error {
	return &Error{f.Name, line, fmt.Errorf(format, args...)}
}

// An Error prints as "file:line: cause". Line is 0 if the cause is the file as a whole.
type Error struct {
	File string
	Line int
	Err  error
}

func (e *Error) Error() string {
	cause := e.Err.Error()
	if len(cause) > maxCause {
		cause = strings.ToValidUTF8(cause[:maxCause/2]+" ... "+cause[len(cause)-maxCause/2:], "")
	}
	if e.Line == 0 {
		return fmt.Sprintf("%s: %s", e.File, cause)
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, cause)
}

func (e *Error) Unwrap() error { return e.Err }
