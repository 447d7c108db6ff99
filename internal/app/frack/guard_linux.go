package frack

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/med/med/internal/fault/experiment"
	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/network"
)

// The kernel ends a fault the moment that its process dies, and a dead process records nothing. So a
// second process holds the far end of a pipe, and records the end of each fault that is on when that closes.

// pulseEvery is how often the guard hears that the fault's process runs.
const pulseEvery = 100 * time.Millisecond

// A word is what the guard is told. One with no fault is a pulse.
type word struct {
	Traces []string       `json:"traces,omitzero"`
	Fault  *network.Fault `json:"fault,omitempty"`
}

// Guard starts command, which must call [RunGuard], if the experiment's faults are recorded. Call
// release once they have ended.
func Guard(e *experiment.Experiment, command *exec.Cmd) (release func(), err error) {
	if !slices.ContainsFunc(slices.Collect(maps.Values(e.Places)), func(p *experiment.Place) bool { return p.Traces != nil }) {
		return func() {}, nil
	}
	pipe, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // a signal to the whole job spares it
	if err := command.Start(); err != nil {
		return nil, err
	}
	var mu sync.Mutex
	tell := func(w word) error {
		mu.Lock()
		defer mu.Unlock()
		return json.NewEncoder(pipe).Encode(w)
	}
	for _, place := range e.Places {
		record := place.Record
		place.Record = func(at time.Time, fault network.Fault) error {
			if fault.State == network.FaultEnded {
				defer func() { _ = tell(word{place.Traces, &fault}) }()
			} else {
				_ = tell(word{place.Traces, &fault}) // without a guard, the trace still has the longest that it may last
			}
			return record(at, fault)
		}
	}
	go func() {
		for tell(word{}) == nil {
			time.Sleep(pulseEvery)
		}
	}()
	return func() { _, _ = pipe.Close(), command.Wait() }, nil
}

// RunGuard is the guard's process. It returns when its input ends.
func RunGuard(in *os.File) error {
	on := map[string]word{}
	var heard time.Time
	for words := json.NewDecoder(in); ; heard = time.Now() {
		var w word
		err := words.Decode(&w)
		switch {
		case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
			return err
		case err != nil:
			return endFaults(on, heard)
		case w.Fault == nil:
		case w.Fault.State == network.FaultEnded:
			delete(on, w.Fault.ID)
		default:
			on[w.Fault.ID] = w
		}
	}
}

func endFaults(on map[string]word, heard time.Time) (err error) {
	at, reason := time.Now(), "its process was killed"
	if lapsed := heard.Add(inject.LeaseTime); lapsed.Before(at) {
		at, reason = lapsed, inject.ReasonLapsed
	}
	for _, w := range on {
		w.Fault.State, w.Fault.Reason, w.Fault.For = network.FaultEnded, reason, 0
		err = errors.Join(err, appendFault(w.Traces, at, *w.Fault))
	}
	return err
}
