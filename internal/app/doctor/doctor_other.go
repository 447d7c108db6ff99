//go:build !linux

package doctor

import (
	"context"
	"errors"
	"runtime"
)

// Examine says what is Linux-only.
func Examine(context.Context) Report {
	linux := outcome("Linux", errors.New("this is "+runtime.GOOS), "", "record and emulate on Linux; its traces can be read here")
	report := Report{Checks: []Check{linux}, Commands: []Check{reading}}
	for _, name := range []string{useProxy, useOVS, useSamples, useLab, useFaults, useController, useFRR, useOVN} {
		report.Commands = append(report.Commands, use(name, linux))
	}
	return report
}
