// Package dumps turns the text that ovs-ofctl, ovs-vsctl and ip print into events.
package dumps

import (
	"errors"
	"time"

	"github.com/med/med/traces"
)

// Read reads a dump file, a folder of dumps, an unpacked sosreport, or a folder with one such
// folder for each machine. It returns a dump event for each node and then the wiring, numbered
// from 1 and all at one time. If at is zero, that is the time that the dumps record, or else that
// of the newest file. The warnings say what was ignored.
func Read(path string, at time.Time) (events []traces.Event, warnings []string, err error) {
	return nil, nil, errors.ErrUnsupported
}
