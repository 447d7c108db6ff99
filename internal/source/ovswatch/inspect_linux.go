package ovswatch

import (
	"bytes"
	"context"
	"encoding/binary"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/source/vswitch"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/sys/ovs"
)

const (
	// inspectEvery is the most often that an inspector repeats a question.
	inspectEvery = time.Second
	// restFactor keeps the share of ovs-vswitchd's time that goes into the answers small.
	restFactor     = 50
	inspectTimeout = 10 * time.Second
)

// An inspector finds out what a session's connection does not tell: the hidden flows, the flows that
// retag, the ports that are set to no-flood, and what tables do on a miss.
type inspector struct {
	client *ovs.Client
	bridge string
	// bridges counts those of the machine, whose inspectors share one ovs-vswitchd.
	bridges *atomic.Int64

	hidden   *payload.Hidden
	settings *payload.Bridge // those under which hidden was read
	unsure   bool            // a flow was reported since that may be a mod_vlan_vid
	miss     map[uint8]flow.Miss
	noFlood  []flow.Port
	// The times before which each question is not asked again.
	hiddenRest, pollRest time.Time
}

// pushOfRetag is on the wire a push_vlan:0x8100, as which OpenFlow 1.1 and later report mod_vlan_vid and mod_vlan_pcp.
var pushOfRetag = []byte{0, 17, 0, 8, 0x81, 0, 0, 0}

// see takes a message that lists flows.
func (i *inspector) see(msg []byte) { i.unsure = i.unsure || bytes.Contains(msg, pushOfRetag) }

// wake lets every question be asked at once.
func (i *inspector) wake() { i.hiddenRest, i.pollRest = time.Time{}, time.Time{} }

// complete adds to a description what it finds. It asks again what is due.
func (i *inspector) complete(d *payload.SwitchDump) {
	hides := false
	if b := d.Bridge; b != nil {
		hides = b.InBand != nil || d.FailMode == "standalone" && b.Controlled && !b.Connected
	}
	changed := !reflect.DeepEqual(d.Bridge, i.settings)
	if start := time.Now(); changed && (hides || i.hidden != nil) || (hides || i.unsure) && !start.Before(i.hiddenRest) {
		i.hidden, i.settings, i.unsure = i.readHidden(), d.Bridge, false
		if i.hiddenRest = i.rest(start); hides {
			i.hiddenRest = i.hiddenRest.Add(inspectEvery)
		}
	}
	if start := time.Now(); d.Bridge != nil && !start.Before(i.pollRest) {
		i.poll(d.Bridge)
		i.pollRest = i.rest(start).Add(inspectEvery)
	}
	d.Hidden, d.Miss = i.hidden, i.miss
	if i.noFlood != nil {
		d.Interfaces = slices.Clone(d.Interfaces)
		for at, described := range d.Interfaces {
			d.Interfaces[at].NoFlood = slices.ContainsFunc(i.noFlood, func(p flow.Port) bool { return p.Name == described.Name || p.Number == described.Number })
		}
	}
}

// rest returns when a question that was asked at start may be asked again.
func (i *inspector) rest(start time.Time) time.Time {
	return time.Now().Add(restFactor * time.Duration(max(1, i.bridges.Load())) * time.Since(start))
}

// poll asks what only old versions of OpenFlow show, where the bridge allows those.
func (i *inspector) poll(b *payload.Bridge) {
	if b.ShowsMisses {
		if miss := i.readMisses(); len(miss) > 0 || miss != nil && i.miss != nil {
			i.miss = miss
		}
	}
	if b.ShowsNoFlood {
		i.noFlood = i.readNoFlood()
	}
}

// readHidden returns nil if ovs-vswitchd cannot be asked.
func (i *inspector) readHidden() *payload.Hidden {
	ctx, cancel := context.WithTimeout(context.Background(), inspectTimeout)
	defer cancel()
	text, err := i.client.Appctl(ctx, "bridge/dump-flows", i.bridge)
	if err != nil {
		return nil
	}
	return vswitch.ReadHidden(text)
}

// readMisses returns the tables that continue or drop on a miss, or nil if it cannot tell. Only the table
// statistics of OpenFlow 1.2 say so.
func (i *inspector) readMisses() map[uint8]flow.Miss {
	const statsRequest, tableStats, headers, entryLength, configAt = 18, 3, 16, 128, 100
	parts := i.ask([]byte{byte(openflow.V12), statsRequest, 0, headers, 0, 0, 0, 1, 0, tableStats, 0, 0, 0, 0, 0, 0})
	if parts == nil {
		return nil
	}
	misses := map[uint8]flow.Miss{}
	for _, msg := range parts {
		for entry := msg[min(headers, len(msg)):]; len(entry) >= entryLength; entry = entry[entryLength:] {
			switch binary.BigEndian.Uint32(entry[configAt:]) & 3 {
			case 1:
				misses[entry[0]] = flow.MissContinue
			case 2:
				misses[entry[0]] = flow.MissDrop
			}
		}
	}
	return misses
}

// readNoFlood returns the ports that are set to no-flood, which only OpenFlow 1.0 reports.
func (i *inspector) readNoFlood() (ports []flow.Port) {
	const statsRequest, portDesc, headers = 16, 13, 12
	for _, msg := range i.ask([]byte{byte(openflow.V10), statsRequest, 0, headers, 0, 0, 0, 1, 0, portDesc, 0, 0}) {
		m, _ := openflow.Decode(msg) // one that does not decode has no Body
		if reply, ok := m.Body.(*openflow.PortDescReply); ok {
			ports = append(ports, slices.DeleteFunc(reply.Ports, func(p flow.Port) bool { return p.Config&flow.NoFlood == 0 })...)
		}
	}
	return ports
}

// ask returns the parts of the answer to a request in an old version, or nil. The connection is not kept,
// since a switch hands table misses to its slow path for as long as it has one before OpenFlow 1.3.
func (i *inspector) ask(request []byte) (parts [][]byte) {
	conn, err := i.client.Dial(i.bridge)
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(inspectTimeout))
	hello := []byte{request[0], 0, 0, openflow.HeaderLength, 0, 0, 0, 0}
	if _, err := conn.Write(append(hello, request...)); err != nil {
		return nil
	}
	for reader := openflow.NewReader(conn); ; {
		msg, err := reader.Next()
		if err != nil || openflow.TypeOf(msg) == openflow.TypeError {
			return nil
		} else if openflow.TypeOf(msg) == openflow.TypeHello {
			continue
		}
		if parts = append(parts, bytes.Clone(msg)); !openflow.More(msg) {
			return parts
		}
	}
}
