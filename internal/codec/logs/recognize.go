package logs

import (
	"regexp"
	"strings"

	"github.com/med/med/internal/codec/textfile"
)

var (
	daemonSign = regexp.MustCompile(`\|\d{5,}\|([\w.-]+)(?:\([^|]*\))?\|(DBG|INFO|WARN|ERR|EMER)\|`)
	// ofctlSign matches the messages that no dump has.
	ofctlSign = regexp.MustCompile(`(?:^|: )(?:OFPT|NXT|ONFT)_(?:(?:FLOW|GROUP|METER|PORT)_MOD|PACKET_|ECHO_|HELLO|BARRIER_|BUNDLE_|PORT_STATUS|FLOW_REMOVED)\w* \(|ST_FLOW_MONITOR reply`)
	ipSign    = regexp.MustCompile(`(?:^|: )(?:Timestamp: \w{3} \w{3} .* usec$|\[\d{4}-\d\d-\d\dT[\d:.]+\] |\[(?:ROUTE|LINK|ADDR|NEIGH|RULE|NEXTHOP|NETCONF)\]|Deleted (?:[\da-f]*[.:]|default))`)
	// dumpSign matches a line of a dump, or an error in its place.
	dumpSign = regexp.MustCompile(`^\s*cookie=|^(?:OFPST|NXST|OFPT)_\w+ |^(?:\S*/)?ovs-(?:ofctl|vsctl): |^\s*Bridge \S+$`)
	// ipMonitor matches the command itself, whose output may have none of its signs.
	ipMonitor = regexp.MustCompile(`[$#] (?:sudo )?ip (?:-\S+ )*mon(?:itor)?\b`)
)

// Recognize returns the format of a log that starts with some text, or NoLog. A dump above which
// ovs-ofctl has logged a warning is none.
func Recognize(start textfile.File) Format {
	const enough, longest = 400, 400
	var r Reader
	format, inMessage, syslog := NoLog, false, false
	for _, line := range start.Lines[:min(len(start.Lines), enough)] {
		text := textfile.Bare(line.Text[:min(len(line.Text), longest)])
		if p, _ := r.cutPrefix(text); p.host != "" {
			syslog = true
		}
		switch m := daemonSign.FindStringSubmatch(text); {
		case m != nil && m[2] != "WARN" && m[2] != "ERR":
			return Daemon
		case m != nil:
			format, inMessage = Daemon, m[1] != "vconn" && m[1] != "ofp_actions" && m[1] != "ofp_match" && !strings.HasSuffix(text, ")") && strings.HasSuffix(text, ":")
		case strings.HasPrefix(text, "OFPT_ERROR"): // the refused request follows
			return NoLog
		case format == NoLog && ofctlSign.MatchString(text):
			return Ofctl
		case format == NoLog && (ipSign.MatchString(text) || ipMonitor.MatchString(text)):
			return IP
		case format == Daemon && !inMessage && dumpSign.MatchString(text):
			return NoLog
		}
	}
	if syslog {
		return Daemon
	}
	return format
}
