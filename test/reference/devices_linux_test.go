package reference

import (
	"testing"

	"github.com/med/med/internal/testkit/guest"
)

// Many kernels lack these devices, so they are compared in a guest.
func TestDevicesAgreeWithTheKernel(t *testing.T) {
	if !guest.Inside() {
		t.Parallel()
		guest.Run(t, t.Name(), "-test.run "+t.Name())
		return
	}
	const perSeed = 100
	devices, seeds := []string{"vlan", "vrf", "bond", "ipvlan", "bridge with VLANs"}, 0
	overSeeds(t, len(devices)*perSeed, perSeed, []string{"delivered", "the host"}, func(t *testing.T, d dice, counts tally) {
		seeds++
		newHost(t, d, devices[seeds%len(devices)]).compare(perSeed, counts)
	})
}
