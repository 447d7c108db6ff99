package vswitch

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/store/payload"
)

// InternalFlow matches a line of "ovs-appctl bridge/dump-flows". Its groups are the table and the flow.
var InternalFlow = regexp.MustCompile(`^\s*(?:table_id=(\d+), )?duration=\d+s, n_packets=\d+, n_bytes=\d+, (?:n_offload_\w+=\d+, )*(.*,actions=.*)`)

// hiddenPriority matches a flow above OpenFlow's priorities. Its groups are the priority and the match.
var hiddenPriority = regexp.MustCompile(`^priority=(\d{5,}),(.*?),?actions=`)

// failOpenPriority is that of the flow which a bridge adds when it fails open.
const failOpenPriority = 0xf0f0f0

// Telling reports whether a line of "ovs-appctl bridge/dump-flows" may say something that OpenFlow does not.
func Telling(line string) bool {
	return strings.Contains(line, "mod_vlan_") || strings.Contains(line, "priority=15790320,") || strings.Contains(line, "priority=1800")
}

// ReadHidden reads the output of "ovs-appctl bridge/dump-flows", or its telling lines.
func ReadHidden(text string) *payload.Hidden {
	h := &payload.Hidden{}
	for line := range strings.Lines(text) {
		if !Telling(line) {
			continue
		}
		m := InternalFlow.FindStringSubmatch(strings.TrimSpace(line))
		if m == nil || m[1] == "254" {
			continue
		}
		priority, rest := 0, hiddenPriority.FindStringSubmatch(m[2])
		if rest != nil {
			priority, _ = strconv.Atoi(rest[1]) // too many digits give the greatest number
		}
		switch {
		case priority == failOpenPriority:
			h.FailedOpen = true
		case priority > math.MaxUint16:
			h.InBand = append(h.InBand, rest[2])
		case strings.Contains(m[2], "mod_vlan_") && m[1] == "":
			h.Retags = append(h.Retags, strings.TrimPrefix(m[2], ","))
		case strings.Contains(m[2], "mod_vlan_"):
			h.Retags = append(h.Retags, "table="+m[1]+","+strings.TrimPrefix(m[2], ","))
		}
	}
	slices.Sort(h.InBand)
	slices.Sort(h.Retags)
	return h
}
