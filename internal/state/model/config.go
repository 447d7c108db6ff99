package model

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/med/med/internal/packet/flow"
)

// Configure changes a copy of a switch's configuration, and puts that in its place. The function
// must replace the slices and maps that it changes.
func (n *Node) Configure(change func(*SwitchConfig)) []Change {
	e := edit{node: n}
	e.configure(change)
	return e.changes
}

func (e *edit) configure(change func(*SwitchConfig)) {
	old := e.node.Switch.Config
	config := *old
	if change(&config); !reflect.DeepEqual(&config, old) {
		swap(e, old, &config)
	}
}

func (e *switchEdit) tableMod(m *flow.TableMod) {
	e.configure(func(c *SwitchConfig) {
		for table := range c.Miss {
			if m.Miss != flow.MissDefault && (m.Table == flow.TableAll || int(m.Table) == table) {
				c.Miss[table] = m.Miss
			}
		}
	})
}

func (e *switchEdit) tlvMod(m *flow.TLVMod) error {
	var tlvs []flow.TLVMapping
	if m.Command != flow.Clear {
		tlvs = slices.Clone(e.Config.TLVs)
	}
	for _, mapping := range m.Mappings {
		before := len(tlvs)
		tlvs = slices.DeleteFunc(tlvs, func(old flow.TLVMapping) bool {
			return old.Index == mapping.Index || m.Command == flow.Add && old.Class == mapping.Class && old.Type == mapping.Type
		})
		if m.Command != flow.Add {
			continue
		}
		if len(tlvs) < before && !e.accepted {
			return fmt.Errorf("tun_metadata%d or its option is mapped already", mapping.Index)
		}
		tlvs = append(tlvs, mapping)
	}
	if err := e.refuse(e.checkUnmapped(tlvs)); err != nil {
		return err
	}
	e.configure(func(c *SwitchConfig) { c.TLVs = tlvs })
	return nil
}

// checkUnmapped refuses to keep only some mappings while a rule uses another.
func (e *switchEdit) checkUnmapped(kept []flow.TLVMapping) error {
	for _, old := range e.Config.TLVs {
		if slices.Contains(kept, old) || old.Index > uint16(flow.TunMetadata3-flow.TunMetadata0) {
			continue
		}
		field := flow.TunMetadata0 + flow.Field(old.Index)
		for r := range e.All() {
			if _, mask := r.Match.Get(field); !mask.IsZero() || r.has(func(a flow.Action) bool { return uses(a, field) }) {
				return fmt.Errorf("a rule still uses %s", field)
			}
		}
	}
	return nil
}

func uses(action flow.Action, field flow.Field) bool {
	switch a := action.(type) {
	case flow.SetField:
		return a.Field == field
	case flow.Move:
		return a.Src.Field == field || a.Dst.Field == field
	}
	return false
}

// Complete forgets that an earlier dump lacked flows or actions.
func (c *SwitchConfig) Complete() { c.Partial, c.Incomplete, c.OpenFlow10 = "", [256]bool{}, false }
