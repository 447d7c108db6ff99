package logs

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"
)

// A prefix is what syslog, journalctl, kubectl logs or a container's runtime puts before a line.
type prefix struct {
	time      time.Time
	host, tag string
	found     bool
}

// cutPrefix splits a line into its prefix, if it has one, and what the program printed.
func (r *Reader) cutPrefix(line string) (p prefix, rest string) {
	if strings.HasPrefix(line, "[pod/") {
		p.tag, line, _ = strings.Cut(line, "] ")
		p.found = true
	}
	if priority, after, ok := strings.Cut(line, ">"); ok && len(priority) <= 4 && strings.HasPrefix(priority, "<") {
		line = strings.TrimPrefix(after, "1 ")
	}
	t, rest, ok := r.cutTime(line)
	if !ok || rest != "" && rest[0] != ' ' {
		return p, line
	}
	p.time, p.found, rest = t, true, strings.TrimPrefix(rest, " ")
	host, after, _ := strings.Cut(rest, " ")
	tag, after, _ := strings.Cut(after, " ")
	switch {
	case (host == "stdout" || host == "stderr") && len(tag) == 1:
		rest = after
	case len(tag) > 1 && tag[len(tag)-1] == ':' && tag[0] != '(' && host != "" && !strings.ContainsAny(host, ":|=[("):
		p.host, p.tag, rest = host, tag[:len(tag)-1], after
	}
	return p, rest
}

// unwrapJSON returns the line that Docker's json-file driver has wrapped.
func unwrapJSON(line string) string {
	var wrapped struct{ Log string }
	if json.Unmarshal([]byte(line), &wrapped) != nil {
		return line
	}
	return strings.TrimRight(wrapped.Log, "\r\n")
}

// cutTime splits off the time that a line starts with. One without a zone is local, and one without a
// year is in the last year up to the file's own time.
func (r *Reader) cutTime(line string) (t time.Time, rest string, ok bool) {
	const date, stamp = len("2006-01-02T15:04:05"), len(time.Stamp)
	if len(line) > 4+date && line[3] == ' ' && line[8] == '-' { // journalctl -o short-full: a weekday, and later a zone's name
		t, rest, ok = r.cutTime(line[4:])
		zone, after, _ := strings.Cut(strings.TrimPrefix(rest, " "), " ")
		if zone == "UTC" {
			t = asUTC(t)
		}
		return t, " " + after, ok
	}
	var err error
	switch end := 0; {
	case len(line) >= date && line[4] == '-' && line[13] == ':':
		for end = date; end < len(line) && strings.IndexByte("0123456789.+-Z", line[end]) >= 0 || end+1 < len(line) && line[end] == ':' && isDigit(line[end+1]); {
			end++
		}
		t, err = parseISO(line[:end])
		rest = line[end:]
	case len(line) >= stamp && line[3] == ' ' && line[9] == ':' && line[12] == ':':
		for end = stamp; end < len(line) && (line[end] == '.' || isDigit(line[end])); {
			end++
		}
		t, err = time.ParseInLocation(time.Stamp, line[:end], time.Local)
		if t = t.AddDate(r.modified.Year(), 0, 0); t.After(r.modified.AddDate(0, 0, 1)) {
			t = t.AddDate(-1, 0, 0)
		}
		rest = line[end:]
	case len(line) > 17 && line[10] == '.' && isDigit(line[0]) && line[17] == ' ': // journalctl -o short-unix
		var micros int64
		micros, err = strconv.ParseInt(line[:10]+line[11:17], 10, 64)
		t, rest = time.UnixMicro(micros), line[17:]
	default:
		return t, line, false
	}
	return t, rest, err == nil
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func parseISO(text string) (time.Time, error) {
	if text[10] == ' ' {
		text = text[:10] + "T" + text[11:]
	}
	switch n := len(text); {
	case text[n-1] == 'Z' || text[n-3] == ':' && n >= len("2006-01-02T15:04:05+07:00") && !isDigit(text[n-6]):
		return time.Parse(time.RFC3339, text)
	case text[n-5] == '+' || text[n-5] == '-':
		return time.Parse("2006-01-02T15:04:05-0700", text)
	}
	return time.ParseInLocation("2006-01-02T15:04:05", text, time.Local)
}

// asUTC returns the time whose clock in UTC reads as t's own does.
func asUTC(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.Add(time.Duration(offset) * time.Second).UTC()
}
