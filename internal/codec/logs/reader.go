// Package logs reads the logs of Open vSwitch's and OVN's daemons, and what ovs-ofctl snoop, ovs-ofctl
// monitor and ip monitor print. It streams: its memory does not grow with the log.
package logs

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/codec/textfile"
)

// A Format is the program that wrote a log.
type Format uint8

// The formats.
const (
	NoLog  Format = iota
	Daemon        // ovs-vswitchd, ovn-controller and the others that log as they do
	Ofctl         // ovs-ofctl snoop or monitor
	IP            // ip monitor
)

// A Record is one message of a log.
type Record struct {
	Line int
	// Time is zero if the log gives none.
	Time time.Time
	// Host is the machine, if a prefix names it.
	Host string
	// Module, Level and Sequence are a daemon's. A record of the module Syslog is the system log's
	// word that it dropped lines.
	Module, Level string
	Sequence      int
	// Lines has at least one. They share memory with much else, so copy what is to be kept.
	Lines []string
}

// Syslog is the Module of a record that says that the system log dropped lines.
const Syslog = "syslog"

const (
	chunk = 256 << 10
	// maxRecord is how many lines of one record are kept. No OpenFlow message has a tenth of that.
	maxRecord = 1 << 14
)

// A Reader splits a log into records.
type Reader struct {
	in       io.Reader
	format   Format
	modified time.Time

	buffer []byte // holds the start of a line that is not yet whole
	text   string // whole lines that are not yet read
	// typeset says that text has colour codes or the spaces of a web page.
	typeset bool
	err     error
	line    int

	// building is the record that later lines may add to, and done the one before it.
	building, done Record
	prefix         prefix
	stamp          time.Time // of ip's last "Timestamp:" line
}

// NewReader returns a reader of text. modified is the time of its file, which dates lines without a year.
func NewReader(in io.Reader, format Format, modified time.Time) *Reader {
	return &Reader{in: in, format: format, modified: modified}
}

// Line returns the number of the last line that was read.
func (r *Reader) Line() int { return r.line }

// Next returns the next record, which is valid until the next call. At the end the error is io.EOF.
func (r *Reader) Next() (*Record, error) {
	for {
		line, ok := r.nextLine()
		if !ok {
			if len(r.building.Lines) == 0 {
				return nil, r.err
			}
			r.finish()
			return &r.done, nil
		}
		if r.take(line) && len(r.done.Lines) > 0 {
			return &r.done, nil
		}
	}
}

func (r *Reader) finish() {
	r.done, r.building = r.building, Record{Lines: r.done.Lines[:0]}
}

func (r *Reader) nextLine() (line string, ok bool) {
	for r.text == "" {
		if r.err != nil {
			return "", false
		}
		r.fill()
	}
	line, r.text, _ = strings.Cut(r.text, "\n")
	if r.line++; r.typeset {
		line = textfile.Untypeset(line)
	}
	for line != "" && line[len(line)-1] <= ' ' {
		line = line[:len(line)-1]
	}
	return line, true
}

func (r *Reader) fill() {
	held := len(r.buffer)
	r.buffer = append(r.buffer, make([]byte, chunk)...)
	n, err := io.ReadFull(sound{r.in}, r.buffer[held:])
	if r.buffer = r.buffer[:held+n]; errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	end := bytes.LastIndexByte(r.buffer, '\n') + 1
	if end == 0 { // lines may end in CR alone
		end = bytes.LastIndexByte(r.buffer, '\r') + 1
	}
	if r.err = err; errors.Is(err, io.EOF) {
		end = len(r.buffer)
	} else if end == 0 && len(r.buffer) > textfile.MaxLine {
		r.err = textfile.ErrLongLine
	}
	if r.text = string(r.buffer[:end]); !strings.Contains(r.text, "\n") {
		r.text = strings.ReplaceAll(r.text, "\r", "\n")
	}
	r.typeset = strings.Contains(r.text, "\x1b") || strings.Contains(r.text, "\u00a0")
	r.buffer = r.buffer[:copy(r.buffer, r.buffer[end:])]
}

// ErrCut says that a gzipped log lacks its end.
var ErrCut = errors.New("the file is cut short")

// sound keeps io.ReadFull's own ErrUnexpectedEOF apart from that of the stream.
type sound struct{ io.Reader }

func (s sound) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = ErrCut
	}
	return n, err
}

// take reads a line, and reports whether that began a record.
func (r *Reader) take(line string) bool {
	if strings.HasPrefix(line, `{"log":`) {
		line = unwrapJSON(line)
	}
	for strings.HasPrefix(line, ">") { // as mail quotes it
		line = strings.TrimPrefix(line[1:], " ")
	}
	if line == "" || strings.HasPrefix(line, "```") {
		return false
	}
	var next Record
	var p prefix
	var text string
	var begins bool
	if r.format == Daemon {
		text, begins = r.daemonLine(line, &next, &p)
	} else {
		p, text = r.cutPrefix(line)
		text, begins = r.monitorLine(text, &next)
	}
	if !begins {
		if text != "" && len(r.building.Lines) > 0 && len(r.building.Lines) < maxRecord && (p.tag == r.prefix.tag || !p.found) {
			r.building.Lines = append(r.building.Lines, text)
		}
		return false
	}
	if next.Time.IsZero() {
		next.Time = p.time
	}
	r.finish()
	next.Line, next.Host, next.Lines = r.line, p.host, append(r.building.Lines, text)
	if p.tag != "" && strings.Contains(text, "#012") { // rsyslog's line break
		next.Lines = strings.Split(text, "#012")
	}
	r.building, r.prefix = next, p
	return true
}

// daemonLine reads "TIME|SEQUENCE|MODULE|LEVEL|TEXT", in which syslog has "ovs" for the time.
func (r *Reader) daemonLine(line string, next *Record, p *prefix) (text string, begins bool) {
	const longestPrefix, ownTime = 300, len("2006-01-02T15:04:05.000Z")
	for from := 0; ; {
		i := strings.IndexByte(line[from:min(len(line), longestPrefix)], '|')
		if i < 0 {
			break
		}
		before := line[:from+i]
		if from += i + 1; !cutHeader(line[from:], next, &text) {
			continue
		}
		if n := len(before) - ownTime; n >= 0 && before[n+4] == '-' && before[len(before)-1] == 'Z' {
			next.Time, _ = time.Parse(time.RFC3339, before[n:]) // without it, the prefix has the time
			before = before[:n]
		} else if t, rest, ok := r.cutTime(strings.TrimLeft(before, " ")); ok && rest == "" { // before Open vSwitch 2.0
			next.Time, before = t, ""
		}
		if before != "" {
			*p, _ = r.cutPrefix(before)
		}
		return text, true
	}
	if !r.prefix.found && len(r.building.Lines) > 0 {
		return line, false
	}
	if *p, text = r.cutPrefix(line); p.tag != "" && strings.Contains(text, " messages ") && suppressed.MatchString(text) {
		next.Module = Syslog
		return text, true
	}
	return text, false
}

// suppressed matches what journald and rsyslog say when they limit a daemon's rate.
var suppressed = regexp.MustCompile(`Suppressed \d+ messages from \S*(ovs|ovn|openvswitch)|^im(uxsock|journal).*(drop messages|messages lost)`)

func cutHeader(line string, next *Record, text *string) bool {
	sequence, line, _ := strings.Cut(line, "|")
	module, line, _ := strings.Cut(line, "|")
	level, rest, ok := strings.Cut(line, "|")
	if !ok || level != "DBG" && level != "INFO" && level != "WARN" && level != "ERR" && level != "EMER" {
		return false
	}
	number, err := strconv.Atoi(sequence)
	if err != nil {
		return false
	}
	if i := strings.IndexByte(module, '('); i >= 0 { // each thread counts for itself
		module, number = module[:i], 0
	}
	next.Module, next.Level, next.Sequence, *text = module, level, number, rest
	return true
}

// monitorLine reads a line of ovs-ofctl or ip, which may start with a time.
func (r *Reader) monitorLine(line string, next *Record) (text string, begins bool) {
	if line == "" {
		return "", false
	}
	if r.format == Ofctl {
		if t, rest, ok := r.cutTime(line); ok && strings.HasPrefix(rest, ": ") {
			next.Time = asUTC(t)
			return rest[2:], true
		}
		// A message that another quotes or carries starts a line too.
		lines := r.building.Lines
		carried := len(lines) > 0 && len(lines) <= 2 && (strings.HasPrefix(lines[0], "OFPT_ERROR") && len(lines) == 1 || strings.Contains(lines[0], "_BUNDLE_ADD_MESSAGE"))
		return line, IsMessage(line) && !carried
	}
	if stamp, ok := strings.CutPrefix(line, "Timestamp: "); ok {
		r.stamp = parseStamp(stamp)
		return "", false
	}
	if line[0] == '[' {
		if t, rest, ok := r.cutTime(line[1:]); ok && strings.HasPrefix(rest, "] ") {
			next.Time = t
			return rest[2:], true
		}
	}
	if prompt, _ := textfile.CutPrompt(line); prompt != "" || line == "^C" {
		return "", false
	}
	next.Time = r.stamp
	return line, line[0] != ' ' && line[0] != '\t'
}

// parseStamp reads "Sat Dec 26 09:18:07 2026 17847 usec". It returns the zero time for anything else.
func parseStamp(text string) time.Time {
	text = strings.TrimSuffix(text, " usec")
	i := max(strings.LastIndexByte(text, ' '), 0)
	t, err := time.ParseInLocation(time.ANSIC, text[:i], time.Local)
	micros, microsErr := strconv.Atoi(strings.TrimSpace(text[i:]))
	if err != nil || microsErr != nil {
		return time.Time{}
	}
	return t.Add(time.Duration(micros) * time.Microsecond)
}
