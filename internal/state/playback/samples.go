package playback

import (
	"fmt"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// IsTraffic reports whether events of a kind tell of data packets, and of no node's tables.
func IsTraffic(kind store.Kind) bool {
	return kind == store.Sample || kind == store.Sampling || kind == store.Counters
}

func (s *survey) sample(f *nodeFacts, e *store.Event) error {
	sample, err := Payload[payload.Sample](e)
	if !sample.Leaving {
		s.packet(f, sample.InPort, sample.Frame, e)
	}
	return err
}

func (p *Player) sample(n *model.Node, e *store.Event) error {
	if p.step.Cause = Reported; n.Switch == nil {
		return nil
	}
	sample, err := Payload[payload.Sample](e)
	if number, ok := n.NamedPort(sample.InPort); ok {
		p.cameIn(n, number)
	}
	return err
}

func describeSample(e *store.Event) string {
	return describePayload(e, func(s payload.Sample) []string {
		packet := "in_port=" + s.InPort
		if h, err := frame.Parse(s.Frame); err == nil {
			packet = ofctl.FormatPacket(&h, s.InPort)
		}
		return []string{
			packet, when(len(s.OutPorts) > 0, "out "+strings.Join(s.OutPorts, ",")), when(s.Filtered, "stopped by an ingress filter"),
			fmt.Sprint(s.Length, " bytes"), fmt.Sprint("1 in ", s.Rate),
		}
	})
}

func describeSampling(e *store.Event) string {
	return describePayload(e, func(s payload.Sampling) []string {
		if len(s.Ports) == 0 {
			return []string{"no port"}
		}
		return []string{fmt.Sprint("1 in ", s.Rate), counted("ports", s.Ports)}
	})
}

func describeCounters(e *store.Event) string {
	return describePayload(e, func(c payload.Counters) (phrases []string) {
		for _, p := range c.Ports {
			phrases = append(phrases, fmt.Sprintf("%s: %d in, %d out", p.Port, p.Received.Packets, p.Sent.Packets))
		}
		return phrases
	})
}
