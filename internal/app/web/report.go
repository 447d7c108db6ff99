package web

import (
	"cmp"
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
	"github.com/med/med/internal/app/phrase"
	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/app/proof"
	"github.com/med/med/internal/app/viewer"
	"github.com/med/med/internal/store"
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
	Drawing   *drawing
	Ports     picture.Markup
	Legend    []picture.Key
	Scope     string
	SignScale float64
	Bars      []bar
	Lanes     []lane
	Height    int
	// Sections are in the report's order, and Worst has the same with the worst first.
	Sections, Worst []section
	// Killed says that the recorder did not stop in good order.
	Killed bool
	// Unknowns counts the sections that give no verdict.
	Unknowns int
	// Unchecked has the notes on what was left out, and Notes the others.
	Unchecked, Notes []string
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
	finding
	Number              int
	Marks, LogicalMarks *picture.Marks
	Legend              []picture.Key
	Paths               []trace.Path
}

// WriteReport writes a check's result as one HTML file, with no script, that needs no other. The
// scope says in words what was checked, if not the whole source.
func WriteReport(ctx context.Context, w io.Writer, source *load.Source, witnesses proof.Witnesses, report verdict.Report, scope string) error {
	v, err := viewer.New(ctx, source)
	if err == nil {
		err = v.MoveTo(ctx, "")
	}
	if err != nil {
		return err
	}
	pictures := layout{}.renewed(v)
	m := pictures.physical
	common, err := embedded.ReadFile("static/common.css")
	if err != nil {
		return err
	}
	data := reportData{
		outline: outlineOf(v), Style: template.CSS(picture.Style + string(common)),
		Drawing: pictures.drawing(), Ports: m.Ports(), SignScale: m.SignScale(), Scope: scope,
	}
	data.Legend = m.Legend(data.Drawing.Links, data.Ports)
	status, err := store.StatusOf(source.Source)
	data.Killed = err == nil && status.State == store.Killed
	for _, note := range report.Notes {
		if strings.HasPrefix(note, "not checked") {
			data.Unchecked = append(data.Unchecked, note)
		} else {
			data.Notes = append(data.Notes, note)
		}
	}
	for i, f := range report.Findings {
		s := section{finding: newFinding(f), Number: i + 1}
		s.Finding, s.Packets = f, verdict.DescribePrefixes(f.Destinations) // paper has no folds, so all are listed
		if i < maxPictures {
			if err := s.illustrate(ctx, v, witnesses, pictures); err != nil {
				return fmt.Errorf("finding %d: %w", s.Number, err)
			}
			s.Legend = m.Legend(data.Drawing.Links, data.Ports, s.Marks.Under, s.Marks.Over)
		}
		if data.Sections = append(data.Sections, s); f.Kind == verdict.KindUnknown {
			data.Unknowns++
		}
	}
	data.Worst = slices.SortedStableFunc(slices.Values(data.Sections), func(a, b section) int { return phrase.WorstFirst(a.Finding, b.Finding) })
	data.Timed = data.End.After(data.Start) || slices.ContainsFunc(report.Findings, func(f verdict.Finding) bool { return f.Cause.Line > 0 })
	if data.End.After(data.Start) {
		data.chart(v.Timeline.Density(data.Start, data.End, chartParts))
	}
	clock := "15:04:05.000"
	if phrase.SpansDays(data.Start, data.End) {
		clock = time.DateOnly + " " + clock
	}
	times := template.FuncMap{"clock": func(t time.Time) string { return t.UTC().Format(clock) }}
	page, err := template.New("report").Funcs(reportFunctions).Funcs(times).Parse(reportTemplate)
	if err != nil {
		return err
	}
	return page.Execute(w, data)
}

var reportFunctions = template.FuncMap{
	"svg":     func(m picture.Markup) template.HTML { return template.HTML(m) },
	"date":    func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05") },
	"lasts":   func(from time.Time, until *time.Time) string { return phrase.Duration(until.Sub(from)) },
	"some":    phrase.Some[string],
	"minus":   func(a, b int) int { return a - b },
	"tone":    toneOf,
	"meaning": func(kind verdict.Kind) string { return cmp.Or(meanings[kind], string(kind)) },
}

// meanings explains each kind of finding to a reader who does not know MED.
var meanings = map[verdict.Kind]string{
	verdict.KindLoop:      "packets go round in a loop",
	verdict.KindBlackhole: "packets are lost in a blackhole",
	verdict.KindBlocked:   "a rule blocks connections that worked",
	verdict.KindLoss:      "packets are lost although the tables deliver them",
	verdict.KindMismatch:  "settings contradict each other",
	verdict.KindPolicy:    "a rule of the policy is broken",
	verdict.KindAmbiguous: "rules of equal priority disagree",
	verdict.KindUnknown:   "what happens is not known",
}

// HasAppendix reports whether its destinations are too many to list in its section.
func (s section) HasAppendix() bool { return phrase.Some(s.Packets) != strings.Join(s.Packets, ", ") }

// Headline says who lost what or, where no host is known to have, which packets were hit.
func (s section) Headline() string {
	switch {
	case s.Harm != "":
		return s.Harm
	case len(s.Packets) == 0 || s.Kind == verdict.KindUnknown || s.Kind == verdict.KindPolicy:
		return s.Reason
	}
	return fmt.Sprintf("Packets to %s are affected; no known host lost a connection", phrase.Some(s.Packets))
}

func toneOf(kind verdict.Kind) string {
	if kind == verdict.KindUnknown || kind == verdict.KindAmbiguous {
		return "unsure"
	}
	return "bad"
}

func (s *section) illustrate(ctx context.Context, v *viewer.Viewer, witnesses proof.Witnesses, pictures layout) (err error) {
	var scene picture.Scene
	if s.Witness.Node != "" {
		scene, err = v.Witness(ctx, witnesses, s.Witness)
	}
	scene.Suspects, scene.Culprit, scene.Hurt = s.Nodes, s.Cause.Node, s.hurt
	if s.Kind == verdict.KindLoss {
		scene.Losses = []picture.Loss{{Nodes: s.Nodes, Share: s.Share}}
	}
	s.Marks, s.Paths = new(pictures.physical.Draw(scene)), scene.Paths[:min(len(scene.Paths), maxPathsTold)]
	if scene = logicalScene(scene); pictures.logical != nil && len(scene.Paths)+len(scene.Hurt) > 0 {
		s.LogicalMarks = new(pictures.logical.Draw(scene))
	}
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
