package proxy

import (
	"net"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/switches"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// A switch that has not told its name after nameWithin, or maxHeld bytes, goes by what is known.
const (
	nameWithin = 3 * time.Second
	maxHeld    = 4 << 20
)

// A journal emits one channel's events. Each needs the switch's name, which the handshake gives
// only after some messages, so until then they are held.
type journal struct {
	sink   live.Sink
	roster *switches.Roster
	conn   uint32
	host   string

	mu        sync.Mutex
	connect   payload.Connect
	node      string // empty until settled
	held      []store.Event
	heldBytes int
	overdue   bool
	timer     *time.Timer
	leave     func()
}

func newJournal(sink live.Sink, roster *switches.Roster, switchConn, controllerConn net.Conn) *journal {
	j := &journal{sink: sink, roster: roster, conn: roster.NewConn(), host: hostOf(switchConn), leave: func() {}}
	// The switch may hold rules from before, so nothing is assumed until the channel's own dump.
	j.connect = payload.Connect{
		Switch: switchConn.RemoteAddr().String(), Controller: controllerConn.RemoteAddr().String(), MidStream: true,
	}
	j.timer = time.AfterFunc(nameWithin, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.overdue = true
		j.settleIfSwitch()
	})
	return j
}

// emit completes the events in place, and keeps nothing of the slice.
func (j *journal) emit(events []store.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.node != "" {
		j.release(events)
		return
	}
	now := time.Now()
	for _, e := range events {
		e.Time = now
		j.held, j.heldBytes = append(j.held, e), j.heldBytes+len(e.Data)
	}
	if j.heldBytes > maxHeld {
		j.settle("")
	} else if j.overdue {
		j.settleIfSwitch()
	}
}

func (j *journal) release(events []store.Event) {
	for i := range events {
		events[i].Node, events[i].Conn = j.node, j.conn
	}
	j.sink.Emit(events...)
}

func (j *journal) gap(reason string) {
	j.emit([]store.Event{live.Event("", store.Gap, payload.Gap{Reason: reason})})
}

func (j *journal) setDatapath(id uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.connect.DatapathID = switches.DatapathID(id)
}

// name settles the switch's name, if that is still open. Its LOCAL port's name may be empty.
func (j *journal) name(localPort string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.settle(localPort)
}

// settledName returns the switch's name, or "" if that is still open.
func (j *journal) settledName() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.node
}

// settleIfSwitch settles the name unless the peer has shown no sign of being a working switch: a
// port scan, a health check or a failed hello must not become a node.
func (j *journal) settleIfSwitch() {
	if j.connect.DatapathID != "" || slices.ContainsFunc(j.held, func(e store.Event) bool {
		return e.Kind == store.ToSwitch && openflow.TypeOf(e.Data).IsUpdate()
	}) {
		j.settle("")
	}
}

func (j *journal) settle(localPort string) {
	if j.node != "" {
		return
	}
	if j.node = j.connect.Switch; j.connect.DatapathID != "" {
		j.node, j.leave = j.roster.Join(j.connect.DatapathID, localPort, j.host)
	}
	connect := live.Event("", store.Connect, j.connect)
	connect.Time = j.held[0].Time
	j.release(append([]store.Event{connect}, j.held...))
	j.held = nil
}

// end records the end of the connection, unless the reason is empty.
func (j *journal) end(reason string) {
	j.timer.Stop()
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.settleIfSwitch(); j.node != "" && reason != "" {
		j.release([]store.Event{{Kind: store.Disconnect, Data: []byte(reason)}})
	}
	j.leave()
}
