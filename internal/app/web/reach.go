package web

import (
	"context"
	"net/url"
	"time"

	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/app/viewer"
	"github.com/med/med/internal/verdict/reach"
)

// survey returns who reaches whom at a TIME.
func survey(ctx context.Context, v *viewer.Viewer, at string) (reach.Matrix, viewer.Place, error) {
	if err := v.MoveTo(ctx, at); err != nil {
		return reach.Matrix{}, viewer.Place{}, err
	}
	place, err := v.Place()
	if err != nil {
		return reach.Matrix{}, place, err
	}
	m, err := v.Survey(ctx)
	return m, place, err
}

type matrix struct {
	viewer.Grid
	Time time.Time `json:"time"`
	// Since is the time that it is compared with, if any.
	Since time.Time `json:"since,omitzero"`
	Error string    `json:"error,omitempty"`
}

func (s *Server) matrix(ctx context.Context, v *viewer.Viewer, query url.Values) (any, error) {
	now, place, err := survey(ctx, v, query.Get("at"))
	if err != nil {
		return refusal(matrix{Error: err.Error()}, err)
	}
	m, since := matrix{Time: place.Time}, query.Get("since")
	if since == "" {
		since = s.baseline(place.Time, query.Get("finding")).Format(time.RFC3339Nano)
	} else if _, err := v.Outside(since); err != nil {
		return matrix{Error: "Compared with: " + err.Error()}, nil
	}
	var before *reach.Matrix
	if old, then, err := survey(ctx, v, since); err == nil && then.At != place.At && v.End.After(v.Start) {
		before, m.Since = &old, then.Time
	}
	m.Grid = viewer.GridOf(now, before)
	return m, nil
}

// baseline returns what a time is compared with: the moment before the chosen finding, or before the
// first that hurts hosts then, or else the second before.
func (s *Server) baseline(t time.Time, chosen string) time.Time {
	since, found := t.Add(-time.Second), false
	for _, f := range s.findings.read().Findings {
		if f.Key == chosen && !f.From.After(t) {
			return f.From.Add(-1)
		}
		if len(f.Impact) > 0 && f.holdsAt(t, "") && (!found || f.From.Before(since)) {
			since, found = f.From.Add(-1), true
		}
	}
	return since
}

type connection struct {
	reach.Answer
	Headline string    `json:"headline"`
	Time     time.Time `json:"time"`
	Marks    marks     `json:"marks"`
	Error    string    `json:"error,omitempty"`
}

func (s *Server) connection(ctx context.Context, v *viewer.Viewer, query url.Values) (any, error) {
	var (
		c     connection
		place viewer.Place
	)
	q := reach.Question{From: query.Get("client"), To: query.Get("server"), Service: query.Get("service")}
	err := v.MoveTo(ctx, query.Get("at"))
	if err == nil {
		place, err = v.Place()
	}
	if err == nil {
		c.Answer, err = v.Connection(ctx, q)
	}
	if err != nil {
		return refusal(connection{Error: err.Error()}, err)
	}
	scene := s.sceneAt(place.Time, query)
	scene.Condition, scene.Paths, scene.Replies, scene.Suspects = v.Condition(), c.Forward, c.Reply, nil
	c.Headline, c.Time, c.Marks = phrase.Answer(q, c.Answer), place.Time, s.published.Load().layout.draw(scene, query)
	c.Forward, c.Reply = c.Forward[:min(len(c.Forward), maxPaths)], c.Reply[:min(len(c.Reply), maxPaths)]
	return c, nil
}

// refusal returns an answer that tells of an error in its own panel, unless the desk can mend that.
func refusal(answer any, err error) (any, error) {
	if lostTrack(err) {
		return nil, err
	}
	return answer, nil
}
