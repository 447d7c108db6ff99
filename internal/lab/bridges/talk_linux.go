package bridges

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
)

// maxHeard bounds the packet-ins that a bridge keeps until they are asked for.
const maxHeard = 1000

// Update sends one update as it is. Later loads neither know of it nor undo it.
func (b *Bridge) Update(ctx context.Context, update flow.Update) error {
	refused, err := b.send(ctx, []any{update}, b.versions[:])
	if err != nil {
		return err
	}
	return refused[0]
}

// Receive hands the tables a frame as if it had come in at a port.
func (b *Bridge) Receive(ctx context.Context, port uint32, metadata flow.Match, frame []byte) error {
	_, err := b.ask(ctx, openflow.V15, &openflow.PacketOut{
		BufferID: flow.NoBuffer, InPort: port, Metadata: metadata, Data: frame, Actions: []flow.Action{flow.Output{Port: flow.PortTable}},
	})
	return err
}

// Listen starts or stops hearing of packets that go to the controller. It returns those heard so far.
// Under OpenFlow 1.0 they include table misses.
func (b *Bridge) Listen(ctx context.Context, on bool) ([]*openflow.PacketIn, error) {
	var config openflow.SetConfig
	if on {
		config.MissSendLen = 0xffff
	}
	_, err := b.ask(ctx, b.versions[0], &config)
	b.mu.Lock()
	defer b.mu.Unlock()
	heard := b.heard
	b.heard = nil
	return heard, err
}

func (b *Bridge) hear(in *openflow.PacketIn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.heard) < maxHeard {
		b.heard = append(b.heard, in)
	}
}

// Flows returns the rules that the bridge really holds, with their counters as of the last purge.
func (b *Bridge) Flows(ctx context.Context) (flows []openflow.FlowStats, err error) {
	replies, err := b.ask(ctx, openflow.V15, openflow.AllFlows())
	for _, reply := range replies {
		if part, ok := reply.(*openflow.FlowStatsReply); ok {
			flows = append(flows, part.Flows...)
		}
	}
	return flows, err
}

// HitFlows returns the rules that have counted a packet.
func (b *Bridge) HitFlows(ctx context.Context) ([]openflow.FlowStats, error) {
	flows, err := b.Flows(ctx)
	return slices.DeleteFunc(flows, func(f openflow.FlowStats) bool { return f.Packets == 0 }), err
}

// A Count is the packets that a port has received and sent.
type Count struct{ In, Out uint64 }

var portCounts = regexp.MustCompile(`port +(\w+): rx pkts=(\d+).*\s+tx pkts=(\d+)`)

// Counts returns each port's counters as of the last purge.
func (b *Bridge) Counts(ctx context.Context) (map[uint32]Count, error) {
	dump, err := b.set.OVS.Ofctl(ctx, "", "--no-names", "dump-ports", b.name)
	counts := map[uint32]Count{}
	for _, match := range portCounts.FindAllStringSubmatch(dump, -1) {
		number, err := ofctl.ParsePort(match[1], nil)
		if err != nil {
			return nil, fmt.Errorf("the port counters of %s: %w", b.name, err)
		}
		in, _ := strconv.ParseUint(match[2], 10, 64)
		out, _ := strconv.ParseUint(match[3], 10, 64)
		counts[number] = Count{in, out}
	}
	return counts, err
}
