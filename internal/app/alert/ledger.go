package alert

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/verdict"
)

// A ledger decides when a finding is told of. When a check begins again, it meets findings that the
// last one has told of: by the same ID or, where their history is gone, at the same place.
type ledger struct {
	longerThan time.Duration
	tell       func(verdict.Finding)

	alerts []*alert          // the open ones, oldest first
	byID   map[string]*alert // those that this check has met
	// checked is the time that the check has reached, and resumed the one that the last had.
	checked, resumed time.Time
	// over holds what this check has told of as over, and earlier what those before it have.
	over, earlier []verdict.Finding
}

type alert struct {
	verdict.Finding
	told bool
	// carried says that only an earlier check has met it.
	carried bool
}

func newLedger(longerThan time.Duration, tell func(verdict.Finding)) *ledger {
	return &ledger{longerThan: longerThan, tell: tell, byID: map[string]*alert{}}
}

// changed takes a finding that has opened, grown or closed.
func (l *ledger) changed(f verdict.Finding) {
	id := cmp.Or(f.ID, verdict.IDOf(&f))
	a := l.byID[id]
	if a == nil {
		a = l.meet(f)
		l.byID[id] = a
	}
	f.ID, f.From = cmp.Or(a.ID, id), a.From
	switch a.Finding = f; {
	case f.Until != nil:
		delete(l.byID, id)
		l.close(a)
	case l.longerThan == 0 && f.From.After(l.resumed):
		l.announce(a)
	}
}

func (l *ledger) meet(f verdict.Finding) *alert {
	for _, a := range l.alerts {
		if a.carried && (a.ID == f.ID || place(&a.Finding) == place(&f) && !f.From.Before(a.From)) {
			a.carried = false
			return a
		}
	}
	a := &alert{Finding: f}
	l.alerts = append(l.alerts, a)
	return a
}

func place(f *verdict.Finding) string { return fmt.Sprint(f.Kind, f.Nodes) }

func (l *ledger) announce(a *alert) {
	if !a.told {
		opened := a.Finding
		opened.Until, opened.EndedBy, a.told = nil, nil, true
		l.tell(opened)
	}
}

func (l *ledger) close(a *alert) {
	l.alerts = slices.DeleteFunc(l.alerts, func(other *alert) bool { return other == a })
	news := a.Until.After(l.resumed) && (l.longerThan == 0 || a.Until.Sub(a.From) > l.longerThan)
	if a.told || news {
		l.announce(a)
		l.tell(a.Finding)
		l.over = append(l.over, a.Finding)
	}
}

// advance says that the check has reached a time. If it knows the network, what it has not met is over.
func (l *ledger) advance(checked time.Time, known bool) {
	if checked.After(l.checked) {
		l.checked = checked
	}
	for _, a := range slices.Clone(l.alerts) {
		if a.carried && known {
			a.Until = new(l.checked)
			l.close(a)
		} else if l.longerThan == 0 || l.checked.Sub(a.From) > l.longerThan {
			l.announce(a)
		}
	}
}

// beginAgain says that a new check follows, from the start of what the trace now holds.
func (l *ledger) beginAgain() {
	for _, a := range l.alerts {
		a.carried = true
	}
	clear(l.byID)
	l.resumed, l.earlier, l.over = l.checked, append(l.earlier, l.over...), nil
}

func (l *ledger) open() (findings []verdict.Finding) {
	for _, a := range l.alerts {
		if a.told {
			findings = append(findings, a.Finding)
		}
	}
	return findings
}

// finish tells of all that is still open. It returns the findings that ended under earlier checks.
func (l *ledger) finish() []verdict.Finding {
	for _, a := range l.alerts {
		l.announce(a)
	}
	return l.earlier
}
