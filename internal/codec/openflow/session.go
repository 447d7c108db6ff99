package openflow

import "slices"

const helloVersionBitmap = 1

// sessionBody reads the messages that set up and keep a connection, and returns nil for others.
func (d *decoder) sessionBody(kind envelope) any {
	switch kind.Type {
	case TypeHello:
		return helloOf(d.rest())
	case TypeError:
		return d.errorBody()
	case TypeEchoRequest:
		return &EchoRequest{d.rest()}
	case TypeEchoReply:
		return &EchoReply{d.rest()}
	case TypeFeaturesRequest:
		return &FeaturesRequest{}
	case TypeFeaturesReply:
		return d.features()
	case TypeGetConfigRequest:
		return &GetConfigRequest{}
	case TypeGetConfigReply:
		return &GetConfigReply{d.u16(), d.u16()}
	case TypeSetConfig:
		return &SetConfig{d.u16(), d.u16()}
	case TypeBarrierRequest:
		return &BarrierRequest{}
	case TypeBarrierReply:
		return &BarrierReply{}
	case TypeRoleRequest:
		return (*RoleRequest)(d.role(kind))
	case TypeRoleReply:
		return (*RoleReply)(d.role(kind))
	case TypeRoleStatus:
		return (*RoleStatus)(d.role(kind))
	case TypeGetAsyncRequest:
		return &GetAsyncRequest{}
	case TypeGetAsyncReply:
		return (*GetAsyncReply)(d.async(kind))
	case TypeSetAsync:
		return (*SetAsync)(d.async(kind))
	case TypeFlowModTableID:
		return &FlowModTableID{d.take(8)[0] != 0}
	case TypeSetFlowFormat:
		return &SetFlowFormat{d.u32()}
	case TypeSetPacketInFormat:
		return &SetPacketInFormat{d.u32()}
	case TypeSetControllerID:
		return &SetControllerID{uint16(d.u64())}
	}
	return nil
}

// sessionBody reports whether body is one of the messages that set up and keep a connection.
func (e *encoder) sessionBody(body any) bool {
	switch b := body.(type) {
	case *Hello:
		e.hello(b)
	case *Error:
		e.errorBody(b)
	case *EchoRequest:
		e.begin(TypeEchoRequest)
		e.bytes(b.Data)
	case *EchoReply:
		e.begin(TypeEchoReply)
		e.bytes(b.Data)
	case *FeaturesRequest:
		e.begin(TypeFeaturesRequest)
	case *FeaturesReply:
		e.features(b)
	case *GetConfigRequest:
		e.begin(TypeGetConfigRequest)
	case *GetConfigReply:
		e.begin(TypeGetConfigReply)
		e.u16(b.Flags, b.MissSendLen)
	case *SetConfig:
		e.begin(TypeSetConfig)
		e.u16(b.Flags, b.MissSendLen)
	case *BarrierRequest:
		e.begin(TypeBarrierRequest)
	case *BarrierReply:
		e.begin(TypeBarrierReply)
	case *RoleRequest:
		e.role(TypeRoleRequest, RoleState(*b))
	case *RoleReply:
		e.role(TypeRoleReply, RoleState(*b))
	case *RoleStatus:
		e.role(TypeRoleStatus, RoleState(*b))
	case *GetAsyncRequest:
		e.begin(TypeGetAsyncRequest)
	case *GetAsyncReply:
		e.async(TypeGetAsyncReply, (*Async)(b))
	case *SetAsync:
		e.async(TypeSetAsync, (*Async)(b))
	case *FlowModTableID:
		e.begin(TypeFlowModTableID)
		e.u32(bit[uint32](b.Enable, 1<<24), 0)
	case *SetFlowFormat:
		e.begin(TypeSetFlowFormat)
		e.u32(b.Format)
	case *SetPacketInFormat:
		e.begin(TypeSetPacketInFormat)
		e.u32(b.Format)
	case *SetControllerID:
		e.begin(TypeSetControllerID)
		e.u64(uint64(b.ID))
	default:
		return false
	}
	return true
}

// helloOf never fails: before OpenFlow 1.3 a hello may carry anything, and a peer must ignore it.
func helloOf(body []byte) *Hello {
	var hello Hello
	d := decoder{msg: body, part: part{end: len(body)}}
	d.properties(func(kind uint16) {
		if kind != helloVersionBitmap || hello.Versions != nil {
			return
		}
		for v, bitmap := Version(0), d.u32(); bitmap != 0; v, bitmap = v+1, bitmap>>1 {
			if bitmap&1 != 0 {
				hello.Versions = append(hello.Versions, v)
			}
		}
	})
	return &hello
}

func (e *encoder) hello(h *Hello) {
	e.u8(uint8(e.version), 0, 0, 0)
	e.u32(e.xid)
	var bitmap uint64
	for _, v := range h.Versions {
		bitmap |= 1 << v
	}
	if bitmap != 0 {
		e.numberProperty(helloVersionBitmap, bitmap, 4)
	}
}

// Speaks reports whether the sender of a hello speaks v. header is the version of the hello itself.
func (h *Hello) Speaks(header, v Version) bool {
	return slices.Contains(h.Versions, v) || len(h.Versions) == 0 && v <= header
}

func (d *decoder) features() *FeaturesReply {
	f := &FeaturesReply{DatapathID: d.u64(), Buffers: d.u32(), Tables: d.u8()}
	if auxiliary := d.take(3)[0]; d.version >= V13 {
		f.Auxiliary = auxiliary
	}
	f.Capabilities = d.u32()
	d.skip(4)
	if d.version < V13 {
		f.Ports = d.ports()
	}
	return f
}

func (e *encoder) features(f *FeaturesReply) {
	e.begin(TypeFeaturesReply)
	e.u64(f.DatapathID)
	e.u32(f.Buffers)
	e.u8(f.Tables, f.Auxiliary, 0, 0)
	e.u32(f.Capabilities, 0)
	if e.version >= V13 && len(f.Ports) > 0 {
		e.cannot("ports in a %v", TypeFeaturesReply)
	}
	e.ports(f.Ports)
}

// role reads a role. Nicira's messages lack RoleNoChange and the generation.
func (d *decoder) role(kind envelope) *RoleState {
	role := Role(d.u32())
	if kind.vendor == nicira {
		return &RoleState{Role: role + RoleEqual}
	}
	d.skip(4)
	return &RoleState{role, d.u64()}
}

func (e *encoder) role(t Type, r RoleState) {
	e.begin(t)
	switch {
	case e.version >= V12:
		e.u32(uint32(r.Role), 0)
		e.u64(r.Generation)
	case r.Role == RoleNoChange:
		e.cannot("a question about the role")
	default:
		e.u32(uint32(r.Role - RoleEqual))
	}
}

// masks lists a's masks in the order of the wire. The fixed layout has only the first three.
func (a *Async) masks() []*AsyncMask {
	return []*AsyncMask{&a.PacketIn, &a.PortStatus, &a.FlowRemoved, &a.RoleStatus, &a.TableStatus, &a.RequestForward}
}

const fixedAsyncMasks = 3

func (d *decoder) async(kind envelope) *Async {
	var a Async
	masks := a.masks()
	if kind.subtype == nxtSetAsync || kind.vendor == 0 && d.version == V13 {
		for _, mask := range masks[:fixedAsyncMasks] {
			*mask = AsyncMask{d.u32(), d.u32()}
		}
		return &a
	}
	d.properties(func(kind uint16) {
		switch i := int(kind / 2); {
		case i >= len(masks):
		case kind%2 == 0:
			masks[i].Secondary = d.u32()
		default:
			masks[i].Primary = d.u32()
		}
	})
	return &a
}

func (e *encoder) async(t Type, a *Async) {
	masks := a.masks()
	fixed := e.version < V14 && !slices.ContainsFunc(masks[fixedAsyncMasks:], func(m *AsyncMask) bool { return *m != AsyncMask{} })
	switch {
	case e.version >= V14 || fixed && e.version == V13:
		e.begin(t)
	case fixed:
		e.beginSubtype(t, nxtSetAsync)
	default:
		e.beginSubtype(t, nxtSetAsync2)
	}
	for i, mask := range masks {
		if !fixed {
			e.numberProperty(uint16(2*i), uint64(mask.Secondary), 4)
			e.numberProperty(uint16(2*i+1), uint64(mask.Primary), 4)
		} else if i < fixedAsyncMasks {
			e.u32(mask.Primary, mask.Secondary)
		}
	}
}
