package dumptest

import (
	"github.com/med/med/internal/source/vswitch"
	"github.com/med/med/internal/testkit/ovstest"
)

// OfSwitch returns the dumps of a machine's bridges. Protocol is the flag of ovs-ofctl for the flows.
func OfSwitch(s *ovstest.Switch, protocol string, bridges ...string) map[string]string {
	files := map[string]string{
		"hv.vsctl": s.Vsctl("show"),
		"hv.ovsdb": s.Vsctl(vswitch.ListArguments()...),
	}
	for _, bridge := range bridges {
		files[bridge+".flows"] = s.Ofctl(protocol, "dump-flows", bridge)
		files[bridge+".groups"] = s.Ofctl("-OOpenFlow15", "dump-groups", bridge)
		files[bridge+".ports"] = s.Ofctl("show", bridge) // only OpenFlow 1.0 tells of no-flood
		files[bridge+".tlvs"] = s.Ofctl("dump-tlv-map", bridge)
	}
	return files
}
