package alert

import (
	"fmt"
	"slices"
	"time"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

// health follows a recorder and its sources, and warns of each change.
type health struct {
	warn func(message string)

	recording bool
	// trouble says why the recorder is away, unless it was stopped in good order.
	trouble string
	// stopped is when it was seen to stop in good order. It is zero if it was never seen at work.
	stopped time.Time
	sources []tracefile.SourceStatus
	down    map[string]bool
}

// take takes the recorder's answer, or the error in its place.
func (h *health) take(status store.Status, err error) {
	wasRecording, wasTroubled := h.recording, h.trouble != ""
	h.recording, h.trouble = err == nil && status.State == store.Recording, ""
	switch {
	case h.recording:
		if wasTroubled || !h.stopped.IsZero() {
			h.warn("the recorder is back")
		}
		h.stopped = time.Time{}
		h.takeSources(status.Sources)
		return
	case err != nil && (wasRecording || wasTroubled):
		h.trouble = err.Error()
	case status.State == store.Killed:
		h.trouble = "the recorder is gone; it was killed, or its machine went down"
	case wasRecording:
		h.stopped = time.Now()
		h.warn("the recorder was stopped")
	}
	if h.trouble != "" && !wasTroubled {
		h.warn(h.trouble + "; waiting for it to start again")
	}
	h.sources = slices.Clone(h.sources)
	for i := range h.sources {
		h.sources[i].Down = "its recorder is away"
	}
}

func (h *health) takeSources(sources []tracefile.SourceStatus) {
	if sources == nil || slices.Equal(sources, h.sources) { // a recorder names none before its first commit
		return
	}
	down := map[string]bool{}
	for _, s := range sources {
		if down[s.Name] = s.Down != ""; down[s.Name] && !h.down[s.Name] {
			h.warn(fmt.Sprintf("%s is down: %s", s.Name, s.Down))
		} else if !down[s.Name] && h.down[s.Name] {
			h.warn(s.Name + " is up again")
		}
	}
	h.sources, h.down = sources, down
}

// ended reports whether the recording is over, in good order.
func (h *health) ended() bool {
	return !h.recording && h.trouble == "" && time.Since(h.stopped) > restartWait
}
