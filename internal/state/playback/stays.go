package playback

import (
	"slices"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// stays is what a survey knows of hosts that come, move and go.
type stays struct {
	// Current numbers the present stay of each station, from 0.
	Current map[station]int
	// Moved says when each MAC address last turned up at a port where it had not been staying.
	Moved map[[6]byte]time.Time
	// Deleted holds the events at which each port was deleted, in order.
	Deleted map[network.Endpoint][]uint64
}

// stayOf returns the stay that a packet is part of. A new one begins if the station has been
// elsewhere since its last packet here, or if the port has been deleted since.
func (s *survey) stayOf(key station, e *store.Event) station {
	first := key
	key.Stay = s.Stays.Current[first]
	if earlier := s.Stations[key]; earlier != nil {
		deleted := s.Stays.Deleted[key.At]
		if s.Stays.Moved[key.MAC].Sub(earlier.Seen.Last) <= time.Second && (len(deleted) == 0 || deleted[len(deleted)-1] < earlier.Seen.Event) {
			return key
		}
		key.Stay++
	}
	if len(s.Stations) < maxStations {
		put(&s.Stays.Moved, key.MAC, e.Time)
		if key.Stay > 0 {
			put(&s.Stays.Current, first, key.Stay)
		}
	}
	return key
}

// portDeleted notes that whoever was at a port has left.
func (s *survey) portDeleted(f *nodeFacts, port string, e *store.Event) {
	at := network.Endpoint{Node: f.Name, Port: port}
	put(&s.Stays.Deleted, at, append(s.Stays.Deleted[at], e.ID))
}

// confine limits a host that was seen at a port to the life of that port, as another may get its number.
func (s *stays) confine(h *placedHost) {
	deleted := s.Deleted[h.At]
	i, _ := slices.BinarySearch(deleted, h.Event)
	if i > 0 {
		h.from = max(h.from, h.Event)
	}
	if i < len(deleted) {
		h.until = min(h.until, deleted[i])
	}
}

// answerDelay is the longest that a controller may take over a packet, for an update to count as its answer.
const answerDelay = time.Second

// mayAnswer notes whether a message to a switch, or the switch's report of a new flow, answers a
// packet that the switch has just sent to its controller. OVN's controller forwards no packet itself.
func (f *nodeFacts) mayAnswer(e *store.Event) {
	if f.Answered || f.HasVMs || e.Time.Sub(f.Asked) > answerDelay {
		return
	}
	switch innerType(e.Data) {
	case openflow.TypeFlowMod:
		f.Answered = true
	case openflow.TypeFlowMonitorReply:
		f.Answered = openflow.XID(e.Data) == 0
	case openflow.TypePacketOut:
		message, _ := openflow.Decode(e.Data) // one that does not decode has no Body
		if out, ok := message.Body.(*openflow.PacketOut); ok {
			_, probe := frame.ParseLLDP(out.Data)
			f.Answered = !probe
		}
	}
}

// shareAnswers takes a controller that answers one switch to answer all.
func (s *survey) shareAnswers() {
	if slices.ContainsFunc(s.Nodes, func(f *nodeFacts) bool { return f.Answered }) {
		for _, f := range s.Nodes {
			f.Answered = !f.HasVMs
		}
	}
}
