package playback

import (
	"cmp"
	"fmt"
	"math"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
)

// An eventKind is all that MED knows about one kind of event. Each function may be nil.
type eventKind struct {
	name  string // as in "med log --kind"; an OpenFlow message goes by its own type
	owner owner
	// snapshot says that such events make one step when they share a time and a source.
	snapshot bool
	// provesNode says that the event shows its node to exist from then on.
	provesNode bool

	// survey notes what holds for the whole recording, and play changes the state. Both are
	// given a node if the owner is one, and otherwise may be given nil.
	survey   func(*survey, *nodeFacts, *store.Event) error
	play     func(*Player, *model.Node, *store.Event) error
	describe func(*store.Event) string
}

// An owner is what the events of a kind are about.
type owner uint8

const (
	ofAnything owner = iota // a node or, with none named, the network
	ofNetwork               // never one node
	ofNode                  // a node that other events show to be a switch or a router
	ofSwitch
	ofRouter
)

func (o owner) isNode() bool { return o >= ofNode }

// kindOf is the table of the kinds of event. A new kind takes a number in package store, a row here
// and a line in docs/reference/trace-format.md. A kind from a newer release has no row, and changes nothing.
func kindOf(kind store.Kind) eventKind {
	switch kind {
	case store.ToSwitch:
		return eventKind{
			owner: ofSwitch, provesNode: true,
			survey: func(s *survey, f *nodeFacts, e *store.Event) error { s.sent(f, e); return nil },
			play:   playMessage, describe: describeMessage,
		}
	case store.FromSwitch:
		return eventKind{
			owner: ofSwitch, provesNode: true,
			survey: func(s *survey, f *nodeFacts, e *store.Event) error { s.heard(f, e); return nil },
			play:   playMessage, describe: describeMessage,
		}
	case store.Connect:
		return eventKind{
			name: "connect", owner: ofSwitch, provesNode: true,
			survey: (*survey).connect, play: (*Player).connect, describe: describeConnect,
		}
	case store.Disconnect:
		return eventKind{
			name: "disconnect", owner: ofSwitch,
			survey:   func(s *survey, f *nodeFacts, e *store.Event) error { s.disconnect(f, e); return nil },
			play:     func(p *Player, n *model.Node, e *store.Event) error { p.disconnect(n, e); return nil },
			describe: func(e *store.Event) string { return string(e.Data) },
		}
	case store.Gap:
		return eventKind{name: "gap", survey: (*survey).gap, play: (*Player).gap, describe: describeGap}
	case store.SwitchDump:
		return eventKind{
			name: "switch_dump", owner: ofSwitch, snapshot: true, provesNode: true,
			survey: (*survey).switchDump, play: (*Player).switchDump, describe: describeSwitchDump,
		}
	case store.Database:
		return eventKind{name: databaseKind, owner: ofNetwork, play: (*Player).database, describe: describeDatabase}
	case store.RouterDump:
		return eventKind{
			name: "router_dump", owner: ofRouter, snapshot: true, provesNode: true,
			survey: (*survey).routerDump, play: (*Player).routerDump, describe: describeRouterDump,
		}
	case store.RouterUpdate:
		return eventKind{
			name: "router_update", owner: ofRouter, provesNode: true,
			survey: (*survey).routerUpdate, play: (*Player).routerUpdate, describe: describeRouterUpdate,
		}
	case store.Wiring:
		return eventKind{name: "wiring", owner: ofNetwork, snapshot: true, survey: (*survey).declared, describe: describeWiring}
	case store.Sample:
		return eventKind{name: "sample", owner: ofNode, survey: (*survey).sample, play: (*Player).sample, describe: describeSample}
	case store.Sampling:
		return eventKind{name: "sampling", owner: ofNode, describe: describeSampling}
	case store.Counters:
		return eventKind{name: "counters", owner: ofNode, describe: describeCounters}
	case store.Fault:
		return eventKind{name: "fault", play: (*Player).fault, describe: describeFault}
	case store.LogLine:
		return eventKind{name: "log", owner: ofSwitch, provesNode: true, survey: (*survey).logLine, play: (*Player).logLine, describe: describeLogLine}
	case store.Notice:
		return eventKind{name: "notice", owner: ofNetwork, survey: (*survey).notice, play: (*Player).notice, describe: describeNotice}
	}
	return eventKind{}
}

func playMessage(p *Player, n *model.Node, e *store.Event) error {
	p.message(n, e)
	return nil
}

// KindOf names an event's kind: for an OpenFlow message its type, such as "flow_mod". A message
// that is added to a bundle has the kind of the message within.
func KindOf(e *store.Event) string {
	if IsMessage(e) {
		return innerType(e.Data).String()
	}
	return cmp.Or(kindOf(e.Kind).name, openflow.TypeUnknown.String())
}

// Kinds returns every name that KindOf gives.
func Kinds() []string {
	var names []string
	for t := range openflow.TypeCount {
		names = append(names, t.String())
	}
	for kind := range store.Kind(math.MaxUint8) {
		if name := kindOf(kind).name; name != "" {
			names = append(names, name)
		}
	}
	return names
}

// Describe says on one line what an event holds, without its kind. The text comes from the trace,
// so it must be escaped before it is shown.
func Describe(e *store.Event) string {
	if describe := kindOf(e.Kind).describe; describe != nil {
		return describe(e)
	}
	return fmt.Sprintf("%d bytes of kind %d, from a newer release", len(e.Data), e.Kind)
}
