package ovswatch

import (
	"bytes"
	"context"
	"encoding/binary"
	"reflect"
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
// retag, and what tables do on a miss.
type inspector struct {
	client *ovs.Client
	bridge string

	hidden   *payload.Hidden
	settings *payload.Bridge // those under which hidden was read
	unsure   bool            // a flow was reported since that may be a mod_vlan_vid
	miss     map[uint8]flow.Miss
	// The times before which each question is not asked again.
	hiddenRest, missRest time.Time
}

// pushOfRetag is on the wire a push_vlan:0x8100, as which OpenFlow 1.1 and later report mod_vlan_vid and mod_vlan_pcp.
var pushOfRetag = []byte{0, 17, 0, 8, 0x81, 0, 0, 0}

// see takes a message that lists flows.
func (i *inspector) see(msg []byte) { i.unsure = i.unsure || bytes.Contains(msg, pushOfRetag) }

// complete adds to a description what it finds. It asks again what is due.
func (i *inspector) complete(d *payload.SwitchDump) {
	hides := false
	if b := d.Bridge; b != nil {
		hides = b.InBand != nil || d.FailMode == "standalone" && b.Controlled && !b.Connected
	}
	changed := !reflect.DeepEqual(d.Bridge, i.settings)
	if start := time.Now(); changed && (hides || i.hidden != nil) || (hides || i.unsure) && !start.Before(i.hiddenRest) {
		i.hidden, i.settings, i.unsure = i.readHidden(), d.Bridge, false
		if i.hiddenRest = time.Now().Add(restFactor * time.Since(start)); hides {
			i.hiddenRest = i.hiddenRest.Add(inspectEvery)
		}
	}
	if start := time.Now(); !start.Before(i.missRest) && d.Bridge != nil && d.Bridge.ShowsMisses {
		if miss := i.readMisses(); len(miss) > 0 || miss != nil && i.miss != nil {
			i.miss = miss
		}
		i.missRest = time.Now().Add(max(inspectEvery, restFactor*time.Since(start)))
	}
	d.Hidden, d.Miss = i.hidden, i.miss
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
// statistics of OpenFlow 1.2 say so. The connection is not kept, since a switch hands table misses to
// its slow path for as long as it has one in that version.
func (i *inspector) readMisses() map[uint8]flow.Miss {
	conn, err := i.client.Dial(i.bridge)
	if err != nil {
		return nil
	}
	defer conn.Close()
	const statsRequest, statsReply, tableStats, headers, entryLength, configAt = 18, 19, 3, 16, 128, 100
	version := byte(openflow.V12)
	_ = conn.SetDeadline(time.Now().Add(inspectTimeout))
	hello, request := []byte{version, 0, 0, 8, 0, 0, 0, 0}, []byte{version, statsRequest, 0, headers, 0, 0, 0, 1, 0, tableStats, 0, 0, 0, 0, 0, 0}
	reader, misses := openflow.NewReader(conn), map[uint8]flow.Miss{}
	for _, err = conn.Write(append(hello, request...)); err == nil; {
		var msg []byte
		if msg, err = reader.Next(); err == nil && openflow.TypeOf(msg) == openflow.TypeHello {
			continue
		} else if err != nil || msg[1] != statsReply || len(msg) < headers {
			break
		}
		for entry := msg[headers:]; len(entry) >= entryLength; entry = entry[entryLength:] {
			if miss := [...]flow.Miss{1: flow.MissContinue, 2: flow.MissDrop, 3: flow.MissDefault}[binary.BigEndian.Uint32(entry[configAt:])&3]; miss != flow.MissDefault {
				misses[entry[0]] = miss
			}
		}
		if !openflow.More(msg) {
			return misses
		}
	}
	return nil
}
