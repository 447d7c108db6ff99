package sample

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/netsampler/goflow2/decoders/sflow"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/sockets"
)

// Numbers of sFlow version 5.
const (
	headerEthernet = 1
	// The formats of an output interface.
	oneInterface, discarded, severalInterfaces = 0, 1, 2
	// internalInterface is the agent's own machine. An interface of zero is unknown.
	internalInterface = 1<<30 - 1
)

// A Collector is a [live.Source] of the samples that switches send by sFlow.
type Collector struct {
	// Address is the UDP address to listen on. Without a host it is on loopback.
	Address string
	// Bytes is how much of each packet to keep. Zero keeps its headers.
	Bytes int
}

// Name says where the collector listens.
func (c *Collector) Name() string { return "sflow " + sockets.Loopback(c.Address) }

// Run collects until ctx ends.
func (c *Collector) Run(ctx context.Context, sink live.Sink) error {
	listener, err := new(net.ListenConfig).ListenPacket(ctx, "udp", sockets.Loopback(c.Address))
	if err != nil {
		return err
	}
	conn := listener.(*net.UDPConn)
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetReadBuffer(4 << 20) // A smaller one only loses samples in a burst.
	sink.Ready()

	out, names, buffer := &emitter{sink: sink, keep: c.Bytes}, newPortNames(sink), make([]byte, 1<<16)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		samples, err := decodeSFlow(buffer[:n])
		if err != nil {
			sink.Warn("%s: ignoring datagrams from %s that are not sFlow version 5", c.Name(), from.Addr().Unmap())
		}
		for _, s := range samples {
			node, sample := names.translate(from.Addr().Unmap(), s)
			out.emit(node, time.Now(), sample)
		}
	}
}

// A flowSample is a payload.Sample with its ports still as ifindexes.
type flowSample struct {
	payload.Sample
	in, outFormat, out uint32
}

// decodeSFlow returns the samples of a datagram that hold an Ethernet header.
func decodeSFlow(datagram []byte) (samples []flowSample, err error) {
	decoded, err := sflow.DecodeMessage(bytes.NewBuffer(datagram))
	packet, ok := decoded.(sflow.Packet)
	if !ok {
		return nil, errors.Join(err, errors.New("no sFlow datagram"))
	}
	for _, sample := range packet.Samples {
		var (
			s       flowSample
			records []sflow.FlowRecord
		)
		switch sample := sample.(type) {
		case sflow.FlowSample:
			s = flowSample{in: sample.Input & internalInterface, outFormat: sample.Output >> 30, out: sample.Output & internalInterface}
			s.Rate, records = sample.SamplingRate, sample.Records
		case sflow.ExpandedFlowSample:
			s = flowSample{in: sample.InputIfValue, outFormat: sample.OutputIfFormat, out: sample.OutputIfValue}
			s.Rate, records = sample.SamplingRate, sample.Records
		}
		for _, record := range records {
			if header, ok := record.Data.(sflow.SampledHeader); ok && header.Protocol == headerEthernet {
				// The data is padded, and the length counts the checksum that was stripped.
				s.Frame = header.HeaderData[:min(uint32(len(header.HeaderData)), header.OriginalLength)]
				s.Length = max(int(header.FrameLength)-int(header.Stripped), len(s.Frame))
				samples = append(samples, s)
			}
		}
	}
	return samples, err
}

// portNames finds switches' ports by the ifindexes that this machine's agents give.
type portNames struct {
	sink    live.Sink
	own     []netip.Addr
	byIndex map[uint32]live.Port
	stale   <-chan struct{}
}

func newPortNames(sink live.Sink) *portNames {
	names := &portNames{sink: sink}
	names.refresh()
	return names
}

func (p *portNames) refresh() {
	var ports []live.Port
	ports, p.stale = p.sink.Ports()
	p.byIndex, p.own = map[uint32]live.Port{}, nil
	for _, port := range ports {
		held, taken := p.byIndex[uint32(port.Index)]
		if port.Index > 0 && (port.OfSwitch() || !taken && port.Namespace == "") && !held.OfSwitch() {
			p.byIndex[uint32(port.Index)] = port
		}
	}
	addresses, _ := net.InterfaceAddrs() // Without them, only loopback counts as this machine.
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			p.own = append(p.own, prefix.Addr())
		}
	}
}

// translate names a sample's node and ports. One that no recorded node has is kept without a node,
// and says where it came from.
func (p *portNames) translate(sender netip.Addr, s flowSample) (node string, _ payload.Sample) {
	select {
	case <-p.stale:
		p.refresh()
	default:
	}
	in, known := p.byIndex[s.in]
	if !known || !sender.IsLoopback() && !slices.Contains(p.own, sender) {
		p.sink.Warn("sFlow from %s tells of interfaces that no recorded node has; those samples have no node", sender)
		s.InPort = fmt.Sprintf("ifindex %d of %s", s.in, sender)
		return "", s.Sample
	}
	s.InPort = in.ID
	switch out := p.byIndex[s.out]; {
	case s.outFormat == discarded:
		s.OutPorts = []string{}
	case s.outFormat == severalInterfaces:
		s.Copies = int(s.out)
	case s.outFormat == oneInterface && out.Node == in.Node:
		s.OutPorts = []string{out.ID}
	}
	return in.Node, s.Sample
}
