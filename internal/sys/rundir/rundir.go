// Package rundir is the folder where running labs, faults and recordings register, so that other
// processes can find them, end them, and clear up after their crash.
package rundir

import (
	"os"
	"path/filepath"
	"strconv"
)

// Variable names the environment variable that chooses the folder.
const Variable = "MED_RUNDIR"

// Path returns the folder: MED_RUNDIR, else one for the machine, or without root one for the user.
// It may not exist yet.
func Path() string {
	if path := os.Getenv(Variable); path != "" {
		if absolute, err := filepath.Abs(path); err == nil {
			return absolute
		}
		return path
	}
	if os.Geteuid() == 0 {
		return "/run/med"
	}
	// Not XDG_RUNTIME_DIR: a login shell and a cron job must find the same labs.
	return "/tmp/med-" + strconv.Itoa(os.Geteuid())
}
