package ofctl

import (
	"encoding/hex"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
)

var hexLine = regexp.MustCompile(`(?m)^[0-9a-f]{8}  ([-0-9a-f ]+)\|`)

// wireRule decodes the hex dump that ovs-ofctl prints beneath a flow-mod.
func wireRule(t *testing.T, printed string) flow.Rule {
	t.Helper()
	var digits string
	for _, found := range hexLine.FindAllStringSubmatch(printed, -1) {
		digits += strings.NewReplacer(" ", "", "-", "").Replace(found[1])
	}
	raw, err := hex.DecodeString(digits)
	if err != nil {
		t.Fatal(err)
	}
	message, err := openflow.Decode(raw)
	mod, ok := message.Body.(*flow.FlowMod)
	if !ok {
		t.Fatalf("%s\ndecodes as %T, %v", printed, message.Body, err)
	}
	return mod.Rule
}

func hasOpaque(r *flow.Rule) bool {
	found := len(r.Match.Opaque) > 0
	flow.Walk(r.Actions, func(a flow.Action) {
		_, opaque := a.(flow.Opaque)
		found = found || opaque
	})
	return found
}

// A rule from the wire must be the one that a dump in the same version gives.
func TestWireAndTextGiveTheSameRule(t *testing.T) {
	written, _ := reprint(t, "testdata/spellings.flows")
	laterOnly := regexp.MustCompile(`push_vlan|meter:|packet_type|nsh|table=3, |importance`)
	for _, version := range []string{"OpenFlow10", "OpenFlow13", "OpenFlow15"} {
		var usable []string
		for _, line := range written {
			if version != "OpenFlow10" || !laterOnly.MatchString(line) {
				usable = append(usable, line)
			}
		}
		var dumped, printed []string
		out := ovsOfctl(t, "-mmmmm", "-O", version, "parse-flows", writeLines(t, usable))
		for i, reading := range ovsReading(t, version, usable) {
			fromWire := wireRule(t, strings.Split(out, "_FLOW_MOD ")[i+1])
			requireRoundTrip(t, fromWire)
			if strings.Contains(reading, "cookie:") || hasOpaque(&fromWire) {
				continue
			}
			fromText := mustRule(t, reading)
			if !fromWire.Match.Equal(fromText.Match) || !reflect.DeepEqual(fromWire.Actions, fromText.Actions) {
				t.Errorf("%s: %s\nfrom the wire: %s\nfrom text:     %s", version, reading, FormatRule(&fromWire), FormatRule(&fromText))
			}
			dumped, printed = append(dumped, reading), append(printed, FormatRule(&fromWire))
		}
		ovsOfctl(t, "diff-flows", writeLines(t, dumped), writeLines(t, printed))
	}
}
