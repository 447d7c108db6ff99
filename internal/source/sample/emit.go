package sample

import (
	"sync"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// maxPerSecond bounds one source's samples, so that they never crowd updates out of the recording.
const maxPerSecond = 20_000

// An emitter cuts samples to size and passes them on. Any goroutine may use it.
type emitter struct {
	sink live.Sink
	// keep is how many bytes of a frame to keep. Zero keeps its headers.
	keep int

	mu     sync.Mutex
	second time.Time
	count  int
}

func (e *emitter) emit(node string, sample payload.Sample) {
	switch count := e.tally(); {
	case count <= maxPerSecond:
		sample.Frame = sample.Frame[:e.length(sample.Frame)]
		e.sink.Emit(live.Event(node, store.Sample, sample))
	case count == maxPerSecond+1:
		e.sink.Warn("more than %d samples a second; the rest are dropped, so sample fewer packets", maxPerSecond)
		e.sink.Emit(live.Event("", store.Gap, payload.Gap{Reason: "too many samples in one second", Harmless: true}))
	}
}

// tally counts a sample, and returns how many this second has had.
func (e *emitter) tally() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	if now := time.Now(); now.Sub(e.second) >= time.Second {
		e.second, e.count = now, 0
	}
	e.count++
	return e.count
}

func (e *emitter) length(frame []byte) int {
	if e.keep > 0 {
		return min(e.keep, len(frame))
	}
	return headersLength(frame)
}

// headersLength returns where a frame's headers end: those that rules can match, and no payload.
func headersLength(frame []byte) (n int) {
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy)
	for _, layer := range packet.Layers() {
		if len(layer.LayerContents()) == 0 {
			break // It is cut or malformed.
		}
		// A layer's contents lie within the frame, so their capacity tells where.
		end := min(cap(frame)-cap(layer.LayerContents())+len(layer.LayerContents()), len(frame))
		switch layer := layer.(type) {
		case *layers.Ethernet, *layers.Dot1Q, *layers.MPLS, *layers.IPv4, *layers.IPv6, *layers.IPv6HopByHop,
			*layers.IPv6Routing, *layers.IPv6Fragment, *layers.IPv6Destination:
			n = end
		case *layers.ICMPv6:
			if kind := layer.TypeCode.Type(); kind == layers.ICMPv6TypeNeighborSolicitation || kind == layers.ICMPv6TypeNeighborAdvertisement {
				return len(frame) // Rules match its target and options.
			}
			return min(end+4, len(frame))
		case *layers.ARP, *layers.TCP, *layers.UDP, *layers.SCTP, *layers.ICMPv4:
			return end
		default:
			return n
		}
	}
	return n
}
