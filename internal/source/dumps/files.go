package dumps

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/codec/transcript"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/source/vswitch"
)

// A kind is what a file lists.
type kind uint8

const (
	unknown kind = iota
	flows
	groups
	meters
	ports
	tlvs
	tables   // ovs-ofctl dump-tables
	hidden   // ovs-appctl bridge/dump-flows
	bridges  // ovs-vsctl show
	records  // ovs-vsctl list
	ipOutput // of a router; the file's object or tool says which
)

// A dumpFile is one command's output: a file, or a part of a paste.
type dumpFile struct {
	path string
	// node is the switch, router or machine that the file is about. It is empty for the machine
	// of a sosreport.
	node   string
	kind   kind
	object iproute.Kind
	family iproute.Family
	// tool is set for a firewall's dump. table is that of a firewall or of routes, if the file's name
	// or its command gives one.
	tool  firewall.Tool
	table string

	text     *textfile.File
	modified time.Time // of its file
	// command is zero unless a paste shows it. selector is the filter that it was given.
	command  transcript.Command
	selector string
	// finished says that a prompt follows the output, and tailed that sos kept only its end.
	finished, tailed bool
	openFlow10       bool
	datapathID       string
}

// ofMachine reports whether the dump is of Open vSwitch's database, and not of one node.
func (d *dumpFile) ofMachine() bool { return d.kind == bridges || d.kind == records }

// extensions holds the endings of files' names, without a final s.
var extensions = map[string]dumpFile{
	"flow": {kind: flows}, "group": {kind: groups}, "meter": {kind: meters}, "port": {kind: ports},
	"tlv": {kind: tlvs}, "table": {kind: tables}, "hidden": {kind: hidden}, "ports10": {kind: ports}, "vsctl": {kind: bridges}, "ovsdb": {kind: records},
	"route": ip(iproute.Routes), "rule": ip(iproute.Rules), "addr": ip(iproute.Addresses),
	"neigh": ip(iproute.Neighbours), "nexthop": ip(iproute.Nexthops), "link": ip(iproute.Links),
	"sysctl": ip(iproute.Sysctls), "fdb": ip(iproute.Forwarding), "vlan": ip(iproute.VLANs), "qdisc": ip(iproute.Qdiscs),
	"xfrm": ip(iproute.Policies), "ipv": ip(iproute.Services),
	"iptable": rules(firewall.IPTables), "ip6table": rules(firewall.IP6Tables), "nft": rules(firewall.NFT), "ipset": rules(firewall.IPSet),
	"iptables-legacy": rules(firewall.IPTablesLegacy), "ip6tables-legacy": rules(firewall.IP6TablesLegacy),
}

func rules(tool firewall.Tool) dumpFile { return dumpFile{kind: ipOutput, tool: tool} }

func ip(object iproute.Kind) dumpFile { return dumpFile{kind: ipOutput, object: object} }

var (
	ownName = regexp.MustCompile(`(?i)^(.+)\.(flow|group|meter|ports10|port|tlv|table|hidden|vsctl|ovsdb|route|rule|addr|neigh|nexthop|link|sysctl|fdb|vlan|qdisc|xfrm|ipv|ip6?table|ip6?tables-legacy|nft|ipset)s?(6?)(\.txt|\.json)?(\.gz)?$`)
	// sos names a file after its command, with underscores for spaces.
	sosOfctl  = regexp.MustCompile(`ovs-ofctl_(?:-[^_]+_(?:OpenFlow\d+_)?)*(?:dump-(flow|group|meter|port|tlv|table)(?:s|s-desc|-map)|show)_(.+?)(?:\.gz)?$`)
	sosVsctl  = regexp.MustCompile(`(?i)ovs-vsctl_(?:-t_\d+_)?(?:(show)|list_(?:open_vswitch|bridge|port|interface|controller|manager|mirror)(?:_.+?)?)(?:\.gz)?$`)
	sosHidden = regexp.MustCompile(`ovs-appctl_bridge[./]dump-flows_(?:--offload-stats_)?(.+?)(?:\.gz)?$`)
	sosIP     = regexp.MustCompile(`^(?:ip_netns_exec_(.+)_)?ip((?:_-[a-z46]+)*)_(route|rule|addr|link|neigh|nexthop)(?:ess)?(?:_show|_list)?(?:_table_all|_nud_noarp)?(?:\.gz)?$`)
	// The groups of sosStack after the namespace are a key of extensions, and a table.
	sosStack = []*regexp.Regexp{
		regexp.MustCompile(sosNamespace + `(ip6?table)s(?:-save|_-vnxL|_-t_([a-z]+)_-nvL)(?:\.gz)?$`),
		regexp.MustCompile(sosNamespace + `(nft|ipset|sysctl)_(?:-a|(?:-a_)?list(?:_ruleset)?|save)()(?:\.gz)?$`),
		regexp.MustCompile(sosNamespace + `(?:bridge|tc)(?:_-[a-z]+)*_(fdb|vlan|qdisc)_show()(?:\.gz)?$`),
		regexp.MustCompile(sosNamespace + `ip_(xfrm)_policy()(?:\.gz)?$`),
		regexp.MustCompile(sosNamespace + `(ipv)sadm_-Ln()(?:\.gz)?$`),
	}
)

const sosNamespace = `^(?:ip_netns_exec_(.+)_)?`

// byName recognises a file by its name: NODE.flows and the like, or as sos names it.
func byName(path string) dumpFile {
	var d dumpFile
	name := strings.TrimSuffix(filepath.Base(path), tailed)
	if m := ownName.FindStringSubmatch(name); m != nil {
		d = extensions[strings.ToLower(m[2])]
		if d.node = m[1]; m[3] != "" {
			d.family = iproute.IPv6
		}
	} else if m := sosOfctl.FindStringSubmatch(name); m != nil && !strings.Contains(name, "_dump-ports_") {
		if d = extensions[m[1]]; m[1] == "" {
			d.kind = ports
		}
		d.node = m[2]
	} else if m := sosHidden.FindStringSubmatch(name); m != nil {
		d.kind, d.node = hidden, m[1]
	} else if m := sosVsctl.FindStringSubmatch(name); m != nil {
		if d.kind = records; m[1] != "" {
			d.kind = bridges
		}
	} else if m := sosIP.FindStringSubmatch(name); m != nil {
		d = extensions[m[3]]
		if d.node = m[1]; strings.Contains(m[2], "-6") {
			d.family = iproute.IPv6
		}
	}
	for i := 0; i < len(sosStack) && d.kind == unknown; i++ {
		if m := sosStack[i].FindStringSubmatch(name); m != nil {
			d = extensions[m[2]]
			d.node, d.table = m[1], m[3]
		}
	}
	d.path = path
	return d
}

// signs are what only one kind of Open vSwitch's dumps has on a line.
var signs = []struct {
	kind kind
	sign *regexp.Regexp
}{
	{hidden, vswitch.InternalFlow},
	{tables, regexp.MustCompile(`ST_TABLE reply`)},
	{groups, regexp.MustCompile(`(?i)ST_GROUP_DESC|\bgroup_id=\d+,\s*type=`)},
	{flows, regexp.MustCompile(`(?i)ST_FLOW reply|\bactions?=|^ovs-ofctl: |\|(WARN|ERR)\|`)},
	{meters, regexp.MustCompile(`(?i)ST_METER_CONFIG|^\s*meter=\d+`)},
	{ports, regexp.MustCompile(`(?i)_FEATURES_REPLY|ST_PORT_DESC|\): addr:`)},
	{tlvs, regexp.MustCompile(`(?i)_TLV_TABLE_REPLY|max option space`)},
	{bridges, regexp.MustCompile(`^\s*Bridge \S+$`)},
	{records, regexp.MustCompile(`^_uuid\s+: `)},
}

// enoughLines is how many it takes for a dump to show what it is.
const enoughLines = 200

// byContent recognises a dump whose first lines, unpasted, are start. What its file's name says counts
// if the content says nothing, and the dump is all of the file.
func byContent(text textfile.File, start []textfile.Line, named dumpFile, only bool) dumpFile {
	if tool := netfilter.Detect(text); tool != "" {
		if named.kind = ipOutput; named.tool == "" || tool != firewall.IPTables {
			named.tool = tool
		}
		return named
	} else if named.tool != "" || named.object >= iproute.Sysctls {
		return named
	}
	for _, line := range start {
		for _, s := range signs {
			if s.sign.MatchString(line.Text) {
				return dumpFile{kind: s.kind}
			}
		}
	}
	if object := iproute.Detect(text); object != iproute.Unknown {
		return ip(object)
	} else if only {
		return named
	}
	return dumpFile{}
}

func explainUnknown(text textfile.File) error {
	_, _, err := iproute.Read(text, iproute.Routes, iproute.AnyFamily)
	if _, failed := errors.AsType[*iproute.CommandError](err); failed {
		return err
	}
	first := append(text.Unpaste().Lines, textfile.Line{})[0]
	return text.Errorf(first.Number, "not a trace, a capture, a log, or a dump of ovs-ofctl, ovs-vsctl or ip: it begins %.60q", first.Text)
}
