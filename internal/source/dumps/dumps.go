// Package dumps turns the text that ovs-ofctl, ovs-vsctl and ip print into events.
package dumps

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/source/archive"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// Options adjust Read. Each may be left zero.
type Options struct {
	// At dates the dumps. If it is zero they have the time that they record, or that of the newest file.
	At time.Time
	// Files has the archives that were mounted.
	Files *archive.Files
	// Others are the files that the caller reads as something else.
	Others []string
	// Strict says that each file of a folder must be a dump, whatever its name.
	Strict bool
	// Like is the network that the dumps will be compared with. Ports that they only name get its numbers.
	Like *model.Network
}

// Read reads a dump or a paste, a folder of dumps, a sosreport, or a folder with one such
// folder for each machine. It returns a dump event for each node and then the wiring, numbered
// from 1 and all at one time. The events hold values, as store.WithValue says. The warnings say what
// was ignored.
func Read(path string, options Options) (events []store.Event, warnings []string, err error) {
	options.Files = cmp.Or(options.Files, &archive.Files{})
	s, err := survey(path, &options)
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
		return nil, nil, errors.New(strings.Join(append(s.allWarnings(), path+": the dumps describe no switch or router"), "\n"))
	}
	events, err = s.events(wiring)
	at := cmp.Or(options.At, s.time())
	for i := range events {
		events[i].ID, events[i].Time, events[i].Source = uint64(i+1), at.UTC(), path
	}
	return events, s.allWarnings(), err
}

// A source is everything found at one path.
type source struct {
	*Options
	folders []*folder
	// topologies are the topology files above the machines' folders.
	topologies []string
	// byContent says that files whose names say nothing have been taken for dumps.
	byContent bool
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

// inParallel does a job for each item, and returns the error of the first that has one.
func inParallel[T any](items []T, job func(T) error) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	errs := make([]error, len(items))
	for i, item := range items {
		group.Go(func() error {
			errs[i] = job(item)
			return nil
		})
	}
	return cmp.Or(group.Wait(), cmp.Or(errs...))
}
