package topofile

import (
	"io"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/network"
)

const sample = `links:
  - ["s1:2", "s2:1"]
  - ["hv1/br-int:LOCAL", "r2:eth1"]
hosts:
  h1: {at: "s1:1", ip: 192.0.2.1/24, mac: "02:00:00:00:00:0a"}
  "no": {at: "s2:3", ip: [192.0.2.2/32, "2001:db8::2/64"]}
`

func parse(text string) (network.Topology, error) { return Parse(textfile.FromString("t.yaml", text)) }

func end(node, port string) network.Endpoint { return network.Endpoint{Node: node, Port: port} }

func TestSpellings(t *testing.T) {
	want := network.Topology{
		Links: []network.Link{{end("s1", "2"), end("s2", "1")}, {end("hv1/br-int", "LOCAL"), end("r2", "eth1")}},
		Hosts: []network.Host{
			{Name: "h1", At: end("s1", "1"), IP: netip.MustParsePrefix("192.0.2.1/24"), MAC: "02:00:00:00:00:0a"},
			{Name: "no", At: end("s2", "3"), IP: netip.MustParsePrefix("192.0.2.2/32")},
			{Name: "no", At: end("s2", "3"), IP: netip.MustParsePrefix("2001:db8::2/64")},
		},
	}
	written := func(write func(io.Writer, network.Topology) error) string {
		var out strings.Builder
		if err := write(&out, want); err != nil {
			t.Fatal(err)
		}
		return out.String()
	}
	if got := written(Write); got != sample {
		t.Errorf("Write gives\n%s", got)
	}
	typed := "Links:\r\n- [s1:2, s2:1]\r\n- [s2:1, s1:2]\r\n- - hv1/br-int:LOCAL\r\n  - r2:eth1\r\nHOSTS:\r\n" +
		"  h1:\r\n    At: s1:1\r\n    IP: 192.0.2.1/24\r\n    MAC: 02-00-00-00-00-0A\r\n  no: {at: s2:3, ip: [192.0.2.2, 2001:db8::2/64]}\r\n"
	json := written(WriteJSON)
	for _, text := range []string{sample, json, strings.ReplaceAll(json, "  ", "\t"), typed, "```yaml\n" + sample + "```"} {
		if got, err := parse(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, %v from\n%s", got, err, text)
		}
	}
}

func TestErrorsGiveTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"links:\n- [s1:1, s2:1]\n- [s1:2]":         "t.yaml:3: a link has two ends",
		"links:\n- [s1:1, s2]":                     `t.yaml:2: "s2" is not NODE:PORT`,
		"links:\n- [s1:1, s1:1]":                   "t.yaml:2: the link joins s1:1 to itself",
		"links:\n- s1:1":                           "t.yaml:2: expected a list",
		"\nlink: []":                               `t.yaml:2: unknown key "link"`,
		"hosts:\n h1: {ip: 192.0.2.1}":             `t.yaml:2: host "h1": it needs "at"`,
		"hosts:\n h1:\n  at: s1:1\n  ip: 192.0.2":  `t.yaml:4: host "h1": "192.0.2" is not an IP`,
		"hosts:\n h1:\n  at: s1:1\n  mac: 2:0":     `t.yaml:4: host "h1": "2:0" is not a MAC`,
		"hosts:\n h1: {at: s1:1}\n h1: {at: s1:2}": "t.yaml:3:",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		topology, err := parse(text)
		var out strings.Builder
		if err != nil || Write(&out, topology) != nil {
			return
		}
		if again, err := parse(out.String()); err != nil || !reflect.DeepEqual(again, topology) {
			t.Fatalf("%v is written as\n%s\nand read as %v, %v", topology, &out, again, err)
		}
	})
}
