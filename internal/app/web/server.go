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
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/app/viewer"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/network"
)

//go:embed static
var embedded embed.FS

// growEvery is how often a recording in progress is read again.
const growEvery = 250 * time.Millisecond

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
	growing bool // the source is a trace

	findings, races *board
	stop            context.CancelFunc
	work            sync.WaitGroup

	mu     sync.Mutex // guards the viewer and all below
	viewer *viewer.Viewer
	// live says that the trace has not been seen to end.
	live    bool
	stalled error // why it is no longer followed
	layout  layout
}

// A layout is a map with what it was made from.
type layout struct {
	*picture.Map
	// version rises each time that a recording in progress shows new nodes, links or hosts.
	version int
	nodes   []network.Node
	wiring  network.Topology
}

// NewServer starts to check a source, and to follow it if it is being recorded. It does not wait
// for the check. Close the server before the source.
func NewServer(ctx context.Context, source *load.Source, options Options) (*Server, error) {
	viewer, err := viewer.New(ctx, source)
	if err != nil {
		return nil, err
	}
	s := &Server{options: options, growing: source.CanGrow() == nil, viewer: viewer, findings: newBoard(), races: newBoard()}
	s.live = s.growing
	s.lay()
	s.Handler = s.routes()
	ctx, s.stop = context.WithCancel(ctx)
	s.work.Go(func() {
		s.mu.Lock()
		_ = viewer.MoveTo(ctx, "") // ahead of the first request, which meets any error again
		s.mu.Unlock()
	})
	s.work.Go(func() { s.judge(ctx) })
	if s.growing {
		s.work.Go(func() { s.follow(ctx) })
	}
	return s, nil
}

// Close ends the server's work, and waits for that.
func (s *Server) Close() {
	s.stop()
	s.work.Wait()
}

func (s *Server) routes() http.Handler {
	static, _ := fs.Sub(embedded, "static") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(static))
	mux.HandleFunc("GET /picture.css", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/css; charset=utf-8")
		_, _ = io.WriteString(w, picture.Style) // only a browser that has left makes it fail
	})
	for name, answer := range map[string]answerer{
		"outline": s.outline, "map": s.drawing, "density": s.density, "moment": s.moment, "packet": s.packet,
	} {
		mux.Handle("GET /api/"+name, s.api(answer))
	}
	return mux
}

// lay lays the network out, unless that has been done and it has not changed.
func (s *Server) lay() {
	nodes, wiring, old := s.viewer.Nodes(), s.viewer.Wiring, s.layout
	if old.Map == nil || !slices.Equal(nodes, old.nodes) || !slices.Equal(wiring.Links, old.wiring.Links) || !slices.Equal(wiring.Hosts, old.wiring.Hosts) {
		s.layout = layout{picture.Lay(nodes, wiring), old.version + 1, nodes, wiring}
	}
}

// follow takes in a trace's new events until its recording ends.
func (s *Server) follow(ctx context.Context) {
	for more := true; more; pause(ctx, growEvery) {
		var err error
		more, err = s.viewer.Await(ctx) // this goroutine alone grows the viewer, so it needs no lock
		s.mu.Lock()
		if more {
			err = s.viewer.Grow(ctx)
			s.lay()
		}
		more = more && err == nil
		s.live, s.stalled = more, err
		s.mu.Unlock()
	}
}
