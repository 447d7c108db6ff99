package sample

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/source/live"
)

// A Sampler is a [live.Source] of the packets that come into the ports of the other sources' nodes.
// The kernel chooses them, and copies no others.
type Sampler struct {
	// Rate is the number of packets of which one is taken.
	Rate uint32
	// Bytes is how much of each packet to keep. Zero keeps its headers.
	Bytes int
}

// Name names the source.
func (s *Sampler) Name() string { return "samples" }

// Run taps ports as they come and go, until ctx ends.
func (s *Sampler) Run(ctx context.Context, sink live.Sink) error {
	probe, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("sampling takes root or CAP_NET_RAW: %w", err)
	} else if err != nil {
		return err
	}
	_ = unix.Close(probe) // It was never used.

	var running sync.WaitGroup
	defer running.Wait()
	out, stops := &emitter{sink: sink, keep: s.Bytes}, map[live.Port]context.CancelFunc{}
	for {
		ports, stale := sink.Ports()
		wanted := oneForEachInterface(ports)
		for port, stop := range stops {
			if !wanted[port] {
				stop()
				delete(stops, port)
			}
		}
		for port := range wanted {
			if stops[port] == nil {
				stops[port] = s.start(ctx, port, out, &running)
			}
		}
		sink.Ready()
		select {
		case <-ctx.Done():
			return nil
		case <-stale:
		}
	}
}

func (s *Sampler) start(ctx context.Context, port live.Port, out *emitter, running *sync.WaitGroup) context.CancelFunc {
	ctx, stop := context.WithCancel(ctx)
	warn := func(err error) {
		if err != nil && !errors.Is(err, unix.ENODEV) && !errors.Is(err, fs.ErrNotExist) { // The directory lags.
			out.sink.Warn("cannot sample %s of %s: %v", port.Interface, port.Node, err)
		}
	}
	t, err := openTap(port, s.Rate, s.Bytes)
	if warn(err); err == nil {
		running.Go(func() { warn(t.run(ctx, out)) })
	}
	return stop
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
