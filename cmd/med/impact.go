package main

import (
	"time"

	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/verdict"
)

// connections prints groups of them under a title, if there are any.
func (p *printer) connections(title string, c colour, groups []verdict.Impact) {
	if len(groups) == 0 {
		return
	}
	p.line(0, bold, "%s", title)
	for _, group := range groups[:min(len(groups), maxGroups)] {
		p.line(1, c, "%s", phrase.Impact(group))
	}
	if more := len(groups) - maxGroups; more > 0 {
		p.line(1, dim, "and %d more groups; --json lists them", more)
	}
	p.blank()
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
