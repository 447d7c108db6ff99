package openflow

import "github.com/med/med/internal/packet/flow"

// missBits hold the way to miss in a table's configuration, in OpenFlow 1.1 and 1.2.
const missBits = 3

// requiredTableProperties bounds the types of the properties that every table must list.
const requiredTableProperties = 16

func (d *decoder) tableMod() *flow.TableMod {
	mod := &flow.TableMod{Table: d.take(4)[0], Config: d.u32()}
	if miss := mod.Config & missBits; d.version < V13 && miss != missBits {
		mod.Miss = flow.MissController + flow.Miss(miss)
	}
	return mod
}

func (e *encoder) tableMod(mod *flow.TableMod) {
	config := mod.Config
	switch {
	case mod.Miss != flow.MissDefault && e.version >= V13:
		e.cannot("a table's way to miss")
	case mod.Miss != flow.MissDefault:
		config = config&^missBits | uint32(mod.Miss-flow.MissController)
	case e.version < V13:
		config |= missBits // names no way, so Open vSwitch keeps the old one
	}
	e.begin(TypeTableMod)
	e.u32(uint32(mod.Table)<<24, config)
}

func (d *decoder) tableNames() (tables []TableName) {
	for d.more() {
		outer := d.enterSized("table")
		tables = append(tables, TableName{d.take(6)[0], d.text(32)})
		d.leave(outer)
	}
	return tables
}

func (e *encoder) tableNames(tables []TableName) {
	for _, t := range tables {
		start := e.reserve()
		e.u8(t.Table, 0, 0, 0, 0, 0)
		e.text(t.Name, 32)
		e.zero(24)
		for kind := uint16(0); kind < requiredTableProperties; kind += 2 { // The odd ones are optional.
			e.property(kind, nil)
		}
		e.setLength(start, start)
	}
}

func (d *decoder) tlvMod() *flow.TLVMod {
	return &flow.TLVMod{Command: d.command(tlvCommands, be.Uint16(d.take(8))), Mappings: d.tlvMappings()}
}

func (e *encoder) tlvMod(mod *flow.TLVMod) {
	e.begin(TypeTLVMod)
	e.u16(e.command(tlvCommands, mod.Command), 0, 0, 0)
	e.tlvMappings(mod.Mappings)
}

func (d *decoder) tlvReply() *TLVReply {
	return &TLVReply{d.u32(), be.Uint16(d.take(12)), d.tlvMappings()}
}

func (e *encoder) tlvReply(r *TLVReply) {
	e.begin(TypeTLVReply)
	e.u32(r.MaxSpace)
	e.u16(r.MaxFields)
	e.zero(10)
	e.tlvMappings(r.Mappings)
}

func (d *decoder) tlvMappings() (list []flow.TLVMapping) {
	for d.more() {
		list = append(list, flow.TLVMapping{Class: d.u16(), Type: d.u8(), Length: d.u8(), Index: be.Uint16(d.take(4))})
	}
	return list
}

func (e *encoder) tlvMappings(list []flow.TLVMapping) {
	for _, m := range list {
		e.u16(m.Class)
		e.u8(m.Type, m.Length)
		e.u16(m.Index, 0)
	}
}
