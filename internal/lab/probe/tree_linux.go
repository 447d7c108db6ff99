package probe

import (
	"slices"

	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/network"
)

// The outcomes, in the tracer's words.
const (
	delivered  = "delivered"
	dropped    = "dropped"
	blackhole  = "blackhole"
	loop       = "loop"
	controller = "controller"
)

// A Visit is one copy of the packet at one node.
type Visit struct {
	Node  *model.Node
	In    *plan.Port // nil for a router's own packet
	Rules []network.Rule
	Exits []*Exit

	header flow.Header
	from   *Visit
	// stray marks an answer to the packet, or a copy that has been here before. What it leads to is
	// no part of the tree.
	stray bool
}

// An Exit is one way that a Visit ended. It has an Outcome, or Next visits, or on a shared link both.
type Exit struct {
	Port            string // "" if the packet did not leave
	Header          flow.Header
	Next            []*Visit
	Outcome, Reason string

	port    *plan.Port
	visit   *Visit
	reached []*plan.Port
}

type tree struct {
	*run
	root    *Visit
	entered bool // the packet was seen to come in
	// visits and exits are in order of time, and include the stray.
	visits map[*model.Node][]*Visit
	exits  map[*plan.Port][]*Exit
	// burst holds the ports that the switches' next departures go to, all of them from sending.
	burst   []*plan.Port
	sending *Visit
}

// tree links the sightings so far.
func (r *run) tree(start *Visit) *tree {
	t := &tree{run: r, root: new(*start), visits: map[*model.Node][]*Visit{}, exits: map[*plan.Port][]*Exit{}}
	t.add(t.root)
	t.entered = start.In == nil || start.In.Kind != plan.Veth
	sightings := r.ordered()
	for i, s := range sightings {
		switch {
		case !t.entered: // its sending may have been seen at a peer
			t.entered = s.port == start.In && !s.leaving
		case s.leaving:
			t.leave(sightings[i:])
		default:
			t.arrive(s)
		}
	}
	return t
}

// add notes a visit, and follows it across patch ports and tunnels, which only counters show.
func (t *tree) add(v *Visit) {
	t.visits[v.Node] = append(t.visits[v.Node], v)
	if v.stray || v.Node.Switch == nil || t.after == nil {
		return
	}
	for _, port := range t.Plan.Bridge(v.Node).Ports {
		if !isHidden(port) || port == v.In || t.crossed(port).Out == 0 {
			continue
		}
		exit := t.exit(v, port, v.header)
		for _, peer := range port.Peers {
			if t.crossed(peer).In > 0 {
				t.follow(exit, peer)
			}
		}
	}
}

func isHidden(port *plan.Port) bool { return port.Kind == plan.Patch || port.Kind == plan.Tunnel }

func (t *tree) exit(v *Visit, port *plan.Port, header flow.Header) *Exit {
	exit := &Exit{Port: port.Node.PortID(port.Port), Header: header, port: port, visit: v}
	v.Exits, t.exits[port] = append(v.Exits, exit), append(t.exits[port], exit)
	return exit
}

// follow has a copy arrive at a port.
func (t *tree) follow(exit *Exit, port *plan.Port) {
	v := &Visit{Node: port.Node, In: port, header: exit.Header, from: exit.visit, stray: exit.visit.stray}
	exit.reached = append(exit.reached, port)
	for earlier := v.from; earlier != nil && !v.stray; earlier = earlier.from {
		if earlier.In == port && v.lasting() == earlier.lasting() {
			v.stray, exit.Outcome, exit.Reason = true, loop, "came back to "+port.String()
		}
	}
	if !v.stray {
		exit.Next = append(exit.Next, v)
	}
	t.add(v)
}

// lasting returns the header without what may differ each time round a loop.
func (v *Visit) lasting() flow.Header {
	h := v.header
	h.Set(flow.IPTTL, flow.Value{})
	h.Set(flow.MPLSTTL, flow.Value{})
	if v.Node.Router != nil {
		h.Set(flow.EthSrc, flow.Value{})
	}
	return h
}

func (t *tree) arrive(s sighting) {
	const recent = 64
	for _, peer := range s.port.Peers {
		exits := t.exits[peer]
		for _, exit := range exits[max(0, len(exits)-recent):] {
			if !slices.Contains(exit.reached, s.port) && exit.Header == s.header {
				t.follow(exit, s.port)
				return
			}
		}
	}
	t.add(&Visit{Node: s.port.Node, In: s.port, header: s.header, stray: true})
}

// leave puts the first of some sightings, a departure, down to a visit.
func (t *tree) leave(sightings []sighting) {
	s := sightings[0]
	if s.port.Node.Router != nil {
		sender, _ := t.sender(&s, []*plan.Port{s.port})
		t.exit(sender, s.port, s.header)
		return
	}
	if len(t.burst) == 0 {
		t.sending, t.burst = t.nextBurst(sightings)
	}
	t.burst = t.burst[1:]
	t.exit(t.sending, s.port, s.header)
}

// nextBurst returns the visit that a switch is sending now, and the ports that it goes to. Open vSwitch
// sends all the copies of one packet in a row, while others may be waiting at the same switch.
func (t *tree) nextBurst(sightings []sighting) (sender *Visit, ports []*plan.Port) {
	first := &sightings[0]
	fit := 0
	for _, s := range sightings {
		sameNode := s.port.Node == first.port.Node
		if !s.leaving && sameNode && slices.ContainsFunc(ports, func(p *plan.Port) bool { return slices.Contains(p.Peers, s.port) }) {
			break // it has come straight back
		} else if !s.leaving || s.port.Node.Router != nil {
			continue
		} else if !sameNode || slices.Contains(ports, s.port) || !sameFlow(&s.header, &first.header) {
			break
		}
		longer, longerFit := t.sender(first, append(ports, s.port))
		if longerFit < fit {
			break
		}
		sender, fit, ports = longer, longerFit, append(ports, s.port)
	}
	return sender, ports
}

// sender returns the latest visit that best fits a departure to some ports, and how well. A node sends a
// copy once to a port, and seldom back.
func (t *tree) sender(s *sighting, ports []*plan.Port) (best *Visit, bestFit int) {
	const recent = 16
	visits := t.visits[s.port.Node]
	best = &Visit{Node: s.port.Node, stray: true}
	for _, v := range slices.Backward(visits[max(0, len(visits)-recent):]) {
		same, router := sameFlow(&v.header, &s.header), v.Node.Router != nil
		if router && !same {
			continue // the router's answer
		}
		sent := slices.ContainsFunc(v.Exits, func(e *Exit) bool { return slices.Contains(ports, e.port) })
		fit := 1
		for _, good := range []bool{same, !sent, router || !slices.Contains(ports, v.In), len(v.Exits) == 0} {
			if fit *= 2; good {
				fit++
			}
		}
		if fit > bestFit {
			best, bestFit = v, fit
		}
	}
	return best, bestFit
}

var flowFields = []flow.Field{flow.EthType, flow.IPProto, flow.IPSrc, flow.IPDst, flow.IPv6Src, flow.IPv6Dst}

func sameFlow(a, b *flow.Header) bool {
	return !slices.ContainsFunc(flowFields, func(f flow.Field) bool { return a.Get(f) != b.Get(f) })
}

// inFlight reports whether a copy is on a link, or has not come in yet.
func (t *tree) inFlight() bool {
	for port, exits := range t.exits {
		live := 0
		for _, peer := range port.Peers {
			if t.isLive(peer) {
				live++
			}
		}
		if slices.ContainsFunc(exits, func(e *Exit) bool { return !e.visit.stray && len(e.reached) < live }) {
			return true
		}
	}
	return !t.entered || t.Delay > 0 // a fault holds a packet before the interface sees it
}
