package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/doctor"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this machine can do, and how to get the rest",
		Long: `Doctor says which of MED's commands will work here for this user, and how to get what is
missing. It tries the kernel's features in a namespace of its own, and changes nothing.
It exits with 0 whatever is missing.`,
		Example: `  med doctor
  med doctor --json | jq '.checks[] | select(.ok | not)'`,
		Args: wantArgs(0, 0),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// A user without root is examined where a lab would run: in a user namespace.
		refusal := gainLabPrivileges(cmd)
		if _, ranThere := errors.AsType[exitStatus](refusal); ranThere {
			return refusal
		}
		report := doctor.Examine(cmd.Context())
		if *asJSON {
			return printJSON(cmd, report)
		}
		p := newPrinter(cmd)
		p.checks("This machine", report.Checks)
		p.blank()
		p.checks("What works", report.Commands)
		return p.Flush()
	}
	return cmd
}

func (p *printer) checks(title string, checks []doctor.Check) {
	width := 0
	for _, check := range checks {
		width = max(width, len(check.Name))
	}
	p.line(0, bold, "%s", title)
	for _, check := range checks {
		if check.OK {
			p.line(1, unpainted, "yes  %-*s  %s", width, check.Name, check.Detail)
		} else {
			p.line(1, yellow, "no   %-*s  %s", width, check.Name, check.Detail)
		}
		if check.Fix != "" {
			p.line(1, unpainted, "     %*s  fix: %s", width, "", check.Fix)
		}
	}
}
