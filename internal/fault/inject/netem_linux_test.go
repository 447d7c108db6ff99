package inject_test

import (
	"testing"

	"github.com/med/med/internal/testkit/guest"
)

// Many kernels have no netem, so the tests of lanes run again in a guest whose kernel does. Its clock
// counts its instructions, so that a busy host does not show in its delays.
func TestNetemUnderQEMU(t *testing.T) {
	t.Parallel()
	guest.Run(t, "TestLaneDelay", "-test.run '^TestLane' -test.parallel 2 -lanes netem", "-icount", "shift=0,sleep=off")
}
