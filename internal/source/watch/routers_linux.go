package watch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/med/med/internal/source/kernel"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/sample"
)

// kernelSources returns the sources that Routes, Namespaces, Sample and SFlow ask for.
func (r *Recording) kernelSources() ([]live.Source, error) {
	sources, err := r.routers()
	switch {
	case err != nil:
		return nil, err
	case r.Sample < 0 || r.Sample > math.MaxInt32:
		return nil, fmt.Errorf("cannot sample one packet in %d", r.Sample)
	case r.SampleBytes < 0 || r.SampleBytes > math.MaxUint16:
		return nil, fmt.Errorf("a sample keeps up to %d bytes, not %d", math.MaxUint16, r.SampleBytes)
	case r.Sample > 0 && len(sources) == 0 && r.OpenVSwitch == "" && len(r.Proxies) == 0:
		return nil, errors.New("samples come from the interfaces of recorded nodes, so record a switch or a router too")
	}
	if r.Sample > 0 {
		sources = append(sources, &sample.Sampler{Rate: uint32(r.Sample), Bytes: r.SampleBytes})
	}
	if r.SFlow != "" {
		sources = append(sources, &sample.Collector{Address: r.SFlow, Bytes: r.SampleBytes})
	}
	return sources, nil
}

func (r *Recording) routers() (sources []live.Source, err error) {
	machine := MachineName(r)
	if r.Routes {
		sources = append(sources, &kernel.Router{Node: machine, Machine: machine})
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(r.Namespaces))) {
		switch {
		case name == "":
			return nil, errors.New("a namespace needs a name")
		case r.Routes && name == machine:
			return nil, fmt.Errorf("the namespace %s has the name of this machine, which its own routes are recorded under", name)
		}
		sources = append(sources, &kernel.Router{Node: name, Machine: machine, Namespace: name})
	}
	return sources, nil
}

// MachineName returns the name that a recording gives this machine.
func MachineName(r *Recording) string {
	host, _ := os.Hostname() // a machine may go unnamed
	return cmp.Or(r.Machine, host, "localhost")
}
