package ordering

import (
	"slices"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
)

// maxBuffers is how many of a switch's buffered packets are remembered.
const maxBuffers = 1 << 12

// A Tracker keeps a Queue as a recording is played: it adds what is sent, and completes what the
// recording shows to have applied.
type Tracker struct {
	*Queue
	// Settle is the longest that a message is pending.
	Settle time.Duration
	// Leaving, if not nil, is called when states that are not checked yet cease to be possible, at
	// the moment next. The network and the queue are still as they were at Now.
	Leaving func(next playback.Moment)
	// Now is when the queue or the network last changed.
	Now playback.Moment
	// Monitored says that a switch has reported a change whose message was not seen.
	Monitored bool

	nodes map[*model.Node]*inbox
	seq   int
	// made holds the changes of the step that is being taken, which Leaving must not see.
	made []model.Change
}

// An inbox is what one node has been sent.
type inbox struct {
	sent     []*Message // oldest first; the first is never gone
	epochs   map[uint32]int
	requests []request
	buffers  map[uint32]*openflow.PacketIn
}

// A request is a message whose answer will show that the earlier ones have applied.
type request struct {
	conn, xid uint32
	kind      openflow.Type
	time      time.Time
	seq       int // of the last message up to it
}

// Take follows a step that has just been made. It returns the step's message, if it sent one.
func (t *Tracker) Take(step *playback.Step) *Message {
	t.made = step.Changes
	defer func() { t.made, t.Now = nil, step.Moment }()
	t.Expire(step.Moment.Time)
	m := t.messageOf(step)
	if m == nil {
		t.noteTangles(step.Changes)
		t.finish(append(t.proven(step), t.overwritten(step.Changes)...), step.Changes, step.Moment)
		if t.Changed(step.Changes); len(step.Changes) > 0 {
			t.overtaken = t.seq + 1
		}
		t.Monitored = t.Monitored || step.Cause == playback.Reported && len(step.Changes) > 0 && isReport(step.Message.Body)
	} else {
		in := t.inbox(m.Node)
		t.seq++
		m.Seq, m.Epoch, in.sent = t.seq, in.epochs[m.Conn], append(in.sent, m)
		t.Add(m)
	}
	if step.Node != nil && step.Event.Kind == store.ToSwitch {
		t.noteRequest(step)
	}
	return m
}

func isReport(body any) bool {
	_, ok := body.(*openflow.FlowMonitorReply)
	return ok
}

// Expire completes the messages that have settled by a time.
func (t *Tracker) Expire(now time.Time) {
	for len(t.sent) > 0 && !now.Before(t.sent[0].Time.Add(t.Settle)) {
		sent := t.sent[0].Time
		var batch []*Message
		for _, m := range t.sent {
			if m.Time.After(sent) {
				break
			} else if !m.gone {
				batch = append(batch, m)
			}
		}
		at := playback.Moment{Time: sent.Add(t.Settle)}
		t.leave(batch, nil, at)
		t.Now = at
	}
}

func (t *Tracker) inbox(node *model.Node) *inbox {
	in := t.nodes[node]
	if in == nil {
		if t.nodes == nil {
			t.nodes = map[*model.Node]*inbox{}
		}
		in = &inbox{epochs: map[uint32]int{}, buffers: map[uint32]*openflow.PacketIn{}}
		t.nodes[node] = in
	}
	in.sent = trim(in.sent)
	return in
}

// messageOf returns the message that a step sends, unless its changes cannot come at another time.
func (t *Tracker) messageOf(step *playback.Step) *Message {
	out, sendsPacket := step.Message.Body.(*openflow.PacketOut)
	// A link's state is what routing reacts to, so it does not race with that.
	reroutes := len(step.Routing) > 0 && !slices.ContainsFunc(step.Routing, func(u routing.Update) bool {
		return u.Route == nil && u.Nexthop == nil && u.Rule == nil
	})
	if step.Node == nil || step.Cause != playback.Told && !sendsPacket && !reroutes || slices.ContainsFunc(step.Changes, isFixed) {
		return nil
	}
	m := &Message{Origin: step.Origin, Node: step.Node, Conn: step.Event.Conn, Routing: step.Routing, Changes: step.Changes}
	for _, update := range step.Updates {
		if update.Refused == "" {
			m.Updates = append(m.Updates, update.Update)
		}
	}
	if mod, ok := step.Message.Body.(*flow.FlowMod); ok && m.Updates != nil && mod.BufferID != flow.NoBuffer {
		out = &openflow.PacketOut{BufferID: mod.BufferID, Actions: []flow.Action{flow.Output{Port: flow.PortTable}}}
		if held := t.inbox(m.Node).buffers[mod.BufferID]; held != nil {
			out.InPort = held.InPort
		}
	}
	if out != nil {
		m.Packet = t.inbox(m.Node).packetOf(out)
	}
	if !sendsPacket && !reroutes && m.Updates == nil {
		return nil
	}
	return m
}

func isFixed(c model.Change) bool {
	switch objectOf(c).(type) {
	case *model.Status, *model.Wire, *model.Host:
		return true
	}
	return false
}

// packetOf returns nil for a packet that was not seen, or cannot be read.
func (in *inbox) packetOf(out *openflow.PacketOut) *Packet {
	data := out.Data
	if held := in.buffers[out.BufferID]; held != nil {
		data = held.Data
		delete(in.buffers, out.BufferID)
	}
	header, err := frame.Parse(data)
	if err != nil {
		return nil
	}
	return &Packet{out.InPort, header, append([]flow.Action{}, out.Actions...)}
}

func (t *Tracker) noteRequest(step *playback.Step) {
	e := &step.Event
	in, kind := t.inbox(step.Node), openflow.TypeOf(e.Data)
	if kind == openflow.TypeBarrierRequest {
		in.epochs[e.Conn]++
	}
	refused := len(step.Updates) == 1 && step.Updates[0].Refused != ""
	if kind.IsRequest() || refused {
		for len(in.requests) > 0 && e.Time.Sub(in.requests[0].time) > t.Settle {
			in.requests = in.requests[1:]
		}
		in.requests = append(in.requests, request{e.Conn, openflow.XID(e.Data), kind, e.Time, t.seq})
	}
}

// proven returns messages that a switch shows to have applied.
func (t *Tracker) proven(step *playback.Step) (messages []*Message) {
	if step.Node == nil || step.Event.Kind != store.FromSwitch {
		return nil
	}
	in := t.inbox(step.Node)
	switch body := step.Message.Body.(type) {
	case *openflow.PacketIn:
		if body.BufferID != flow.NoBuffer {
			if len(in.buffers) == maxBuffers {
				clear(in.buffers)
			}
			in.buffers[body.BufferID] = body
		}
	case *openflow.FlowRemoved:
		if body.Reason == openflow.RemovedDelete {
			messages = t.appendDoer(nil, step.Node, &body.Rule, true)
		}
	case *openflow.FlowMonitorReply:
		for i := range body.Updates {
			messages = t.appendDoer(messages, step.Node, &body.Updates[i].Rule, body.Updates[i].Event == openflow.FlowDeleted)
		}
	}
	return append(messages, t.answered(in, &step.Event)...)
}

// appendDoer appends the first pending message that removes a rule, or that adds it.
func (t *Tracker) appendDoer(messages []*Message, node *model.Node, rule *flow.Rule, removed bool) []*Message {
	var first *Message
	for p := range t.parts.Exactly(rule.Match) {
		if p.Node == node && (first == nil || p.Seq < first.Seq) && slices.ContainsFunc(p.Changes, func(c model.Change) bool {
			r, ok := objectOf(c).(*model.Rule)
			return ok && removed == (c.New == nil) && r.Priority == rule.Priority && r.Match.Equal(rule.Match) && (removed || model.SameRule(&r.Rule, rule))
		}) {
			first = p.Message
		}
	}
	if first == nil {
		return messages
	}
	return append(messages, first)
}

// answered returns the messages that were sent before the request that an event answers.
func (t *Tracker) answered(in *inbox, e *store.Event) (messages []*Message) {
	kind, xid := openflow.TypeOf(e.Data), openflow.XID(e.Data)
	if !kind.IsReply() && kind != openflow.TypeError {
		return nil
	}
	i := slices.IndexFunc(in.requests, func(r request) bool {
		return r.conn == e.Conn && r.xid == xid && (r.kind == openflow.TypeBarrierRequest) == (kind == openflow.TypeBarrierReply)
	})
	if i < 0 {
		return nil
	}
	r := in.requests[i]
	in.requests = slices.Delete(in.requests, i, i+1)
	for _, m := range in.sent {
		if m.Seq > r.seq {
			break
		}
		commit := kind == openflow.TypeBundleControl && m.Seq == r.seq && m.XID == xid
		if !m.gone && m.Conn == e.Conn && (!t.reorder || kind == openflow.TypeBarrierReply || commit) {
			messages = append(messages, m)
		}
	}
	return messages
}

// overwritten returns the messages whose work some other changes build on.
func (t *Tracker) overwritten(changes []model.Change) (messages []*Message) {
	if len(t.sent) == 0 {
		return nil
	}
	for _, c := range changes {
		object := objectOf(c)
		match, narrow := matchOf(object)
		for p := range t.parts.Exactly(match) {
			if p.Node == c.Node && slices.ContainsFunc(p.Changes, func(own model.Change) bool {
				_, alike := matchOf(objectOf(own))
				return alike == narrow
			}) {
				messages = append(messages, p.Message)
			}
		}
		if id, ok := idOf(object); ok {
			messages = append(messages, t.makers[c.Node][id]...)
		}
	}
	return messages
}

// finish completes some messages at a step, and all that must have applied before them.
func (t *Tracker) finish(proven []*Message, changes []model.Change, at playback.Moment) {
	var batch []*Message
	chosen := map[*Message]bool{}
	slices.SortFunc(proven, bySeq)
	proven = slices.Compact(proven)
	for _, m := range proven {
		chosen[m], batch = true, append(batch, m)
	}
	seen := map[*model.Node]bool{}
	for _, last := range slices.Backward(proven) {
		if seen[last.Node] {
			continue
		}
		seen[last.Node] = true
		sent := t.inbox(last.Node).sent
		n, _ := slices.BinarySearchFunc(sent, last, bySeq)
		for _, m := range slices.Backward(sent[:n]) {
			if !m.gone && !chosen[m] && slices.ContainsFunc(batch, func(later *Message) bool {
				return later.Node == m.Node && later.Seq > m.Seq && (t.Before(m, later) || Depends(m, later))
			}) {
				batch = append(batch, m)
			}
		}
	}
	t.leave(batch, changes, at)
}

func (t *Tracker) leave(batch []*Message, changes []model.Change, at playback.Moment) {
	if t.Leaving != nil && t.due(batch, changes) {
		model.Undo(t.made)
		t.Leaving(at)
		model.Redo(t.made)
	}
	t.Complete(batch, at.Time)
}
