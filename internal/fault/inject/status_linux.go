package inject

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/sys/rundir"
	"github.com/med/med/network"
)

// haltGrace is how long Halt waits for a process to end its faults, before it kills that process.
const haltGrace = 3 * time.Second

// Status is what is known of a fault.
type Status struct {
	Fault network.Fault `json:"fault"`
	PID   int           `json:"pid"`
	// Since is when the fault began or last changed. Until is when it will end, or did.
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// Read is when the readings were taken.
	Read     time.Time `json:"read,omitzero"`
	Readings []Reading `json:"readings"`
	// Inert says, in a List, that the process died or froze, so that the fault acts no more.
	Inert bool `json:"inert,omitempty"`
}

// A Reading is what the kernel holds for one way across one interface. It counts packets as the
// kernel does: outside a lane, one of them may stand for many TCP segments.
type Reading struct {
	Interface string            `json:"interface"`
	Way       network.Direction `json:"way"`
	// The nftables table, and the hash in its rules.
	Table         string `json:"table"`
	Seed          uint32 `json:"seed"`
	Lanes         uint32 `json:"lanes"`
	ImpairedLanes uint32 `json:"impaired_lanes"`
	// Lane is "netem", "userspace", or empty where rules do the job. Settings are that lane's.
	Lane     string             `json:"lane,omitempty"`
	Settings network.Impairment `json:"settings,omitzero"`

	Aimed   uint64 `json:"aimed"`   // matched the aim
	Chosen  uint64 `json:"chosen"`  // were in an impaired lane too
	Dropped uint64 `json:"dropped"` // by a rule or by the lane
	Passed  uint64 `json:"passed"`  // came out of the lane
	// Only a userspace lane counts these. Overrun is what it lost because it could not keep up.
	Corrupted  uint64 `json:"corrupted,omitempty"`
	Duplicated uint64 `json:"duplicated,omitempty"`
	Answered   uint64 `json:"answered,omitempty"`
	Overrun    uint64 `json:"overrun,omitempty"`
}

func (j *Injection) read() error {
	var readings []Reading
	for _, s := range j.stations {
		for i := range s.places {
			reading, err := s.read(i)
			if err != nil {
				return err
			}
			readings = append(readings, reading)
		}
	}
	j.status.Read, j.status.Readings = time.Now().UTC(), readings
	return nil
}

func (s *station) read(place int) (Reading, error) {
	rules, err := s.table.Read(place)
	r := Reading{
		Interface: s.labels[place].Interface, Way: s.labels[place].Way,
		Table: rules.Table, Seed: rules.Seed, Lanes: rules.Lanes, ImpairedLanes: rules.ImpairedLanes,
		Aimed: rules.Aimed, Chosen: rules.Chosen, Dropped: rules.Dropped,
	}
	if err != nil || s.lanes == nil {
		return r, err
	}
	lane, err := s.lanes.Read(place)
	r.Lane, r.Settings, r.Passed, r.Dropped = string(lane.Kind), lane.Settings, lane.Passed, r.Dropped+lane.Dropped
	r.Corrupted, r.Duplicated, r.Answered, r.Overrun = lane.Corrupted, lane.Duplicated, lane.Answered, lane.Overrun
	return r, err
}

// List returns the faults of every process that shares this one's MED_RUNDIR, oldest first. Their
// readings may be a second old.
func List() ([]Status, error) {
	entries, err := rundir.List(faultspec.FaultEntry)
	if err != nil {
		return nil, err
	}
	list, err := statuses(entries)
	starting := func(s Status) bool { return !s.Inert && s.Read.IsZero() }
	return slices.DeleteFunc(list, starting), err
}

func statuses(entries []rundir.Entry) (list []Status, err error) {
	const silence = 3 * publishEvery
	for _, entry := range entries {
		var status Status
		if failure := json.Unmarshal(entry.Info, &status); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", entry.Dir, failure))
			continue
		}
		status.Inert = !entry.Alive || min(time.Since(status.Read), time.Since(status.Since)) > silence
		list = append(list, status)
	}
	slices.SortFunc(list, func(a, b Status) int { return a.Since.Compare(b.Since) })
	return list, err
}

// Halt ends the faults and scenarios of every process that shares this one's MED_RUNDIR, clears what
// crashed ones left, and returns the faults as they were. It kills a process that does not respond.
func Halt() ([]Status, error) {
	faults, err := rundir.List(faultspec.FaultEntry)
	if err != nil {
		return nil, err
	}
	plans, err := rundir.List(faultspec.PlanEntry)
	if err != nil {
		return nil, err
	}
	entries := slices.Concat(faults, plans)
	failures := make([]error, len(entries))
	var halting sync.WaitGroup
	for i, entry := range entries {
		halting.Go(func() {
			if failures[i] = entry.Halt(context.Background(), haltGrace); failures[i] == nil {
				failures[i] = entry.Remove() // all else died with its process
			}
		})
	}
	list, err := statuses(faults)
	halting.Wait()
	return list, errors.Join(append(failures, err)...)
}
