package web

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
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
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/network"
)

// Limits of one request.
const (
	maxParts = 4000 // of the timeline
	maxStep  = 1000 // events or changes
	maxPaths = 256  // that are listed; all are drawn
	maxSpans = 1000 // gaps, and faults
)

// An answerer answers one kind of request. It runs under a desk's lock, and what it returns
// must stay valid without it. The types are those of static/types.js.
type answerer func(context.Context, *viewer.Viewer, url.Values) (any, error)

func (s *Server) api(d *desk, answer answerer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := s.answerAt(r.Context(), d, answer, r.URL.Query())
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		reply(w, value)
	}
}

func (s *Server) answerAt(ctx context.Context, d *desk, answer answerer, query url.Values) (value any, err error) {
	if s.recorder.read().State == frozen {
		return nil, errors.New("the trace cannot be read while its recorder does not answer")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	whole := context.WithoutCancel(ctx) // a desk that is half grown serves nobody
	if front := s.published.Load(); d.Viewer == nil {
		err = d.reopen(whole)
	} else if d == &s.back && (d.Last < front.Last || d.Dropped < front.Cut || !d.Start.Equal(front.Start)) {
		err = d.catchUp(whole)
	}
	if err == nil {
		value, err = answer(ctx, d.Viewer, query)
	}
	if !lostTrack(err) {
		return value, err
	}
	if err := d.reopen(whole); err != nil {
		return nil, err
	}
	if d == &s.front {
		s.publish(nil)
	}
	return answer(ctx, d.Viewer, query)
}

func reply(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // only a browser that has left makes it fail
}

// number reads a parameter, within bounds. What is no number counts as zero.
func number(query url.Values, name string, least, most int) int {
	n, _ := strconv.Atoi(query.Get(name))
	return min(max(n, least), most)
}

func latest[T any](items []T, n int) []T { return append([]T{}, items[max(0, len(items)-n):]...) }

type outline struct {
	Name  string    `json:"name"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	First uint64    `json:"first"`
	Last  uint64    `json:"last"`
	// Cut, if not zero, is the last event of the history that was dropped.
	Cut uint64 `json:"cut"`
	// Warnings say what is missing from the source, and Remarks what was assumed in reading it.
	Warnings []string           `json:"warnings"`
	Remarks  []string           `json:"remarks"`
	Recorder recorderState      `json:"recorder"`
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
		Name: filepath.Base(v.Path), Start: v.Start, End: v.End, First: v.First, Last: v.Last, Cut: v.Dropped,
		Warnings: append([]string{}, v.Warnings()...), Remarks: append([]string{}, v.Notes()...),
		Gaps: latest(v.Gaps, maxSpans), Faults: latest(v.Timeline.Faults, maxSpans),
	}
}

func (s *Server) outline() outline {
	p := s.published.Load()
	o := p.outline
	o.Recorder, o.Map, o.Findings, o.Races = s.recorder.read(), p.layout.version, s.findings.read(), s.races.read()
	o.Live = o.Recorder.live()
	return o
}

func density(_ context.Context, v *viewer.Viewer, query url.Values) (any, error) {
	from, err1 := v.ParseTime(query.Get("from"))
	until, err2 := v.ParseTime(query.Get("until"))
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	} else if until.Time.Before(from.Time) {
		return nil, errors.New("the span ends before it begins")
	}
	return v.Timeline.Density(from.Time, until.Time, number(query, "parts", 1, maxParts)), nil
}

// packetBetween answers with a plain packet if a host has no address to connect to, and else with none.
func packetBetween(_ context.Context, v *viewer.Viewer, query url.Values) (any, error) {
	from, to := query.Get("from"), query.Get("to")
	addressed := func(name string) bool { return name == reach.Outside || v.Addressed(name) }
	if addressed(from) && addressed(to) {
		return verdict.Witness{}, nil
	}
	node, packet, err := v.PacketBetween(from, to)
	return verdict.Witness{Node: node, Packet: packet}, err
}

// A moment is all that the page shows of one time. A bad packet or node spoils only its own part.
type moment struct {
	viewer.Place
	// Refused says why the time cannot be read. Nothing else is set then.
	Refused string `json:"refused,omitempty"`
	// Outside says why this is another moment than was asked for.
	Outside   string            `json:"outside,omitempty"`
	Condition picture.Condition `json:"condition"`
	Marks     marks             `json:"marks"`
	Hurt      []string          `json:"hurt"`
	// Reordered says that the paths and tables are those of the order that was asked for.
	Reordered   bool           `json:"reordered"`
	Trace       *viewer.Traced `json:"trace,omitempty"`
	PathCount   int            `json:"path_count"`
	TraceError  string         `json:"trace_error,omitempty"`
	Tables      *viewer.Tables `json:"tables,omitempty"`
	TablesError string         `json:"tables_error,omitempty"`
}

func (s *Server) moment(ctx context.Context, v *viewer.Viewer, query url.Values) (any, error) {
	outside, err := v.Outside(query.Get("at"))
	if err != nil {
		return refusal(moment{Refused: err.Error()}, err)
	}
	m := moment{Outside: outside}
	if m.Place, err = move(ctx, v, query); err != nil {
		return nil, err
	}
	if order := query.Get("order"); order != "" {
		if err := v.Reorder(ctx, order); err != nil {
			m.TraceError, m.TablesError = err.Error(), err.Error()
		}
		m.Reordered = m.TraceError == ""
	}
	scene := s.sceneAt(m.Time, query)
	m.Condition, m.Hurt = v.Condition(), scene.Hurt
	scene.Condition = m.Condition
	if packet := query.Get("packet"); packet != "" && m.TraceError == "" {
		if traced, err := v.Trace(ctx, query.Get("from"), network.Packet(packet)); err != nil {
			m.TraceError = err.Error()
		} else {
			scene.Paths, m.PathCount, m.Trace = traced.Paths.Paths, len(traced.Paths.Paths), &traced
			traced.Paths.Paths = scene.Paths[:min(m.PathCount, maxPaths)]
		}
	}
	if node, search := query.Get("node"), query.Get("search"); node+search != "" && m.TablesError == "" {
		if tables, err := v.Tables(node, search, number(query, "offset", 0, 1<<30)); err != nil {
			m.TablesError = err.Error()
		} else {
			m.Tables = &tables
		}
	}
	m.Marks = s.published.Load().layout.draw(scene, query)
	return m, nil
}

// move goes to a request's time, and takes its steps from there.
func move(ctx context.Context, v *viewer.Viewer, query url.Values) (viewer.Place, error) {
	err := v.MoveTo(ctx, query.Get("at"))
	if events := number(query, "events", -maxStep, maxStep); err == nil && events != 0 {
		err = v.StepEvents(ctx, events)
	}
	if err == nil {
		err = v.StepChanges(ctx, number(query, "changes", -maxStep, maxStep))
	}
	if err != nil {
		return viewer.Place{}, err
	}
	return v.Place()
}

// sceneAt returns what the findings add to the picture of a time. While the chosen finding holds, the
// hosts that are marked are its own.
func (s *Server) sceneAt(t time.Time, query url.Values) (scene picture.Scene) {
	var own []string
	all, chosen := map[string]bool{}, false
	for _, f := range slices.Concat(s.findings.read().Findings, s.races.read().Findings) {
		if !f.holdsAt(t, query.Get("order")) {
			continue
		}
		if f.Kind == verdict.KindLoss {
			scene.Losses = append(scene.Losses, picture.Loss{Nodes: f.Nodes, Share: f.Share})
		}
		var hurt []string
		if f.HurtUntil == nil || t.Before(*f.HurtUntil) {
			hurt = f.hurt
		}
		for _, name := range hurt {
			all[name] = true
		}
		if f.Key == query.Get("finding") {
			scene.Suspects, scene.Culprit, own, chosen = f.Nodes, f.Cause.Node, hurt, true
		}
	}
	if scene.Hurt = own; !chosen {
		scene.Hurt = reach.SortNames(slices.Collect(maps.Keys(all)))
	}
	if query.Get("at") == "" {
		scene.Unheard = s.recorder.read().unheard()
	}
	return scene
}

// holdsAt reports whether the finding shows at a time, with the messages of an order applied.
func (f *finding) holdsAt(t time.Time, order string) bool {
	if f.Witness.Order != "" {
		return order == f.Witness.Order
	}
	return !t.Before(f.From) && (f.Until == nil || t.Before(*f.Until) || t.Equal(f.From))
}
