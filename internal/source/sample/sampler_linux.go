package sample

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

const (
	// readEvery is how long samples wait in the kernel. Waking a reader for each would cost their senders.
	readEvery = 20 * time.Millisecond
	// holdBack leaves a packet the time to reach all sockets of its interface.
	holdBack = 2 * time.Millisecond
	// vouchEvery is how often the trace is told that a node's ports are still sampled.
	vouchEvery = 5 * time.Second
	// linger lets the last packets arrive before sampling ends.
	linger = 150 * time.Millisecond
)

// A Sampler is a [live.Source] of the packets that cross the ports of the other sources' nodes. The
// kernel chooses them, the same ones at every node, and copies no others.
//
// A packet counts as lost if a node has no sample of it. So samples are emitted in order of time,
// and any that may be missing are within a gap.
type Sampler struct {
	// Rate is the number of packets of which one is taken.
	Rate uint32
	// Bytes is how much of each packet to keep. Zero keeps its headers.
	Bytes int
}

// Name names the source.
func (s *Sampler) Name() string { return "samples" }

// sampling is one run of a Sampler.
type sampling struct {
	*Sampler
	emitter
	poll     int
	taps     map[live.Port]*tap // nil for a port that cannot be tapped
	bySocket map[int32]*tap
	waiting  []reading
	// through is the time up to which all is emitted.
	through time.Time
	// vouchAt is when to say next which ports of each node are sampled.
	vouchAt map[string]time.Time
	// blindUntil is the end of the latest gap.
	blindUntil time.Time
}

// Run taps ports as they come and go, until ctx ends.
func (s *Sampler) Run(ctx context.Context, sink live.Sink) error {
	probe, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("sampling takes root or CAP_NET_RAW: %w", err)
	} else if err != nil {
		return err
	}
	_ = unix.Close(probe) // It was never used.
	r := &sampling{
		Sampler: s, emitter: emitter{sink: sink, keep: s.Bytes}, through: time.Now(),
		taps: map[live.Port]*tap{}, bySocket: map[int32]*tap{}, vouchAt: map[string]time.Time{},
	}
	if r.poll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return err
	}
	defer unix.Close(r.poll)
	var stale <-chan struct{}
	for rounds := time.Tick(readEvery); ctx.Err() == nil; {
		if stale == nil {
			var ports []live.Port
			if ports, stale = sink.Ports(); ctx.Err() == nil { // nodes take their ports away as they end
				r.follow(oneForEachInterface(ports))
			}
			sink.Ready()
		}
		select {
		case <-ctx.Done():
		case <-stale:
			stale = nil
		case <-rounds:
			r.round()
		}
	}
	time.Sleep(linger)
	r.follow(nil)
	return nil
}

// follow makes the taps those of the wanted ports.
func (r *sampling) follow(wanted map[live.Port]bool) {
	r.round()
	changed := map[string]bool{}
	var gone []*tap
	for port, t := range r.taps {
		if !wanted[port] {
			if delete(r.taps, port); t != nil {
				gone, changed[port.Node] = append(gone, t), true
			}
		}
	}
	r.vouch(changed)
	r.close(gone)
	for port := range wanted {
		if _, tried := r.taps[port]; !tried {
			r.taps[port], r.vouchAt[port.Node] = r.open(port), time.Time{}
		}
	}
}

func (r *sampling) open(port live.Port) *tap {
	t, err := openTap(port, r.Rate, r.Bytes, r.poll)
	if err != nil {
		if !errors.Is(err, unix.ENODEV) && !errors.Is(err, fs.ErrNotExist) { // The directory lags.
			r.sink.Warn("cannot sample %s of %s: %v", port.Interface, port.Node, err)
		}
		return nil
	}
	for _, socket := range t.sockets {
		r.bySocket[int32(socket)] = t
	}
	return t
}

func (r *sampling) close(taps []*tap) {
	var sockets []int
	for _, t := range taps {
		sockets = append(sockets, t.sockets...)
	}
	for _, socket := range sockets {
		delete(r.bySocket, int32(socket))
		_ = unix.EpollCtl(r.poll, unix.EPOLL_CTL_DEL, socket, nil) // closing does it too, unless a child is being started
	}
	closeSockets(sockets)
}

// round emits the samples up to now.
func (r *sampling) round() {
	cut := time.Now().Add(-holdBack)
	ready := make([]unix.EpollEvent, len(r.bySocket)+1)
	n, err := unix.EpollWait(r.poll, ready, 0)
	if err != nil { // a signal came
		return
	}
	for _, event := range ready[:n] {
		t, whole := r.bySocket[event.Fd], false
		if r.waiting, whole = t.read(int(event.Fd), r.waiting); !whole {
			r.sink.Warn("%s of %s has more samples than can be read; sample fewer packets", t.port.Interface, t.port.Node)
			r.send(t.port.Node, r.through, store.Gap, payload.Gap{Reason: "the kernel dropped samples", Harmless: true})
			r.blindUntil, r.vouchAt[t.port.Node] = time.Now(), time.Time{}
		}
	}
	r.release(cut)
	if r.through = cut; cut.After(r.blindUntil) {
		due := map[string]bool{}
		for node, at := range r.vouchAt {
			if at.Before(cut) {
				due[node] = true
			}
		}
		r.vouch(due)
	}
}

// release emits what has waited since before a time.
func (r *sampling) release(cut time.Time) {
	type arrival struct {
		tap   *tap
		label uint32
	}
	admitted := map[arrival]bool{}
	for _, s := range r.waiting {
		if s.admitted && s.Labels != nil {
			admitted[arrival{s.tap, s.Labels[0]}] = true
		}
	}
	slices.SortStableFunc(r.waiting, func(a, b reading) int { return a.at.Compare(b.at) })
	due, _ := slices.BinarySearchFunc(r.waiting, cut, func(s reading, cut time.Time) int { return s.at.Compare(cut) })
	for _, s := range r.waiting[:due] {
		s.Filtered = s.forStack && s.Labels != nil && !admitted[arrival{s.tap, s.Labels[0]}]
		if !s.admitted && !r.emit(s.tap.port.Node, s.at, s.Sample) && r.next.After(r.blindUntil) {
			r.blindUntil = r.next
			for node := range r.vouchAt {
				r.vouchAt[node] = time.Time{}
			}
		}
	}
	r.waiting = slices.Delete(r.waiting, 0, due)
}

// vouch says which ports of some nodes are sampled. Within a gap none counts.
func (r *sampling) vouch(nodes map[string]bool) {
	if len(nodes) == 0 {
		return
	}
	ports, young := map[string][]string{}, map[string]bool{}
	for port, t := range r.taps {
		if t == nil || !nodes[port.Node] {
			continue
		} else if t.opened.After(r.through) || r.blindUntil.After(r.through) {
			young[port.Node] = true
		} else {
			ports[port.Node] = append(ports[port.Node], port.ID)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(nodes)) {
		slices.Sort(ports[node])
		r.send(node, r.through, store.Sampling, payload.Sampling{Rate: r.Rate, Ports: append([]string{}, ports[node]...)})
		if r.vouchAt[node] = r.through.Add(vouchEvery); young[node] {
			r.vouchAt[node] = time.Time{}
		} else if ports[node] == nil {
			delete(r.vouchAt, node)
		}
	}
}

// oneForEachInterface prefers a switch's port to a router's link, as the switch gets the packets.
func oneForEachInterface(ports []live.Port) map[live.Port]bool {
	type place struct {
		namespace string
		index     int
	}
	owners, chosen := map[place]live.Port{}, map[live.Port]bool{}
	for _, port := range ports {
		at := place{port.Namespace, port.Index}
		if port.PeerIndex = 0; port.Index > 0 && !owners[at].OfSwitch() {
			delete(chosen, owners[at])
			owners[at], chosen[port] = port, true
		}
	}
	return chosen
}
