package capture

import (
	"fmt"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

const (
	// patience is that of the streams of a reading. They wait only for what the survey saw coming.
	patience = 32 << 20
	// slabSize is how much memory the Data of neighbouring events share.
	slabSize = 32 << 10
)

// The least bytes that can hold a message that changes what is known of a switch.
const (
	smallestUpdate  = 16 // a group-mod, a table-mod or the commit of a bundle
	smallestRefusal = 12 + smallestUpdate
)

// A reading is a later pass. It turns the channels that the survey found into events.
type reading struct {
	after   uint64
	yield   func(store.Event, error) bool
	stopped bool

	id uint64
	clock
	doubt string // about the clock, once it has stepped back
	file  string
	slab  []byte
}

// read yields the events above after.
func read(files []*extent, channels []*channel, after uint64, yield func(store.Event, error) bool) {
	r := &reading{after: after, yield: yield}
	p, d := pass{waiting: files}, newDecoder()
	defer p.close()
	open := map[tuple]*conversation{}
	for number := int64(1); !r.stopped && len(channels)+len(open) > 0; number++ {
		f, err := p.next()
		if err != nil {
			yield(store.Event{}, err)
		}
		if r.stopped = err != nil; f == nil {
			break
		}
		r.file = f.Path
		if step := r.advance(f.packet.time); step > 0 && r.doubt == "" {
			r.doubt = fmt.Sprintf("the capture's clock steps back by %v after event %d, and time goes on from there", step.Round(time.Millisecond), r.id)
		}
		seg := d.decode(&f.packet)
		if seg == nil {
			continue
		}
		ends, from := seg.ends, seg.from
		if len(channels) > 0 && channels[0].first == number {
			open[ends], channels = r.begin(channels[0]), channels[1:]
		}
		if c := open[ends]; c != nil {
			if c.add(seg, from); c.last == number {
				c.end()
				delete(open, ends)
			}
		}
	}
	if r.doubt != "" { // last, so that the other events' IDs do not depend on it
		r.emitJSON(&channel{node: &node{}}, store.Notice, payload.Notice{What: payload.Doubt, Text: r.doubt})
	}
}

func (r *reading) emit(c *channel, kind store.Kind, data []byte) {
	if r.id++; r.id <= r.after || r.stopped {
		return
	}
	if len(data) > cap(r.slab)-len(r.slab) {
		r.slab = make([]byte, 0, max(slabSize, len(data)))
	}
	start := len(r.slab)
	r.slab = append(r.slab, data...)
	r.stopped = !r.yield(store.Event{
		ID: r.id, Time: r.now, Offset: r.offset, Node: c.node.name, Source: r.file, Conn: c.number, Kind: kind,
		Data: r.slab[start:len(r.slab):len(r.slab)],
	}, nil)
}

func (r *reading) emitJSON(c *channel, kind store.Kind, value any) {
	r.emit(c, kind, live.Event("", kind, value).Data)
}

// A conversation is a channel while it is being read.
type conversation struct {
	*channel
	reading *reading
	sides   [2]speaker
}

// A speaker reads one direction. It listens to its own stream.
type speaker struct {
	conversation *conversation
	kind         store.Kind
	ruler
	stream
	holes []span
	// reported says that a gap, which is not harmless, stands for all that is lost until the next message.
	reported bool
	// opening says that no message has been found yet in a stream that was joined in the middle.
	opening bool
}

func (r *reading) begin(ch *channel) *conversation {
	c := &conversation{channel: ch, reading: r}
	for i, h := range ch.halves {
		s := &c.sides[i]
		*s = speaker{conversation: c, kind: store.ToSwitch, ruler: ruler{set: true, zero: h.zero}, holes: h.holes}
		s.listener, s.next, s.patience = s, h.whole.start, patience
		s.version, s.direction, s.placed = ch.version, openflow.ToSwitch, h.aligned
		if i == ch.switchSide {
			s.kind, s.direction = store.FromSwitch, openflow.FromSwitch
		}
	}
	r.emitJSON(ch, store.Connect, payload.Connect{
		Switch: ch.switchEnd().String(), Controller: ch.controllerEnd().String(),
		DatapathID: ch.node.datapath, MidStream: !ch.handshake, Visit: ch.visit,
	})
	if !ch.handshake {
		c.sides[0].opening, c.sides[1].opening = true, true
		if ch == ch.node.firstMidStream() {
			r.emitJSON(ch, store.Gap, payload.Gap{Reason: "the capture starts in the middle of the connection", AtStart: true})
		}
	}
	return c
}

func (c *conversation) add(seg *segment, from side) {
	s, peer := &c.sides[from], &c.sides[1-from]
	offset, near := s.place(seg)
	if !near {
		return
	}
	peer.acknowledge(seg)
	peer.crossHoles(peer.sent)
	s.crossHoles(offset)
	if len(seg.data) > 0 && !seg.rst {
		s.add(offset, seg.data)
	}
	s.crossHoles(s.sent)
}

// crossHoles gives up on the holes that the stream has reached, and that start before sent.
func (s *speaker) crossHoles(sent int64) {
	for len(s.holes) > 0 && s.holes[0].start <= s.next && s.holes[0].start < sent {
		end := s.holes[0].end
		s.holes = s.holes[1:]
		s.skipTo(end)
	}
}

func (c *conversation) end() {
	for i := range c.sides {
		c.sides[i].crossHoles(c.halves[i].whole.end)
		c.sides[i].finish()
	}
	if !c.closed {
		return
	}
	who, how := "controller", "closed"
	if c.closer == c.switchSide {
		who = "switch"
	}
	if c.reset {
		how = "reset"
	}
	c.reading.emit(c.channel, store.Disconnect, []byte("the "+who+" "+how+" the connection"))
}

func (s *speaker) message(msg []byte) {
	s.reported, s.opening = false, false
	s.conversation.reading.emit(s.conversation.channel, s.kind, msg)
}

func (s *speaker) spoiled(start []byte, n int64) {
	t := openflow.TypeOf(start)
	harmless := t == openflow.TypePacketIn || t == openflow.TypePacketOut || t == openflow.TypeHello ||
		t == openflow.TypeEchoRequest || t == openflow.TypeEchoReply || t == openflow.TypeDescReply
	s.gap("the capture lacks part of one "+t.String(), n, harmless)
}

func (s *speaker) missed(n int64) {
	s.gap("the capture lacks segments", n, n < smallestUpdate || s.kind == store.FromSwitch && n < smallestRefusal)
}

func (s *speaker) skipped(n int) {
	if !s.opening {
		s.gap("bytes that are no whole message", int64(n), false)
	}
}

func (s *speaker) gap(what string, n int64, harmless bool) {
	if s.reported {
		return
	}
	s.reported = !harmless
	way := " to the switch"
	if s.kind == store.FromSwitch {
		way = " from the switch"
	}
	// A gap with no node would stand for the whole network.
	c := s.conversation
	c.reading.emitJSON(c.channel, store.Gap, payload.Gap{Reason: what + way, Bytes: n, Harmless: harmless || c.node.name == ""})
}
