package sample

import (
	"time"

	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// maxPerSecond bounds one source's samples, so that they never crowd updates out of the recording.
const maxPerSecond = 20_000

// An emitter cuts samples to size, and passes on as many as it may.
type emitter struct {
	sink live.Sink
	// keep is how many bytes of a frame to keep. Zero keeps its headers.
	keep int

	// next is when the count begins again.
	next  time.Time
	count int
}

// emit reports whether the sample was within the limit.
func (e *emitter) emit(node string, at time.Time, sample payload.Sample) bool {
	if !at.Before(e.next) {
		e.next, e.count = at.Add(time.Second), 0
	}
	switch e.count++; {
	case e.count <= maxPerSecond:
		sample.Frame = sample.Frame[:e.length(sample.Frame)]
		e.send(node, at, store.Sample, sample)
	case e.count == maxPerSecond+1:
		e.sink.Warn("more than %d samples a second; the rest are dropped, so sample fewer packets", maxPerSecond)
		e.send("", at, store.Gap, payload.Gap{Reason: "too many samples in one second", Harmless: true})
	}
	return e.count <= maxPerSecond
}

func (e *emitter) send(node string, at time.Time, kind store.Kind, value any) {
	event := live.Event(node, kind, value)
	event.Time = at
	e.sink.Emit(event)
}

func (e *emitter) length(data []byte) int {
	if e.keep > 0 {
		return min(e.keep, len(data))
	}
	return frame.HeadersLength(data)
}
