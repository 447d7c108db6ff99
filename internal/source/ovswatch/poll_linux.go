package ovswatch

import (
	"bytes"
	"crypto/sha256"
	"reflect"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/switches"
	"github.com/med/med/internal/store"
)

// Some changes have no announcement: those of the TLV map and of the handling of fragments, and the end of
// every group and meter when a bridge flushes its flows. They are polled for, and recorded only when found.
const pollEvery = 500 * time.Millisecond

// A poll is a question that is asked again and again.
type poll struct {
	request []byte // nil unless it is under way
	parts   [][]byte
	last    [sha256.Size]byte // of the answer before
}

func (s *session) pollUnannounced() {
	s.poll(&openflow.TLVRequest{})
	s.send(&openflow.GetConfigRequest{})
	if s.flushed {
		s.flushed = false
		for _, request := range switches.GroupAndMeterRequests(s.version) {
			s.poll(request)
		}
	}
}

// forgetPolls makes the next answers news, since other messages have told of the same things.
func (s *session) forgetPolls() {
	for _, p := range s.polls {
		clear(p.last[:])
	}
}

func (s *session) poll(request any) {
	key := reflect.TypeOf(request)
	if s.polls[key] == nil {
		s.polls[key] = &poll{}
	}
	if p := s.polls[key]; p.request == nil {
		p.request = s.send(request)
	}
}

// polled reports whether msg answers a poll, and records the whole answer if it is news.
func (s *session) polled(msg []byte) bool {
	for _, p := range s.polls {
		if p.request == nil || openflow.XID(p.request) != openflow.XID(msg) {
			continue
		}
		if p.parts = append(p.parts, msg); !openflow.More(msg) {
			s.concludePoll(p)
		}
		return true
	}
	return false
}

func (s *session) concludePoll(p *poll) {
	var answer bytes.Buffer
	for _, part := range p.parts {
		answer.Write(part[openflow.HeaderLength:])
	}
	if sum := sha256.Sum256(answer.Bytes()); sum != p.last && openflow.TypeOf(p.parts[0]) != openflow.TypeError {
		s.emit()
		s.record(store.ToSwitch, p.request)
		for _, part := range p.parts {
			s.record(store.FromSwitch, part)
		}
		s.emit()
		p.last = sum
	}
	p.request, p.parts = nil, nil
}
