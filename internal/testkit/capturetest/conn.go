package capturetest

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
)

// Start is when a Wire's first segment is sent.
var Start = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)

// A Wire collects the segments of several connections, one each millisecond.
type Wire struct {
	Segments []Segment
	sent     time.Duration
}

// Take returns the segments so far, and forgets them.
func (w *Wire) Take() []Segment {
	segments := w.Segments
	w.Segments = nil
	return segments
}

// The ends of a Conn.
const (
	Switch = iota
	Controller
)

// A Conn is a TCP connection on a Wire.
type Conn struct {
	wire *Wire
	ends [2]netip.AddrPort
	// Next is the next sequence number of each end.
	Next [2]uint32
}

// Conn returns a connection between two addresses. It sends nothing yet.
func (w *Wire) Conn(switchAddress, controllerAddress string) *Conn {
	ends := [2]netip.AddrPort{netip.MustParseAddrPort(switchAddress), netip.MustParseAddrPort(controllerAddress)}
	return &Conn{wire: w, ends: ends, Next: [2]uint32{uint32(ends[0].Port()) << 16, 0xffffff00}} // The second soon wraps.
}

func (c *Conn) send(from int, s Segment) {
	s.Time, s.From, s.To, s.Seq = Start.Add(c.wire.sent), c.ends[from], c.ends[1-from], c.Next[from]
	if !s.SYN || from == Controller {
		s.Ack = c.Next[1-from]
	}
	if c.Next[from] += uint32(len(s.Data)); s.SYN || s.FIN {
		c.Next[from]++
	}
	c.wire.sent += time.Millisecond
	c.wire.Segments = append(c.wire.Segments, s)
}

// Open sends the SYNs.
func (c *Conn) Open() *Conn {
	c.send(Switch, Segment{SYN: true})
	c.send(Controller, Segment{SYN: true})
	return c
}

// Send sends one segment from an end.
func (c *Conn) Send(from int, data ...[]byte) *Conn {
	c.send(from, Segment{Data: slices.Concat(data...)})
	return c
}

// Close sends the FINs, the switch's first.
func (c *Conn) Close() {
	c.send(Switch, Segment{FIN: true})
	c.send(Controller, Segment{FIN: true})
}

// Greet opens the connection, and has the switch say who it is. It has ports 1, 2 and LOCAL.
func (c *Conn) Greet(t testing.TB, datapathID uint64, local string) *Conn {
	hello := Message(t, 1, &openflow.Hello{})
	return c.Open().Send(Switch, hello).Send(Controller, hello, Message(t, 2, &openflow.FeaturesRequest{})).
		Send(Switch, Message(t, 2, &openflow.FeaturesReply{DatapathID: datapathID})).
		Send(Controller, Message(t, 3, &openflow.PortDescRequest{Port: flow.PortAny})).
		Send(Switch, Message(t, 3, &openflow.PortDescReply{Ports: Ports(datapathID, local)}))
}

// Ports returns the ports that Greet describes.
func Ports(datapathID uint64, local string) []flow.Port {
	ports := []flow.Port{{Number: 1, Name: local + "-eth1"}, {Number: 2, Name: local + "-eth2"}, {Number: flow.PortLocal, Name: local}}
	for i := range ports {
		ports[i].MAC = [6]byte{2, 0, 0, 0, byte(datapathID), byte(i)}
	}
	return ports
}

// Message encodes a message of OpenFlow 1.3.
func Message(t testing.TB, xid uint32, body any) []byte {
	msg, err := openflow.Encode(openflow.Message{Version: openflow.V13, XID: xid, Body: body})
	check(t, err)
	return msg
}

// FlowMod encodes the addition of the nth of 65,536 rules, with n as its transaction id.
func FlowMod(t testing.TB, n int) []byte {
	match, err := ofctl.ParseMatch(fmt.Sprintf("ip,nw_dst=10.1.%d.%d", n>>8&0xff, n&0xff), nil)
	check(t, err)
	actions, err := ofctl.ParseActions(fmt.Sprint("output:", 1+n%2), nil)
	check(t, err)
	return Message(t, uint32(n), &flow.FlowMod{
		Rule:    flow.Rule{Priority: 100, Match: match, Actions: actions},
		OutPort: flow.PortAny, OutGroup: flow.GroupAny, BufferID: flow.NoBuffer,
	})
}
