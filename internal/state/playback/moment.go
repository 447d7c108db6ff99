package playback

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/store"
)

// ParseTime reads a time as the commands take it: RFC 3339, a clock time on the recording's day
// (UTC), "+12.5s" from the start, "end-30s", or "@123" for just after an event.
func (r *Recording) ParseTime(text string) (Moment, error) {
	word := strings.ToLower(strings.TrimSpace(text))
	if digits, ok := strings.CutPrefix(word, "@"); ok {
		if id, err := strconv.ParseUint(digits, 10, 64); err == nil {
			e, err := r.Event(id)
			return Moment{e.Time, e.ID}, err
		}
	}
	if t, ok := r.relativeTime(word); ok {
		return Moment{Time: t}, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if t, err := time.Parse(layout, strings.Replace(strings.ToUpper(word), " ", "T", 1)); err == nil {
			return Moment{Time: t.UTC()}, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, strings.TrimSuffix(word, "z")); err == nil {
			return Moment{Time: r.onTheDay(clock)}, nil
		}
	}
	return Moment{}, fmt.Errorf("%q is not a time; write it as %s, %s (UTC), +12.5s from the start, end-30s, or @123 for just after an event",
		text, r.Start.Format(time.RFC3339), r.Start.Format(time.TimeOnly))
}

func (r *Recording) relativeTime(word string) (time.Time, bool) {
	base, rest := r.Start, word
	switch {
	case strings.HasPrefix(word, "end"):
		base, rest = r.End, word[len("end"):]
	case strings.HasPrefix(word, "start"):
		rest = word[len("start"):]
	case !strings.HasPrefix(word, "+"):
		return time.Time{}, false
	}
	if rest == "" {
		return base, true
	}
	offset, err := time.ParseDuration(rest)
	return base.Add(offset), err == nil && (rest[0] == '+' || rest[0] == '-')
}

// onTheDay puts a clock time on the recording's first day, or on the next if that is nearer to it.
func (r *Recording) onTheDay(clock time.Time) time.Time {
	year, month, day := r.Start.Date()
	t := time.Date(year, month, day, clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), time.UTC)
	if next := t.AddDate(0, 0, 1); r.End.Day() != day && t.Before(r.Start.Truncate(time.Minute)) && next.Sub(r.End) < r.Start.Sub(t) {
		return next
	}
	return t
}

// Event returns one event.
func (r *Recording) Event(id uint64) (store.Event, error) {
	if id >= r.First && id <= r.Last && id != 0 {
		for e, err := range r.Source.Events(id - 1) {
			return e, err
		}
	}
	return store.Event{}, fmt.Errorf("no event %d: the events are %d to %d", id, r.First, r.Last)
}

// Resolve returns m with its time, and for the zero Moment the end.
func (r *Recording) Resolve(m Moment) (Moment, error) {
	switch {
	case m.IsZero():
		return Moment{r.End, r.Last}, nil
	case m.Time.IsZero():
		e, err := r.Event(m.Event)
		return Moment{e.Time, e.ID}, err
	}
	m.Time = m.Time.UTC()
	return m, nil
}
