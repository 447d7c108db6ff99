package logfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/logs"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// A writer turns records into events, for one reading.
type writer struct {
	log     *Log
	after   uint64
	yield   func(store.Event, error) bool
	stopped bool

	id      uint64
	last    time.Time // of the last event
	file    *extent
	line    int
	now     time.Time // of the record
	daemons map[string]*daemon
	conns   uint32
	parser  logs.Parser
	snooped conn
	// room is where the next messages are encoded. Events keep parts of it.
	room []byte
}

// A conn is an OpenFlow connection.
type conn struct {
	id       uint32
	node     string
	tableIDs bool
	// visit says that it is likely to be that of ovs-ofctl.
	visit bool
}

func (w *writer) take(file *extent, r *logs.Record) {
	if w.file, w.line = file, r.Line; !r.Time.IsZero() {
		w.now = r.Time
	} else if w.now.IsZero() {
		w.now = file.start
	}
	switch file.Format {
	case logs.Daemon:
		w.daemon(r.Host).take(r)
	case logs.Ofctl:
		w.takeSnooped(r)
	default:
		if updates, err := iproute.ParseAnnouncement(r.Lines); err != nil {
			w.unreadable(w.log.Node, err)
		} else if updates != nil {
			w.emitJSON(w.log.Node, 0, store.RouterUpdate, updates)
		}
	}
}

func (w *writer) emit(node string, conn uint32, kind store.Kind, data []byte) {
	w.id++
	e := store.Event{ID: w.id, Time: w.now.Add(w.file.Offset).UTC(), Offset: w.file.Offset, Node: node, Source: w.file.Path, Conn: conn, Kind: kind, Data: data}
	store.KeepOrder(&e, w.last)
	if w.last = e.Time; w.id > w.after && !w.stopped {
		w.stopped = !w.yield(e, nil)
	}
}

func (w *writer) emitJSON(node string, conn uint32, kind store.Kind, value any) {
	data, err := json.Marshal(value)
	if err != nil && !w.stopped {
		w.stopped = true
		w.yield(store.Event{}, err)
	}
	w.emit(node, conn, kind, data)
}

// unreadable makes a gap of a change that cannot be read.
func (w *writer) unreadable(node string, err error) {
	w.emitJSON(node, 0, store.Gap, payload.Gap{Reason: fmt.Sprintf("line %d of the log cannot be read: %.300v", w.line, err)})
}

func (w *writer) takeSnooped(r *logs.Record) {
	h, ok := logs.ParseHeader(r.Lines[0])
	switch {
	case !ok:
	case h.Name == "FLOW_MONITOR reply":
		// ovs-ofctl prints no priority with these, so they do not say which flow changed.
		for _, line := range r.Lines[1:] {
			if line = strings.TrimSpace(line); strings.HasPrefix(line, "event=") {
				w.emitJSON(w.log.Node, 0, store.LogLine, payload.LogLine{Text: line, Unfollowed: h.XID == 0})
			}
		}
	default:
		w.snooped.id, w.snooped.node = 1, w.log.Node
		w.message(&w.snooped, &h, r.Lines[1:])
	}
}

// message makes the event of a printed message, if it is of use.
func (w *writer) message(c *conn, h *logs.Header, more []string) {
	w.parser.TableIDs, w.parser.Ofctl = c.tableIDs, c.visit
	body, err := w.parser.Body(h, more)
	if body == nil && err == nil {
		return
	}
	kind, version := store.FromSwitch, h.Version
	if h.ToSwitch() {
		kind = store.ToSwitch
	}
	if err == nil {
		switch b := body.(type) {
		case *openflow.FlowModTableID:
			if c.tableIDs = b.Enable; c.visit {
				return
			}
		case *openflow.FeaturesReply:
			if c.visit && version < openflow.V13 {
				body = &openflow.PortDescReply{Ports: b.Ports}
			}
		}
		// The version of a visit says nothing of where a table miss goes, as that of a controller does.
		if c.visit && version < openflow.V13 && (h.Name == "FLOW_MOD" || strings.HasPrefix(h.Name, "PACKET_IN")) {
			version = openflow.V13
		}
		err = w.send(c, kind, openflow.Message{Version: version, XID: h.XID, Body: body})
	}
	if err != nil && (h.IsUpdate() || essential[h.Name]) {
		w.unreadable(c.node, err)
	}
}

// essential holds the messages, other than updates, without which a switch's state may be wrong.
var essential = map[string]bool{"BUNDLE_CONTROL": true, "ERROR": true, "FLOW_REMOVED": true, "PORT_STATUS": true, "FLOW reply": true, "GROUP_DESC reply": true}

// send makes the event of a message: in its own version or, if that cannot say it, in a later one.
func (w *writer) send(c *conn, kind store.Kind, m openflow.Message) (err error) {
	const chunk, usual = 64 << 10, 1 << 10
	if cap(w.room) < usual {
		w.room = make([]byte, 0, chunk)
	}
	for _, m.Version = range [...]openflow.Version{m.Version, openflow.V13, openflow.V15} {
		var data []byte
		if data, err = (openflow.Dialect{TableIDs: c.tableIDs && !c.visit}).Append(w.room, m); err == nil {
			w.room = data[len(data):]
			w.emit(c.node, c.id, kind, data[:len(data):len(data)])
			return nil
		}
	}
	if reply, ok := m.Body.(*openflow.FlowStatsReply); ok && len(reply.Flows) > 1 { // it has outgrown one message
		half := len(reply.Flows) / 2
		m.Body = &openflow.FlowStatsReply{More: true, Flows: reply.Flows[:half]}
		err = w.send(c, kind, m)
		m.Body = &openflow.FlowStatsReply{More: reply.More, Flows: reply.Flows[half:]}
		return errors.Join(err, w.send(c, kind, m))
	}
	return err
}

func (w *writer) daemon(host string) *daemon {
	d := w.daemons[host]
	if d == nil {
		d = &daemon{writer: w, machine: cmp.Or(w.log.machines[host], newMachine()), controllers: map[string]*conn{}, counted: map[string]int{}}
		if len(w.log.machines) > 1 && host != "" {
			d.prefix = host + "/"
		}
		w.daemons[strings.Clone(host)] = d
	}
	return d
}
