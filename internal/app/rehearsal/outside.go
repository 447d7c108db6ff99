package rehearsal

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/verdict/reach"
	"github.com/med/med/network"
)

const (
	// together is how close in time the reports of one event are, such as those of a link's two ends.
	together = time.Second
	// maxEvents bounds a script. Each takes the lab some milliseconds.
	maxEvents = 1_000_000
)

// A Span chooses the events of a recording.
type Span struct {
	// Since is where the recording's dumps are in, or else where the user wants to start.
	Since, Until playback.Moment
	// Exact says that the state at Since is the one to start from.
	Exact bool
	// Packets says that the hosts' packets count too. Only a controller takes notice of them.
	Packets bool
}

// Recorded returns the script of the outside events of a recording.
func Recorded(ctx context.Context, source *playback.Recording, span Span) (*Script, error) {
	until, err := source.Resolve(span.Until)
	if err != nil {
		return nil, err
	}
	player, err := source.Seek(ctx, span.Since)
	if err != nil {
		return nil, err
	}
	r := &reader{
		source: source, player: player, packets: span.Packets, links: map[network.Endpoint]int{}, routers: map[string]int{},
		first: player.Moment(), calm: player.Moment(), changed: player.Moment().Time, lost: map[string]loss{}, attended: map[string]int{},
	}
	for _, n := range player.Network.Nodes {
		if controllers, observers := player.Connections(n); controllers+observers > 0 {
			r.attended[n.Name] = controllers
		}
	}
	for step, err := range player.Steps(ctx, until) {
		if err != nil {
			return nil, err
		}
		if r.read(step); len(r.events) > maxEvents {
			return nil, fmt.Errorf("the source has more than %d outside events; choose some with --since and --until", maxEvents)
		}
	}
	start := r.first
	if !span.Exact {
		if start, err = r.bestStart(ctx); err != nil {
			return nil, err
		}
	}
	s, err := startAt(ctx, source, start)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(r.events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	s.Events = r.events
	if len(s.Events) > 0 {
		s.End = until.Time
	}
	return s, nil
}

// A reader picks the outside events from the steps of a recording.
type reader struct {
	source  *playback.Recording
	player  *playback.Player
	packets bool
	events  []Event

	// links and routers give the place in events of the last change of each link, by its first end,
	// and of any link of each router.
	links    map[network.Endpoint]int
	routers  map[string]int
	attended map[string]int  // the switches that have had a connection, and how many to controllers
	lost     map[string]loss // the switches whose connection has ended
	unnamed  []portChange    // ports that were added, and whose logical port is not known yet

	// Until the first event that is no packet, the network's wiring stays as it is. first is where
	// reading began, settled the first pause in which every node was known, and calm the last moment.
	first, settled, calm playback.Moment
	changed              time.Time
	disturbed            bool
}

// A loss is the end of a switch's connection.
type loss struct {
	Event
	// shared says that every other switch lost its own just then, as when the controller ends.
	shared bool
}

func (r *reader) read(step *playback.Step) {
	if !r.disturbed && r.settled.IsZero() && step.Moment.Time.Sub(r.changed) >= together && r.knowsAll(step) {
		r.settled = r.calm
	}
	before := len(r.events)
	switch e := &step.Event; {
	case e.Source == sourceState:
		r.settled = step.Moment // a rehearsal's recording opens with what is expected
	case e.Source == settledState:
	case step.Cause == playback.Faulted:
		fault, _ := playback.Payload[network.Fault](e) // the player has read it
		fault.Node = cmp.Or(e.Node, fault.Node)
		r.add(step, "fault "+playback.Describe(e), fault)
	case e.Kind == store.Database:
		r.transaction(step)
	case e.Kind == store.Connect || e.Kind == store.Disconnect:
		r.connection(step)
	case e.Kind == store.Notice:
		if notice, _ := playback.Payload[payload.Notice](e); notice.What == payload.Restarted && len(notice.Nodes) == 1 {
			r.events = append(r.events, restartAt(e, notice.Nodes[0]))
		}
	case step.Cause != playback.Told: // a controller may set a port down itself
		r.changes(step)
		r.packet(step)
	}
	r.namePorts()
	r.disturbed = r.disturbed || slices.ContainsFunc(r.events[before:], func(e Event) bool { return !isPacket(e) }) || len(r.lost) > 0
	if !r.disturbed {
		if r.calm = step.Moment; len(step.Changes) > 0 {
			r.changed = step.Moment.Time
		}
	}
}

// knowsAll reports whether every node was known before a step.
func (r *reader) knowsAll(step *playback.Step) bool {
	return len(listedAnew(step.Changes)) == 0 && !slices.ContainsFunc(r.player.Network.Nodes, func(n *model.Node) bool { return n.WhyUnknown() != "" })
}

// bestStart returns the last moment before the first disturbance, unless the control plane had by
// then broken connections unprovoked.
func (r *reader) bestStart(ctx context.Context) (playback.Moment, error) {
	if r.settled.IsZero() || r.settled == r.calm {
		return r.calm, nil
	}
	early, err := r.source.At(ctx, r.settled)
	if err != nil {
		return r.calm, err
	}
	late, err := r.source.At(ctx, r.calm)
	if err != nil {
		return r.calm, err
	}
	if _, closed, err := reach.Compare(ctx, early, late); err != nil || len(closed) > 0 {
		return r.settled, ctx.Err()
	}
	return r.calm, nil
}

func (r *reader) add(step *playback.Step, text string, actions ...any) {
	r.events = append(r.events, Event{ID: step.Event.ID, Node: step.Event.Node, Text: text, Time: step.Moment.Time, actions: actions})
}

// listedAnew returns the nodes that some changes show for the first time, or the last.
func listedAnew(changes []model.Change) map[*model.Node]bool {
	var nodes map[*model.Node]bool
	for _, c := range changes {
		if old, ok := c.Old.(*model.Status); ok && (old.Absent || c.Node.Status.Absent || old.PortsListed != c.Node.Status.PortsListed) {
			if nodes == nil {
				nodes = map[*model.Node]bool{}
			}
			nodes[c.Node] = true
		}
	}
	return nodes
}

func (r *reader) changes(step *playback.Step) {
	anew, linkChanged := listedAnew(step.Changes), false
	for _, c := range step.Changes {
		if anew[c.Node] {
			continue
		}
		switch object := cmp.Or(c.New, c.Old).(type) {
		case *model.Port:
			if c.Node.Switch != nil {
				r.port(step, c)
			}
		case *routing.Link:
			linkChanged = r.link(step, c) || linkChanged
		case *routing.Address:
			if !object.Prefix.Addr().IsLinkLocalUnicast() {
				r.setting(step, c, routing.Update{Address: object})
			}
		case *model.Route:
			// What the kernel does to routes when a link changes, it does in the lab too.
			if !object.OfDaemon() && !object.Implied && object.Protocol != "kernel" && (!linkChanged || c.Old == nil) {
				r.setting(step, c, routing.Update{Route: &object.Route})
			}
		}
	}
	for _, u := range step.Routing {
		if u.Link == nil && u.Address == nil && u.Route == nil && u.Neighbour == nil && u.Nexthop == nil && len(step.Changes) > 0 {
			r.add(step, iproute.FormatUpdate(u), routerChange{step.Node.Name, u})
		}
	}
}

func (r *reader) port(step *playback.Step, c model.Change) {
	old, _ := c.Old.(*model.Port)
	now, _ := c.New.(*model.Port)
	either := cmp.Or(now, old)
	if either.Number == flow.PortLocal || c.Node.Chassis().Exists() && ovn.MakesPort(either.Name) {
		return
	}
	change, state := portChange{node: c.Node.Name, number: either.Number}, "removed"
	if now != nil {
		change.port = new(*now)
		state = map[bool]string{false: "up", true: "down"}[now.Dead]
	}
	switch {
	case old == nil:
		state = "up"
	case now == nil || old.Dead != now.Dead && old.Port != now.Port:
	case old.Interface.IfaceID == now.Interface.IfaceID && old.Interface.Name == now.Interface.Name:
		return
	}
	if now != nil && now.Interface.IfaceID == "" && r.player.Network.OVN.Exists() {
		r.unnamed = append(r.unnamed, change)
	}
	r.addToLink(step, model.End{Node: c.Node, Port: either.Number}, state, change)
}

// namePorts gives ports their logical ports, where only the flows that came later tell those.
func (r *reader) namePorts() {
	r.unnamed = slices.DeleteFunc(r.unnamed, func(change portChange) bool {
		n, _ := r.player.Network.Node(change.node) // it has had the port
		for _, plug := range r.player.PlugsOf(n) {
			if plug.Port == change.number {
				change.port.Interface.IfaceID = plug.ID
			}
		}
		return change.port.Interface.IfaceID != "" || n.Ports[change.number] == nil || !n.Chassis().Exists()
	})
}

func (r *reader) link(step *playback.Step, c model.Change) bool {
	old, _ := c.Old.(*routing.Link)
	now, _ := c.New.(*routing.Link)
	update, state := routing.Update{Op: routing.Replace, Link: now}, "up"
	switch {
	case now == nil:
		update, state = routing.Update{Op: routing.Delete, Link: old}, "removed"
	case old != nil && old.Down == now.Down && old.NoCarrier == now.NoCarrier && old.MTU == now.MTU:
		return false
	case now.Down || now.NoCarrier:
		state = "down"
	}
	at := model.End{Node: c.Node, Port: c.Node.Router.PortNumbers[update.Link.Name]}
	r.routers[c.Node.Name] = r.addToLink(step, at, state, routerChange{c.Node.Name, update})
	return true
}

// addToLink makes one event of what a link's two ends report, and returns its place.
func (r *reader) addToLink(step *playback.Step, at model.End, state string, action any) int {
	first, text := at.Endpoint(), fmt.Sprintf("port %s %s", at, state)
	if wire := at.Node.Wires[at.Port]; wire != nil && len(wire.Peers) == 1 {
		ends := []network.Endpoint{first, wire.Peers[0].Endpoint()}
		slices.SortFunc(ends, func(a, b network.Endpoint) int { return playback.CompareNames(a.String(), b.String()) })
		first, text = ends[0], fmt.Sprintf("link %s - %s %s", ends[0], ends[1], state)
	}
	if i, seen := r.links[first]; seen && r.events[i].Text == text && step.Moment.Time.Sub(r.events[i].Time) < together {
		r.events[i].actions = append(r.events[i].actions, action)
		return i
	}
	r.links[first] = len(r.events)
	r.add(step, text, action)
	r.events[len(r.events)-1].Node = at.Node.Name
	return len(r.events) - 1
}

// setting adds the change of an address, or of a route that is no daemon's. One that follows a link's
// at once, as when a network manager restores them, is part of that.
func (r *reader) setting(step *playback.Step, c model.Change, update routing.Update) {
	const atOnce = 200 * time.Millisecond
	if update.Op = routing.Replace; c.New == nil {
		update.Op = routing.Delete
	}
	change := routerChange{c.Node.Name, update}
	if i, seen := r.routers[c.Node.Name]; seen && step.Moment.Time.Sub(r.events[i].Time) < atOnce {
		r.events[i].actions = append(r.events[i].actions, change)
		return
	}
	r.add(step, iproute.FormatUpdate(update), change)
	r.events[len(r.events)-1].Node = c.Node.Name
}

// connection takes a switch to have restarted if it loses every connection and then makes a new one,
// unless all switches lose their controller together.
func (r *reader) connection(step *playback.Step) {
	e := &step.Event
	l, lost := r.lost[e.Node]
	switch controllers, observers := r.player.Connections(step.Node); {
	case controllers+observers > 0:
		if delete(r.lost, e.Node); lost && !l.shared {
			r.events = append(r.events, l.Event)
		}
		r.attended[e.Node] = controllers
	case e.Kind == store.Disconnect && !lost:
		if _, was := r.attended[e.Node]; was {
			r.lost[e.Node] = loss{Event: restartAt(e, e.Node)}
		}
		if r.attended[e.Node] > 0 && len(r.lost) > 1 && len(r.lost) == len(r.attended) {
			for node, l := range r.lost {
				r.lost[node] = loss{l.Event, true}
			}
		}
	}
}

func restartAt(e *store.Event, node string) Event {
	return Event{ID: e.ID, Node: node, Text: "switch " + node + " restarts", Time: e.Time, actions: []any{restart{node}}}
}

// packet adds a frame that a host has sent, once, however often the recording shows it.
func (r *reader) packet(step *playback.Step) {
	n := step.Node
	if !r.packets || n == nil || n.Switch == nil {
		return
	}
	var p packet
	if in, ok := step.Message.Body.(*openflow.PacketIn); ok {
		p = packet{model.End{Node: n, Port: in.InPort}.Endpoint(), padded(in.Data, int(in.TotalLen))}
	} else if step.Event.Kind == store.Sample {
		sample, _ := playback.Payload[payload.Sample](&step.Event) // the player has read it
		p = packet{network.Endpoint{Node: n.Name, Port: sample.InPort}, padded(sample.Frame, sample.Length)}
	}
	const ethLLDP, ethBDDP, again = 0x88cc, 0x8942, 100 * time.Millisecond
	port, named := n.NamedPort(p.at.Port)
	header, err := frame.Parse(p.frame)
	if kind := header.Get(flow.EthType).Lo; err != nil || !named || port >= flow.PortMax || n.Wires[port] != nil || kind == ethLLDP || kind == ethBDDP {
		return
	}
	for _, e := range slices.Backward(r.events[max(0, len(r.events)-64):]) {
		if other, ok := e.actions[0].(packet); ok && step.Moment.Time.Sub(e.Time) < again && other.at == p.at && bytes.Equal(other.frame, p.frame) {
			return
		}
	}
	r.add(step, "packet "+ofctl.FormatPacket(&header, p.at.Port), p)
}

func padded(start []byte, length int) []byte {
	return append(slices.Clone(start), make([]byte, max(0, min(length, 0xffff)-len(start)))...)
}

// northdColumns are those of the northbound database that ovn-northd writes.
var northdColumns = []string{"up", "dynamic_addresses", "ipv6_prefix", "status"}

// transaction adds what a cloud's manager or operator did to the northbound database.
func (r *reader) transaction(step *playback.Step) {
	t, err := playback.Payload[ovsdb.Transaction](&step.Event)
	if err != nil || t.Database != ovn.Northbound || t.Repeat || strings.HasPrefix(t.Comment, "ovn-northd") {
		return
	}
	if t.Whole {
		t = difference(r.source.OVN().At(step.Event.ID-1).Wholes(), t)
	}
	t.Changes = slices.DeleteFunc(slices.Clone(t.Changes), func(c ovsdb.Change) bool {
		columns := slices.AppendSeq(slices.Collect(maps.Keys(c.Add)), maps.Keys(c.Remove))
		return c.Table == "NB_Global" || c.Op == ovsdb.Modify && !slices.ContainsFunc(columns, func(column string) bool { return !slices.Contains(northdColumns, column) })
	})
	if len(t.Changes) > 0 {
		r.add(step, r.source.Describe(&step.Event), t)
	}
}

// difference returns what a database gained and lost while its recorder was not connected.
func difference(before []ovsdb.Transaction, after ovsdb.Transaction) ovsdb.Transaction {
	t, gone := ovsdb.Transaction{Database: after.Database}, map[string]ovsdb.Change{}
	for _, whole := range before {
		for _, row := range whole.Changes {
			if whole.Database == after.Database {
				gone[row.UUID] = row
			}
		}
	}
	for _, row := range after.Changes {
		if old, held := gone[row.UUID]; held {
			row.Op = ovsdb.Modify
			row.Add, row.Remove = ovsdb.Compare(old.Add, row.Add)
		}
		delete(gone, row.UUID)
		t.Changes = append(t.Changes, row)
	}
	for _, row := range gone {
		t.Changes = append(t.Changes, ovsdb.Change{Op: ovsdb.Delete, Table: row.Table, UUID: row.UUID})
	}
	return t
}
