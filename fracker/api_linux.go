package fracker

import (
	"context"
	"errors"
	"time"

	"github.com/med/med/network"
)

var errNotBuilt = errors.New("faults are not built yet")

// Options say where a fault is injected, and what watches it.
type Options struct {
	// Namespace is the path of a network namespace, such as /run/netns/r1 or /proc/PID/fd/N. Empty
	// means the caller's.
	Namespace string
	// Locate, if set, overrides Namespace. It says where the packets that cross one of the fault's
	// interfaces, going network.In or network.Out, can be caught. A userspace switch reads its ports
	// before any kernel hook, so what comes in on its port must be caught going out of the peer.
	Locate func(iface string, way network.Direction) (Site, error)
	// Record, if set, is told when the fault begins, changes and ends.
	Record func(time.Time, network.Fault) error
}

// A Site is one way across a kernel interface.
type Site struct {
	Namespace string // as in Options
	Interface string
	Way       network.Direction // network.In or network.Out
}

// An Injection is a fault that was started.
type Injection struct{}

// Start turns a fault on, until fault.For has passed, Stop or Halt is called, or the process dies
// or freezes. It changes nothing if it fails. An empty ID is filled in.
func Start(fault network.Fault, options Options) (*Injection, error) { return nil, errNotBuilt }

// Change gives the fault another share, aim or impairment, with no gap, and counts For anew. Its
// interfaces and direction stay.
func (j *Injection) Change(fault network.Fault) error { return errNotBuilt }

// Stop ends the fault and returns when all that it built is gone. A second call is harmless.
func (j *Injection) Stop() error { return errNotBuilt }

// Done is closed when the fault has ended, for whatever reason.
func (j *Injection) Done() <-chan struct{} { return nil }

// Status is what is known of a fault.
type Status struct {
	Fault network.Fault `json:"fault"`
}

// List returns the faults of every process that shares this one's MED_RUNDIR.
func List() ([]Status, error) { return nil, errNotBuilt }

// Halt ends the faults of every process that shares this one's MED_RUNDIR, clears what crashed ones
// left, and returns them all.
func Halt() ([]Status, error) { return nil, errNotBuilt }

// A Scenario is a control run with no fault, followed by steps.
type Scenario struct{}

// LoadScenario reads a scenario file, or one of the shipped scenarios by name.
func LoadScenario(nameOrPath string) (*Scenario, error) { return nil, errNotBuilt }

// Place returns the node and the interfaces that the scenario names. The shipped ones name none.
func (s *Scenario) Place() (node string, interfaces []string) { return "", nil }

// Play runs the scenario's faults on interfaces of a node, speed times as fast as written, until it
// is over or ctx ends. It runs no probes.
func (s *Scenario) Play(ctx context.Context, node string, interfaces []string, speed float64, options Options) error {
	return errNotBuilt
}
