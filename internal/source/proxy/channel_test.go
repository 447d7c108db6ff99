package proxy

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/store"
)

func encode(t testing.TB, xid uint32, body any) []byte {
	t.Helper()
	msg, err := openflow.Encode(openflow.Message{Version: openflow.V13, XID: xid, Body: body})
	if err != nil {
		t.Fatal(err)
	}
	return msg
}

// Whatever a stream holds and however it is cut into reads, every byte comes out once and in order.
func FuzzRelay(f *testing.F) {
	hello := encode(f, 1, &openflow.Hello{})
	f.Add(append(hello, encode(f, 2, &openflow.EchoRequest{Data: make([]byte, openflow.MaxLength-openflow.HeaderLength)})...))
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		for _, cut := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
			var out []byte
			in := cut(bytes.NewReader(stream))
			rest, _ := relayMessages(in, func(messages []byte, _ []store.Event) ([]store.Event, error) {
				for _, e := range appendEvents(nil, store.ToSwitch, messages) {
					out = append(out, e.Data...)
				}
				return nil, nil
			})
			unread, _ := io.ReadAll(in)
			if out = append(append(out, rest...), unread...); !bytes.Equal(out, stream) {
				t.Fatalf("%x came out as %x", stream, out)
			}
		}
	})
}

func TestOnlyOurOwnRepliesAreHiddenWhenIDsCollide(t *testing.T) {
	a := newAsker()
	a.version = openflow.V13
	a.send(openflow.AllFlows())
	request := a.takeOutbox()
	xid := openflow.XID(request)
	refusal := func(of []byte) []byte { return encode(t, xid, &openflow.Error{Type: 1, Code: 2, Data: of}) }
	for i, test := range []struct {
		msg []byte
		own bool
	}{
		{encode(t, xid, &openflow.BarrierReply{}), false},
		{refusal(encode(t, xid, &openflow.DescRequest{})), false},
		{encode(t, xid+1, &openflow.FlowStatsReply{}), false},
		{encode(t, xid, &openflow.FlowStatsReply{More: true}), true},
		{refusal(request), true},
		{encode(t, xid, &openflow.FlowStatsReply{}), false}, // ours is over, so this is the controller's
	} {
		if _, own := a.answered(test.msg, openflow.TypeOf(test.msg)); own != test.own {
			t.Errorf("message %d taken as our own: %t", i, own)
		}
	}
}
