package web

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/app/viewer"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// Limits of one request.
const (
	maxParts = 4000 // of the timeline
	maxStep  = 1000 // events or changes
	maxPaths = 256  // that are listed; all are drawn
	maxSpans = 1000 // gaps, and faults
)

// An answerer answers one kind of request. It runs under the server's lock, and what it returns
// must stay valid without it. The types are those of static/types.js.
type answerer func(context.Context, url.Values) (any, error)

func (s *Server) api(answer answerer) http.HandlerFunc {
	locked := func(r *http.Request) (any, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return answer(r.Context(), r.URL.Query())
	}
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := locked(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // only a browser that has left makes it fail
	}
}

// number reads a parameter, within bounds. What is no number counts as zero.
func number(query url.Values, name string, least, most int) int {
	n, _ := strconv.Atoi(query.Get(name))
	return min(max(n, least), most)
}

func latest[T any](items []T, n int) []T { return append([]T{}, items[max(0, len(items)-n):]...) }

type outline struct {
	Name     string             `json:"name"`
	Start    time.Time          `json:"start"`
	End      time.Time          `json:"end"`
	First    uint64             `json:"first"`
	Last     uint64             `json:"last"`
	Live     bool               `json:"live"`
	Stalled  string             `json:"stalled,omitempty"`
	Map      int                `json:"map"`
	Gaps     []playback.Gap     `json:"gaps"`
	Faults   []viewer.FaultSpan `json:"faults"`
	Findings tally              `json:"findings"`
	Races    tally              `json:"races"`
}

func outlineOf(v *viewer.Viewer) outline {
	return outline{
		Name: filepath.Base(v.Path), Start: v.Start, End: v.End, First: v.First, Last: v.Last,
		Gaps: latest(v.Gaps, maxSpans), Faults: latest(v.Timeline.Faults, maxSpans),
	}
}

func (s *Server) outline(context.Context, url.Values) (any, error) {
	o := outlineOf(s.viewer)
	o.Live, o.Map, o.Findings, o.Races = s.live, s.layout.version, s.findings.read(), s.races.read()
	if s.stalled != nil {
		o.Stalled = s.stalled.Error()
	}
	return o, nil
}

type drawing struct {
	Version   int            `json:"version"`
	Width     float64        `json:"width"`
	Height    float64        `json:"height"`
	Links     picture.Markup `json:"links"`
	Nodes     picture.Markup `json:"nodes"`
	NodeNames []string       `json:"node_names"`
	HostNames []string       `json:"host_names"`
	LinkCount int            `json:"link_count"`
}

func drawingOf(m *picture.Map) drawing {
	d := drawing{Links: m.Links(), Nodes: m.Nodes()}
	d.Width, d.Height = m.Size()
	d.NodeNames, d.HostNames = m.Names()
	return d
}

func (s *Server) drawing(context.Context, url.Values) (any, error) {
	d := drawingOf(s.layout.Map)
	d.Version, d.LinkCount = s.layout.version, len(s.layout.wiring.Links)
	return d, nil
}

func (s *Server) density(_ context.Context, query url.Values) (any, error) {
	from, err1 := s.viewer.ParseTime(query.Get("from"))
	until, err2 := s.viewer.ParseTime(query.Get("until"))
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	} else if until.Time.Before(from.Time) {
		return nil, errors.New("the span ends before it begins")
	}
	return s.viewer.Timeline.Density(from.Time, until.Time, number(query, "parts", 1, maxParts)), nil
}

func (s *Server) packet(_ context.Context, query url.Values) (any, error) {
	node, packet, err := s.viewer.PacketBetween(query.Get("from"), query.Get("to"))
	return verdict.Witness{Node: node, Packet: packet}, err
}

// A moment is all that the page shows of one time. A bad packet or node spoils only its own part.
type moment struct {
	viewer.Place
	Condition   picture.Condition `json:"condition"`
	Marks       picture.Marks     `json:"marks"`
	Trace       *trace.Paths      `json:"trace,omitempty"`
	PathCount   int               `json:"path_count"`
	TraceError  string            `json:"trace_error,omitempty"`
	Tables      *viewer.Tables    `json:"tables,omitempty"`
	TablesError string            `json:"tables_error,omitempty"`
}

func (s *Server) moment(ctx context.Context, query url.Values) (any, error) {
	v := s.viewer
	err := v.MoveTo(ctx, query.Get("at"))
	if events := number(query, "events", -maxStep, maxStep); err == nil && events != 0 {
		err = v.StepEvents(ctx, events)
	}
	if err == nil {
		err = v.StepChanges(ctx, number(query, "changes", -maxStep, maxStep))
	}
	if err != nil {
		return nil, err
	}
	m := moment{Condition: v.Condition()}
	if m.Place, err = v.Place(); err != nil {
		return nil, err
	}
	scene := picture.Scene{Condition: m.Condition}
	if packet := query.Get("packet"); packet != "" {
		if trace, err := v.Trace(ctx, query.Get("from"), network.Packet(packet), query.Get("order")); err != nil {
			m.TraceError = err.Error()
		} else {
			scene.Paths, m.PathCount, m.Trace = trace.Paths, len(trace.Paths), &trace
			trace.Paths = trace.Paths[:min(len(trace.Paths), maxPaths)]
		}
	}
	if node := query.Get("node"); node != "" {
		if tables, err := v.Tables(node, query.Get("search"), number(query, "offset", 0, 1<<30)); err != nil {
			m.TablesError = err.Error()
		} else {
			m.Tables = &tables
		}
	}
	for _, f := range slices.Concat(s.findings.read().Findings, s.races.read().Findings) {
		if f.Key == query.Get("finding") && f.holdsAt(m.Time, query.Get("order")) {
			scene.Suspects, scene.Culprit = f.Nodes, f.Cause.Node
		}
	}
	m.Marks = s.layout.Draw(scene)
	return m, nil
}

// holdsAt reports whether the finding shows at a time, with the messages of an order applied.
func (f *finding) holdsAt(t time.Time, order string) bool {
	if f.Witness.Order != "" {
		return order == f.Witness.Order
	}
	return !t.Before(f.From) && (f.Until == nil || t.Before(*f.Until) || t.Equal(f.From))
}
