// Package web serves the page of "med ui", and writes the report of "med check --html".
//
// The page is plain JavaScript modules in static/, which are embedded as they are. What it fetches
// from /api is internal, and changes with it.
package web

import (
	"context"
	"embed"
	"io"
	"io/fs"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/verdict/policy"
)

//go:embed static
var embedded embed.FS

// Options adjust a Server.
type Options struct {
	// Reopen opens the source once more. A trace may grow, so each of its readers needs its own.
	Reopen func(context.Context) (*load.Source, error)
	// Policy, if not nil, is checked too.
	Policy *policy.Policy
}

// A Server answers the page's requests about one source. It only reads. Put a [Guard] before it.
type Server struct {
	http.Handler
	options Options
	// fixed is the source, unless that is a trace.
	fixed *load.Source

	findings, races *board
	recorder        listener
	// published can be read while a desk waits for a frozen recorder.
	published atomic.Pointer[published]
	stop      context.CancelFunc
	work      sync.WaitGroup

	// Questions about connections go to the back desk, so that they never hold up a move in time.
	front, back desk
}

// What is published is what the front desk last knew of the whole source. It never changes.
type published struct {
	outline
	layout layout
	events store.Source
}

// NewServer starts to check a source, and to follow it if it is being recorded. It does not wait
// for the check. Close the server before the source.
func NewServer(ctx context.Context, source *load.Source, options Options) (*Server, error) {
	s := &Server{options: options, findings: newBoard(), races: newBoard()}
	if source.CanGrow() != nil {
		s.fixed = source
	}
	s.front.open, s.back.open = s.own, s.own
	if err := s.front.seat(ctx, source, func() {}); err != nil {
		return nil, err
	}
	_ = s.front.MoveTo(ctx, "") // for the tunnels; the first request meets any error again
	s.publish(nil)
	s.recorder.ask(source.Source)
	s.Handler = s.routes()
	ctx, s.stop = context.WithCancel(ctx)
	s.work.Go(func() { s.judge(ctx) })
	if s.recorder.read().State != "" {
		go s.listen(ctx) // Close does not wait for a frozen recorder
		s.work.Go(func() { s.follow(ctx) })
	}
	return s, nil
}

// Close ends the server's work, and waits for that.
func (s *Server) Close() {
	s.stop()
	s.work.Wait()
	for _, d := range []*desk{&s.front, &s.back} {
		d.mu.Lock()
		d.close()
		d.mu.Unlock()
	}
}

// own returns a source that one reader may use while the others' grow, and what releases it.
func (s *Server) own(ctx context.Context) (*load.Source, func(), error) {
	if s.fixed != nil {
		return s.fixed, func() {}, nil
	}
	source, err := s.options.Reopen(ctx)
	for lostTrack(err) {
		source, err = s.options.Reopen(ctx)
	}
	return source, func() { source.Close() }, err
}

// publish needs the front desk's lock. An error is why the desk could not catch up.
func (s *Server) publish(stalled error) {
	next := published{outline: outlineOf(s.front.Viewer), events: s.front.Source.Source}
	if old := s.published.Load(); old != nil {
		next.layout = old.layout
	}
	if next.layout = next.layout.renewed(s.front.Viewer); stalled != nil {
		next.Stalled = stalled.Error()
	}
	s.published.Store(&next)
}

func (s *Server) routes() http.Handler {
	static, _ := fs.Sub(embedded, "static") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(static))
	mux.HandleFunc("GET /picture.css", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/css; charset=utf-8")
		_, _ = io.WriteString(w, picture.Style) // only a browser that has left makes it fail
	})
	mux.HandleFunc("GET /api/outline", func(w http.ResponseWriter, _ *http.Request) { reply(w, s.outline()) })
	mux.HandleFunc("GET /api/map", func(w http.ResponseWriter, _ *http.Request) { reply(w, s.published.Load().layout.drawing()) })
	for name, answer := range map[string]answerer{"density": density, "moment": s.moment, "packet": packetBetween} {
		mux.Handle("GET /api/"+name, s.api(&s.front, answer))
	}
	mux.Handle("GET /api/matrix", s.api(&s.back, s.matrix))
	mux.Handle("GET /api/connection", s.api(&s.back, s.connection))
	return mux
}
