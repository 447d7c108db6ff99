package fabric

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/lab/plan"
)

// A relay copies frames between loose ends. A kernel bridge will not do: where A reaches B and C, B
// need not reach C.
type relay struct {
	targets map[int][]int // by interface index
	sockets []*Socket
	running sync.WaitGroup
}

func (f *Fabric) setRelay(p *plan.Plan) error {
	index := func(name string) int { return f.Index(plan.Iface{Space: plan.Hub, Name: name}) }
	targets := map[int][]int{}
	for from, names := range p.Relays {
		for _, to := range names {
			if index(from) != 0 && index(to) != 0 {
				targets[index(from)] = append(targets[index(from)], index(to))
			}
		}
	}
	if f.relay != nil && maps.EqualFunc(f.relay.targets, targets, slices.Equal) {
		return nil
	}
	f.relay.close()
	f.relay = &relay{targets: targets}
	for from, to := range targets {
		socket, err := openSocket(f.box.Hub, unix.ETH_P_ALL, from)
		if err != nil {
			return err
		}
		f.relay.sockets = append(f.relay.sockets, socket)
		f.relay.running.Go(func() { copyFrames(socket, to) })
	}
	return nil
}

func copyFrames(from *Socket, targets []int) {
	for frame, ok := from.read(true); ok; frame, ok = from.read(true) {
		if frame.Outgoing {
			continue
		}
		for _, target := range targets {
			_ = from.send(target, frame.Data) // a dead link loses it
		}
	}
}

func (r *relay) close() {
	if r == nil {
		return
	}
	for _, socket := range r.sockets {
		r.running.Go(socket.Close)
	}
	r.running.Wait()
}
