package capture

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestMirrorsOffloadAndBinaryClocks(t *testing.T) {
	for _, name := range []string{"erspan3.pcap", "vxlan8472.pcap", "tso6.pcap", "pow2_10.pcapng", "pow2_30.pcapng", "pow2_32.pcapng"} {
		r := mustRead(t, filepath.Join("testdata", name))
		if got := r.outline(); len(r.events) != 6 || !strings.HasSuffix(got, ">flow_mod") || strings.Contains(got, "gap") {
			t.Errorf("%s gives %s", name, got)
		} else if at := r.events[5].Time.Format("15:04:05.000000"); strings.HasPrefix(name, "pow2") && at != "22:13:27.500000" {
			t.Errorf("%s has its flow-mod at %s", name, at)
		}
	}
}
