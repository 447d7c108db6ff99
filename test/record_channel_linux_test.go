package test

import (
	"bufio"
	"encoding/binary"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/testkit/netnstest"
)

// A loadChannel is both ends of an OpenFlow 1.3 channel, for loads that no real switch keeps up
// with. Its switch holds nothing and answers at once.
type loadChannel struct {
	controller net.Conn
	replies    *openflow.Reader
	received   atomic.Uint64 // the cookie of the last flow-mod that reached the switch
	table      []byte        // the flow-mods that send repeats
	sent       int
	t          testing.TB
}

// A load's flow-mods replace the same loadRules rules again and again.
const loadRules = 1000

func listenIn(t testing.TB, ns *netnstest.Namespace, address string) (listener net.Listener) {
	t.Helper()
	if err := ns.Do(func() (err error) { listener, err = net.Listen("tcp", address); return err }); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func dialIn(t testing.TB, ns *netnstest.Namespace, address string) (conn net.Conn) {
	t.Helper()
	if err := ns.Do(func() (err error) { conn, err = net.Dial("tcp", address); return err }); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func acceptOne(t testing.TB, listener net.Listener) net.Conn {
	t.Helper()
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func encode13(xid uint32, body any) []byte {
	msg, err := openflow.Encode(openflow.Message{Version: openflow.V13, XID: xid, Body: body})
	if err != nil {
		panic(err)
	}
	return msg
}

// newLoadChannel shakes hands between two connections that a proxy has joined.
func newLoadChannel(t testing.TB, switchConn, controllerConn net.Conn) *loadChannel {
	t.Helper()
	c := &loadChannel{controller: controllerConn, replies: openflow.NewReader(controllerConn), t: t}
	for i := range loadRules {
		rule, err := ofctl.ParseRule("ip,nw_dst="+net.IPv4(10, 0, byte(i>>8), byte(i)).String()+",actions=output:1", nil)
		if err != nil {
			t.Fatal(err)
		}
		c.table = append(c.table, encode13(0, &flow.FlowMod{Rule: rule, BufferID: flow.NoBuffer, OutPort: flow.PortAny, OutGroup: flow.GroupAny})...)
	}
	go c.serveSwitch(switchConn)
	c.roundTrip(encode13(1, &openflow.Hello{}), openflow.TypeHello)
	c.roundTrip(encode13(2, &openflow.FeaturesRequest{}), openflow.TypeFeaturesReply)
	return c
}

// cookieOf returns the cookie of an OpenFlow 1.3 flow-mod.
func cookieOf(msg []byte) uint64 { return binary.BigEndian.Uint64(msg[8:]) }

func (c *loadChannel) serveSwitch(conn net.Conn) {
	answers := map[openflow.Type]any{
		openflow.TypeHello:              &openflow.Hello{},
		openflow.TypeFeaturesRequest:    &openflow.FeaturesReply{DatapathID: 1},
		openflow.TypePortDescRequest:    &openflow.PortDescReply{Ports: []flow.Port{{Number: flow.PortLocal, Name: "load"}, {Number: 1, Name: "p1"}}},
		openflow.TypeDescRequest:        &openflow.DescReply{},
		openflow.TypeGroupDescRequest:   &openflow.GroupDescReply{},
		openflow.TypeMeterConfigRequest: &openflow.MeterConfigReply{},
		openflow.TypeFlowStatsRequest:   &openflow.FlowStatsReply{},
		openflow.TypeBarrierRequest:     &openflow.BarrierReply{},
	}
	for reader, out := openflow.NewReader(conn), bufio.NewWriter(conn); ; {
		msg, err := reader.Next()
		if err != nil {
			return
		}
		if kind := openflow.TypeOf(msg); kind == openflow.TypeFlowMod {
			c.received.Store(cookieOf(msg))
		} else {
			_, _ = out.Write(encode13(openflow.XID(msg), answers[kind])) // the next read fails too
		}
		if !reader.Ready() {
			out.Flush()
		}
	}
}

func (c *loadChannel) roundTrip(request []byte, want openflow.Type) {
	if _, err := c.controller.Write(request); err != nil {
		c.t.Fatal(err)
	}
	if reply, err := c.replies.Next(); err != nil || openflow.TypeOf(reply) != want {
		c.t.Fatalf("got %x, %v; want a %v", reply, err, want)
	}
}

// send sends at most loadRules flow-mods. Each has its number as its xid, and the time as its cookie.
func (c *loadChannel) send(n int) error {
	size, now := len(c.table)/loadRules, uint64(time.Now().UnixNano())
	for i := range n {
		c.sent++
		binary.BigEndian.PutUint32(c.table[i*size+4:], uint32(c.sent))
		binary.BigEndian.PutUint64(c.table[i*size+8:], now)
	}
	_, err := c.controller.Write(c.table[:n*size])
	return err
}

// flood sends n flow-mods, at most rate a second, and waits until the switch has them.
func (c *loadChannel) flood(n int, rate float64) {
	start := time.Now()
	for sent := 0; sent < n; sent += loadRules {
		time.Sleep(time.Duration(float64(sent)/rate*float64(time.Second)) - time.Since(start))
		if err := c.send(min(loadRules, n-sent)); err != nil {
			c.t.Fatal(err)
		}
	}
	c.roundTrip(encode13(0, &openflow.BarrierRequest{}), openflow.TypeBarrierReply)
}

// A loadRig is a namespace with a controller's listener, for recorders to come and go in front of.
type loadRig struct {
	ns       *netnstest.Namespace
	listener net.Listener
	trace    string
	t        testing.TB
}

func newLoadRig(t testing.TB) *loadRig {
	t.Helper()
	ns := netnstest.New(t, "load")
	return &loadRig{ns, listenIn(t, ns, "127.0.0.1:6653"), t.TempDir() + "/t.med", t}
}

func (r *loadRig) record(args ...string) *recorderProcess {
	r.t.Helper()
	return startRecorderProcess(r.t, r.ns, medCommand(r.t, append([]string{"record", "-o", r.trace, "--proxy", "6633=6653"}, args...)...))
}

func (r *loadRig) connect() *loadChannel {
	r.t.Helper()
	return newLoadChannel(r.t, dialIn(r.t, r.ns, "127.0.0.1:6633"), acceptOne(r.t, r.listener))
}
