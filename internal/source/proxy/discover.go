package proxy

import (
	"bytes"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
)

// probeSource is the source address of our own discovery frames: a local one that spells "MED".
var probeSource = [6]byte{0x02, 'M', 'E', 'D', 0, 1}

// reprobeAfter is when a new switch's ports are probed a second time. By then the controller has
// installed the rule that sends probes back, and neighbours that connected with it are there.
const reprobeAfter = time.Second

func isProbe(data []byte) bool { return len(data) >= 12 && bytes.Equal(data[6:12], probeSource[:]) }

// answersProbe reports whether msg is the outcome of a probe.
func (c *channel) answersProbe(msg []byte, kind openflow.Type) bool {
	switch kind {
	case openflow.TypePacketIn:
		in := decoded[openflow.PacketIn](msg)
		return in != nil && isProbe(in.Data)
	case openflow.TypeError:
		quote := quoteOf(msg)
		return openflow.TypeOf(quote) == openflow.TypePacketOut && c.lastXID-openflow.XID(msg) < maxProbesInFlight
	}
	return false
}

// maxProbesInFlight is how many of the latest transaction ids may be those of probes.
const maxProbesInFlight = 1 << 12

func (c *channel) probeAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, port := range c.ports {
		c.probe(port)
	}
}

// probe sends a discovery frame out of a port. Its packet-in at a neighbour is all that playback
// needs to find the link.
func (c *channel) probe(port flow.Port) {
	if !c.source.Discover || !c.identified || c.auxiliary || port.Number >= flow.PortMax || port.Config&flow.PortDown != 0 {
		return
	}
	c.send(&openflow.PacketOut{
		BufferID: flow.NoBuffer, InPort: flow.PortController, Actions: []flow.Action{flow.Output{Port: port.Number}},
		Data: frame.BuildLLDP(frame.Origin{DatapathID: c.datapath, Port: port.Number}, probeSource),
	})
}
