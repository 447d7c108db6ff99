// Package dumps turns the text that ovs-ofctl, ovs-vsctl and ip print into events.
package dumps

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// Read reads a dump file, a folder of dumps, an unpacked sosreport, or a folder with one such
// folder for each machine. It returns a dump event for each node and then the wiring, numbered
// from 1 and all at one time. If at is zero, that is the time that the dumps record, or else that
// of the newest file. The events hold values, as store.WithValue says. The warnings say what was ignored.
func Read(path string, at time.Time) (events []store.Event, warnings []string, err error) {
	s, err := survey(path)
	if err != nil {
		return nil, nil, err
	}
	if err := inParallel(s.nodes(), (*node).load); err != nil {
		return nil, nil, err
	}
	for _, f := range s.folders {
		if err := f.placeNodes(); err != nil {
			return nil, nil, err
		}
	}
	s.dropCopies()
	s.nameNodes()
	wiring, err := s.wire()
	if err != nil {
		return nil, nil, err
	}
	if len(s.nodes()) == 0 {
		return nil, nil, fmt.Errorf("%s: the dumps describe no switch or router", path)
	}
	events, err = s.events(wiring)
	if at.IsZero() {
		at = s.time()
	}
	for i := range events {
		events[i].ID, events[i].Time, events[i].Source = uint64(i+1), at.UTC(), path
	}
	return events, s.allWarnings(), err
}

// A source is everything found at one path.
type source struct {
	folders []*folder
	// topologies are the topology files above the machines' folders.
	topologies []string
	notes
}

// notes collects warnings.
type notes struct{ warnings []string }

func (n *notes) warnf(format string, args ...any) {
	n.warnings = append(n.warnings, fmt.Sprintf(format, args...))
}

func (s *source) nodes() []*node {
	var nodes []*node
	for _, f := range s.folders {
		nodes = append(nodes, f.nodes...)
	}
	return nodes
}

func (s *source) allWarnings() []string {
	warnings := s.warnings
	for _, f := range s.folders {
		warnings = append(warnings, f.warnings...)
		for _, n := range f.nodes {
			warnings = append(warnings, n.warnings...)
		}
	}
	return warnings
}

// time is that of the last machine to be dumped.
func (s *source) time() time.Time {
	var last time.Time
	for _, f := range s.folders {
		if t := cmp.Or(f.manifest.Time, f.modified); t.After(last) {
			last = t
		}
	}
	return last
}

func (s *source) events(wiring network.Topology) ([]store.Event, error) {
	var events []store.Event
	for _, n := range s.nodes() {
		events = append(events, n.event())
	}
	slices.SortFunc(events, func(a, b store.Event) int { return cmp.Compare(a.Node, b.Node) })
	for i := 1; i < len(events); i++ {
		if events[i].Node == events[i-1].Node {
			return nil, fmt.Errorf("two nodes would be named %s; give each machine a folder and a name of its own", events[i].Node)
		}
	}
	if len(wiring.Links)+len(wiring.Hosts) == 0 {
		return events, nil
	}
	return append(events, store.WithValue(store.Event{Kind: store.Wiring}, &wiring)), nil
}

// inParallel does a job for each node, and returns the error of the first node that has one.
func inParallel(nodes []*node, job func(*node) error) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	errs := make([]error, len(nodes))
	for i, n := range nodes {
		group.Go(func() error {
			errs[i] = job(n)
			return nil
		})
	}
	return cmp.Or(group.Wait(), cmp.Or(errs...))
}
