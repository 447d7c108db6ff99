package loss

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/network"
)

// What one end of a link sent is held against what the other received in a time that contains that, so
// the difference is the least that was lost. It counts if it is more than a device in between would keep
// for itself, such as LLDP and spanning tree.
const (
	leastMissing, leastMissingPerSecond, leastShare = 200, 10, 0.01
	// keptReadings is of each port: two for each of 16 dumps.
	keptReadings = 32
	// clockError is allowed between the readings of two recorders.
	clockError = second
)

// counters finds loss in the counters of the two ends of links.
type counters struct {
	recording *playback.Recording
	found     func(verdict.Finding)

	// peers is of the recording when its last event was known.
	peers    map[network.Endpoint][]network.Endpoint
	known    uint64
	readings map[network.Endpoint][]reading
	// settled is, for each sending end, the time up to which its loss is accounted for.
	settled map[network.Endpoint]int64
	open    map[network.Link]*shortfall
}

type reading struct {
	payload.PortCounters
	at       int64
	event    uint64
	recorder string
}

// before reports whether one reading was surely taken before another.
func (r *reading) before(other *reading) bool {
	if r.recorder == other.recorder {
		return r.at < other.at
	}
	return r.at+clockError < other.at
}

// A shortfall is the finding of a link, and what each of its ends has sent in vain.
type shortfall struct {
	verdict.Finding
	last   int64
	losing map[network.Endpoint]bool
}

// A window is what one end sent between two readings, and how much of that is missing.
type window struct {
	from, to      *reading
	sent, missing int64
	errors        uint64
}

func (c *counters) take(ctx context.Context, e *store.Event) error {
	all, err := playback.Payload[payload.Counters](e)
	if err != nil {
		return err
	}
	if c.known != c.recording.Last {
		c.findPeers()
	}
	for _, now := range all.Ports {
		here := network.Endpoint{Node: e.Node, Port: now.Port}
		if len(c.peers[here]) != 1 || len(c.peers[c.peers[here][0]]) != 1 {
			continue
		}
		kept := c.readings[here]
		if n := len(kept); n > 0 && (now.Sent.Packets < kept[n-1].Sent.Packets || now.Received.Packets < kept[n-1].Received.Packets) {
			kept = nil // the interface is a new one
		}
		c.readings[here] = append(kept[max(len(kept)-keptReadings+1, 0):], reading{now, ownTime(e), e.ID, e.Machine})
		if err := c.compare(ctx, c.peers[here][0], here); err != nil {
			return err
		}
	}
	return nil
}

func (c *counters) findPeers() {
	if c.readings == nil {
		c.readings, c.settled, c.open = map[network.Endpoint][]reading{}, map[network.Endpoint]int64{}, map[network.Link]*shortfall{}
	}
	c.peers, c.known = map[network.Endpoint][]network.Endpoint{}, c.recording.Last
	for _, link := range c.recording.Topology().Links {
		c.peers[link[0]], c.peers[link[1]] = append(c.peers[link[0]], link[1]), append(c.peers[link[1]], link[0])
	}
}

// compare looks, after a reading of a link's receiving end, for the shortest window that shows a loss.
func (c *counters) compare(ctx context.Context, sender, receiver network.Endpoint) error {
	sent, received := c.readings[sender], c.readings[receiver]
	end := &received[len(received)-1]
	var w window
	for i, j := len(sent)-1, len(received)-1; i >= 0 && sent[i].at >= c.settled[sender]; i-- {
		if w.to == nil {
			if sent[i].before(end) {
				w.to = &sent[i]
			}
			continue
		}
		for j >= 0 && !received[j].before(&sent[i]) {
			j--
		}
		if j < 0 {
			break
		}
		if w.from = &sent[i]; w.measure(&received[j], end) {
			return c.lose(ctx, sender, receiver, &w)
		}
	}
	s := c.open[linkOf(sender, receiver)]
	if s != nil && s.losing[sender] && w.from != nil && (w.from.recorder == end.recorder && w.sent >= leastMissing/leastShare || w.from == &sent[0]) {
		if delete(s.losing, sender); len(s.losing) == 0 {
			delete(c.open, linkOf(sender, receiver))
			s.Until = new(timeOf(s.last))
			c.found(s.Finding)
		}
	}
	return nil
}

// measure reports whether the window shows a loss, given the receiver's readings around it. Bytes must
// be missing too, since offload makes one packet of many.
func (w *window) measure(first, last *reading) bool {
	w.sent, w.errors = int64(w.to.Sent.Packets-w.from.Sent.Packets), last.Received.Errors-first.Received.Errors
	w.missing = w.sent - int64(last.Received.Packets-first.Received.Packets)
	share := float64(w.missing) / float64(w.sent)
	bytes := 1 - float64(last.Received.Bytes-first.Received.Bytes)/float64(w.to.Sent.Bytes-w.from.Sent.Bytes)
	return w.missing >= max(leastMissing, leastMissingPerSecond*(w.to.at-w.from.at)/second) && share >= leastShare && bytes >= share/2
}

func linkOf(a, b network.Endpoint) network.Link {
	if playback.CompareNames(a.String(), b.String()) > 0 {
		a, b = b, a
	}
	return network.Link{a, b}
}

func (c *counters) lose(ctx context.Context, sender, receiver network.Endpoint, w *window) error {
	link := linkOf(sender, receiver)
	c.settled[sender] = w.to.at
	s := c.open[link]
	if s == nil {
		if private, err := c.private(ctx, sender, w); err != nil || !private {
			return err
		}
		s = &shortfall{losing: map[network.Endpoint]bool{}, Finding: verdict.Finding{
			ID: idOf(w.from.at, sender.String()), Kind: verdict.KindLoss, From: timeOf(w.from.at), Nodes: slices.Compact([]string{link[0].Node, link[1].Node}),
			Impact: []verdict.Impact{}, Destinations: []netip.Prefix{}, Rules: []verdict.NodeRule{},
			Cause: verdict.Cause{Event: w.to.event, Node: sender.Node, Text: "no change explains it; these are the counters that first show it"},
			Loss:  &verdict.Loss{Evidence: "counters", Pattern: verdict.Unclear, Hit: []network.Packet{}, Spared: []network.Packet{}},
		}}
		c.open[link] = s
	}
	s.Loss = new(*s.Loss)
	s.losing[sender], s.last, s.Loss.Lost, s.Loss.Of = true, max(s.last, w.to.at), s.Loss.Lost+w.missing, s.Loss.Of+w.sent
	s.Share = float64(s.Loss.Lost) / float64(s.Loss.Of)
	s.Reason = fmt.Sprintf("at least %s of the packets are lost at some time in this span: %s counts more sent than %s received", percent(s.Share), sender, receiver)
	if len(s.losing) > 1 {
		s.Reason += ", and the other way round"
	} else if w.errors > 0 {
		s.Reason += fmt.Sprintf(", which also counts %d errors", w.errors)
	}
	c.found(s.Finding)
	return nil
}

// private reports whether all that a port sent in a window was for its peer.
func (c *counters) private(ctx context.Context, sender network.Endpoint, w *window) (bool, error) {
	for _, r := range []*reading{w.from, w.to} {
		player, err := c.recording.Seek(ctx, playback.Moment{Event: r.event})
		if err != nil {
			return false, err
		}
		i := slices.IndexFunc(player.Network.Nodes, func(n *model.Node) bool { return n.Name == sender.Node })
		if i < 0 {
			return false, nil
		}
		node := player.Network.Nodes[i]
		if number, ok := node.NamedPort(sender.Port); !ok || shared(model.End{Node: node, Port: number}) {
			return false, nil
		}
	}
	return true, nil
}
