package logfile

import (
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/logs"
)

// A machine is what holds for all of one host's lines in a daemon's log.
type machine struct {
	bridges []string
	// interfaces gives the bridge of each, and datapaths that of each datapath id.
	interfaces, datapaths map[string]string
	// owners gives the bridge of each connection, or shared.
	owners map[connKey]string
	// snoopers are the connections that are sent copies of another's messages.
	snoopers map[connKey]bool
	// ovn says that the log is ovn-controller's. Its flows are best told by its messages, then by what
	// it says that it installs, and last by what it wants.
	ovn, logsUpdates, logsInstalls bool
	runs
}

// shared is the owner of a connection's name that several bridges use. No bridge has a slash in its name.
const shared = "/"

// A connKey is a connection's name. A daemon that starts again uses the same names for others.
type connKey struct {
	run  int
	name string
}

// runs counts the starts of ovs-vswitchd.
type runs struct {
	run int
	// starting says that the daemon has opened its log, and not yet given its version.
	starting bool
}

// starts reports whether a record is the first sign of a new ovs-vswitchd.
func (s *runs) starts(r *logs.Record) (started bool) {
	switch text := r.Lines[0]; {
	case r.Sequence == 1 && r.Module == "vlog" && strings.Contains(text, "vswitchd"):
		started, s.starting = true, true
	case r.Module == "bridge" && strings.HasPrefix(text, "ovs-vswitchd (Open vSwitch)"):
		started, s.starting = !s.starting, false
	}
	if started {
		s.run++
	}
	return started
}

func newMachine() *machine {
	return &machine{interfaces: map[string]string{}, datapaths: map[string]string{}, owners: map[connKey]string{}, snoopers: map[connKey]bool{}}
}

// cutVconn splits "unix#5: sent (Success): OFPT_..." into the connection and the message.
func cutVconn(text string) (conn string, sent bool, h logs.Header, ok bool) {
	conn, text, _ = strings.Cut(text, ": ")
	direction, text, _ := strings.Cut(text, ": ")
	h, ok = logs.ParseHeader(text)
	return conn, direction != "received", h, ok && (direction == "received" || direction == "sent (Success)")
}

// clientOf returns the bridge that a program such as ovn-controller has dialled, or "".
func clientOf(conn string) string {
	if socket, ok := strings.CutSuffix(conn, ".mgmt"); ok {
		return socket[strings.LastIndexAny(socket, "/:")+1:]
	}
	return ""
}

// cutOwner splits "br0<->unix#11: TEXT".
func cutOwner(line string) (bridge, conn, text string) {
	both, text, _ := strings.Cut(line, ": ")
	if bridge, conn, ok := strings.Cut(both, "<->"); ok {
		return bridge, conn, text
	}
	return "", "", line
}

var (
	interfaceLine  = regexp.MustCompile(`^bridge (\S+): (added|deleted) interface (\S+) on port (\d+)`)
	datapathLine   = regexp.MustCompile(`^bridge (\S+): using datapath ID (\w+)`)
	controllerLine = regexp.MustCompile(`^(\S+): (?:added|removed) primary controller "(.*)"`)
	localPort      = regexp.MustCompile(`^\s*LOCAL\((.+)\): addr:`)
)

func (m *machine) survey(r *logs.Record) {
	m.starts(r)
	switch text := r.Lines[0]; r.Module {
	case "vconn":
		m.surveyMessage(r)
	case "ofctrl":
		f, ok := logs.ParseOVNFlow(text)
		m.ovn, m.logsInstalls = true, m.logsInstalls || ok && f.Installed
	case "binding", "pinctrl", "lflow", "inc_proc_eng":
		m.ovn = true
	case "bridge":
		if found := interfaceLine.FindStringSubmatch(text); found != nil {
			m.interfaces[strings.Clone(found[3])] = m.addBridge(found[1])
		} else if found := datapathLine.FindStringSubmatch(text); found != nil {
			m.datapaths[strings.Clone(found[2])] = m.addBridge(found[1])
		}
	case "connmgr", "rconn":
		if bridge, conn, _ := cutOwner(text); bridge != "" {
			m.own(conn, bridge)
		} else if found := controllerLine.FindStringSubmatch(text); found != nil {
			m.own(found[2], found[1])
		}
	}
}

func (m *machine) surveyMessage(r *logs.Record) {
	conn, sent, h, ok := cutVconn(r.Lines[0])
	if !ok {
		return
	}
	if bridge := clientOf(conn); bridge != "" {
		m.addBridge(bridge)
	} else if key := (connKey{m.run, conn}); sent && h.ToSwitch() && h.Name != "BUNDLE_CONTROL" {
		if !m.snoopers[key] {
			m.snoopers[connKey{m.run, strings.Clone(conn)}] = true
		}
		return
	}
	m.logsUpdates = m.logsUpdates || h.IsUpdate()
	if _, id, _ := strings.Cut(h.Rest, "dpid:"); h.Name == "FEATURES_REPLY" && m.datapaths[id] != "" {
		m.own(conn, m.datapaths[id])
	} else if h.Name == "FEATURES_REPLY" || h.Name == "PORT_DESC reply" {
		for _, line := range r.Lines[1:] {
			const longestName = 15 // a longer one is cut
			if found := localPort.FindStringSubmatch(line); found != nil && len(found[1]) < longestName {
				m.own(conn, found[1])
			}
		}
	}
}

func (m *machine) addBridge(name string) string {
	i := slices.Index(m.bridges, name)
	if i < 0 {
		i, m.bridges = len(m.bridges), append(m.bridges, strings.Clone(name))
	}
	return m.bridges[i]
}

func (m *machine) own(conn, bridge string) {
	bridge = m.addBridge(bridge)
	switch key := (connKey{m.run, conn}); m.owners[key] {
	case "":
		m.owners[connKey{m.run, strings.Clone(conn)}] = bridge
	case bridge, shared:
	default:
		m.owners[connKey{m.run, strings.Clone(conn)}] = shared
	}
}
