package monitor

import (
	"errors"

	"github.com/med/med/monitor/internal/live"
)

// kernelSources returns the sources that Routes, Namespaces, Sample and SFlow ask for.
func (r *Recording) kernelSources() ([]live.Source, error) {
	if r.Routes || len(r.Namespaces) > 0 || r.Sample > 0 || r.SFlow != "" {
		return nil, errors.New("routers and samples cannot be recorded yet")
	}
	return nil, nil
}
