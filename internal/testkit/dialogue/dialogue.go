// Package dialogue makes recordings of a controller and its switches from short scripts.
package dialogue

import (
	"encoding/json"
	"fmt"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

// A Dialogue is a controller's channels, with an event each millisecond. An event's xid is its id.
type Dialogue struct {
	T        testing.TB
	Log      []store.Event
	Now      time.Time
	requests map[string][]func() // the answers that each switch owes
	Topology network.Topology
}

// Events makes the dialogue a store.Source.
func (d *Dialogue) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		for _, e := range d.Log[after:] {
			if !yield(e, nil) {
				return
			}
		}
	}
}

// Check ends the test on an error.
func (d *Dialogue) Check(err error) {
	d.T.Helper()
	if err != nil {
		d.T.Fatal(err)
	}
}

// Emit appends an event.
func (d *Dialogue) Emit(node string, kind store.Kind, xid uint32, body any) uint32 {
	id := uint64(len(d.Log) + 1)
	if xid == 0 {
		xid = uint32(id)
	}
	data, err := openflow.Encode(openflow.Message{Version: openflow.V14, XID: xid, Body: body})
	d.Check(err)
	d.Now = d.Now.Add(time.Millisecond)
	d.Log = append(d.Log, store.Event{ID: id, Time: d.Now, Node: node, Conn: 1, Kind: kind, Data: data})
	return xid
}

func (d *Dialogue) ask(node string, request, reply any) {
	xid := d.Emit(node, store.ToSwitch, 0, request)
	d.requests[node] = append(d.requests[node], func() { d.Emit(node, store.FromSwitch, xid, reply) })
}

func (d *Dialogue) frame(text string) []byte {
	packet, err := ofctl.ParsePacket(text)
	d.Check(err)
	data, err := frame.Build(&packet.Header, nil)
	d.Check(err)
	return data
}

// Play adds the events of a script. A line is "wait", or a switch and an update or one of the words below.
func (d *Dialogue) Play(script string) {
	for line := range strings.Lines(strings.TrimSpace(script)) {
		node, text := ofctl.CutWord(strings.TrimSpace(line))
		if node == "wait" {
			d.Now = d.Now.Add(time.Second)
			continue
		}
		if _, known := d.requests[node]; !known {
			d.requests[node] = nil
			d.Emit(node, store.FromSwitch, 0, &openflow.Hello{})
		}
		switch word, rest := ofctl.CutWord(text); word {
		case "hello":
		case "barrier":
			d.ask(node, &openflow.BarrierRequest{}, &openflow.BarrierReply{})
		case "echo":
			d.ask(node, &openflow.EchoRequest{}, &openflow.EchoReply{})
		case "commit":
			d.ask(node, &openflow.BundleControl{Op: openflow.BundleCommit}, &openflow.BundleControl{Op: openflow.BundleCommit + 1})
		case "reply":
			d.requests[node][0]()
			d.requests[node] = d.requests[node][1:]
		case "packet_in":
			d.Emit(node, store.FromSwitch, 0, &openflow.PacketIn{BufferID: 7, InPort: 1, Data: d.frame(rest)})
		case "packet_out":
			out := &openflow.PacketOut{BufferID: 7, InPort: 1, Actions: []flow.Action{flow.Output{Port: 2}}}
			if rest != "" {
				out.BufferID, out.Data = flow.NoBuffer, d.frame(rest)
			}
			d.Emit(node, store.ToSwitch, 0, out)
		case "bundle":
			update, err := ofctl.ParseUpdate(rest, nil)
			d.Check(err)
			d.Emit(node, store.ToSwitch, 0, &openflow.BundleAdd{Message: openflow.Message{Body: update}})
		default:
			update, err := ofctl.ParseUpdate(text, nil)
			d.Check(err)
			d.Emit(node, store.ToSwitch, 0, update)
		}
	}
}

// New returns an empty dialogue, at a fixed time.
func New(t testing.TB) *Dialogue {
	return &Dialogue{T: t, Now: time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC), requests: map[string][]func(){}}
}

// Link joins two ports in the topology.
func (d *Dialogue) Link(a string, portA uint32, b string, portB uint32) {
	d.Topology.Links = append(d.Topology.Links, network.Link{{Node: a, Port: fmt.Sprint(portA)}, {Node: b, Port: fmt.Sprint(portB)}})
}

// Open returns the events so far as a recording.
func (d *Dialogue) Open() *playback.Recording {
	recording, err := playback.Open(d.T.Context(), d, playback.Options{Topology: d.Topology})
	d.Check(err)
	return recording
}

// Port has a switch announce a change to a port, and returns the event's id.
func (d *Dialogue) Port(node string, reason openflow.PortReason, port flow.Port) uint64 {
	return uint64(d.Emit(node, store.FromSwitch, 0, &openflow.PortStatus{Reason: reason, Port: port}))
}

// PassAMinute lets time go by, up to an event that changes nothing.
func (d *Dialogue) PassAMinute() {
	d.Now = d.Now.Add(time.Minute)
	d.Play("s1 echo")
}

// Connection adds a connect or a disconnect event.
func (d *Dialogue) Connection(node string, conn uint32, kind store.Kind, info payload.Connect) {
	data, err := json.Marshal(info)
	d.Check(err)
	d.Now = d.Now.Add(time.Millisecond)
	d.Log = append(d.Log, store.Event{ID: uint64(len(d.Log) + 1), Time: d.Now, Node: node, Conn: conn, Kind: kind, Data: data})
}
