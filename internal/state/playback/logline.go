package playback

import (
	"fmt"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

func (s *survey) logLine(f *nodeFacts, e *store.Event) error {
	line, err := Payload[payload.LogLine](e)
	if line.Added != nil {
		s.ports(f, e, false, *line.Added)
	}
	return err
}

func (p *Player) logLine(n *model.Node, e *store.Event) error {
	line, err := Payload[payload.LogLine](e)
	switch {
	case line.Unfollowed:
		p.step.Cause = Missed
		p.lose(n, fmt.Sprintf("the log does not spell out what changed at event %d: %s", e.ID, line.Text))
	case line.Added != nil && n.Ports[line.Added.Number] == nil:
		p.step.Cause = Reported
		p.changed(n.SetPort(*line.Added, p.step.Origin))
	case line.Deleted != nil:
		p.step.Cause = Reported
		p.changed(n.RemovePort(line.Deleted.Number))
	}
	return err
}

func describeLogLine(e *store.Event) string {
	return describePayload(e, func(line payload.LogLine) []string { return []string{line.Text} })
}
