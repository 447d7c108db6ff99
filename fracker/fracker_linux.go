package fracker

import (
	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/network"
)

// Options say where a fault is injected, and who is told.
type Options = inject.Options

// A Site is one way across a kernel interface.
type Site = inject.Site

// An Injection is a fault that was started. Its methods may be called at once.
type Injection = inject.Injection

// Status is what is known of a fault.
type Status = inject.Status

// A Reading is what the kernel holds for one way across one interface. It counts packets as the
// kernel does: outside a lane, one of them may stand for many TCP segments.
type Reading = inject.Reading

// A Scenario is a control run with no fault, followed by steps.
type Scenario = inject.Scenario

// The reasons, in [network.Fault], for which a fault ends without being told to.
const (
	ReasonTime   = inject.ReasonTime
	ReasonHalted = inject.ReasonHalted
	ReasonLapsed = inject.ReasonLapsed
)

// Check refuses a fault that Start would refuse, and changes nothing. It returns the kind of lane
// that Start would build, or "" if rules alone do the job. A missing permission is fs.ErrPermission.
func Check(fault network.Fault, options Options) (lanes string, err error) {
	return inject.Check(fault, options)
}

// Start turns a fault on, until fault.For has passed, Stop or Halt is called, or the process dies
// or freezes. It changes nothing if it fails. It fills in an empty ID, and spares SSH and DNS unless
// the fault is aimed at them.
func Start(fault network.Fault, options Options) (*Injection, error) {
	return inject.Start(fault, options)
}

// List returns the faults of every process that shares this one's MED_RUNDIR, oldest first. Their
// readings may be a second old.
func List() ([]Status, error) {
	return inject.List()
}

// Halt ends the faults and scenarios of every process that shares this one's MED_RUNDIR, clears what
// crashed ones left, and returns the faults as they were. It kills a process that does not respond.
func Halt() ([]Status, error) {
	return inject.Halt()
}

// LoadScenario reads one of the shipped scenarios by its name, or else a scenario file.
func LoadScenario(nameOrPath string) (*Scenario, error) {
	return inject.LoadScenario(nameOrPath)
}
