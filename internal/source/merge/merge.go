// Package merge interleaves recordings by time, and decides which of their nodes are the same.
package merge

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

// A Part is one recording.
type Part struct {
	Source store.Source
	Path   string
	// Snapshot says that the part is dumps, all of one time.
	Snapshot bool
	// Clock is the correction that the part's clock needs, and Shift how much of that is still to be made.
	Clock, Shift time.Duration
}

// A part is a Part with what merging has found out about it.
type part struct {
	Part
	start, end time.Time
	members    []*member
	names      map[string]string // its nodes' names in the merged recording
	// dumped has, by those names, the time of each node's first snapshot.
	dumped map[string]time.Time
	// machine, if not empty, is what its nodes are said to run on, to keep them apart from others.
	machine string
}

// Merged is a [store.Source] of the events of several parts.
type Merged struct{ parts []*part }

// New reads each part through, to find its nodes.
func New(ctx context.Context, parts []Part) (*Merged, error) {
	m := &Merged{}
	for _, given := range parts {
		p := &part{Part: given, names: map[string]string{}}
		if m.parts = append(m.parts, p); len(parts) > 1 {
			if err := p.findMembers(ctx); err != nil {
				return nil, err
			}
		}
	}
	nameNodes(m.parts)
	return m, nil
}

// A cursor is a part's next event.
type cursor struct {
	*part
	event store.Event
	next  func() (store.Event, error, bool)
	conns map[uint32]uint32 // its connections' numbers in the merged recording
}

// Events yields the events whose ID is above after. Of events at one time, those of earlier parts come first.
func (m *Merged) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		var cursors []*cursor
		for _, p := range m.parts {
			next, stop := iter.Pull2(p.Source.Events(0))
			defer stop()
			cursors = append(cursors, &cursor{part: p, next: next, conns: map[uint32]uint32{}})
		}
		if err := interleave(cursors, after, yield); err != nil {
			yield(store.Event{}, err)
		}
	}
}

func interleave(cursors []*cursor, after uint64, yield func(store.Event, error) bool) error {
	for _, c := range cursors {
		if err := c.advance(); err != nil {
			return err
		}
	}
	var conns uint32
	for id := uint64(1); ; id++ {
		c := earliest(cursors)
		if c == nil {
			return nil
		}
		if conn := c.event.Conn; conn != 0 && c.conns[conn] == 0 {
			conns++
			c.conns[conn] = conns
		}
		if id > after {
			event, err := c.translate(c.event)
			if err != nil {
				return fmt.Errorf("%s: event %d: %w", c.Path, event.ID, err)
			}
			if event.ID, event.Conn = id, c.conns[event.Conn]; !yield(event, nil) {
				return nil
			}
		}
		if err := c.advance(); err != nil {
			return err
		}
	}
}

func (c *cursor) advance() error {
	event, err, more := c.next()
	if event.Time, event.Offset = event.Time.Add(c.Shift), event.Offset+c.Shift; !more {
		c.next = nil
	}
	c.event = event
	return err
}

func earliest(cursors []*cursor) (first *cursor) {
	for _, c := range cursors {
		if c.next != nil && (first == nil || c.event.Time.Before(first.event.Time)) {
			first = c
		}
	}
	return first
}

func (p *part) rename(node string) string {
	if name, ok := p.names[node]; ok {
		return name
	}
	return node
}

// translate puts an event in the terms of the merged recording.
func (p *part) translate(event store.Event) (_ store.Event, err error) {
	event.Node = p.rename(event.Node)
	switch {
	case event.Kind == store.Wiring:
		event.Data, err = RenameWiring(event.Data, p.rename)
	case DescribesNode(event.Kind) && p.machine != "":
		event.Data, err = SetKey(event.Data, "machine", p.machine)
	case event.Kind == store.Gap && event.Node == "" && len(p.members) > 0:
		event.Data, err = RenameNodes(event.Data, p.rename, slices.Sorted(maps.Values(p.names)))
	case event.Kind == store.Notice:
		event.Data, err = RenameNodes(event.Data, p.rename, slices.Sorted(maps.Values(p.names)))
	case event.Kind == store.Gap:
		event.Data, err = p.excuseGap(event)
	case event.Kind == store.Fault && event.Node != "":
		event.Data, err = SetKey(event.Data, "node", event.Node)
	}
	return event, err
}

// excuseGap lets a snapshot stand for the past of a switch that a capture joins in mid-stream.
func (p *part) excuseGap(event store.Event) ([]byte, error) {
	var gap payload.Gap
	dumped, ok := p.dumped[event.Node]
	if err := json.Unmarshal(event.Data, &gap); err != nil || !gap.AtStart || !ok || dumped.After(event.Time) {
		return event.Data, err
	}
	gap.Harmless, gap.Reason = true, gap.Reason+"; the dump before it is taken to hold until then"
	return json.Marshal(gap)
}

// RenameNodes renames the nodes that a gap or a notice lists. One that lists none gets all, so that
// what one recorder missed does not stand for the nodes of another.
func RenameNodes(data []byte, rename func(string) string, all []string) ([]byte, error) {
	var listed struct{ Nodes []string }
	if err := json.Unmarshal(data, &listed); err != nil || listed.Nodes == nil && all == nil {
		return data, err
	}
	if listed.Nodes == nil {
		return SetKey(data, "nodes", all)
	}
	for i, name := range listed.Nodes {
		listed.Nodes[i] = rename(name)
	}
	return SetKey(data, "nodes", listed.Nodes)
}

// RenameWiring renames the nodes in the Data of a Wiring event.
func RenameWiring(data []byte, rename func(string) string) ([]byte, error) {
	var wiring network.Topology
	if err := json.Unmarshal(data, &wiring); err != nil {
		return nil, err
	}
	for i := range wiring.Links {
		for j := range wiring.Links[i] {
			end := &wiring.Links[i][j]
			end.Node = rename(end.Node)
		}
	}
	for i := range wiring.Hosts {
		at := &wiring.Hosts[i].At
		at.Node = rename(at.Node)
	}
	return json.Marshal(wiring)
}

// SetKey changes one key of a JSON object. It keeps every other, also those of later releases.
func SetKey(data []byte, key string, value any) (_ []byte, err error) {
	keys := map[string]json.RawMessage{}
	if err := json.Unmarshal(data, &keys); err != nil || keys == nil {
		return data, err
	}
	if keys[key], err = json.Marshal(value); err != nil {
		return nil, err
	}
	return json.Marshal(keys)
}
