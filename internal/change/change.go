// Package change reads and prints change files. Each line names a node, then gives what
// ovs-ofctl bundle or ip would take; "barrier" waits for everything above it.
package change

import (
	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/ofctl"
	"github.com/med/med/internal/routing"
	"github.com/med/med/internal/textfile"
)

// A Step is one line of a change file. Exactly one of Barrier, Switch, Router and Port is set.
type Step struct {
	Line int
	Text string // as it was written, without its comment; "" for a step that a program made
	Node string // as it was written; "" for a barrier

	Barrier bool
	Switch  flow.Update
	Router  *routing.Update
	Port    *PortState
}

// PortState takes a switch's port or a router's interface down, or brings it up.
type PortState struct {
	Port string // a number or a name, as it was written
	Up   bool
}

// Parse reads a change file. It calls names once for each node, for the names of its ports and tables;
// names may return nil, or an error for a node that does not exist. Errors are *textfile.Error.
func Parse(file textfile.File, names func(node string) (*ofctl.Names, error)) ([]Step, error) {
	return nil, file.Errorf(0, "change files cannot be read yet")
}

// String returns the step as a line of a change file: its Text, if it has one.
func (s Step) String() string { return s.Text }
