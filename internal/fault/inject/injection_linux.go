package inject

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/fault/lane"
	"github.com/med/med/internal/sys/rundir"
	"github.com/med/med/network"
)

const (
	// LeaseTime is how long a fault outlasts a process that is frozen.
	LeaseTime    = 900 * time.Millisecond
	renewEvery   = 100 * time.Millisecond
	publishEvery = time.Second
)

// The reasons, in [network.Fault], for which a fault ends without being told to.
const (
	ReasonTime   = "its time was up"
	ReasonHalted = "halted"
	ReasonLapsed = "its lease lapsed while MED was frozen"
)

// Options say where a fault is injected, and who is told.
type Options struct {
	// Namespace is the name of a network namespace, or a path such as /proc/PID/fd/N. Empty means
	// the caller's.
	Namespace string
	// Locate, if set, overrides Namespace. It says where the packets that cross one of the fault's
	// interfaces, going network.In or network.Out, can be caught. A userspace switch reads its ports
	// before any kernel hook, so what comes in on its port must be caught going out of the peer.
	Locate func(iface string, way network.Direction) (Site, error)
	// HoldDown, if set, allows faults that take links down. It keeps the fault's interfaces down for as
	// long as a lease, from now, and must bring them back by itself after that. Zero ends the lease.
	HoldDown func(fault network.Fault, lease time.Duration) error
	// Lanes is "netem" or "userspace". Empty means netem where that will do.
	Lanes string
	// Record, if set, is told when the fault begins, changes and ends. Its error ends the fault.
	Record func(time.Time, network.Fault) error
}

// An Injection is a fault that was started. Its methods may be called at once.
type Injection struct {
	options  Options
	stations []*station
	// down is the fault, if it takes links down, and begun is when it began. It then has no stations.
	down  *network.Fault
	begun time.Time
	entry *rundir.Registration
	until atomic.Pointer[time.Time]
	stop  chan string // a reason to end
	done  chan struct{}

	mu     sync.Mutex // guards the rest, and the stations' lanes
	status Status
	err    error
}

// Check refuses a fault that Start would refuse, and changes nothing. It returns the kind of lane
// that Start would build, or "" if rules alone do the job. A missing permission is fs.ErrPermission.
func Check(fault network.Fault, options Options) (lanes string, err error) {
	stations, kind, err := prepare(&fault, options)
	return string(kind), errors.Join(err, closeAll(stations))
}

func prepare(fault *network.Fault, options Options) ([]*station, lane.Kind, error) {
	if err := faultspec.Validate(fault); err != nil {
		return nil, "", err
	}
	if fault.Impairment.Down && options.HoldDown == nil {
		return nil, "", errors.New("links can be taken down only in a lab")
	} else if fault.Impairment.Down {
		return nil, "", options.HoldDown(*fault, 0)
	}
	stations, err := locate(fault, options)
	if err != nil {
		return stations, "", err
	}
	kind, err := admit(stations, fault.Impairment, options.Lanes)
	return stations, kind, err
}

// Start turns a fault on, until fault.For has passed, Stop or Halt is called, or the process dies
// or freezes. It changes nothing if it fails. It fills in an empty ID, and spares SSH and DNS unless
// the fault is aimed at them.
func Start(fault network.Fault, options Options) (*Injection, error) {
	stations, kind, err := prepare(&fault, options)
	if err != nil {
		return nil, errors.Join(err, closeAll(stations))
	}
	fault.ID = cmp.Or(fault.ID, strings.ToLower(rand.Text()[:6]))
	j := &Injection{options: options, stations: stations, stop: make(chan string, 1), done: make(chan struct{})}
	if j.begun = time.Now(); fault.Impairment.Down {
		j.down = &fault
	}
	if err = j.apply(fault, network.FaultBegun, kind); err == nil {
		j.entry, err = rundir.Register(faultspec.FaultEntry, j.status)
	}
	if err != nil {
		return nil, errors.Join(err, closeAll(stations))
	}
	expiry, err := j.renew()
	if err != nil {
		return nil, errors.Join(err, closeAll(stations), j.entry.Close())
	}
	if err := j.begin(expiry); err != nil {
		return nil, errors.Join(err, j.Stop())
	}
	return j, nil
}

// begin keeps the lease while the beginning is recorded, which may be slow, and holds the end back till then.
func (j *Injection) begin(expiry time.Time) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	go j.keep(expiry)
	go j.publish()
	err := j.record(j.status.Since)
	if err != nil {
		j.options.Record = nil
	}
	return err
}

// apply puts a fault's rules and lanes in place of any before them.
func (j *Injection) apply(fault network.Fault, state network.FaultState, kind lane.Kind) (err error) {
	faultspec.SpareBasics(&fault)
	fault.State, fault.Reason = state, ""
	for _, s := range j.stations {
		spare, failure := s.apply(&fault, kind)
		defer func() { err = errors.Join(err, closeLanes(spare)) }()
		if failure != nil {
			return failure
		}
	}
	now := time.Now()
	j.until.Store(new(now.Add(time.Duration(fault.For))))
	j.status = Status{Fault: fault, PID: os.Getpid(), Since: now.UTC(), Until: j.until.Load().UTC()}
	return nil
}

func (j *Injection) record(at time.Time) error {
	if j.options.Record == nil {
		return nil
	}
	if err := j.options.Record(at, j.status.Fault); err != nil {
		return fmt.Errorf("cannot record the fault: %w", err)
	}
	return nil
}

// renew extends the lease, never past the fault's end, and returns when it will expire.
func (j *Injection) renew() (expiry time.Time, err error) {
	now := time.Now()
	lease := min(LeaseTime, j.until.Load().Sub(now))
	return now.Add(lease), j.grant(lease)
}

func (j *Injection) grant(lease time.Duration) (err error) {
	for _, s := range j.stations {
		err = errors.Join(err, s.renew(lease))
	}
	if j.down == nil {
		return err
	}
	if up, _ := j.phase(); up {
		lease = 0
	}
	return j.options.HoldDown(*j.down, max(lease, 0))
}

// phase says whether a link that flaps is up now, and how soon that changes.
func (j *Injection) phase() (up bool, left time.Duration) {
	if j.down == nil || j.down.Impairment.Flap == 0 {
		return false, LeaseTime
	}
	half, since := time.Duration(j.down.Impairment.Flap)/2, time.Since(j.begun)
	return since/half%2 == 1, half - since%half
}

// keep renews the lease until there is a reason to end. A lease that has lapsed is not taken up
// again: whoever froze the process has seen the traffic recover.
func (j *Injection) keep(expiry time.Time) {
	var reason string
	var err error
	for reason == "" && err == nil {
		_, turn := j.phase()
		select {
		case reason = <-j.stop:
		case <-j.entry.Halted():
			reason = ReasonHalted
		case <-time.After(min(renewEvery, turn, time.Until(*j.until.Load()))):
			switch {
			case j.lapsed(expiry):
				reason = ReasonLapsed
			case time.Now().After(*j.until.Load()):
				reason = ReasonTime
			default:
				var next time.Time
				if next, err = j.renew(); j.lapsed(expiry) { // it was frozen while it renewed
					reason = ReasonLapsed
				} else {
					expiry = next
				}
			}
		}
	}
	ended := time.Now()
	if err = errors.Join(err, j.grant(0)); expiry.Before(ended) {
		ended = expiry
	}
	j.finish(ended, cmp.Or(reason, "its lease could not be renewed"), err)
}

// lapsed reports whether a lease has run out before its fault was to end. The kernel's clock is coarse,
// and may have ended it a little early.
func (j *Injection) lapsed(expiry time.Time) bool {
	const tick = 20 * time.Millisecond
	return time.Until(expiry) < tick && expiry.Before(*j.until.Load())
}

func (j *Injection) finish(ended time.Time, reason string, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	err = errors.Join(err, j.read())
	j.status.Fault.State, j.status.Fault.Reason, j.status.Fault.For = network.FaultEnded, reason, 0
	j.status.Until = ended.UTC()
	j.err = errors.Join(err, j.record(ended), closeAll(j.stations), j.entry.Close())
	close(j.done)
}

func (j *Injection) ended() bool { return j.status.Fault.State == network.FaultEnded }

// publish keeps the counters that List shows up to date.
func (j *Injection) publish() {
	for {
		j.mu.Lock()
		if !j.ended() && j.read() == nil {
			_ = j.entry.Update(j.status) // stale counters are no reason to end a fault
		}
		j.mu.Unlock()
		select {
		case <-j.done:
			return
		case <-time.After(publishEvery):
		}
	}
}

// Change gives the fault another share, aim or impairment, with no gap, and counts For and the
// packets anew. Its interfaces and direction must stay. If the kernel refuses, the fault ends.
func (j *Injection) Change(fault network.Fault) error {
	if err := faultspec.Validate(&fault); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	before := j.status.Fault
	if j.ended() {
		return fmt.Errorf("the fault has ended: %s", before.Reason)
	} else if !samePlace(&fault, &before) {
		return errors.New("a fault cannot change its interfaces, its direction, or whether its links are down")
	}
	kind, err := admit(j.stations, fault.Impairment, j.options.Lanes)
	if err != nil {
		return err
	}
	fault.ID = before.ID
	if err = j.apply(fault, network.FaultChanged, kind); err == nil {
		err = errors.Join(j.record(j.status.Since), j.read(), j.entry.Update(j.status))
	}
	if err != nil {
		j.request("a change failed")
	}
	return err
}

// samePlace reports whether one fault can be changed into another.
func samePlace(a, b *network.Fault) bool {
	return slices.Equal(a.Interfaces, b.Interfaces) && a.Direction == b.Direction &&
		a.Impairment.Down == b.Impairment.Down && a.Impairment.Flap == b.Impairment.Flap
}

func (j *Injection) request(reason string) {
	select {
	case j.stop <- reason:
	default:
	}
}

// Stop ends the fault, if it is still on, and returns when all that it built is gone.
func (j *Injection) Stop() error { return j.StopFor("stopped") }

// StopFor is Stop, with the reason to record.
func (j *Injection) StopFor(reason string) error {
	j.request(cmp.Or(reason, "stopped"))
	<-j.done
	return j.err
}

// Done is closed when the fault has ended, for whatever reason.
func (j *Injection) Done() <-chan struct{} { return j.done }

// Status reads the fault's settings and counters back from the kernel. Once the fault has ended, it
// returns the last that were read.
func (j *Injection) Status() (Status, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var err error
	if !j.ended() {
		err = j.read()
	}
	return j.status, err
}
