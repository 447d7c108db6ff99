package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/reach"
)

// describeHosts lists hosts, which are in order. It writes a run of numbered ones as "h1 to h40".
func describeHosts(names []string) string {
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

func onServices(services []string) string {
	if slices.Equal(services, []string{reach.AllServices}) {
		return ""
	}
	return " on " + some(services)
}

// describeImpact writes "web1, web2 cannot reach db on tcp/5432".
func describeImpact(impact verdict.Impact) string {
	verb := map[verdict.Result]string{verdict.Works: "can reach", verdict.Partly: "can only partly reach", verdict.Fails: "cannot reach"}[impact.Result]
	return fmt.Sprintf("%s %s %s%s", describeHosts(impact.From), verb, describeHosts(impact.To), onServices(impact.Services))
}

// connections prints groups of them under a title, if there are any.
func (p *printer) connections(title string, c colour, groups []verdict.Impact) {
	if len(groups) == 0 {
		return
	}
	p.line(0, bold, "%s", title)
	for _, group := range groups[:min(len(groups), maxGroups)] {
		p.line(1, c, "%s", describeImpact(group))
	}
	if more := len(groups) - maxGroups; more > 0 {
		p.line(1, dim, "and %d more groups; --json lists them", more)
	}
	p.blank()
}

// spansDays reports whether a time of day would not tell the moments of a source apart.
func spansDays(start, end time.Time) bool {
	return start.UTC().Format(time.DateOnly) != end.UTC().Format(time.DateOnly)
}

// clock writes a time of day, with its date if the source needs that.
func (p *printer) clock(t time.Time) string {
	if p.dated {
		return t.UTC().Format(time.DateOnly) + " " + formatClock(t)
	}
	return formatClock(t)
}

// cause prints a change: in its author's terms, if those are known, and as the node had it.
func (p *printer) cause(cause verdict.Cause) {
	if cause.Origin == "" {
		p.field("cause", "%s", describeCause(cause))
		return
	}
	p.field("cause", "%s", cause.Origin)
	p.field("by", "%s", describeCause(cause))
}
