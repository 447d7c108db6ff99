package playback

import (
	"hash/crc32"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
)

const (
	// An error refuses a message only if it comes within answerTime, and within maxUnanswered
	// updates on its connection, which is more than TCP's buffers hold.
	answerTime    = 30 * time.Second
	maxUnanswered = 1 << 17
	// raceTime is how long messages in opposite directions may take to pass each other.
	raceTime = 2 * time.Second
	// quoted is how much of a message an error must quote.
	quoted = 64
)

// A channel is the survey's view of one connection.
type channel struct {
	unanswered []request // oldest first
	cursor     int       // just past the last that was refused; a switch mostly answers in order
	listings   map[uint32]bool
}

// A request is an update, a bundle's message or a barrier.
type request struct {
	event            uint64
	time             int64
	xid, head, whole uint32 // the last two are checksums
	kind             openflow.Type
	refused          bool
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

func (f *nodeFacts) channel(conn uint32) *channel {
	c := f.channels[conn]
	if c == nil {
		c = &channel{}
		put(&f.channels, conn, c)
	}
	return c
}

func refusable(t openflow.Type) bool {
	return t.IsUpdate() || t == openflow.TypeBundleAdd || t == openflow.TypeBundleControl
}

// sent takes a message to a switch.
func (s *survey) sent(f *nodeFacts, e *store.Event) {
	c, kind := f.channel(e.Conn), openflow.TypeOf(e.Data)
	f.mayAnswer(e)
	if refusable(kind) || kind == openflow.TypeBarrierRequest {
		c.forgetOld(e.Time)
		if len(c.unanswered) == cap(c.unanswered) { // append would grow a long one too slowly
			c.unanswered = append(make([]request, 0, 2*len(c.unanswered)+8), c.unanswered...)
		}
		c.unanswered = append(c.unanswered, request{
			event: e.ID, time: e.Time.UnixNano(), xid: openflow.XID(e.Data), kind: kind,
			head: checksum(e.Data[:min(len(e.Data), quoted)]), whole: checksum(e.Data),
		})
	}
	f.Told = f.Told || refusable(kind) || kind == openflow.TypePacketOut && !f.Told && asksController(e.Data)
	const longestWipe = 72 // a delete with no match, in OpenFlow 1.0
	hopeful := !f.TakenForEmpty.IsZero() && (kind != openflow.TypeFlowMod || len(e.Data) <= longestWipe)
	if !f.awaitsDump() && !hopeful || kind != openflow.TypeFlowMod && kind != openflow.TypeFlowStatsRequest && kind != openflow.TypeFlowMonitorRequest {
		return
	}
	message, _ := openflow.Decode(e.Data) // one that does not decode has no Body
	if wipe, ok := message.Body.(*flow.FlowMod); ok && model.SelectsEverything(wipe) {
		f.known(e)
	} else if scope := scopeOf(message.Body); scope != nil && model.SelectsEverything(scope) {
		put(&c.listings, message.XID, true)
	} else if !ok {
		delete(c.listings, message.XID)
	}
}

func (c *channel) forgetOld(now time.Time) {
	n, oldest := max(0, len(c.unanswered)-maxUnanswered), now.UnixNano()-int64(answerTime)
	for n < len(c.unanswered) && c.unanswered[n].time < oldest {
		n++
	}
	c.forget(n)
}

func (c *channel) forget(n int) { c.unanswered, c.cursor = c.unanswered[n:], max(0, c.cursor-n) }

// barrierAnswered forgets what came before a barrier, since its errors came before the reply.
func (c *channel) barrierAnswered(xid uint32) {
	for i := range c.unanswered {
		if r := &c.unanswered[i]; r.kind == openflow.TypeBarrierRequest && r.xid == xid {
			c.forget(i + 1)
			return
		}
	}
}

// refused returns the event that an error answers, or zero. Some controllers give every message
// the same xid, so the error's quote decides; of equal messages, the first recent one counts.
func (c *channel) refused(xid uint32, quote []byte, now time.Time) uint64 {
	kind := openflow.TypeOf(quote)
	if kind != openflow.TypeUnknown && !refusable(kind) {
		return 0
	}
	quotes := quoteTest(quote)
	best, exact := -1, false
	for n := range c.unanswered {
		i := (c.cursor + n) % len(c.unanswered)
		r := &c.unanswered[i]
		if r.xid != xid || r.refused || !refusable(r.kind) {
			continue
		}
		if quotes(r) {
			if !exact || i > best {
				best, exact = i, true
			}
			if now.UnixNano()-r.time < int64(raceTime) {
				break
			}
		} else if !exact && i > best && (xid != 0 || r.kind == kind) {
			best = i
		}
	}
	if best < 0 {
		return 0
	}
	c.unanswered[best].refused, c.cursor = true, best+1
	return c.unanswered[best].event
}

// quoteTest returns the test of whether a request is the one that an error quotes.
func quoteTest(quote []byte) func(*request) bool {
	if length := openflow.Length(quote); length >= openflow.HeaderLength && length <= len(quote) {
		sum := checksum(quote[:length])
		return func(r *request) bool { return r.whole == sum }
	}
	sum := checksum(quote[:min(len(quote), quoted)])
	return func(r *request) bool { return r.head == sum }
}

// failsOnlyThePacket reports whether an error is about the buffered packet that a flow-mod names. A
// switch with buffers has made the change by then.
func (f *nodeFacts) failsOnlyThePacket(e *openflow.Error) bool {
	return e.Name == "OFPBRC_BUFFER_EMPTY" || e.Name == "OFPBRC_BUFFER_UNKNOWN" && f.Buffers
}
