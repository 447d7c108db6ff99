package ovs

import (
	"bytes"
	"context"
	"fmt"
	"net"

	"github.com/med/med/internal/codec/openflow"
)

// A Channel is an OpenFlow connection to a bridge. One exchange runs at a time.
type Channel struct {
	socket  net.Conn
	version openflow.Version
	xid     uint32
	replies chan []byte // closed when the connection ends
	closed  chan struct{}
}

// Without table ids, OpenFlow 1.0 reaches only table 0.
var dialect = openflow.Dialect{TableIDs: true}

// OpenChannel connects to a bridge in one version. Heard, if not nil, is given the packet-ins. The
// caller closes the channel.
func (c *Client) OpenChannel(ctx context.Context, bridge string, version openflow.Version, heard func(*openflow.PacketIn)) (*Channel, error) {
	socket, err := c.Dial(bridge)
	if err != nil {
		return nil, err
	}
	channel := &Channel{socket: socket, version: version, replies: make(chan []byte, 16), closed: make(chan struct{})}
	go channel.read(heard)
	greeting := []any{&openflow.Hello{Versions: []openflow.Version{version}}}
	if version == openflow.V10 {
		greeting = append(greeting, &openflow.FlowModTableID{Enable: true}, &openflow.SetFlowFormat{Format: 2})
	}
	if _, err := channel.Ask(ctx, greeting...); err != nil {
		channel.Close()
		return nil, err
	}
	return channel, nil
}

// Close ends the connection.
func (c *Channel) Close() {
	close(c.closed)
	c.socket.Close()
}

func (c *Channel) read(heard func(*openflow.PacketIn)) {
	defer close(c.replies)
	for reader := openflow.NewReader(c.socket); ; {
		msg, err := reader.Next()
		if err != nil {
			return
		}
		switch kind := openflow.TypeOf(msg); {
		case kind == openflow.TypeEchoRequest:
			// An exchange may be writing, and waiting for this goroutine to read.
			if reply, err := openflow.Encode(openflow.Message{Version: c.version, XID: openflow.XID(msg), Body: &openflow.EchoReply{}}); err == nil {
				go func() { _, _ = c.socket.Write(reply) }()
			}
		case kind == openflow.TypePacketIn && heard != nil:
			if m, err := openflow.Decode(bytes.Clone(msg)); err == nil {
				heard(m.Body.(*openflow.PacketIn))
			}
		case kind == openflow.TypeError || kind.IsReply():
			select {
			case c.replies <- bytes.Clone(msg):
			case <-c.closed:
				return
			}
		}
	}
}

// Exchange sends messages and then a barrier. It returns the replies, and by its index the reason for
// each message that could not be encoded or was refused.
func (c *Channel) Exchange(ctx context.Context, bodies []any) (replies []any, refused map[int]error, err error) {
	refused = map[int]error{}
	first := c.xid + 1
	c.xid += uint32(len(bodies)) + 1
	out := make([]byte, 0, 96*len(bodies))
	for i, body := range append(bodies[:len(bodies):len(bodies)], &openflow.BarrierRequest{}) {
		if out, err = dialect.Append(out, openflow.Message{Version: c.version, XID: first + uint32(i), Body: body}); err != nil {
			refused[i] = err
		}
	}
	go func() { _, _ = c.socket.Write(out) }() // if it fails, so does reading
	for {
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case msg, ok := <-c.replies:
			if !ok {
				return nil, nil, net.ErrClosed
			}
			i := int(openflow.XID(msg) - first)
			if i == len(bodies) {
				return replies, refused, nil
			} else if i < 0 || i > len(bodies) {
				continue // left from an exchange that was given up
			}
			m, err := dialect.Decode(msg)
			if refusal, ok := m.Body.(*openflow.Error); ok {
				refused[i] = refusal
			} else if err != nil {
				refused[i] = err
			} else {
				replies = append(replies, m.Body)
			}
		}
	}
}

// Ask is Exchange for messages that must all be taken.
func (c *Channel) Ask(ctx context.Context, bodies ...any) ([]any, error) {
	replies, refused, err := c.Exchange(ctx, bodies)
	for i, reason := range refused {
		return nil, fmt.Errorf("%T: %w", bodies[i], reason)
	}
	return replies, err
}
