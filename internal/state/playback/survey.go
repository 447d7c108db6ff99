package playback

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

// Bounds on what a survey keeps.
const (
	maxGaps  = 10_000
	maxNotes = 100
)

// A survey is what holds for a whole recording. Its exported fields are stored in the cache.
type survey struct {
	Summary
	Nodes       []*nodeFacts
	Refusals    map[uint64]string // by the event that was refused
	Links       map[sightedLink]*sighting
	Stations    map[station]*stationFacts
	Stays       stays
	NamedHosts  map[network.Host]*sighting
	Notes       []string
	Late        lateness
	Checkpoints []checkpoint
	// Resume is the event after which a reading must start that is to match errors to messages.
	Resume uint64

	byName     map[string]int
	lastFound  int // a guess at the next event's node
	messages   [openflow.TypeCount]int64
	patchesDue *sighting // when patch ports changed, if their links have not been sighted since
	warm       bool      // the nodes' channels hold what is unanswered
}

// nodeFacts is what holds of a node for a whole recording.
type nodeFacts struct {
	Name, Machine string
	Router        bool
	DatapathID    uint64
	MidStream     bool
	KnownFrom     uint64
	Handshake                       // of a switch that is seen from there
	Ports         map[string]uint32 // the last number of each name; 0 on a router
	PortsListed   bool
	Buffers       bool      // it can keep packets for its controller
	HasVMs        bool      // some port has had an iface-id
	Asked         time.Time // when it last sent its controller a host's packet
	Answered      bool      // the controller has answered such a packet
	MadeUp        map[uint32]string
	MACs          map[[6]byte]bool
	Patches       map[string]string // the peer of each patch port
	Tunnels       map[string]bool
	Adjacency     adjacency

	channels map[uint32]*channel
}

func newSurvey() *survey {
	return &survey{
		Summary:  Summary{Counts: map[string]int64{}},
		Refusals: map[uint64]string{}, Links: map[sightedLink]*sighting{}, Stations: map[station]*stationFacts{},
		NamedHosts: map[network.Host]*sighting{}, byName: map[string]int{},
	}
}

func (f *nodeFacts) addTo(w *model.Network) *model.Node {
	var n *model.Node
	if f.Router {
		n = w.AddRouter(f.Name)
	} else {
		n = w.AddSwitch(f.Name, f.DatapathID)
	}
	f.describe(n)
	n.Status = &model.Status{Absent: true}
	return n
}

func (f *nodeFacts) describe(n *model.Node) {
	n.Machine, n.KnownFrom, n.ControllerAnswers = f.Machine, f.KnownFrom, f.Answered
	if n.Switch != nil {
		n.Switch.DatapathID = f.DatapathID
	}
}

// resumeAfter returns the event after which add expects to be given events.
func (s *survey) resumeAfter() uint64 {
	if s.warm {
		return s.Last
	}
	s.warm = true
	return s.Resume
}

// add takes the next event. One that was surveyed before only refills the unanswered messages.
func (s *survey) add(e *store.Event) error {
	kind := kindOf(e.Kind)
	f := s.node(e, kind.owner)
	if e.ID <= s.Last {
		if f != nil && e.Kind == store.ToSwitch {
			s.sent(f, e)
		}
		return nil
	}
	if s.First == 0 {
		s.First, s.Start = e.ID, e.Time.UTC()
	}
	s.Last, s.End = e.ID, e.Time.UTC()
	s.Late.add(e)
	if s.patchesDue != nil && !e.Time.Equal(s.patchesDue.Since) {
		s.sightPatches()
	}
	if IsMessage(e) {
		s.messages[innerType(e.Data)]++
	} else {
		s.Counts[KindOf(e)]++
	}
	if kind.survey == nil || f == nil && kind.owner.isNode() {
		return nil
	}
	return kind.survey(s, f, e)
}

func (*survey) connect(f *nodeFacts, e *store.Event) error {
	c, err := Payload[payload.Connect](e)
	f.identify(c.Machine, c.DatapathID)
	delete(f.channels, e.Conn)
	return err
}

func (*survey) disconnect(f *nodeFacts, e *store.Event) { delete(f.channels, e.Conn) }

// index returns the place of an event's node, or -1.
func (s *survey) index(name string) int {
	if i, ok := s.byName[name]; ok {
		return i
	}
	return -1
}

// node returns an event's node, which it adds if the event tells its kind. It is nil if there is none.
func (s *survey) node(e *store.Event, owner owner) *nodeFacts {
	i := s.lastFound
	if i >= len(s.Nodes) || s.Nodes[i].Name != e.Node {
		i = s.index(e.Node)
	}
	if i < 0 {
		if e.Node == "" || owner != ofSwitch && owner != ofRouter {
			return nil
		}
		i = len(s.Nodes)
		s.byName[e.Node] = i
		s.Nodes = append(s.Nodes, &nodeFacts{Name: e.Node, Router: owner == ofRouter, MidStream: !atHandshake(e)})
		if f := s.Nodes[i]; !f.MidStream {
			f.TakenForEmpty = e.Time
		}
	}
	s.lastFound = i
	if f := s.Nodes[i]; f.takes(owner) {
		return f
	}
	s.note("%s names both a switch and a router; only the first to be seen counts", e.Node)
	return nil
}

func (f *nodeFacts) takes(o owner) bool {
	if f.Router {
		return o != ofSwitch
	}
	return o != ofRouter
}

func (s *survey) note(format string, args ...any) { s.Notes = addNote(s.Notes, format, args...) }

func addNote(notes []string, format string, args ...any) []string {
	if note := fmt.Sprintf(format, args...); len(notes) < maxNotes && !slices.Contains(notes, note) {
		return append(notes, note)
	}
	return notes
}

// put sets an entry of a map that may be nil, as an empty one is once it has been through the cache.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (f *nodeFacts) identify(machine, datapathID string) {
	if machine != "" {
		f.Machine = machine
	}
	if id, err := strconv.ParseUint(datapathID, 16, 64); err == nil {
		f.DatapathID = id
	}
}

// known notes that an event tells all of the node's rules.
func (f *nodeFacts) known(e *store.Event) {
	if f.TakenForEmpty = (time.Time{}); f.awaitsDump() {
		f.KnownFrom = e.ID
	}
}

func (f *nodeFacts) awaitsDump() bool { return f.MidStream && f.KnownFrom == 0 }

func (s *survey) gap(f *nodeFacts, e *store.Event) error {
	gap, err := Payload[payload.Gap](e)
	if s.GapCount++; len(s.Gaps) < maxGaps {
		s.Gaps = append(s.Gaps, Gap{e.ID, e.Time.UTC(), cmp.Or(e.Node, strings.Join(gap.Nodes, " ")), gap.Reason, gap.Bytes, gap.Harmless})
	}
	if f != nil && f.channels[e.Conn] != nil {
		f.channels[e.Conn].listings = nil
	}
	return err
}

// heard takes a message from a switch.
func (s *survey) heard(f *nodeFacts, e *store.Event) {
	f.testEmptiness(e)
	switch openflow.TypeOf(e.Data) {
	case openflow.TypeBarrierReply:
		f.channel(e.Conn).barrierAnswered(openflow.XID(e.Data))
	case openflow.TypeFlowStatsReply, openflow.TypeFlowMonitorReply:
		f.mayAnswer(e)
		if f.channel(e.Conn).listings[openflow.XID(e.Data)] && !openflow.More(e.Data) {
			f.known(e)
		}
	case openflow.TypeError, openflow.TypePacketIn, openflow.TypeFeaturesReply, openflow.TypePortDescReply, openflow.TypePortStatus:
		message, _ := openflow.Decode(e.Data) // one that does not decode has no Body
		switch m := message.Body.(type) {
		case *openflow.Error:
			if event := f.channel(e.Conn).refused(message.XID, m.Request(), e.Time); event != 0 && !f.failsOnlyThePacket(m) {
				s.Refusals[event] = m.Error()
			}
		case *openflow.PacketIn:
			if m.InPort < flow.PortMax || m.InPort == flow.PortLocal {
				s.packet(f, flow.PortID(m.InPort), m.Data, e)
			}
		case *openflow.FeaturesReply:
			f.DatapathID, f.Buffers = m.DatapathID, m.Buffers > 0
			s.ports(f, e, message.Version < openflow.V13, m.Ports...)
		case *openflow.PortDescReply:
			s.ports(f, e, true, m.Ports...)
		case *openflow.PortStatus:
			if s.ports(f, e, false, m.Port); m.Reason == openflow.PortDeleted {
				s.portDeleted(f, flow.PortID(m.Port.Number), e)
			}
		}
	}
}

func (s *survey) ports(f *nodeFacts, e *store.Event, all bool, ports ...flow.Port) {
	f.PortsListed = f.PortsListed || all
	for _, p := range ports {
		// Names may be blank, cut short or used again, so a port that loses its name goes by its id.
		if earlier, taken := f.Ports[p.Name]; taken && earlier != p.Number {
			f.Ports[flow.PortID(earlier)] = earlier
		}
		put(&f.Ports, p.Name, p.Number)
		put(&f.MACs, p.MAC, true)
	}
	if len(f.Patches) > 0 && s.patchesDue == nil {
		s.patchesDue = sightingAt(e)
	}
}

func (s *survey) switchDump(f *nodeFacts, e *store.Event) error {
	d, err := outlineSwitch(e)
	f.identify(d.Machine, d.DatapathID)
	if bool(d.Flows) && (d.Carried == nil || d.Carried.Unknown == "") {
		f.known(e)
	}
	for number, name := range d.PortNames {
		put(&f.Ports, name, number)
		put(&f.MadeUp, number, name)
	}
	if d.Interfaces != nil {
		clear(f.Patches)
	}
	for _, i := range d.Interfaces {
		if i.Number != 0 {
			put(&f.Ports, i.Name, i.Number)
		}
		f.HasVMs = f.HasVMs || i.IfaceID != ""
		if i.Type == "patch" {
			put(&f.Patches, i.Name, i.Options["peer"])
		} else if i.Options["remote_ip"] != "" {
			put(&f.Tunnels, i.Name, true)
		}
	}
	s.ports(f, e, d.Ports != nil && (d.Carried == nil || !d.Carried.SomePorts), d.Ports...)
	return err
}

func (*survey) routerDump(f *nodeFacts, e *store.Event) error {
	d, err := outlineRouter(e)
	f.identify(d.Machine, "")
	f.PortsListed = f.PortsListed || d.Links != nil && !d.SomeLinks
	for i := range d.Links {
		f.link(&d.Links[i])
	}
	for i := range d.Neighbours {
		f.Adjacency.neighbour(&d.Neighbours[i], e)
	}
	if bool(d.Routes) && d.Partial == "" {
		f.known(e)
	}
	return err
}

func (s *survey) routerUpdate(f *nodeFacts, e *store.Event) error {
	updates, err := Payload[[]struct {
		Op        routing.Op         `json:"op"`
		Link      *routing.Link      `json:"link"`
		Neighbour *routing.Neighbour `json:"neighbour"`
	}](e)
	for _, u := range updates {
		if u.Link != nil {
			if f.link(u.Link); u.Op == routing.Delete {
				s.portDeleted(f, u.Link.Name, e)
			}
		} else if u.Neighbour != nil {
			f.Adjacency.neighbour(u.Neighbour, e)
		}
	}
	return err
}

func (f *nodeFacts) link(l *routing.Link) {
	put(&f.Ports, l.Name, 0)
	f.Adjacency.link(l)
	put(&f.MACs, parseMAC(l.MAC), true)
}

// parseMAC returns zero for what is no Ethernet address.
func parseMAC(text string) [6]byte {
	if mac, err := net.ParseMAC(text); err == nil && len(mac) == 6 {
		return [6]byte(mac)
	}
	return [6]byte{}
}

// settle brings the exported fields up to date with the events that were added.
func (s *survey) settle() {
	for t, count := range s.messages {
		if count > 0 {
			s.Counts[openflow.Type(t).String()] += count
		}
	}
	clear(s.messages[:])
	s.shareAnswers()
	if s.patchesDue != nil {
		s.sightPatches()
	}
	if s.warm {
		s.Resume = max(s.oldestUnanswered(s.End)-1, s.Last-min(s.Last, maxUnanswered))
	}
}

func (s *survey) oldestUnanswered(now time.Time) uint64 {
	oldest := s.Last + 1
	for _, f := range s.Nodes {
		for _, c := range f.channels {
			if c.forgetOld(now); len(c.unanswered) > 0 {
				oldest = min(oldest, c.unanswered[0].event)
			}
		}
	}
	return oldest
}

// refusalsUpTo counts the refused messages among the events up to one.
func (s *survey) refusalsUpTo(last uint64) int {
	count := 0
	for event := range s.Refusals {
		if event <= last {
			count++
		}
	}
	return count
}
