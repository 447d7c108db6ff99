package proxy

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/switches"
)

const (
	// introduceAfter is how long the controller has to ask who the switch is, before the channel does.
	introduceAfter = time.Second
	// maxAwaited stops dumps from piling up at a switch that does not answer them.
	maxAwaited = 64
	// maxOutbox does the same for bytes at a switch that does not read.
	maxOutbox = 1 << 20
)

// An asker is the part of a channel that talks to the switch on its own account.
type asker struct {
	outboxFilled, portsChanged live.Signal

	mu     sync.Mutex
	outbox []byte
	// Transaction ids start at random. If the controller uses the same one meanwhile, the types
	// tell the replies apart, or else their order does.
	lastXID uint32
	awaited map[uint32][]byte // requests by id

	version     openflow.Version // zero until the switch has sent more than its hello
	identified  bool             // its features have been seen
	auxiliary   bool
	datapath    uint64
	openVSwitch bool
	ports       map[uint32]flow.Port
}

func newAsker() asker {
	return asker{
		outboxFilled: live.NewSignal(), portsChanged: live.NewSignal(), lastXID: rand.Uint32() | 1<<31,
		awaited: map[uint32][]byte{}, ports: map[uint32]flow.Port{},
	}
}

func (a *asker) takeOutbox() []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	outbox := a.outbox
	a.outbox = nil
	return outbox
}

// send queues messages for the switch. The caller holds mu.
func (a *asker) send(bodies ...any) {
	for _, body := range bodies {
		a.lastXID = (a.lastXID + 1) | 1<<31
		msg, err := openflow.Encode(openflow.Message{Version: a.version, XID: a.lastXID, Body: body})
		if err != nil || len(a.outbox) > maxOutbox {
			continue // a version that is newer than the codec is only relayed
		}
		if openflow.TypeOf(msg).IsRequest() {
			a.awaited[a.lastXID] = msg
		}
		a.outbox = append(a.outbox, msg...)
	}
	a.outboxFilled.Raise()
}

// replyTypes gives the reply to each of the channel's own requests.
var replyTypes = map[openflow.Type]openflow.Type{
	openflow.TypeFeaturesRequest:    openflow.TypeFeaturesReply,
	openflow.TypeDescRequest:        openflow.TypeDescReply,
	openflow.TypePortDescRequest:    openflow.TypePortDescReply,
	openflow.TypeGroupDescRequest:   openflow.TypeGroupDescReply,
	openflow.TypeMeterConfigRequest: openflow.TypeMeterConfigReply,
	openflow.TypeTLVRequest:         openflow.TypeTLVReply,
	openflow.TypeFlowStatsRequest:   openflow.TypeFlowStatsReply,
}

// answered returns the type of the channel's own request that msg answers or refuses, if there is one.
func (a *asker) answered(msg []byte, kind openflow.Type) (openflow.Type, bool) {
	request, ok := a.awaited[openflow.XID(msg)]
	if !ok {
		return 0, false
	}
	if kind == openflow.TypeError {
		quote := quoteOf(msg)
		n := min(len(quote), len(request), 16) // enough to hold a multipart request's type
		ok = bytes.Equal(quote[:n], request[:n])
	} else {
		ok = kind == replyTypes[openflow.TypeOf(request)]
	}
	if ok && !openflow.More(msg) {
		delete(a.awaited, openflow.XID(msg))
	}
	return openflow.TypeOf(request), ok
}

// decoded returns a message's body, or nil if it does not decode to a *T.
func decoded[T any](msg []byte) *T {
	m, _ := openflow.Decode(msg)
	body, _ := m.Body.(*T)
	return body
}

// quoteOf returns the start of the message that an error refuses, or nil.
func quoteOf(msg []byte) []byte {
	if refusal := decoded[openflow.Error](msg); refusal != nil {
		return refusal.Request()
	}
	return nil
}

// observe learns from a message of the switch, and reports whether to hide it from the controller.
func (c *channel) observe(msg []byte) (hidden bool) {
	kind := openflow.TypeOf(msg)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.version == 0 && kind != openflow.TypeHello && kind != openflow.TypeError {
		c.version = openflow.VersionOf(msg)
	}
	request, own := c.answered(msg, kind)
	switch {
	case kind == openflow.TypeFeaturesReply:
		c.takeFeatures(decoded[openflow.FeaturesReply](msg))
	case own && request == openflow.TypeDescRequest:
		c.takeDescription(decoded[openflow.DescReply](msg))
	case own && request == openflow.TypePortDescRequest:
		if reply := decoded[openflow.PortDescReply](msg); reply != nil {
			c.takePorts(reply.Ports...)
		}
		if !openflow.More(msg) {
			c.settleName()
		}
	case kind == openflow.TypePortStatus:
		c.takePortStatus(decoded[openflow.PortStatus](msg))
	case c.source.Discover && !own:
		return c.answersProbe(msg, kind)
	}
	return own
}

// introduce asks who the switch is, if the controller has not.
func (c *channel) introduce() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.identified && c.version != 0 {
		c.send(&openflow.FeaturesRequest{})
	}
}

func (c *channel) takeFeatures(features *openflow.FeaturesReply) {
	if features == nil || c.identified {
		return
	}
	c.identified, c.auxiliary, c.datapath = true, features.Auxiliary != 0, features.DatapathID
	c.journal.SetDatapath(switches.DatapathID(features.DatapathID))
	if c.auxiliary { // the main connection has named the switch, and takes the dumps
		c.settleName()
		return
	}
	if c.version < openflow.V13 {
		c.takePorts(features.Ports...)
		c.settleName()
	} else {
		c.send(switches.PortsRequest(c.version))
	}
	c.send(&openflow.DescRequest{})
	if c.version != openflow.V10 { // there the request for rules depends on the description
		c.send(switches.TableRequests(c.version, false)...)
	}
}

func (c *channel) settleName() {
	c.journal.Name(c.ports[flow.PortLocal].Name)
	c.portsChanged.Raise()
}

// takeDescription takes the switch's description, which is nil if it refused to give one.
func (c *channel) takeDescription(description *openflow.DescReply) {
	c.openVSwitch = description != nil && strings.Contains(description.Hardware, "Open vSwitch")
	if c.version == openflow.V10 {
		c.send(switches.TableRequests(c.version, c.openVSwitch)...)
	} else if c.openVSwitch {
		c.send(&openflow.TLVRequest{})
	}
}

// dump asks the switch for its whole state.
func (c *channel) dump() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.identified && !c.auxiliary && len(c.awaited) < maxAwaited {
		c.send(switches.PortsRequest(c.version))
		c.send(switches.TableRequests(c.version, c.openVSwitch)...)
	}
}
