package logfile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/codec/logs"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// A daemon turns one host's lines into events.
type daemon struct {
	*writer
	machine *machine
	prefix  string // of its nodes' names
	runs

	controllers map[string]*conn
	// visits holds the latest connections to the bridges' own sockets, the oldest first. Each run of
	// ovs-ofctl is one, and its end is not logged, so a new one takes the number of the oldest.
	visits []visit
	// counted is how many flow-mods each connection has shown that the daemon has not yet summed up.
	counted map[string]int
	// bundling is the connection on which ovn-controller's flows are being gathered, or nil.
	bundling *conn
	bundled  time.Time // when the last of them was logged
}

type visit struct {
	name string
	*conn
}

const maxVisits = 16

func (d *daemon) take(r *logs.Record) {
	text := r.Lines[0]
	if r.Module != "ofctrl" {
		d.commit()
	}
	switch {
	case d.starts(r):
		clear(d.controllers)
		clear(d.counted)
		if d.visits = nil; d.id > 0 || !d.log.Alone {
			d.gap(payload.Gap{Reason: "ovs-vswitchd started, and a switch that starts has lost its flows", Restart: true})
		}
		d.note("", r, payload.LogLine{Text: "ovs-vswitchd started"})
	case r.Module == logs.Syslog:
		d.gap(payload.Gap{Reason: "the system log dropped lines: " + text})
	case strings.HasPrefix(text, "Dropped ") && strings.HasSuffix(text, "due to excessive rate"):
		d.gap(payload.Gap{Reason: r.Module + ": " + text, Harmless: !slices.Contains([]string{"vconn", "ofctrl", "bridge", "bfd"}, r.Module) || r.Level == "WARN"})
	case r.Module == "vconn" && r.Level == "DBG":
		d.takeMessage(r)
	case r.Module == "ofctrl" && r.Level == "DBG":
		d.takeFlow(text)
	case r.Level != "DBG":
		d.takeNews(r)
	}
}

// onlyBridge returns the bridge that a line must be about, or shared if there are several.
func (d *daemon) onlyBridge() string {
	switch bridges := d.machine.bridges; {
	case len(bridges) > 1:
		return shared
	case len(bridges) == 1:
		return bridges[0]
	case d.machine.ovn:
		return "br-int"
	}
	return d.log.Node
}

// gap makes a gap for each of the machine's bridges.
func (d *daemon) gap(gap payload.Gap) {
	node := ""
	if bridge := d.onlyBridge(); bridge != shared {
		node = d.prefix + bridge
	}
	for i := 0; node == "" && i < len(d.machine.bridges); i++ {
		gap.Nodes = append(gap.Nodes, d.prefix+d.machine.bridges[i])
	}
	d.emitJSON(node, 0, store.Gap, gap)
}

// note puts a line on the timeline. Its bridge may be "".
func (d *daemon) note(bridge string, r *logs.Record, line payload.LogLine) {
	line.Text = cmp.Or(line.Text, r.Module+": "+r.Lines[0][:min(len(r.Lines[0]), 1000)])
	if only := d.onlyBridge(); bridge == "" && only != shared && (line.Unfollowed || d.log.Alone || len(d.machine.bridges) == 1) {
		bridge = only
	}
	switch {
	case bridge != "":
		d.emitJSON(d.prefix+bridge, 0, store.LogLine, line)
	case line.Unfollowed:
		d.gap(payload.Gap{Reason: line.Text})
	default:
		d.emitJSON("", 0, store.LogLine, line)
	}
}

func (d *daemon) takeMessage(r *logs.Record) {
	name, sent, h, ok := cutVconn(r.Lines[0])
	key := connKey{d.run, name}
	bridge := clientOf(name)
	if !ok || d.machine.snoopers[key] || h.ToSwitch() != (sent == (bridge != "")) || !useful[h.Name] && !h.IsUpdate() {
		return
	}
	if h.Name == "FLOW_MOD" || h.Name == "BUNDLE_ADD_MESSAGE" && len(r.Lines) > 2 && strings.Contains(r.Lines[2], "_FLOW_MOD ") {
		if count, known := d.counted[name]; known {
			d.counted[name] = count + 1
		} else {
			d.counted[strings.Clone(name)] = 1
		}
	}
	if bridge = cmp.Or(bridge, d.machine.owners[key], d.onlyBridge()); bridge != shared {
		d.message(d.connection(name, bridge), &h, r.Lines[1:])
	} else if h.IsUpdate() {
		_, message, _ := strings.Cut(strings.Join(r.Lines, " "), "received: ")
		d.gap(payload.Gap{Reason: fmt.Sprintf("the log does not say which bridge %s sent this to: %.500s", name, message)})
	}
}

// useful holds the messages, other than updates, that become events.
var useful = map[string]bool{
	"FLOW_MOD_TABLE_ID": true, "BARRIER_REQUEST": true, "BARRIER_REPLY": true, "BUNDLE_CONTROL": true, "ERROR": true,
	"PACKET_IN": true, "PACKET_IN2": true, "PACKET_OUT": true, "FLOW_REMOVED": true, "PORT_STATUS": true, "FEATURES_REPLY": true,
	"FLOW request": true, "FLOW reply": true, "GROUP_DESC request": true, "GROUP_DESC reply": true, "PORT_DESC request": true, "PORT_DESC reply": true,
}

func (d *daemon) connection(name, bridge string) *conn {
	if !strings.HasPrefix(name, "unix#") && name != "unix" {
		c := d.controllers[name]
		if c == nil {
			d.conns++
			c = &conn{id: d.conns, node: d.prefix + strings.Clone(bridge)}
			d.controllers[strings.Clone(name)] = c
		}
		return c
	}
	i := slices.IndexFunc(d.visits, func(v visit) bool { return v.name == name })
	var v visit
	if i >= 0 {
		v = d.visits[i]
	} else {
		v = visit{strings.Clone(name), &conn{node: d.prefix + bridge, visit: true}}
		i = slices.IndexFunc(d.visits, func(other visit) bool { return other.node == v.node })
		if i >= 0 && len(d.visits) >= maxVisits {
			v.id = d.visits[i].id
		} else {
			d.conns++
			i, v.id = -1, d.conns
			d.emitJSON(v.node, v.id, store.Connect, payload.Connect{Controller: "unix", MidStream: true, Visit: true})
		}
	}
	if i >= 0 {
		d.visits = slices.Delete(d.visits, i, i+1)
	}
	d.visits = append(d.visits, v)
	return v.conn
}

// takeFlow takes a line of ovn-controller's. It installs each run of flows as one bundle.
func (d *daemon) takeFlow(text string) {
	f, ok := logs.ParseOVNFlow(text)
	if !ok || d.machine.logsUpdates || f.Installed != d.machine.logsInstalls {
		if !ok && !strings.Contains(text, " flow: ") {
			d.commit()
		}
		return
	}
	bridge := d.onlyBridge()
	if bridge == shared {
		bridge = "br-int"
	}
	c := d.connection("ofctrl", bridge)
	mod, err := d.parser.FlowMod(f)
	var body any = mod
	if f.Installed {
		body, d.bundling, d.bundled = &openflow.BundleAdd{Flags: atomic, Message: openflow.Message{Body: mod}}, c, d.now
	}
	if err == nil {
		err = d.send(c, store.ToSwitch, openflow.Message{Version: openflow.V15, Body: body})
	}
	if err != nil {
		d.unreadable(c.node, err)
	}
}

const atomic = openflow.BundleAtomic | openflow.BundleOrdered

// commit ends a bundle of ovn-controller's flows, at the time of the last.
func (d *daemon) commit() {
	if d.bundling == nil {
		return
	}
	now := d.now
	d.now = d.bundled
	_ = d.send(d.bundling, store.ToSwitch, openflow.Message{Version: openflow.V15, Body: &openflow.BundleControl{Op: openflow.BundleCommit, Flags: atomic}}) // 1.5 can say that
	d.now, d.bundling = now, nil
}

var (
	flowModsLine = regexp.MustCompile(`^(\d+) flow_mods `)
	lostLine     = regexp.MustCompile(`^(connection (closed|dropped)|no response to inactivity probe)`)
	// livenessLine matches a change of which ports forward.
	livenessLine = regexp.MustCompile(`BFD state change: (\(bfd_\w+: \S+ )?(up->|\w+->up)|CFM faults changed|: (enabled|disabled)$|active (member|interface|slave) is now|STP state changed`)
	// newsworthy holds the modules whose every line goes on the timeline. Of the others, only warnings and worse do.
	newsworthy = []string{"bridge", "connmgr", "rconn", "bfd", "cfm", "bond", "lacp", "stp", "rstp", "fail_open", "binding", "fatal_signal", "daemon_unix", "ofctrl", "main"}
)

// takeNews takes a line that is logged at the default level.
func (d *daemon) takeNews(r *logs.Record) {
	bridge, name, text := cutOwner(r.Lines[0])
	var line payload.LogLine
	switch {
	case r.Level == "INFO" && !slices.Contains(newsworthy, r.Module) && !strings.Contains(text, "STP state"),
		r.Module == "rconn" && (strings.HasSuffix(text, "connecting...") || strings.HasSuffix(text, "before reconnect")),
		strings.Contains(text, "added service controller"):
		return
	case r.Module == "bridge":
		bridge = portChange(text, &line)
	case r.Module == "fail_open":
		line.Unfollowed = !strings.HasPrefix(text, "Still")
	case r.Module == "connmgr":
		if found := flowModsLine.FindStringSubmatch(text); found != nil {
			count, _ := strconv.Atoi(found[1]) // one that is too large is more than were shown
			if line.Unfollowed = count > d.counted[name]; d.counted[name] <= count {
				delete(d.counted, name)
			} else {
				d.counted[name] -= count
			}
			if !line.Unfollowed {
				return
			}
		} else if found := controllerLine.FindStringSubmatch(text); found != nil { // the first and the last wipe the flows
			bridge, line.Unfollowed = found[1], true
		}
	case bridge == "":
		words := strings.Fields(text)
		for _, word := range words[:min(len(words), 2)] {
			bridge = cmp.Or(bridge, d.machine.interfaces[strings.TrimSuffix(word, ":")])
		}
		line.Unfollowed = livenessLine.MatchString(text)
	}
	d.note(strings.Clone(bridge), r, line)
	if c := d.controllers[name]; c != nil && r.Module == "rconn" && lostLine.MatchString(text) {
		d.emit(c.node, c.id, store.Disconnect, []byte(text))
		delete(d.controllers, name)
	}
}

// portChange notes in a line the port that some text adds or deletes, and returns its bridge.
func portChange(text string, line *payload.LogLine) (bridge string) {
	found := interfaceLine.FindStringSubmatch(text)
	if found == nil {
		if rest, ok := strings.CutPrefix(text, "bridge "); ok && datapathLine.MatchString(text) {
			bridge, _, _ = strings.Cut(rest, ":")
		}
		return bridge
	}
	if number, err := strconv.ParseUint(found[4], 10, 16); err == nil {
		port := &flow.Port{Number: flow.WidenPort(uint16(number)), Name: found[3]}
		if line.Added = port; found[2] == "deleted" {
			line.Added, line.Deleted = nil, port
		}
	}
	return found[1]
}
