package ovswatch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/switches"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// stopPatience bounds the wait for the last reports. Open vSwitch holds back little before it pauses a monitor.
const stopPatience = 5 * time.Second

var errStopped = errors.New("the recorder was stopped")

// A session is one connection to a bridge. Open vSwitch answers on it in the order that things
// happen, so a dump is exact at its place among the monitor's reports, whatever changes meanwhile.
type session struct {
	bridge string
	id     uint32
	conn   net.Conn
	reader *openflow.Reader
	sink   live.Sink
	roster *switches.Roster

	// The watcher talks to the session through these.
	description           atomic.Pointer[payload.SwitchDump]
	described, dumpWanted live.Signal
	stale                 live.Signal // the watcher's

	version, lastVersion openflow.Version // agreed on; of the last reply in the handshake
	datapath             string
	lastXID, monitorXID  uint32
	failure              error // the first; it ends the session

	// step holds events that are emitted together, and so get one time: the snapshot, or all that
	// one bundle did. Playback makes one step of such reports.
	step      []store.Event
	started   bool   // the snapshot is emitted
	fence     uint32 // the id of the barrier that is under way, or zero
	lastShown []byte // the description that the trace has; nil if it is due again
	polls     map[reflect.Type]*poll
	last      payload.SwitchDump  // lastShown before it was encoded
	lastBase  *payload.SwitchDump // the watcher's part of it
	inspector inspector
	fragments string
	flushed   bool // groups and meters may have vanished unannounced
}

func newSession(bridge string, conn net.Conn, sink live.Sink, roster *switches.Roster, stale live.Signal) *session {
	return &session{
		bridge: bridge, id: roster.NewConn(), conn: conn, reader: openflow.NewReader(conn), sink: sink, roster: roster,
		described: live.NewSignal(), dumpWanted: live.NewSignal(), stale: stale, polls: map[reflect.Type]*poll{},
	}
}

// run records the bridge until the connection ends, and returns why. It calls started once the
// snapshot is emitted.
func (s *session) run(ctx context.Context, newest openflow.Version, started func()) error {
	defer s.conn.Close()
	uninterrupted := context.AfterFunc(ctx, func() { s.conn.Close() })
	defer uninterrupted()
	if err := s.handshake(newest); err != nil {
		return err
	}
	s.askForSnapshot()
	for !s.started && s.failure == nil {
		if msg, err := s.reader.Next(); err != nil {
			s.failure = err
		} else {
			s.receive(bytes.Clone(msg))
		}
	}
	if s.started && uninterrupted() {
		started()
		s.follow(ctx.Done())
	}
	return s.failure
}

func (s *session) askForSnapshot() {
	s.roster.Claim(s.bridge, s.datapath)
	s.step = append(s.step, s.own(live.Event(s.bridge, store.Connect, payload.Connect{
		DatapathID: s.datapath, Machine: s.description.Load().Machine, MidStream: true, Observer: true,
	})))
	if s.version == openflow.V10 {
		const nxm = 2
		s.send(&openflow.SetFlowFormat{Format: nxm})
	}
	if s.version < openflow.V13 {
		s.sink.Warn("%s allows only OpenFlow %s, which cannot express every rule; add OpenFlow13 or later to its protocols", s.bridge, s.version)
	}
	monitor := openflow.WatchAllFlows(1)
	monitor.Monitors[0].Flags &^= openflow.MonitorInitial // the dump tells more: ages and flags
	s.send(monitor)
	s.monitorXID = s.lastXID
	s.dump()
	s.raiseFence()
}

// follow handles messages and the watcher's wishes until the session fails. Once stop is closed, it
// ends at the reply to a barrier, which follows all that Open vSwitch had yet to report.
func (s *session) follow(stop <-chan struct{}) {
	var last uint32 // the id of that barrier
	var patience <-chan time.Time
	messages := make(chan []byte, 256)
	var readError error
	go func() {
		defer close(messages)
		for {
			var msg []byte
			if msg, readError = s.reader.Next(); readError != nil {
				return
			}
			messages <- bytes.Clone(msg)
		}
	}()
	for ticks := time.Tick(pollEvery); ; {
		var described, dumpWanted live.Signal
		if len(s.step) == 0 { // nothing may come between the parts of a step
			described, dumpWanted = s.described, s.dumpWanted
		}
		select {
		case msg, ok := <-messages:
			if !ok {
				if s.fail(readError); stop == nil && !errors.Is(s.failure, errStopped) && !isHangUp(s.failure) {
					s.missed("the recorder was stopped before it had read all changes")
				}
				return
			}
			if s.receive(msg); stop == nil && openflow.TypeOf(msg) == openflow.TypeBarrierReply && openflow.XID(msg) == last {
				s.inspector.wake()
				s.describe() // what has changed unannounced since the last poll
				s.emit()
				s.fail(errStopped)
			}
		case <-stop:
			s.send(&openflow.GetConfigRequest{})
			s.send(&openflow.BarrierRequest{})
			stop, last, patience = nil, s.lastXID, time.After(stopPatience)
		case <-patience:
			s.fail(os.ErrDeadlineExceeded)
		case <-described:
			s.describe()
			s.emit()
		case <-dumpWanted:
			s.dump()
			s.emit()
		case <-ticks:
			if s.pollUnannounced(); len(s.step) == 0 {
				s.describe()
				s.emit()
			}
		}
	}
}

// fail ends the session, once what has arrived is read.
func (s *session) fail(err error) {
	if s.failure == nil {
		s.failure = err
	}
	if !isHangUp(err) {
		s.conn.Close()
	}
}

// send sends a message, and returns it as on the wire.
func (s *session) send(body any) []byte {
	s.lastXID = max(s.lastXID+1, 1)
	return s.sendAs(s.lastXID, body)
}

func (s *session) sendAs(xid uint32, body any) []byte {
	msg, err := openflow.Encode(openflow.Message{Version: s.version, XID: xid, Body: body})
	if err == nil {
		_ = s.conn.SetWriteDeadline(time.Now().Add(answerTimeout))
		_, err = s.conn.Write(msg)
	}
	if err != nil {
		s.fail(err)
	}
	return msg
}

func (s *session) own(e store.Event) store.Event {
	e.Node, e.Conn = s.bridge, s.id
	return e
}

func (s *session) record(kind store.Kind, msg []byte) {
	s.step = append(s.step, s.own(store.Event{Kind: kind, Data: msg}))
}

// emit ends the step, unless it is the snapshot.
func (s *session) emit() {
	if s.started && len(s.step) > 0 {
		s.sink.Emit(s.step...)
		s.step = nil
	}
}

// dump asks for the bridge's whole state.
func (s *session) dump() {
	s.forgetPolls()
	for _, body := range append([]any{switches.PortsRequest(s.version)}, switches.TableRequests(s.version, true)...) {
		if msg := s.send(body); s.failure == nil {
			s.record(store.ToSwitch, msg)
		}
	}
}

// describe records what the database says of the bridge, if the trace lacks that.
func (s *session) describe() {
	base, noFlood := s.description.Load(), s.inspector.noFlood
	description := *base
	description.DatapathID, description.Fragments = s.datapath, s.fragments
	s.inspector.complete(&description)
	if s.lastShown != nil && base == s.lastBase && description.Hidden == s.last.Hidden && description.Fragments == s.last.Fragments &&
		maps.Equal(description.Miss, s.last.Miss) && slices.Equal(noFlood, s.inspector.noFlood) {
		return
	}
	s.lastBase, s.last = base, description
	if e := live.Event(s.bridge, store.SwitchDump, description); !bytes.Equal(e.Data, s.lastShown) {
		s.step, s.lastShown = append(s.step, e), e.Data
	}
}

// raiseFence makes sure that a barrier reply will end the step.
func (s *session) raiseFence() {
	if s.fence == 0 {
		s.send(&openflow.BarrierRequest{})
		s.fence = s.lastXID
	}
}

func (s *session) receive(msg []byte) {
	switch kind := openflow.TypeOf(msg); {
	case kind == openflow.TypeEchoRequest:
		s.sendAs(openflow.XID(msg), &openflow.EchoReply{Data: msg[openflow.HeaderLength:]})
	case kind == openflow.TypeBarrierReply:
		if s.fence = 0; !s.started {
			s.describe()
			s.started = true
		}
		s.emit()
	case kind == openflow.TypeGetConfigReply:
		if m, _ := openflow.Decode(msg); m.Body != nil {
			s.fragments = openflow.Config(*m.Body.(*openflow.GetConfigReply)).Fragments()
		}
	case kind == openflow.TypeError:
		s.refused(msg)
	case kind == openflow.TypeRequestForward:
		// A bundle's groups are reported one by one, and then all its flows. If it had none, the
		// barrier reply tells: it cannot come in the middle of a bundle.
		s.record(store.FromSwitch, msg)
		s.raiseFence()
		s.forgetPolls()
	case kind == openflow.TypeFlowMonitorReply:
		s.monitored(msg)
	case !s.polled(msg):
		s.other(kind, msg)
	}
}

func (s *session) refused(msg []byte) {
	m, _ := openflow.Decode(msg)
	if m.XID == s.monitorXID && !s.started {
		s.fail(fmt.Errorf("%w: %v", errNoMonitor, m.Body))
	} else if !s.polled(msg) {
		s.sink.Warn("%s refused a request, so changes to groups or meters may show only in dumps: %v", s.bridge, m.Body)
	}
}

func (s *session) other(kind openflow.Type, msg []byte) {
	s.emit()
	s.record(store.FromSwitch, msg)
	if s.inspector.see(msg); kind == openflow.TypePortStatus || kind == openflow.TypePortDescReply || kind == openflow.TypeFeaturesReply {
		// A description applies to the ports that the trace has by then.
		s.lastShown = nil
		s.stale.Raise()
	}
	s.emit()
}

// monitored takes a part of a flow monitor's report.
func (s *session) monitored(msg []byte) {
	m, err := openflow.Decode(msg)
	reply, ok := m.Body.(*openflow.FlowMonitorReply)
	if !ok {
		s.record(store.FromSwitch, msg) // a later release may read it
		s.missed(fmt.Sprint("a report of the flow monitor cannot be read: ", err))
		return
	}
	if len(reply.Updates) == 0 && m.XID == s.monitorXID {
		return
	}
	s.record(store.FromSwitch, msg)
	s.inspector.see(msg)
	for i := range reply.Updates {
		switch u := &reply.Updates[i]; u.Event {
		case openflow.FlowPaused:
			s.missed("Open vSwitch paused its flow monitor during a burst of changes")
		case openflow.FlowResumed:
			s.dumpWanted.Raise()
		case openflow.FlowDeleted:
			s.flushed = s.flushed || u.Table == 0 && u.Reason == openflow.RemovedDelete
		}
	}
	if !reply.More {
		if s.started && s.inspector.unsure {
			s.describe()
		}
		s.emit()
		s.poll(&openflow.TLVRequest{}) // the new rules may use a new mapping
	}
}

func (s *session) missed(reason string) {
	s.step = append(s.step, s.own(live.Event(s.bridge, store.Gap, payload.Gap{Reason: reason})))
	s.sink.Warn("%s: %s; the trace has a gap", s.bridge, reason)
	s.emit()
}
