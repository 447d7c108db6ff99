// Package foreign knows the tables that other tools print. It puts some into the words of ip or
// ovs-ofctl, and of the rest it can say what they are and what to run instead.
package foreign

import (
	"regexp"
	"strings"

	"github.com/med/med/internal/codec/textfile"
)

// A Table is one node's routes or flows, as ip or ovs-ofctl would print them. Its lines have the
// numbers of those that they came from.
type Table struct {
	// Switch is the datapath id of the switch whose flows these are. It is empty for routes.
	Switch string
	Text   textfile.File
}

// A Format is what one tool prints.
type Format struct {
	Name string
	// Caveat says what the tool does not show, if it is read.
	Caveat string

	sign    *regexp.Regexp // matches one of the first lines
	instead string
	read    func(textfile.File) ([]Table, error) // nil if it is only named
}

const (
	dumpFlows  = `run "ovs-ofctl dump-flows BRIDGE" instead`
	dumpRoutes = `run "ip route show table all" instead`
	noTable    = `it reads the dumps of Open vSwitch and Linux, such as "ovs-ofctl dump-flows" and "ip route show table all"`
)

var formats = []Format{
	{
		Name: "the output of route -n or netstat -rn", instead: dumpRoutes, read: readNetTools,
		Caveat: `route -n and netstat -rn show no other table than main, and one next hop of each route; "ip route show table all" shows all`,
		sign:   regexp.MustCompile(`(?i)^Kernel IP(v6)? routing table|^Destination\s+(Gateway\s+Genmask|Next Hop\s+Flag)`),
	},
	{
		Name: "FRR's show ip route", instead: dumpRoutes, read: readFRR,
		Caveat: `FRR's show ip route says what FRR takes the kernel to hold; "ip route show table all" shows what it does hold`,
		sign:   regexp.MustCompile(`^Codes: K - kernel|^[KCLSROIBENTvVADFft] ?[>*=][>*= qrbto]*\S+/\d+ (\[\d+/\d+\]|is directly connected)`),
	},
	{Name: "the flows of ONOS", instead: dumpFlows, read: readONOS, sign: regexp.MustCompile(`^deviceId=\S+, flowRuleCount=`)},
	{Name: "the flows of ONOS's REST API", instead: dumpFlows, read: readONOSJSON, sign: regexp.MustCompile(`^\{\s*"flows"\s*:|^"flows"\s*:|"deviceId"\s*:\s*"of:`)},
	{Name: "Ryu's REST output", instead: dumpFlows, read: readRyu, sign: regexp.MustCompile(`^(\{\s*)?"\d+"\s*:\s*\[`)},
	{Name: "the cache of datapath flows (dpctl/dump-flows)", instead: dumpFlows, sign: regexp.MustCompile(`^flow-dump from |\bin_port\(\w[^)]*\),.*\bactions:`)},
	{Name: "the output of ovs-appctl ofproto/trace", instead: dumpFlows, sign: regexp.MustCompile(`^Flow: \S*in_port=|^bridge\("[^"]*"\)$`)},
	{Name: "OVN's logical flows (lflow-list)", instead: `give the files of OVN's databases, and "ovs-ofctl dump-flows br-int"`, sign: regexp.MustCompile(`^Datapath: .*Pipeline: |^table=\s*\d+\s*\(l[sr]_\w+\s*\), priority=`)},
	{Name: "the output of ovn-nbctl or ovn-sbctl show", instead: "give the files of OVN's databases instead", sign: regexp.MustCompile(`^(switch|router) [0-9a-f-]{36} \(|^Chassis "?[\w.-]+"?$`)},
	{Name: "OpenDaylight's REST output", instead: dumpFlows, sign: regexp.MustCompile(`flow-node-inventory:|urn:opendaylight:`)},
	{Name: "a Junos forwarding table", instead: noTable, sign: regexp.MustCompile(`^Routing table: \S+\.inet|^\S*inet6?\.0: \d+ destinations`)},
	{Name: "the routes of Cisco IOS, NX-OS or Arista EOS", instead: noTable, sign: regexp.MustCompile(`^Codes: [LC] - |^IP Route Table for VRF|^Gateway of last resort`)},
	{Name: "FRR's show ip bgp", instead: dumpRoutes, sign: regexp.MustCompile(`^BGP table version is `)},
	{Name: "BIRD's show route", instead: dumpRoutes, sign: regexp.MustCompile(`^BIRD \S+ ready\.|^Table master[46]?:$`)},
	{Name: "the routes of BSD or macOS", instead: noTable, sign: regexp.MustCompile(`^Destination\s+Gateway\s+Flags\s`)},
	{Name: "the routes of Windows", instead: noTable, sign: regexp.MustCompile(`^IPv[46] Route Table$|^Network Destination\s+Netmask`)},
	{Name: "the output of ifconfig", instead: `run "ip address" instead`, sign: regexp.MustCompile(`^\S+: flags=\d+<|^\S+\s+Link encap:`)},
	{Name: "the output of arp", instead: `run "ip neigh" instead`, sign: regexp.MustCompile(`^Address\s+HWtype\s+HWaddress`)},
	{Name: "the output of brctl show", instead: `run "ip -d link" instead`, sign: regexp.MustCompile(`^bridge name\s+bridge id`)},
}

// Recognize returns the format that the start of some unpasted lines shows, or nil.
func Recognize(lines []textfile.Line) *Format {
	const enough, longest = 12, 4096
	for _, line := range lines[:min(len(lines), enough)] {
		text := strings.TrimSpace(line.Text[:min(len(line.Text), longest)])
		if strings.Contains(text, "ST_FLOW") || strings.Contains(text, "actions=") || strings.Contains(text, " dev ") {
			break // it is one of MED's own formats
		}
		for i := range formats {
			if formats[i].sign.MatchString(text) {
				return &formats[i]
			}
		}
	}
	return nil
}

// Translated reports whether MED reads the format.
func (f *Format) Translated() bool { return f.read != nil }

// Read translates a file of this format. An error names the format, and what to run instead.
func (f *Format) Read(file textfile.File) ([]Table, error) {
	if f.read == nil {
		return nil, file.Errorf(0, "this is %s, which MED does not read; %s", f.Name, f.instead)
	}
	tables, err := f.read(file.Unpaste())
	if e, ok := err.(*textfile.Error); ok { //nolint:errorlint // the readers wrap nothing round it
		return nil, file.Errorf(e.Line, "in %s: %w; %s", f.Name, e.Err, f.instead)
	}
	return tables, err
}

func (t *Table) add(number int, words ...string) {
	t.Text.Lines = append(t.Text.Lines, textfile.Line{Number: number, Text: strings.Join(words, " ")})
}
