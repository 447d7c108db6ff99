package dumps

import (
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/source/vswitch"
	"github.com/med/med/internal/store/payload"
)

// describeSettings gives a switch the settings of its bridge.
func (n *node) describeSettings(m *machine, b *vswitch.Bridge) {
	localMAC := ""
	if i := slices.IndexFunc(n.bridge.Ports, func(p flow.Port) bool { return p.Number == flow.PortLocal }); i >= 0 {
		localMAC = net.HardwareAddr(n.bridge.Ports[i].MAC[:]).String()
	}
	settings := m.Settings(b, localMAC)
	listed := slices.ContainsFunc(n.bridge.Interfaces, func(i payload.Interface) bool { return i.STP != "" })
	shown := slices.ContainsFunc(n.bridge.Ports, func(p flow.Port) bool { return p.State&(flow.Forwarding|flow.Blocked) != 0 })
	if settings.SpanningTree && !listed && !shown {
		settings.Unfollowed = `a spanning tree whose state was not dumped; add the output of "ovs-vsctl list Port"`
	}
	n.bridge.Bridge, n.numbers = settings, b.Numbers()
}

func (n *node) mayHaveNumber(name string, number uint32) bool {
	listed, known := n.numbers[name]
	return !known || listed == number
}

// addOpenFlow10 adds to the ports what only OpenFlow 1.0 says of them: no-flood, and the spanning tree.
func addOpenFlow10(ports, old []flow.Port) {
	byNumber := map[uint32]flow.Port{}
	for _, p := range old {
		byNumber[p.Number] = p
	}
	for i := range ports {
		p := byNumber[ports[i].Number]
		ports[i].Config |= p.Config & (flow.NoFlood | flow.NoSTP | flow.NoReceiveSTP)
		ports[i].State |= p.State & (flow.Blocked | flow.Forwarding)
	}
}

var (
	fragmentMode = regexp.MustCompile(`_GET_CONFIG_REPLY.*\bfrags=([a-z-]+)`)
	tableHeading = regexp.MustCompile(`^\s*tables? (\d+)(?:\.\.\.(\d+))?\b`)
	tableConfig  = regexp.MustCompile(`^\s*config=(\w+)`)
)

// loadSettings reads the handling of fragments and of table misses, and the hidden flows.
func (n *node) loadSettings() error {
	for _, d := range n.files {
		switch {
		case d.kind == ports:
			if m := fragmentMode.FindStringSubmatch(d.text.Text()); m != nil {
				n.bridge.Fragments = m[1]
			}
		case d.kind == tables:
			n.readMisses(d)
		case d.kind == hidden && len(n.files) == 1 && len(n.folder.nodes) == 1:
			return d.text.Errorf(0, `this is the output of "ovs-appctl bridge/dump-flows", which only adds the hidden flows to a dump; run "ovs-ofctl dump-flows BRIDGE" too`)
		case d.kind == hidden && d.whyPartial() == "" && (d.isBlank() || slices.ContainsFunc(d.text.Lines, isInternalFlow)):
			n.bridge.Hidden = vswitch.ReadHidden(d.text.Text())
			for _, match := range n.bridge.Hidden.InBand {
				if _, err := ofctl.ParseRule(match+",actions=drop", nil); err != nil {
					return d.text.Errorf(0, "the hidden flow %.60q: %w", match, err)
				}
			}
		}
	}
	return nil
}

// readMisses reads the output of dump-tables in OpenFlow 1.2, the one version that rightly shows what
// a table does on a miss. A table that is like the one before it is printed as "ditto".
func (n *node) readMisses(d dumpFile) {
	if !slices.ContainsFunc(d.text.Lines, isOpenFlow12) {
		return
	}
	n.bridge.Miss = map[uint8]flow.Miss{}
	var first, last int
	var miss flow.Miss
	for _, line := range d.text.Lines {
		if m := tableHeading.FindStringSubmatch(line.Text); m != nil {
			first, _ = strconv.Atoi(m[1])
			last, _ = strconv.Atoi(m[2]) // zero for one table
		} else if m := tableConfig.FindStringSubmatch(line.Text); m != nil {
			miss = map[string]flow.Miss{"continue": flow.MissContinue, "drop": flow.MissDrop}[m[1]]
		} else {
			continue
		}
		for table := first; table <= max(first, last) && table < flow.TableAll; table++ {
			if n.bridge.Miss[uint8(table)] = miss; miss == flow.MissDefault {
				delete(n.bridge.Miss, uint8(table))
			}
		}
	}
}

func isInternalFlow(line textfile.Line) bool { return vswitch.InternalFlow.MatchString(line.Text) }

func isOpenFlow12(line textfile.Line) bool { return strings.Contains(line.Text, "TABLE reply (OF1.2)") }
