package experiment

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/network"
)

// Impact is what a fault is expected to do to the traffic that it is aimed at. All are shares, from 0 to 1.
type Impact struct {
	// Flows are hit in one direction, and Connections in either.
	Flows       float64 `json:"flows"`
	Connections float64 `json:"connections"`
	// Loss is of the packets of the flows that are hit.
	Loss float64 `json:"loss"`
}

func expect(f *network.Fault) Impact {
	impact := Impact{Flows: f.Share, Connections: f.Share, Loss: f.Impairment.Loss}
	oneWayAim := f.Impairment.Down || len(f.Aim.From)+len(f.Aim.To) > 0 || !f.Impairment.DNS.IsZero() || !f.Impairment.AffectsEveryPacket()
	if faultspec.MeetsReplies(f) && !f.Symmetric && !oneWayAim {
		impact.Connections = 1 - (1-f.Share)*(1-f.Share)
	}
	return impact
}

// Measured sums a fault's counters.
type Measured struct {
	Aimed   uint64 `json:"aimed"`
	Chosen  uint64 `json:"chosen"`
	Dropped uint64 `json:"dropped"`
	// Loss is the share that was dropped, of the packets that the fault dropped or passed on.
	Loss float64 `json:"loss"`

	overrun, answered uint64
}

func measure(readings []inject.Reading) (m Measured) {
	var handled uint64
	for _, r := range readings {
		m.Aimed, m.Chosen, m.Dropped, m.overrun = m.Aimed+r.Aimed, m.Chosen+r.Chosen, m.Dropped+r.Dropped, m.overrun+r.Overrun
		m.answered += r.Answered
		handled += max(r.Chosen, r.Passed+r.Dropped) // a lane counts each segment of what a rule counts once
	}
	m.Loss = float64(m.Dropped) / float64(max(1, handled))
	return m
}

// A ProbeResult is what a probe measured in one phase. Times are of the attempts that succeeded.
type ProbeResult struct {
	Probe    string           `json:"probe"`
	Attempts int              `json:"attempts"`
	Failed   int              `json:"failed"`
	Median   network.Duration `json:"median"`
	Mean     network.Duration `json:"mean"`
	P99      network.Duration `json:"p99"`
	Answers  []string         `json:"answers,omitempty"`
	// Expected is nil unless there is just one fault, and where the probe's path is not known.
	Expected *Forecast `json:"expected,omitempty"`
}

// A Forecast is worked out from the lanes of the very flows that a probe used.
type Forecast struct {
	Failed float64 `json:"failed"`
	// Added is to the mean time.
	Added network.Duration `json:"added"`
}

// locate asks the faulty node's routes which of its interfaces the probe's packets cross.
func (p *probe) locate(node *netns.Namespace) {
	p.routed = node.Do(func() (err error) {
		if p.toSource, err = interfaceTo(p.source); err == nil {
			p.toTarget, err = interfaceTo(p.target.Addr())
		}
		return err
	}) == nil
}

func interfaceTo(address netip.Addr) (string, error) {
	routes, err := netlink.RouteGet(address.AsSlice())
	if err != nil || routes[0].Type == unix.RTN_LOCAL {
		return "", err
	}
	link, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return "", err
	}
	return link.Attrs().Name, nil
}

// timeout ends an attempt before TCP sends its SYN again, so that a loss shows as a failure.
func timeout(faults []network.Fault) time.Duration {
	wait := 800 * time.Millisecond
	for _, fault := range faults {
		i := fault.Impairment
		wait += time.Duration(2*(i.Delay+4*i.Jitter) + i.DNS.Delay)
	}
	return wait
}

func (p *probe) summarise(attempts []*attempt, faults []network.Fault) ProbeResult {
	result := ProbeResult{Probe: p.url, Attempts: len(attempts)}
	var times []time.Duration
	var total time.Duration
	for _, a := range attempts {
		if a.failed {
			result.Failed++
			continue
		}
		times, total = append(times, a.took), total+a.took
		result.Answers = append(result.Answers, a.answers...)
	}
	slices.Sort(result.Answers)
	result.Answers = slices.Compact(result.Answers)
	if slices.Sort(times); len(times) > 0 {
		result.Median, result.Mean, result.P99 = rounded(times[len(times)/2]), rounded(total/time.Duration(len(times))), rounded(times[len(times)*99/100])
	}
	if len(faults) == 1 && faults[0].Node == p.node && p.routed && !faults[0].Impairment.Down { // routes may go round a link that is down
		result.Expected = p.forecast(attempts, &faults[0])
	}
	return result
}

func rounded(d time.Duration) network.Duration {
	return network.Duration(d.Round(10 * time.Microsecond))
}

func (p *probe) forecast(attempts []*attempt, fault *network.Fault) *Forecast {
	var successes, added float64
	for _, a := range attempts {
		success, delay := p.fate(a.flow, fault)
		successes, added = successes+success, added+success*delay
	}
	forecast := &Forecast{Failed: math.Round((float64(len(attempts))-successes)*10) / 10}
	if successes > 0 {
		forecast.Added = rounded(time.Duration(added / successes))
	}
	return forecast
}

// fate returns the chance that a request on the flow is answered, and the nanoseconds that the fault adds.
func (p *probe) fate(flow network.Flow, fault *network.Fault) (success, delay float64) {
	crossings := func(in, out string, flow network.Flow) (count float64) {
		for way, iface := range map[network.Direction]string{network.In: in, network.Out: out} {
			if fault.Hits(iface, way, flow) {
				count++
			}
		}
		return count
	}
	there, back := crossings(p.toSource, p.toTarget, flow), crossings(p.toTarget, p.toSource, flow.Reverse())
	i := fault.Impairment
	queried := p.question != "" && i.DNS.Covers(p.question)
	if there > 0 && (i.RefuseNew && flow.Protocol == network.TCP || queried && i.DNS.Block) {
		return 0, 0
	} else if queried {
		delay = there * float64(i.DNS.Delay)
	}
	return math.Pow((1-i.Loss)*(1-i.Corrupt), there+back), delay + (there+back)*float64(i.Delay)*(1-i.Reorder)
}
