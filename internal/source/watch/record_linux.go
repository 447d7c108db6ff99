package watch

import (
	"context"
	"errors"
	"os"

	"github.com/med/med/internal/source/capture"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/ovn"
	"github.com/med/med/internal/source/ovswatch"
	"github.com/med/med/internal/source/proxy"
	"github.com/med/med/internal/source/recorder"
	"github.com/med/med/internal/source/sample"
	"github.com/med/med/internal/source/switches"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/sys/sockets"
)

// Record records into the trace at path until ctx ends, which is no error. A trace that exists is
// continued, after a gap. Meanwhile [store.Open] and [store.Append] work on the same path.
//
// The sources never wait for the disk: what it cannot take becomes a gap and a warning.
func (r *Recording) Record(ctx context.Context, path string) error {
	return Record(ctx, r, path, nil)
}

// An Extension adds to a recorder what the public packages do not link: the checker and the broker.
type Extension func(*recorder.Options)

// Record is [Recording.Record] with an extension, which may be nil.
func Record(ctx context.Context, r *Recording, path string, extend Extension) error {
	sources, err := r.kernelSources()
	if err != nil {
		return err
	}
	if r.OVN {
		servers := ovn.Servers(r.OVNTLS)
		if servers == nil {
			return errors.New("OVN's databases are not on this machine; set OVN_NB_DB and OVN_SB_DB as for ovn-nbctl and ovn-sbctl, or OVN_RUNDIR")
		}
		for _, server := range servers {
			sources = append(sources, server)
		}
	}
	if len(sources) == 0 && len(r.Proxies)+len(r.Captures) == 0 && r.OpenVSwitch == "" {
		return errors.New("a recording needs a source")
	}
	_, absent := os.Lstat(path)
	trace, err := store.Record(path)
	if err != nil {
		return err
	}
	begun := false
	err = r.recordInto(ctx, trace, sources, extend, func(status recorder.Status) {
		if begun = true; r.Report != nil {
			r.Report(Status(status))
		}
	})
	if err != nil && !begun && absent != nil {
		defer os.Remove(path) // a source could not start
	}
	return errors.Join(err, trace.Close())
}

func (r *Recording) recordInto(ctx context.Context, trace *store.Writer, sources []live.Source, extend Extension, report func(recorder.Status)) error {
	past, err := playback.Open(ctx, trace, playback.Options{})
	if err != nil {
		return err
	}
	roster := switches.NewRoster(past.Nodes(), past.Last)
	if r.OpenVSwitch != "" {
		sources = append(sources, &ovswatch.Source{Dir: r.OpenVSwitch, Await: len(sources)+len(r.Proxies)+len(r.Captures) > 0, Machine: r.Machine, Roster: roster})
	}
	for _, name := range r.Captures {
		sources = append(sources, &capture.Tap{Interface: name, Ports: r.CapturePorts, Roster: roster})
	}
	for _, p := range r.Proxies {
		sources = append(sources, &proxy.Source{
			Listen: sockets.Loopback(p.Listen), Controller: sockets.Loopback(p.Controller),
			ListenTLS: p.ListenTLS, ControllerTLS: p.ControllerTLS, Discover: p.Discover,
			Locate: r.Sample > 0 || r.SFlow != "", Roster: roster,
		})
	}
	if r.Routes || len(r.Namespaces) > 0 || r.OpenVSwitch != "" || r.Sample > 0 || r.SFlow != "" {
		sources = append(sources, sample.Counters{})
	}
	options := recorder.Options{
		DumpEvery: r.DumpEvery, Limits: recorder.Limits{Keep: r.Keep, MaxSize: r.MaxSize},
		Machine: MachineName(r), Payloads: r.Payloads, Warn: r.Warn, Report: report,
	}
	if extend != nil {
		extend(&options)
	}
	if len(r.Topology.Links) > 0 || len(r.Topology.Hosts) > 0 {
		options.Standing = []store.Event{live.Event("", store.Wiring, r.Topology)}
	}
	return recorder.Run(ctx, trace, sources, options)
}
