package sample

import (
	"sync"
	"time"

	"github.com/med/med/internal/packet/frame"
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

func (e *emitter) length(data []byte) int {
	if e.keep > 0 {
		return min(e.keep, len(data))
	}
	return frame.HeadersLength(data)
}
