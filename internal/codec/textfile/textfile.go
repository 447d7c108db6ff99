// Package textfile is the one way that MED reads a file that people type, save or paste.
package textfile

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most text, in bytes after decompression, that a file may hold.
const MaxSize = 512 << 20

// maxLines bounds the memory that a file of very short lines takes.
const maxLines = 1 << 24

// maxCause is how many bytes of an error's cause are shown, since that may quote a line of any length.
const maxCause = 1000

// A File is a text file's lines, with the name that errors give it.
type File struct {
	Name  string
	Lines []Line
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
	return decodeFile(path, in, size)
}

// Decode reads text that may be gzipped. It is UTF-8, unless a byte order mark says UTF-16.
func Decode(name string, r io.Reader) (File, error) { return decodeFile(name, r, 0) }

func decodeFile(name string, r io.Reader, size int64) (File, error) {
	text, err := decode(r, size, MaxSize)
	if err != nil {
		return File{}, &Error{File: name, Err: err}
	}
	return FromString(name, text), nil
}

// decode makes room for the expected number of bytes at once.
func decode(r io.Reader, expected, limit int64) (string, error) {
	buffered := bufio.NewReader(r)
	r = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return "", fmt.Errorf("damaged gzip data: %w", err)
		}
		r = unzipped
	}
	r = transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder()))
	var text strings.Builder
	text.Grow(int(min(expected, limit)))
	size, err := io.CopyBuffer(&text, io.LimitReader(r, limit+1), make([]byte, min(expected+4096, 128<<10)))
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return "", errors.New("the file is cut short")
	case err != nil:
		return "", err
	case size > limit:
		return "", fmt.Errorf("more than %d MiB of text, which is the limit", limit>>20)
	case max(strings.Count(text.String(), "\n"), strings.Count(text.String(), "\r")) > maxLines:
		return "", fmt.Errorf("more than %d lines, which is the limit", maxLines)
	case strings.IndexByte(text.String(), 0) >= 0:
		return "", errors.New("not a text file: it holds NUL bytes (UTF-16 needs a byte order mark)")
	}
	return text.String(), nil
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
	return File{name, lines}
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
