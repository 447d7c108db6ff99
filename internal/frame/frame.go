// Package frame converts between Ethernet frames and the headers that rules match, and reads and
// writes the LLDP frames by which controllers find links.
package frame

import (
	"errors"

	"github.com/med/med/internal/flow"
)

// Parse extracts a frame's fields as Open vSwitch does. The frame may be cut short, as in a
// packet-in or a sample: the headers that are whole count. It fails only if there is no whole
// Ethernet header.
func Parse(frame []byte) (flow.Header, error) { return flow.Header{}, errors.ErrUnsupported }

// Build returns a frame with valid lengths and checksums that has h's fields, and payload after its
// last header. Fields that are not part of a frame, such as registers, are ignored.
func Build(h *flow.Header, payload []byte) ([]byte, error) { return nil, errors.ErrUnsupported }

// An Origin is the switch port that a discovery frame was sent from.
type Origin struct {
	DatapathID uint64
	Port       uint32
}

// ParseLLDP returns the origin that a controller wrote into a discovery frame. It knows the
// spellings of Ryu, os-ken, ONOS, OpenDaylight, Floodlight, POX and Faucet, and is quick to refuse
// other frames.
func ParseLLDP(frame []byte) (Origin, bool) { return Origin{}, false }

// BuildLLDP returns a discovery frame that ParseLLDP reads.
func BuildLLDP(from Origin, source [6]byte) []byte { return nil }
