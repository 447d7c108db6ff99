package openflow

import "github.com/med/med/internal/packet/flow"

const (
	portNameBytes = 16
	// stpBlock fills the two bits in which OpenFlow 1.0 gives the state of the spanning tree.
	stpBlock   = 3 << 8
	stpLearn   = 1 << 8 // which stpBlock includes
	stpForward = 2 << 8
)

// portConfigs returns the bits of a port's configuration that a version has.
func portConfigs(v Version) flow.PortConfig {
	return flow.PortDown | flow.NoReceive | flow.NoForward | flow.NoPacketIn | bit(v == V10, flow.NoSTP|flow.NoReceiveSTP|flow.NoFlood)
}

// portTail is the length of the features and speeds that end a port's description before OpenFlow 1.4.
func portTail(v Version) int {
	if v == V10 {
		return 16
	}
	return 24
}

func (d *decoder) ports() (ports []flow.Port) {
	for d.more() {
		ports = append(ports, d.portDesc())
	}
	return ports
}

func (e *encoder) ports(ports []flow.Port) {
	for _, p := range ports {
		e.portDesc(p)
	}
}

// portAddress reads what starts a port's description and a port mod. From OpenFlow 1.4 on, the
// padding of a description holds its length.
func (d *decoder) portAddress() (number uint32, mac [6]byte, length int) {
	if number = d.port(); d.version == V10 {
		return number, d.mac(), 0
	}
	length = int(d.u32() >> 16)
	return number, [6]byte(d.take(8)), length
}

func (e *encoder) portAddress(number uint32, mac [6]byte, length uint16) {
	if e.port(number); e.version == V10 {
		e.bytes(mac[:])
		return
	}
	e.u16(length, 0)
	e.bytes(mac[:])
	e.zero(2)
}

func (d *decoder) portDesc() (p flow.Port) {
	start, length := d.pos, 0
	p.Number, p.MAC, length = d.portAddress()
	p.Name, p.Config = d.text(portNameBytes), flow.PortConfig(d.u32())&portConfigs(d.version)
	if state := flow.PortState(d.u32()); d.version == V10 {
		p.State = state&flow.LinkDown | bit(state&stpLearn != 0, flow.Blocked) | bit(state&stpBlock == stpForward, flow.Forwarding)
	} else {
		p.State = state
	}
	if d.version >= V14 {
		d.skip(start + length - d.pos)
	} else {
		d.skip(portTail(d.version))
	}
	return p
}

func (e *encoder) portDesc(p flow.Port) {
	const length14 = 40
	e.portAddress(p.Number, p.MAC, bit[uint16](e.version >= V14, length14))
	e.text(p.Name, portNameBytes)
	if e.version == V10 {
		p.State = p.State&flow.LinkDown | bit[flow.PortState](p.State&flow.Blocked != 0, stpBlock) | bit[flow.PortState](p.State&flow.Forwarding != 0, stpForward)
	}
	e.u32(uint32(p.Config&portConfigs(e.version)), uint32(p.State))
	if e.version < V14 {
		e.zero(portTail(e.version))
	}
}

func (d *decoder) portStatus() *PortStatus {
	return &PortStatus{PortReason(d.take(8)[0]), d.portDesc()}
}

func (e *encoder) portStatus(s *PortStatus) {
	e.begin(TypePortStatus)
	e.u64(uint64(s.Reason) << 56)
	e.portDesc(s.Port)
}

func (d *decoder) portMod() *flow.PortMod {
	var mod flow.PortMod
	mod.Port, mod.MAC, _ = d.portAddress()
	config := flow.PortConfig(d.u32())
	mod.Mask = flow.PortConfig(d.u32()) & portConfigs(d.version)
	mod.Config = config & mod.Mask
	return &mod
}

func (e *encoder) portMod(mod *flow.PortMod) {
	if extra := mod.Mask &^ portConfigs(e.version); extra != 0 {
		e.cannot("the bits %#x of a port's configuration", uint32(extra))
	}
	e.begin(TypePortMod)
	e.portAddress(mod.Port, mod.MAC, 0)
	e.u32(uint32(mod.Config), uint32(mod.Mask))
	if e.version < V14 {
		e.zero(8) // advertises nothing new
	}
}
