package dumps

import (
	"fmt"
	"strings"
	"testing"

	"github.com/med/med/internal/testkit/testenv"
)

func TestCorpus(t *testing.T) {
	for path, want := range map[string]string{
		"sosreport":                      "4 switches, 159 flows, 4 routers, 12 links",
		"cumulus":                        "0 switches, 0 flows, 8 routers, 14 links",
		"stanford/snapshot":              "16 switches, 3840 flows, 0 routers, 37 links",
		"stanford/empty":                 "16 switches, 0 flows, 0 routers, 37 links",
		"ovn/snapshot":                   "1 switches, 667 flows, 0 routers, 0 links",
		"antrea":                         "1 switches, 167 flows, 0 routers, 0 links",
		"faucet/switching.flows":         "1 switches, 26 flows, 0 routers, 0 links",
		"openshift-sdn":                  "1 switches, 54 flows, 0 routers, 0 links",
		"incidents/outage/flows/healthy": "20 switches, 30000 flows, 0 routers, 0 links",
	} {
		r := read(t, testenv.Corpus(t, path))
		flows := 0
		for _, s := range r.switches {
			flows += len(s.Flows)
		}
		expect(t, path, fmt.Sprintf("%d switches, %d flows, %d routers, %d links", len(r.switches), flows, len(r.routers), len(r.wiring.Links)), want)
		expect(t, path+" warnings", r.warnings, "")
	}
}

func TestNeutron(t *testing.T) {
	r := read(t, testenv.Corpus(t, "sosreport"))
	short := strings.NewReplacer("-984c22fd-64b3-4fa1-8ddd-87090f401ce5", "", "-32981f34-497a-4fae-914a-8576055c8d0d", "")
	expect(t, "links", short.Replace(r.links()), "br-data:2=br-int:1 br-data:LOCAL=host:br-data br-ex:LOCAL=host:br-ex "+
		"br-int:2=br-tun:1 br-int:3=snat:ha-550dc175-c0 br-int:4=fip:fg-c8dcce74-c4 br-int:5=snat:qg-14f81a43-69 "+
		"br-int:6=qrouter:qr-3a70b31c-3f br-int:7=snat:sg-189f4c40-9d br-int:LOCAL=host:br-int br-tun:LOCAL=host:br-tun "+
		"fip:fpr-984c22fd-6=qrouter:rfp-984c22fd-6")
	expect(t, "addresses", r.switches["br-tun"].Addresses, "[10.0.0.128 10.50.99.1]")
	expect(t, "datapath id", r.switches["br-int"].DatapathID, "00002e1335c82646")
	expect(t, "a port that is up in its namespace works", r.described("br-int", "qr-3a70b31c-3f").Works, "true")
	expect(t, "a port that is down there does not", r.described("br-int", "qg-14f81a43-69").Works, "false")
	expect(t, "routes that two files list count once", len(r.routers["host"].Routes), "43")
	expectWithin(t, r.switches["br-int"].Flows, "goto_table")
}

func TestVRFKnownOnlyByName(t *testing.T) {
	leaf := read(t, testenv.Corpus(t, "cumulus")).routers["leaf01"]
	expect(t, "eth0's VRF", leaf.Link("eth0").Master, "mgmt")
	expect(t, "its table", leaf.Link("mgmt").Table, fmt.Sprint(leaf.Routes[0].Table))
}

func BenchmarkReadStanford(b *testing.B) {
	benchmarkRead(b, testenv.Corpus(b, "stanford", "snapshot"), 3840)
}
