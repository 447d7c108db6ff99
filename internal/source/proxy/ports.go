package proxy

import (
	"bytes"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/source/live"
)

// takePorts notes ports, and probes those that are new or have changed.
func (c *channel) takePorts(ports ...flow.Port) {
	if c.source.Discover && len(c.ports) == 0 {
		time.AfterFunc(reprobeAfter, c.probeAll)
	}
	for _, port := range ports {
		if c.ports[port.Number] != port {
			c.ports[port.Number] = port
			c.probe(port)
		}
	}
}

func (c *channel) takePortStatus(status *openflow.PortStatus) {
	switch {
	case status == nil:
	case status.Reason == openflow.PortDeleted:
		delete(c.ports, status.Port.Number)
	default:
		c.takePorts(status.Port)
	}
	c.portsChanged.Raise()
}

// locatePorts publishes the ports that have the name and address of one of this machine's
// interfaces, as those of a software switch beside the recorder do.
func (c *channel) locatePorts() {
	node := c.journal.SettledName()
	c.mu.Lock()
	ports, auxiliary := slices.Collect(maps.Values(c.ports)), c.auxiliary
	c.mu.Unlock()
	if !c.source.Locate || node == "" || auxiliary {
		return
	}
	interfaces, _ := net.Interfaces() // without them there is nothing to sample
	var located []live.Port
	for _, i := range interfaces {
		for _, port := range ports {
			if port.Name == i.Name && bytes.Equal(port.MAC[:], i.HardwareAddr) {
				located = append(located, live.Port{
					Node: node, ID: flow.PortID(port.Number), Interface: i.Name, Index: i.Index,
					Internal: port.Number == flow.PortLocal,
				})
			}
		}
	}
	if len(located) > 0 { // else leave what another source may know of the same switch
		c.sink.SetPorts(node, located)
	}
}
