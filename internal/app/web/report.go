package web

import (
	"context"
	_ "embed" // for the report's template
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/app/proof"
	"github.com/med/med/internal/app/viewer"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
)

//go:embed report.html
var reportTemplate string

// The report's limits, and the size of its timeline.
const (
	maxPictures  = 100
	maxPathsTold = 4
	chartWidth   = 860
	chartParts   = chartWidth / 4
	barsHeight   = 44
	laneHeight   = 20
)

type reportData struct {
	outline
	Style     template.CSS
	Drawing   drawing
	Scope     string
	SignScale float64
	Bars      []bar
	Lanes     []lane
	Height    int
	Sections  []section
	// Unknowns counts the sections that give no verdict.
	Unknowns int
	Notes    []string
	// Timed says that findings begin and end: the source is no snapshot, or a change was applied.
	Timed bool
}

type bar struct{ X, Y, Height float64 }

// A lane is one line of the report's timeline.
type lane struct {
	Y     int
	Label string
	// Anchor is that of a finding's section, or empty.
	Anchor string
	Class  string
	Spans  []span
}

type span struct {
	X, Width float64
	Title    string
}

// A section is a finding with its picture.
type section struct {
	verdict.Finding
	Number int
	Marks  *picture.Marks
	Paths  []trace.Path
}

// WriteReport writes a check's result as one HTML file, with no script, that needs no other. The
// scope says in words what was checked, if not the whole source.
func WriteReport(ctx context.Context, w io.Writer, source *load.Source, witnesses proof.Witnesses, report verdict.Report, scope string) error {
	viewer, err := viewer.New(ctx, source)
	if err != nil {
		return err
	}
	m := picture.Lay(source.Nodes(), viewer.Wiring)
	common, err := embedded.ReadFile("static/common.css")
	if err != nil {
		return err
	}
	data := reportData{
		outline: outlineOf(viewer), Style: template.CSS(picture.Style + string(common)),
		Drawing: drawingOf(m), SignScale: m.SignScale(), Scope: scope, Notes: report.Notes,
	}
	for i, f := range report.Findings {
		s := section{Finding: f, Number: i + 1}
		if i < maxPictures {
			if err := s.illustrate(ctx, viewer, witnesses, m); err != nil {
				return fmt.Errorf("finding %d: %w", s.Number, err)
			}
		}
		if data.Sections = append(data.Sections, s); f.Kind == verdict.KindUnknown {
			data.Unknowns++
		}
	}
	data.Timed = data.End.After(data.Start) || slices.ContainsFunc(report.Findings, func(f verdict.Finding) bool { return f.Cause.Line > 0 })
	if data.End.After(data.Start) {
		data.chart(viewer.Timeline.Density(data.Start, data.End, chartParts))
	}
	page, err := template.New("report").Funcs(reportFunctions).Parse(reportTemplate)
	if err != nil {
		return err
	}
	return page.Execute(w, data)
}

var reportFunctions = template.FuncMap{
	"svg":   func(m picture.Markup) template.HTML { return template.HTML(m) },
	"clock": func(t time.Time) string { return t.UTC().Format("15:04:05.000") },
	"date":  func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05") },
	"lasts": func(from time.Time, until *time.Time) time.Duration {
		if d := until.Sub(from); d < time.Second {
			return d.Round(time.Microsecond)
		}
		return until.Sub(from).Round(time.Millisecond)
	},
	"join":  strings.Join,
	"minus": func(a, b int) int { return a - b },
	"tone":  toneOf,
}

func toneOf(kind verdict.Kind) string {
	if kind == verdict.KindUnknown || kind == verdict.KindAmbiguous {
		return "unsure"
	}
	return "bad"
}

func (s *section) illustrate(ctx context.Context, viewer *viewer.Viewer, witnesses proof.Witnesses, m *picture.Map) (err error) {
	var scene picture.Scene
	if s.Witness.Node != "" {
		scene, err = viewer.Witness(ctx, witnesses, s.Witness)
	}
	scene.Suspects, scene.Culprit = s.Nodes, s.Cause.Node
	s.Marks, s.Paths = new(m.Draw(scene)), scene.Paths[:min(len(scene.Paths), maxPathsTold)]
	return err
}

// chart lays out the timeline.
func (d *reportData) chart(counts []uint64) {
	for i, count := range counts {
		if count > 0 {
			height := barsHeight * math.Log1p(float64(count)) / math.Log1p(float64(slices.Max(counts)))
			d.Bars = append(d.Bars, bar{float64(i * chartWidth / chartParts), math.Round(barsHeight - height), math.Round(height)})
		}
	}
	d.Height = barsHeight + laneHeight/3
	for _, s := range d.Sections[:min(len(d.Sections), maxPictures)] {
		d.addLane(lane{Label: fmt.Sprint(s.Number, " ", s.Kind), Anchor: fmt.Sprint("finding-", s.Number), Class: toneOf(s.Kind),
			Spans: []span{d.span(s.From, s.Until, s.Reason)}})
	}
	faults, gaps := lane{Label: "faults", Class: "unsure"}, lane{Label: "gaps", Class: "plain"}
	for _, f := range d.Faults {
		faults.Spans = append(faults.Spans, d.span(f.From, f.Until, f.Node+": "+f.Text))
	}
	for _, g := range d.Gaps {
		gaps.Spans = append(gaps.Spans, d.span(g.Time, &g.Time, g.Node+" "+g.Reason))
	}
	d.addLane(faults)
	d.addLane(gaps)
}

func (d *reportData) addLane(l lane) {
	if l.Y = d.Height; len(l.Spans) > 0 {
		d.Lanes, d.Height = append(d.Lanes, l), d.Height+laneHeight
	}
}

func (d *reportData) span(from time.Time, until *time.Time, title string) span {
	const least = 3
	x := func(t time.Time) float64 {
		return math.Round(chartWidth * min(max(float64(t.Sub(d.Start))/float64(d.End.Sub(d.Start)), 0), 1))
	}
	if until == nil {
		until = &d.End
	}
	return span{min(x(from), chartWidth-least), max(x(*until)-x(from), least), title}
}
