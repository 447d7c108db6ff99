package dumps

import (
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/transcript"
)

// lists reports whether a command prints some of a network's state, whether or not MED reads that.
func lists(c *transcript.Command) bool {
	line := strings.Join(c.Words, " ")
	return byCommand(c).kind != unknown || otherListing.MatchString(line) && !strings.Contains(line, "actions=")
}

// otherListing matches the commands whose output has to tell what it is.
var otherListing = regexp.MustCompile(`^(ovs-(ofctl|vsctl|appctl|dpctl) \S|(route|netstat)( -\w+| inet6)*$|(vtysh -c )?show ip(v6)? route|` +
	`flows( -s)?$|ip6?tables(-save)?( -.*)?$|nft (-\w+ )*list|ipset (list|save)|ip (-\w+ )*r(oute)? get )`)

// byCommand recognises a dump by the command that printed it. Its node is the bridge or the namespace.
func byCommand(c *transcript.Command) (d dumpFile) {
	if len(c.Words) == 0 {
		return d
	}
	switch args := c.Words[1:]; c.Words[0] {
	case "ovs-ofctl":
		d = byOfctl(args, true)
	case "dpctl":
		d = byOfctl(args, false)
	case "ovs-vsctl":
		if i := slices.IndexFunc(args, func(arg string) bool { return arg == "show" || arg == "list" }); i >= 0 {
			d = byName("ovs-vsctl_" + strings.Join(args[i:], "_"))
		}
	case "ovs-appctl":
		if slices.Contains(args, "bridge/dump-flows") {
			d = dumpFile{kind: hidden, node: args[len(args)-1]}
		}
	case "ip":
		d = byIP(args)
	}
	if d.kind == unknown && !strings.HasPrefix(c.Words[0], "ovs-") && !strings.ContainsAny(strings.Join(c.Words, ""), "./") {
		d = byName(strings.Join(c.Words, "_")) // as sos would name it
	}
	if d.kind == ipOutput && d.node == "" {
		d.node = c.Namespace
	}
	return d
}

var ofctlCommands = map[string]kind{
	"dump-flows": flows, "dump-groups": groups, "dump-meters": meters, "dump-tlv-map": tlvs, "show": ports, "dump-ports-desc": ports,
	"dump-tables": tables,
}

// byOfctl reads the arguments of ovs-ofctl, or of Mininet's dpctl, which names no bridge.
func byOfctl(args []string, named bool) (d dumpFile) {
	var words []string
	d.openFlow10 = true
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case strings.HasPrefix(arg, "-O") || strings.HasPrefix(arg, "--proto"):
			if (arg == "-O" || arg == "--protocols") && i+1 < len(args) {
				i++
			}
			d.openFlow10 = strings.HasSuffix(args[i], "10") && !strings.Contains(args[i], ",")
		case arg == "-t" || arg == "-F":
			i++
		case !strings.HasPrefix(arg, "-"):
			words = append(words, arg)
		}
	}
	if len(words) == 0 || named && len(words) == 1 {
		return dumpFile{}
	}
	d.kind, words = ofctlCommands[words[0]], words[1:]
	if named {
		d.node, words = strings.TrimSuffix(words[0][strings.LastIndexByte(words[0], '/')+1:], ".mgmt"), words[1:]
	}
	d.selector = strings.Join(words, ",")
	return d
}

// ipObjects are in the order in which ip tries an abbreviation.
var ipObjects = []struct {
	name string
	kind iproute.Kind
}{
	{"address", iproute.Addresses}, {"route", iproute.Routes}, {"rule", iproute.Rules}, {"neighbor", iproute.Neighbours},
	{"neighbour", iproute.Neighbours}, {"link", iproute.Links}, {"nexthop", iproute.Nexthops},
}

func byIP(args []string) (d dumpFile) {
	for ; len(args) > 0 && strings.HasPrefix(args[0], "-"); args = args[1:] {
		switch option := args[0]; {
		case option == "-6":
			d.family = iproute.IPv6
		case len(args) < 2:
		case option == "-n" || len(option) > 3 && strings.HasPrefix("-netns", option):
			d.node, args = args[1], args[1:]
		case option == "-f" || option == "-family":
			if args = args[1:]; args[0] == "inet6" {
				d.family = iproute.IPv6
			}
		}
	}
	if len(args) == 0 || args[0] == "" || len(args) > 1 && !slices.Contains([]string{"s", "sh", "sho", "show", "l", "ls", "li", "list", "lst"}, args[1]) {
		return dumpFile{}
	}
	for _, object := range slices.Backward(ipObjects) {
		if strings.HasPrefix(object.name, args[0]) {
			d.kind, d.object = ipOutput, object.kind
		}
	}
	var selectors []string
	for args = args[min(2, len(args)):]; len(args) > 0; args = args[1:] {
		if d.object == iproute.Routes && len(args) > 1 && args[0] != "" && (strings.HasPrefix("table", args[0]) || args[0] == "vrf") {
			if args = args[1:]; args[0] != "all" && args[0] != "0" {
				d.table = args[0]
			}
		} else {
			selectors = append(selectors, args[0])
		}
	}
	d.selector = strings.Join(selectors, " ")
	return d
}
