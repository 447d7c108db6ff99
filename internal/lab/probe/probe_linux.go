package probe

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/med/med/internal/lab/bridges"
	"github.com/med/med/internal/lab/fabric"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/model"
)

const (
	// A packet has come to rest when this many turns of the switches have shown nothing new.
	quietTurns = 8
	// A port that has seen the packet more often than its TTL allows is part of a loop.
	circling = 70
	// maxSightings bounds what is kept of a storm. Its beginning tells all.
	maxSightings = 20_000
	// patience is how long a frame may take on a link, beyond the delay of any fault.
	patience = 500 * time.Millisecond
)

// A Lab is what a probe runs in.
type Lab struct {
	Plan    *plan.Plan
	Fabric  *fabric.Fabric
	Bridges *bridges.Set
	// Hosts are those of the recording, whether or not the lab has them.
	Hosts []*model.Host
	// Delay is the longest that faults may hold a packet on a link.
	Delay time.Duration
}

// A sighting is the packet, or an answer that quotes it, at a port.
type sighting struct {
	port    *plan.Port
	leaving bool
	time    time.Time
	header  flow.Header
}

// A listener sees every frame of one namespace.
type listener struct {
	*fabric.Socket
	ports map[int]*plan.Port // by interface index
}

type run struct {
	Lab
	// token is the packet's payload, by which it is known whatever is rewritten.
	token         []byte
	listeners     []listener
	sightings     []sighting
	arrivals      map[*plan.Port]int   // at switches, since the last choking
	disturbed     map[*model.Node]bool // by other traffic
	takesAny      map[*plan.Port]bool  // by the routers' ports that acceptFrames prepared
	size          int                  // of its frame
	inputs        map[*model.Node]int  // the sockets of listenBehindFirewalls
	looped        bool
	before, after map[*model.Node]*counters
	undo          []func()
}

// Send sends a packet in at a port or, if that is nil, as a router's own. When it returns, no copy of
// the packet is left in the lab.
func (lab Lab) Send(ctx context.Context, node *model.Node, port *plan.Port, header flow.Header) (_ *Visit, err error) {
	r := &run{Lab: lab, token: []byte(rand.Text()), arrivals: map[*plan.Port]int{}, disturbed: map[*model.Node]bool{}, takesAny: map[*plan.Port]bool{}}
	defer r.close()
	if port != nil && node.Router != nil {
		mac := lab.Plan.Links[port.Near].MAC
		header.Set(flow.EthDst, flow.FromBytes(mac[:])) // a router ignores frames for others
	}
	data, err := frame.Build(&header, r.token)
	if err != nil {
		return nil, err
	}
	if err := r.acceptFrames(&header); err != nil {
		return nil, err
	}
	r.size = len(data)
	if err := errors.Join(r.listen(), r.listenBehindFirewalls(&header)); err != nil {
		return nil, err
	}
	if r.before, err = r.count(ctx, true); err != nil {
		return nil, err
	}
	root := &Visit{Node: node, In: port}
	if root.header, err = frame.Parse(data); err != nil {
		return nil, err
	}
	if err := r.inject(ctx, root, &header, data); err != nil {
		return nil, err
	}
	// Whatever happens, a looping packet must be stopped.
	if err := r.watch(context.WithoutCancel(ctx), root); err != nil {
		return nil, err
	}
	if r.after, err = r.count(ctx, false); err != nil {
		return nil, err
	}
	r.gather()
	t := r.tree(root)
	return t.root, r.explain(ctx, t)
}

func (r *run) listen() error {
	bySpace := map[string]map[int]*plan.Port{}
	for _, port := range r.Plan.Ports {
		if index := r.Fabric.Index(port.Near); index != 0 {
			if bySpace[port.Near.Space] == nil {
				bySpace[port.Near.Space] = map[int]*plan.Port{}
			}
			bySpace[port.Near.Space][index] = port
		}
	}
	for space, ports := range bySpace {
		socket, err := r.Fabric.Space(space).Listen()
		if err != nil {
			return err
		}
		r.listeners = append(r.listeners, listener{socket, ports})
	}
	return nil
}

func (r *run) close() {
	var closing sync.WaitGroup
	for _, l := range r.listeners {
		closing.Go(l.Close)
	}
	for _, undo := range r.undo {
		undo()
	}
	closing.Wait()
}

func (r *run) inject(ctx context.Context, root *Visit, header *flow.Header, data []byte) error {
	switch port := root.In; {
	case port == nil:
		return r.sendOwn(root, data)
	case port.Kind != plan.Veth:
		var tunnel flow.Match
		for word := flow.TunnelWord; word < flow.MarkWord; word++ {
			if header[word] != 0 {
				tunnel.Terms = append(tunnel.Terms, flow.Term{Word: word, Value: header[word], Mask: ^uint64(0)})
			}
		}
		return r.bridge(port.Node).Receive(ctx, port.Port, tunnel, data)
	case !r.isLive(port):
		return fmt.Errorf("no packet can come in at %s: it is down", port)
	default:
		return r.Fabric.Send(port.Far, data)
	}
}

func (r *run) isLive(port *plan.Port) bool {
	return !port.Dead && (port.Kind != plan.Veth || r.Plan.Links[port.Near].Up && r.Plan.Links[port.Far].Up)
}

func (r *run) bridge(node *model.Node) *bridges.Bridge {
	return r.Bridges.Bridge(r.Plan.Bridge(node).Name)
}

// watch gathers sightings until the packet has come to rest.
func (r *run) watch(ctx context.Context, root *Visit) error {
	lastNews := time.Now()
	for quiet, chokings := 0, 0; ; quiet++ {
		if err := r.Bridges.Turn(ctx); err != nil {
			return err
		}
		if r.gather() {
			quiet, lastNews = 0, time.Now()
		}
		if r.circles() {
			if chokings++; chokings > 20 {
				return errors.New("the packet loops, and cannot be stopped")
			}
			if err := r.choke(ctx); err != nil {
				return err
			}
		}
		if quiet < quietTurns {
			continue
		}
		waiting := !r.looped && r.tree(root).inFlight() && time.Since(lastNews) < patience+r.Delay
		if !waiting && !r.answerNeighbours() {
			return nil
		}
		quiet = 0
		time.Sleep(2 * time.Millisecond)
	}
}

// gather reads what is waiting, and reports whether the packet was in it.
func (r *run) gather() (news bool) {
	const most = 2000 // a storm never lets a socket run dry
	for _, l := range r.listeners {
		for range most {
			f, ok := l.Next()
			if !ok {
				break
			}
			port := l.ports[f.Index]
			if port == nil {
				continue
			} else if !bytes.Contains(f.Data, r.token) {
				r.disturbed[port.Node] = true
				continue
			}
			news = true
			// A tap is the machine's end of a LOCAL port.
			s := sighting{port: port, leaving: f.Outgoing != (port.Kind == plan.Local), time: f.Time}
			if s.header, _ = frame.Parse(f.Data); len(r.sightings) < maxSightings && !r.looped {
				r.sightings = append(r.sightings, s)
			}
			if !s.leaving && port.Node.Switch != nil {
				r.arrivals[port]++
			}
		}
	}
	return news
}

func (r *run) circles() bool {
	for _, n := range r.arrivals {
		if n >= circling {
			return true
		}
	}
	return false
}

// choke has the ports that the packet came in at drop all they receive, until their queues are empty.
func (r *run) choke(ctx context.Context) error {
	shut, open := map[*model.Node]map[uint32]flow.PortConfig{}, map[*model.Node]map[uint32]flow.PortConfig{}
	for port := range r.arrivals {
		if shut[port.Node] == nil {
			shut[port.Node], open[port.Node] = map[uint32]flow.PortConfig{}, map[uint32]flow.PortConfig{}
		}
		shut[port.Node][port.Port], open[port.Node][port.Port] = flow.NoReceive, port.Config&flow.NoReceive
	}
	configure := func(configs map[*model.Node]map[uint32]flow.PortConfig) (err error) {
		for node, ports := range configs {
			err = errors.Join(err, r.bridge(node).Configure(ctx, ports, flow.NoReceive))
		}
		return errors.Join(err, r.Bridges.Purge(ctx))
	}
	r.looped = true // what follows is not the network's own doing
	err := configure(shut)
	for i := 0; i < 2*quietTurns && err == nil; i++ {
		err = r.Bridges.Turn(ctx)
		r.gather()
	}
	clear(r.arrivals)
	return errors.Join(err, configure(open))
}

// ordered returns the sightings of all namespaces by time.
func (r *run) ordered() []sighting {
	slices.SortStableFunc(r.sightings, func(a, b sighting) int { return a.time.Compare(b.time) })
	return r.sightings
}
