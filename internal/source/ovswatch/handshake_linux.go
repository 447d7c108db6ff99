package ovswatch

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/switches"
)

// answerTimeout is how long ovs-vswitchd may take over the handshake, or to take a request.
const answerTimeout = 30 * time.Second

var errNoMonitor = errors.New("it refuses to monitor flows")

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// handshake agrees on a version, learns the datapath id and asks for asynchronous messages. None
// of it is recorded.
func (s *session) handshake(newest openflow.Version) error {
	_ = s.conn.SetReadDeadline(time.Now().Add(answerTimeout))
	defer s.conn.SetReadDeadline(time.Time{}) //nolint:errcheck // a closed connection fails its next read
	if err := s.agreeOnVersion(newest); err != nil {
		return err
	}
	features, err := exchange[openflow.FeaturesReply](s, &openflow.FeaturesRequest{})
	if err != nil {
		return err
	}
	s.datapath = switches.DatapathID(features.DatapathID)
	config, err := exchange[openflow.GetConfigReply](s, &openflow.GetConfigRequest{})
	if err != nil {
		return err
	}
	s.fragments = openflow.Config(*config).Fragments()
	// A management connection gets no asynchronous message until it sets a length for packet-ins.
	// The same message sets the whole bridge's handling of fragments, which must stay as it is.
	const fragmentBits, defaultLength = 3, 128
	s.send(&openflow.SetConfig{Flags: config.Flags & fragmentBits, MissSendLen: defaultLength})
	s.send(wantedMessages(s.version))
	return s.failure
}

func (s *session) agreeOnVersion(newest openflow.Version) error {
	var ours []openflow.Version
	for v := openflow.V10; v <= newest; v++ {
		ours = append(ours, v)
	}
	s.version = newest
	hello, err := exchange[openflow.Hello](s, &openflow.Hello{Versions: ours})
	if err != nil {
		return err
	}
	s.version = min(newest, s.lastVersion)
	if len(hello.Versions) > 0 {
		common := slices.DeleteFunc(ours, func(v openflow.Version) bool { return !slices.Contains(hello.Versions, v) })
		if len(common) == 0 {
			return fmt.Errorf("%w in the versions that its protocols setting allows; add OpenFlow10, or use Open vSwitch 3.0 or later", errNoMonitor)
		}
		s.version = slices.Max(common)
	}
	return nil
}

// exchange sends a request, and returns the first message of the type that answers it.
func exchange[T any](s *session, request any) (*T, error) {
	if s.send(request); s.failure != nil {
		return nil, s.failure
	}
	for {
		msg, err := s.reader.Next()
		if err != nil {
			return nil, err
		}
		m, _ := openflow.Decode(msg) // one that does not decode is not the reply
		switch body := m.Body.(type) {
		case *T:
			s.lastVersion = m.Version
			return body, nil
		case *openflow.Error:
			return nil, body
		}
	}
}

// wantedMessages leaves out flow-removed: the monitor reports each removal in order, while that
// message may come after the same rule has been added again.
func wantedMessages(version openflow.Version) *openflow.SetAsync {
	mask := func(bits uint32) openflow.AsyncMask { return openflow.AsyncMask{Primary: bits, Secondary: bits} }
	packetIns := uint32(1<<openflow.PacketInMiss | 1<<openflow.PacketInAction)
	if version >= openflow.V14 {
		packetIns |= 1<<openflow.PacketInActionSet | 1<<openflow.PacketInGroup | 1<<openflow.PacketInPacketOut
	}
	const everyPortReason, groupsAndMeters = 0b111, 0b11
	return &openflow.SetAsync{PacketIn: mask(packetIns), PortStatus: mask(everyPortReason), RequestForward: mask(groupsAndMeters)}
}
