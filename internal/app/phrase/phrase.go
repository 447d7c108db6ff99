// Package phrase has the sentences that the terminal, the page and the report share.
package phrase

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/reach"
)

// Hosts lists hosts, which are in order. It writes a run of numbered ones as "h1 to h40".
func Hosts(names []string) string {
	const shortestRun, most = 4, 8
	var words []string
	listed := 0
	for listed < len(names) && len(words) < most {
		n := 1
		for listed+n < len(names) && names[listed+n] == successor(names[listed+n-1]) {
			n++
		}
		if n < shortestRun {
			words, listed = append(words, names[listed]), listed+1
		} else {
			words, listed = append(words, names[listed]+" to "+names[listed+n-1]), listed+n
		}
	}
	if listed < len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), len(names)-listed)
	}
	return strings.Join(words, ", ")
}

// successor returns the name with the next number, or "" for one that ends in none.
func successor(name string) string {
	stem := strings.TrimRight(name, "0123456789")
	number, err := strconv.Atoi(name[len(stem):])
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%s%0*d", stem, len(name)-len(stem), number+1)
}

// OnServices writes " on tcp/80, icmp", or nothing for all services.
func OnServices(services []string) string {
	if slices.Equal(services, []string{reach.AllServices}) {
		return ""
	}
	return " on " + Some(services)
}

// Impact writes "web1, web2 cannot reach db on tcp/5432".
func Impact(impact verdict.Impact) string {
	verb := map[verdict.Result]string{verdict.Works: "can reach", verdict.Partly: "can only partly reach", verdict.Fails: "cannot reach"}[impact.Result]
	return fmt.Sprintf("%s %s %s%s", Hosts(impact.From), verb, Hosts(impact.To), OnServices(impact.Services))
}

// SpansDays reports whether a time of day would not tell the moments of a source apart.
func SpansDays(start, end time.Time) bool {
	return start.UTC().Format(time.DateOnly) != end.UTC().Format(time.DateOnly)
}

// Harm writes "web1, web2 cannot reach db on tcp/5432, for 2.2s". The finding must have an impact.
func Harm(f verdict.Finding) string {
	text := Impact(f.Impact[0])
	switch {
	case f.Race != nil && !f.Happened:
		return "in some orders, " + text
	case f.Cause.Line != 0:
		return text
	case f.HurtUntil != nil:
		return text + ", for " + Duration(f.HurtUntil.Sub(f.From))
	case f.Until == nil:
		return text + ", and that is not over"
	}
	return text + ", for " + Duration(f.Until.Sub(f.From))
}

// WorstFirst orders findings, the worst first: by what is still wrong, and then by how many pairs of
// hosts were cut off for how long.
func WorstFirst(a, b verdict.Finding) int {
	rank := func(f verdict.Finding) []float64 {
		pairs, seconds := 0, 1.0
		for _, impact := range f.Impact {
			pairs += len(impact.From) * len(impact.To)
		}
		if f.Until != nil {
			seconds = max(f.Until.Sub(f.From), time.Millisecond).Seconds()
		}
		flag := map[bool]float64{true: 1}
		return []float64{flag[f.Kind != verdict.KindUnknown], flag[pairs > 0], flag[f.Until == nil], float64(max(pairs, 1)) * seconds}
	}
	return slices.Compare(rank(b), rank(a))
}

// Answer puts the answer first: "no: web1 cannot reach db on tcp/5432".
func Answer(q reach.Question, a reach.Answer) string {
	on := ""
	if q.Service != "" {
		on = " on " + q.Service
	}
	switch {
	case a.Result == verdict.Works:
		return fmt.Sprintf("yes: %s reaches %s%s", q.From, q.To, on)
	case a.Result == verdict.Fails:
		return fmt.Sprintf("no: %s cannot reach %s%s", q.From, q.To, on)
	case a.Result == verdict.Undecided:
		return fmt.Sprintf("unknown: whether %s reaches %s%s", q.From, q.To, on)
	case len(a.Working) > 0:
		return fmt.Sprintf("partly: %s reaches %s only on %s", q.From, q.To, Some(a.Working))
	}
	return fmt.Sprintf("partly: only some connections from %s reach %s%s", q.From, q.To, on)
}

// Some joins the first few items, and counts the rest.
func Some[T any](items []T) string {
	const most = 8
	words := make([]string, min(most, len(items)))
	for i := range words {
		words[i] = fmt.Sprint(items[i])
	}
	if len(items) > most {
		words = append(words, fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(words, ", ")
}

// Duration writes a duration to a precision that suits its length.
// Duration writes a duration to a precision that suits its length.
func Duration(d time.Duration) string {
	switch {
	case d >= time.Minute:
		return d.Round(time.Second).String()
	case d >= time.Second:
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Microsecond).String()
}
