package collector

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/med/med/internal/source/merge"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// names holds the names of the fleet's nodes.
type names map[string]bool

// give names a node at its first event. Every machine has a br-int, so the bridges of an Open vSwitch
// are always MACHINE/NAME. Other nodes are only if another recorder has the name already.
func (taken names) give(m *member, e *store.Event) string {
	var said struct{ Machine string }
	if merge.DescribesNode(e.Kind) {
		_ = json.Unmarshal(e.Data, &said) // readers tell of an event that is damaged
	}
	name, machine := e.Node, cmp.Or(m.Alias, said.Machine, m.Machine)
	if taken[name] || said.Machine != "" && e.Kind != store.RouterDump {
		name = machine + "/" + e.Node
	}
	for n := 2; taken[name]; n++ {
		m.Alias = fmt.Sprint(machine, "-", n)
		name = m.Alias + "/" + e.Node
	}
	taken[name], m.Nodes[e.Node] = true, name
	return name
}

// rename leaves alone what the recorder has no events of, such as another machine's node in a topology.
func (m *member) rename(node string) string { return cmp.Or(m.Nodes[node], node) }

func (m *member) nodeNames() []string {
	return append([]string{}, slices.Sorted(maps.Values(m.Nodes))...)
}

// translate puts an event, whose node has a name in the fleet, in the fleet's terms.
func (m *member) translate(e *store.Event) {
	data, err := e.Data, error(nil)
	switch e.Node = m.rename(e.Node); {
	case e.Kind == store.Wiring:
		data, err = merge.RenameWiring(data, m.rename)
	case e.Kind == store.Gap && e.Node == "":
		data, err = merge.RenameNodes(data, m.rename, m.nodeNames())
	case e.Kind == store.Notice:
		data, err = m.translateNotice(e)
	case e.Kind == store.Fault && e.Node != "":
		data, err = merge.SetKey(data, "node", e.Node)
	case m.Alias != "" && merge.DescribesNode(e.Kind) && strings.HasPrefix(e.Node, m.Alias+"/"):
		data, err = merge.SetKey(data, "machine", m.Alias)
	}
	if err == nil { // readers tell of an event that is damaged
		e.Data = data
	}
}

// translateNotice keeps what one recorder says of its own history from standing for the fleet's.
func (m *member) translateNotice(e *store.Event) ([]byte, error) {
	var notice payload.Notice
	if err := json.Unmarshal(e.Data, &notice); err != nil {
		return nil, err
	}
	if m.Stopped = notice.What == payload.Stopped; notice.What == payload.Cut {
		notice.What = payload.Skipped
	}
	if notice.Nodes = m.nodeNames(); e.Source != ownName {
		notice.Text = m.Machine + ": " + notice.Text
	}
	return json.Marshal(notice)
}
