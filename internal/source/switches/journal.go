package switches

import (
	"net"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// A switch that has not told its name after nameWithin, or maxHeld bytes, goes by what is known.
const (
	nameWithin = 3 * time.Second
	maxHeld    = 4 << 20
)

// A Journal emits one channel's events. Each needs the switch's name, which the handshake gives
// only after some messages, so until then they are held.
type Journal struct {
	sink   live.Sink
	roster *Roster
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

// NewJournal returns the journal of a connection. The caller ends it.
func NewJournal(sink live.Sink, roster *Roster, connect payload.Connect) *Journal {
	j := &Journal{sink: sink, roster: roster, conn: roster.NewConn(), connect: connect, leave: func() {}}
	j.host, _, _ = net.SplitHostPort(connect.Switch) // a TCP address has both
	j.timer = time.AfterFunc(nameWithin, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.overdue = true
		j.settleIfSwitch()
	})
	return j
}

// Emit completes the events in place, and keeps nothing of the slice.
func (j *Journal) Emit(events []store.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.node != "" {
		j.release(events)
		return
	}
	now := time.Now()
	for _, e := range events {
		if e.Time.IsZero() {
			e.Time = now
		}
		j.held, j.heldBytes = append(j.held, e), j.heldBytes+len(e.Data)
	}
	if j.heldBytes > maxHeld {
		j.settle("")
	} else if j.overdue {
		j.settleIfSwitch()
	}
}

func (j *Journal) release(events []store.Event) {
	for i := range events {
		events[i].Node, events[i].Conn = j.node, j.conn
	}
	j.sink.Emit(events...)
}

// Gap records that messages were missed.
func (j *Journal) Gap(reason string) {
	j.Emit([]store.Event{live.Event("", store.Gap, payload.Gap{Reason: reason})})
}

// SetDatapath takes the switch's datapath id, as [DatapathID] writes it.
func (j *Journal) SetDatapath(id string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.connect.DatapathID = id
}

// Name settles the switch's name, if that is still open. Its LOCAL port's name may be empty.
func (j *Journal) Name(localPort string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.settle(localPort)
}

// SettledName returns the switch's name, or "" if that is still open.
func (j *Journal) SettledName() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.node
}

// settleIfSwitch settles the name unless the peer has shown no sign of being a working switch: a
// port scan, a health check or a failed hello must not become a node.
func (j *Journal) settleIfSwitch() {
	if j.connect.DatapathID != "" || slices.ContainsFunc(j.held, func(e store.Event) bool {
		return e.Kind == store.ToSwitch && openflow.TypeOf(e.Data).IsUpdate()
	}) {
		j.settle("")
	}
}

func (j *Journal) settle(localPort string) {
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

// End records the end of the connection, unless the reason is empty.
func (j *Journal) End(reason string) {
	j.timer.Stop()
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.settleIfSwitch(); j.node != "" && reason != "" {
		j.release([]store.Event{{Kind: store.Disconnect, Data: []byte(reason)}})
	}
	j.leave()
}
