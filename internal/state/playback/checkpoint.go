package playback

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"math"
	"slices"

	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

// The names of blobs in a trace's cache. Raise both numbers whenever the encoding changes, or the
// state that some events lead to: the cache of an older trace is then passed over.
const (
	surveyBlob     = "survey-4"
	checkpointBlob = "state-4"
)

// A checkpoint is the survey's record of a stored state.
type checkpoint struct {
	At Moment
	// Refusals is how many refusals the state takes into account. If more are known by now, it is wrong.
	Refusals int
}

// savedState is a player's whole state but for links and hosts, which later events may change.
type savedState struct {
	At      Moment
	Memory  memory
	Network *model.Saved
}

// seal encodes a value, with a checksum that keeps a damaged blob from being believed.
func seal(value any) ([]byte, error) {
	var buffer bytes.Buffer
	model.RegisterActions()
	if err := gob.NewEncoder(&buffer).Encode(value); err != nil {
		return nil, err
	}
	return binary.BigEndian.AppendUint32(buffer.Bytes(), checksum(buffer.Bytes())), nil
}

var errDamaged = errors.New("the cache is damaged")

func unseal(blob []byte, value any) error {
	end := len(blob) - 4
	if end < 0 || checksum(blob[:end]) != binary.BigEndian.Uint32(blob[end:]) {
		return errDamaged
	}
	model.RegisterActions()
	return gob.NewDecoder(bytes.NewReader(blob[:end])).Decode(value)
}

// loadSurvey returns the cache's survey or, without a sound one, a survey of nothing.
func loadSurvey(cache tracefile.Cache) *survey {
	if cache == nil {
		return newSurvey()
	}
	s := newSurvey()
	if id, blob, err := cache.Get(surveyBlob, math.MaxUint64); err != nil || unseal(blob, s) != nil || id != s.Last {
		return newSurvey()
	}
	for i, f := range s.Nodes {
		s.byName[f.Name] = i
	}
	return s
}

// nearestCheckpoint returns a player at the last sound checkpoint up to a moment, or at the start.
func (s *survey) nearestCheckpoint(cache tracefile.Cache, at Moment) *Player {
	for _, c := range slices.Backward(s.Checkpoints) {
		if cache == nil || !at.Includes(&store.Event{ID: c.At.Event, Time: c.At.Time}) || c.Refusals != s.refusalsUpTo(c.At.Event) {
			continue
		}
		if slices.ContainsFunc(s.Nodes, func(f *nodeFacts) bool { return f.HeldRules > c.At.Event }) {
			break // the state may take that switch for empty
		}
		if _, blob, err := cache.Get(checkpointBlob, c.At.Event); err == nil {
			if p, err := s.restore(blob); err == nil && p.Event == c.At.Event {
				return p
			}
		}
	}
	return newPlayer(s)
}

func (p *Player) save() ([]byte, error) { return seal(savedState{p.at, p.memory, p.Network.Save()}) }

func (s *survey) restore(blob []byte) (*Player, error) {
	var saved savedState
	if err := unseal(blob, &saved); err != nil {
		return nil, err
	}
	p := newPlayer(s)
	p.addNodes()
	if saved.Network == nil || len(saved.Memory.Nodes) > len(p.Nodes) {
		return nil, errDamaged
	}
	if err := p.Network.Restore(saved.Network); err != nil {
		return nil, err
	}
	saved.Memory.Nodes = append(saved.Memory.Nodes, p.Nodes[len(saved.Memory.Nodes):]...)
	p.at, p.memory = saved.At, saved.Memory
	for _, n := range p.Network.Nodes {
		if n.Switch == nil {
			continue
		}
		p.startOrphanTimer(n)
		for r := range n.Switch.All() {
			if r.Expiry != nil {
				p.startTimers(n, r)
			}
		}
	}
	return p, nil
}
