package alert

import (
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/med/med/internal/verdict"
)

// Metrics is a [prometheus.Collector] of a watch. Any goroutine may use it.
type Metrics struct {
	mu       sync.Mutex
	state    State
	caughtUp bool
	opened   map[verdict.Kind]int
}

// NewMetrics returns the metrics of a watch that begins now. Until Set is called they hold only the lag.
func NewMetrics() *Metrics {
	return &Metrics{state: State{Checked: time.Now()}, opened: map[verdict.Kind]int{}}
}

// Set takes the latest state.
func (m *Metrics) Set(state State) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state, m.caughtUp = state, true
}

// Count takes a finding that is told of. Those of the history before the first Set are no news.
func (m *Metrics) Count(f verdict.Finding) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f.Until == nil && m.caughtUp {
		m.opened[f.Kind]++
	}
}

// Describe sends nothing, since the sources are not known beforehand.
func (m *Metrics) Describe(chan<- *prometheus.Desc) {}

// Collect sends the metrics.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	send := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
	}
	const gauge = prometheus.GaugeValue
	send(gauge, "med_check_lag_seconds", "How far the check is behind the network.", time.Since(m.state.Checked).Seconds(), nil)
	if !m.caughtUp {
		return
	}
	open, hurt := map[verdict.Kind]int{}, map[string]bool{}
	for _, f := range m.state.Open {
		open[f.Kind]++
		for _, impact := range f.Impact {
			for _, hosts := range [][]string{impact.From, impact.To} {
				for _, host := range hosts {
					hurt[host] = true
				}
			}
		}
	}
	delete(hurt, "outside")
	for _, kind := range verdict.Kinds {
		labels := prometheus.Labels{"kind": string(kind)}
		send(gauge, "med_open_findings", "Findings that are not over.", float64(open[kind]), labels)
		send(prometheus.CounterValue, "med_findings_total", "Findings that have opened while the check kept up.", float64(m.opened[kind]), labels)
	}
	send(gauge, "med_hosts_hurt", "Hosts at either end of the connections that open findings hurt.", float64(len(hurt)), nil)
	value := map[bool]float64{true: 1}
	send(gauge, "med_recorder_up", "Whether a recorder or collector is writing the trace.", value[m.state.Recording], nil)
	down := map[string]bool{}
	for _, s := range m.state.Sources {
		name := strings.ToValidUTF8(s.Name, "?")
		down[name] = down[name] || s.Down != ""
	}
	for name := range down {
		send(gauge, "med_source_up", "Whether a source, or a machine of a fleet, is being recorded.", value[!down[name]], prometheus.Labels{"source": name})
	}
}
