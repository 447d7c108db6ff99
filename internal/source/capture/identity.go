package capture

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
)

// maxMACs bounds the port addresses that are kept to know a switch again by.
const maxMACs = 256

// An identity is what a channel's messages say of its switch.
type identity struct {
	datapath string // 16 hex digits
	declared bool   // the switch itself gave the datapath id
	local    string // the name of its LOCAL port
	macs     [][6]byte
	listed   bool // all its ports were described
	// working says that the channel got beyond greetings.
	working bool
}

// complete reports whether later messages can add nothing.
func (id *identity) complete() bool { return id.declared && (id.listed || id.local != "") }

func (id *identity) learn(msg []byte) {
	switch openflow.TypeOf(msg) {
	case openflow.TypeError, openflow.TypeHello, openflow.TypeEchoRequest, openflow.TypeEchoReply, openflow.TypeFeaturesRequest:
		return
	case openflow.TypeFeaturesReply, openflow.TypePortDescReply, openflow.TypePortStatus:
		id.read(msg)
	case openflow.TypePacketOut:
		if id.datapath == "" {
			id.read(msg)
		}
	default:
	}
	id.working = true
}

func (id *identity) read(msg []byte) {
	m, err := openflow.Decode(msg)
	if err != nil {
		return // Replay reports it.
	}
	switch body := m.Body.(type) {
	case *openflow.FeaturesReply:
		id.datapath, id.declared = datapathText(body.DatapathID), true
		id.addPorts(body.Ports...)
	case *openflow.PortDescReply:
		id.addPorts(body.Ports...)
		id.listed = id.listed || !body.More && len(body.Ports) > 1
	case *openflow.PortStatus:
		id.addPorts(body.Port)
	case *openflow.PacketOut:
		// A frame that came in by a port is another switch's, which the controller is flooding.
		if origin, ok := frame.ParseLLDP(body.Data); ok && (body.InPort == 0 || body.InPort >= flow.PortMax) {
			id.datapath = datapathText(origin.DatapathID)
		}
	}
}

func (id *identity) addPorts(ports ...flow.Port) {
	for _, port := range ports {
		if port.Number == flow.PortLocal && id.local == "" {
			id.local = port.Name
		}
		if port.MAC != [6]byte{} && len(id.macs) < maxMACs && !slices.Contains(id.macs, port.MAC) {
			id.macs = append(id.macs, port.MAC)
		}
	}
}

func datapathText(id uint64) string { return fmt.Sprintf("%016x", id) }

// A node is a switch, with all its channels.
type node struct {
	name, datapath, local string
	channels              []*channel
}

// firstMidStream returns the first channel that was open before the capture began, or nil. Later
// ones were open by then too, so nothing more was missed on them.
func (n *node) firstMidStream() (first *channel) {
	for _, c := range n.channels {
		if !c.handshake && (first == nil || c.first < first.first) {
			first = c
		}
	}
	return first
}

func (n *node) adopt(c *channel) {
	c.node, n.channels = n, append(n.channels, c)
	if n.local == "" {
		n.local = c.identity.local
	}
}

// identify gives each channel its node, by the best evidence that it has: a datapath id, a port
// that another channel described too, or an address that only one switch speaks from. A channel
// that ended in its greetings, and has no such evidence, gets a node with no name.
func identify(channels []*channel) {
	var nodes []*node
	create := func(c *channel) *node {
		nodes = append(nodes, &node{datapath: c.identity.datapath})
		return nodes[len(nodes)-1]
	}
	byDatapath, byMAC := map[string]*node{}, index[[6]byte]{}
	for _, c := range channels {
		if id := c.identity.datapath; id != "" {
			if byDatapath[id] == nil {
				byDatapath[id] = create(c)
			}
			byDatapath[id].adopt(c)
			byMAC.add(c.node, c.identity.macs...)
		}
	}
	byAddress := indexAddresses(channels)
	anyWorking := slices.ContainsFunc(channels, func(c *channel) bool { return c.identity.working || !c.handshake })
	for _, c := range channels {
		if c.node != nil {
			continue
		}
		n := byMAC.find(c.identity.macs...)
		if n == nil {
			n = byAddress.find(c.switchEnd(), netip.AddrPortFrom(c.switchEnd().Addr(), 0))
		}
		if n == nil && c.handshake && !c.identity.working && anyWorking {
			c.node = &node{}
			continue
		}
		if n == nil {
			n = create(c)
		}
		n.adopt(c)
		byMAC.add(n, c.identity.macs...)
		byAddress.add(n, c.switchEnd(), netip.AddrPortFrom(c.switchEnd().Addr(), 0))
	}
	name(nodes, byAddress)
}

// An index finds the one node that has a key. A key that several have maps to nil.
type index[K comparable] map[K]*node

func (x index[K]) add(n *node, keys ...K) {
	for _, key := range keys {
		if other, taken := x[key]; taken && other != n {
			x[key] = nil
		} else {
			x[key] = n
		}
	}
}

func (x index[K]) find(keys ...K) *node {
	for _, key := range keys {
		if x[key] != nil {
			return x[key]
		}
	}
	return nil
}

// indexAddresses indexes the known nodes by address and port, and with port 0 by address alone.
// An address is also shared if it talks to one controller on two channels at once, and one of them
// does not say who it is; or if it is on loopback, and talks to several controllers.
func indexAddresses(channels []*channel) index[netip.AddrPort] {
	type pair struct {
		machine    netip.AddrPort
		controller netip.AddrPort
	}
	x, latest, controllers := index[netip.AddrPort]{}, map[pair]*channel{}, map[netip.AddrPort]netip.AddrPort{}
	for _, c := range channels {
		machine := netip.AddrPortFrom(c.switchEnd().Addr(), 0)
		if c.node != nil {
			x.add(c.node, c.switchEnd(), machine)
		}
		p := pair{machine, c.controllerEnd()}
		other := latest[p]
		overlaps := other != nil && (other.last > c.first || !c.handshake) && (other.node == nil || c.node == nil)
		first, seen := controllers[machine]
		if overlaps || seen && first != p.controller && machine.Addr().IsLoopback() {
			x[machine] = nil
		}
		if other == nil || c.last > other.last {
			latest[p] = c
		}
		controllers[machine] = p.controller
	}
	return x
}

// name calls each node after its LOCAL port where that is unique, else by its datapath id, else by
// its address.
func name(nodes []*node, byAddress index[netip.AddrPort]) {
	uses := map[string]int{"": 2}
	for _, n := range nodes {
		n.name = n.datapath
		if end := n.channels[0].switchEnd(); n.name == "" {
			if n.name = end.String(); byAddress[netip.AddrPortFrom(end.Addr(), 0)] == n {
				n.name = end.Addr().String()
			}
		}
		uses[n.local]++
		if n.name != n.local {
			uses[n.name]++
		}
	}
	for _, n := range nodes {
		if uses[n.local] == 1 {
			n.name = n.local
		}
	}
}
