package frame

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/med/med/internal/packet/flow"
)

// Ethertypes of discovery. Controllers send the others to find links across ordinary switches.
const (
	ethLLDP    = 0x88cc
	ethBDDP    = 0x8942
	ethOldBDDP = 0x8999 // early Floodlight
)

// Types of TLV.
const (
	tlvEnd = iota
	tlvChassis
	tlvPort
	tlvTTL
	tlvPortDescription
	tlvSystemName
	tlvSystemDescription
	tlvOrganization = 127
)

// Subtypes of chassis and port ids.
const (
	subtypeComponent = 2
	subtypeMAC       = 4
	subtypeLocal     = 7
)

// What organizations' TLVs start with.
const (
	openFlowTLV   = "\x00\x26\xe1\x00"
	onosDeviceTLV = "\xa4\x23\x05\x02"
	faucetSubtype = "\x01"
)

// An Origin is the switch port that a discovery frame was sent from.
type Origin struct {
	DatapathID uint64
	Port       uint32
}

// ParseLLDP returns the origin that a controller wrote into a discovery frame. It knows the
// spellings of Ryu, os-ken, ONOS, OpenDaylight, Floodlight, POX and Faucet, and is quick to refuse
// other frames.
func ParseLLDP(frame []byte) (Origin, bool) {
	if len(frame) < ethernetBytes {
		return Origin{}, false
	}
	_, ethType, rest := link(frame)
	if ethType != ethLLDP && ethType != ethBDDP && ethType != ethOldBDDP {
		return Origin{}, false
	}
	return readTLVs(string(rest)).origin()
}

// A discovery holds the values of a frame's TLVs.
type discovery struct {
	basic         [tlvSystemDescription + 1]string
	organizations []string
}

func readTLVs(b string) *discovery {
	var d discovery
	for len(b) >= 2 {
		kind, end := int(b[0]>>1), 2+(int(b[0]&1)<<8|int(b[1]))
		if kind == tlvEnd || end > len(b) {
			break
		}
		if kind < len(d.basic) {
			d.basic[kind] = b[2:end]
		} else if kind == tlvOrganization {
			d.organizations = append(d.organizations, b[2:end])
		}
		b = b[end:]
	}
	return &d
}

func (d *discovery) origin() (Origin, bool) {
	chassis, port := d.basic[tlvChassis], d.basic[tlvPort]
	if len(chassis) < 2 || len(port) < 2 {
		return Origin{}, false
	}
	for _, value := range d.organizations {
		if origin, ok := organizationOrigin(value, chassis, port); ok {
			return origin, true
		}
	}
	if id, ok := strings.CutPrefix(d.basic[tlvSystemName], "openflow:"); ok { // OpenDaylight
		return originOf(id, 10, port[1:], 16)
	}
	for _, name := range []string{chassis[1:], d.basic[tlvSystemDescription]} {
		if id, ok := strings.CutPrefix(name, "dpid:"); ok { // Ryu, os-ken and POX
			return originOf(id, 16, portNumber(port), 10)
		}
	}
	return Origin{}, false
}

func organizationOrigin(value, chassis, port string) (Origin, bool) {
	if id, ok := strings.CutPrefix(value, onosDeviceTLV+"of:"); ok {
		return originOf(id, 16, portNumber(port), 10)
	}
	if name, ok := strings.CutPrefix(value, openFlowTLV+"openflow:"); ok { // OpenDaylight
		id, number, _ := strings.Cut(name, ":")
		return originOf(id, 10, number, 10)
	}
	if id, ok := strings.CutPrefix(value, openFlowTLV); ok && len(id) == 8 && len(port) == 3 { // Floodlight
		return Origin{be.Uint64([]byte(id)), flow.WidenPort(be.Uint16([]byte(port[1:])))}, true
	}
	// Faucet takes its organization from the first half of the address that it gives as the chassis.
	if len(chassis) == 7 && chassis[0] == subtypeMAC {
		if id, ok := strings.CutPrefix(value, chassis[1:4]+faucetSubtype); ok {
			return originOf(id, 10, port[1:], 10)
		}
	}
	return Origin{}, false
}

// portNumber returns a port id in decimal. Under one subtype, some controllers write digits and others
// a binary number.
func portNumber(port string) string {
	value := port[1:]
	switch {
	case port[0] != subtypeComponent || strings.Trim(value, "0123456789") == "":
	case len(value) == 2:
		return fmt.Sprint(flow.WidenPort(be.Uint16([]byte(value))))
	case len(value) == 4:
		return fmt.Sprint(be.Uint32([]byte(value)))
	}
	return value
}

func originOf(id string, idBase int, port string, portBase int) (Origin, bool) {
	datapath, idErr := strconv.ParseUint(id, idBase, 64)
	number, portErr := strconv.ParseUint(port, portBase, 32)
	if idErr != nil || portErr != nil {
		return Origin{}, false
	}
	return Origin{datapath, uint32(number)}, true
}

// BuildLLDP returns a discovery frame that ParseLLDP reads. It has Ryu's spelling.
func BuildLLDP(from Origin, source [6]byte) []byte {
	const nearestBridge, minimumBytes = "\x01\x80\xc2\x00\x00\x0e", 60
	frame := be.AppendUint16(append([]byte(nearestBridge), source[:]...), ethLLDP)
	add := func(kind uint16, value string) {
		frame = append(be.AppendUint16(frame, kind<<9|uint16(len(value))), value...)
	}
	add(tlvChassis, fmt.Sprintf("%cdpid:%016x", subtypeLocal, from.DatapathID))
	add(tlvPort, string(be.AppendUint32([]byte{subtypeComponent}, from.Port)))
	add(tlvTTL, "\x00\x78")
	add(tlvEnd, "")
	return append(frame, make([]byte, max(0, minimumBytes-len(frame)))...)
}
