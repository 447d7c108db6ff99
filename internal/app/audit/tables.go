// Package audit compares the tables of a recording with those of another source, of live bridges
// or of a lab.
package audit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/verdict/tables"
)

// What tables can be compared against, besides a source and a live bridge's name.
const (
	AgainstLab = "lab" // a private Open vSwitch that is sent the same messages
	AgainstOVS = "ovs" // every bridge under OVS_RUNDIR
)

// Tables compares the switches of a state with a source, with live bridges, or with a lab. A file
// of the name comes first.
func Tables(ctx context.Context, state *playback.State, against string, open load.Options, options tables.Options) (tables.TableReport, error) {
	told, held := state, state
	var err error
	switch _, missing := os.Stat(against); {
	case missing == nil:
		held, err = load.End(ctx, against, open)
	case against == AgainstLab:
		told, err = retold(ctx, state)
	default:
		held, err = liveState(ctx, state, against)
	}
	if err != nil {
		return tables.TableReport{}, err
	}
	return tables.Compare(ctx, told, held, options)
}

// stateLike returns the state of another network, at the moment of a state.
func stateLike(state *playback.State, net *model.Network) *playback.State {
	return state.Recording().StateOf(net, state.Moment())
}

// liveState reads one bridge under OVS_RUNDIR, or all, and changes nothing in them.
func liveState(ctx context.Context, like *playback.State, name string) (*playback.State, error) {
	client, net := &ovs.Client{Dir: ovs.RunDir()}, model.NewNetwork()
	sockets, _ := os.ReadDir(client.Dir)
	for _, socket := range sockets {
		bridge, ok := strings.CutSuffix(socket.Name(), ".mgmt")
		if !ok || name != AgainstOVS && name != bridge {
			continue
		}
		id, dump, err := readBridge(ctx, client, bridge)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Join(client.Dir, socket.Name()), err)
		}
		net.AddSwitch(bridge, id).Load(dump, model.Origin{Time: like.Moment().Time})
	}
	if len(net.Nodes) == 0 {
		return nil, fmt.Errorf("%q is no file, and %s holds no such bridge that can be read; set OVS_RUNDIR, or run as root", name, client.Dir)
	}
	return stateLike(like, net), nil
}

// readBridge speaks the latest version that the bridge allows.
func readBridge(ctx context.Context, client *ovs.Client, bridge string) (id uint64, dump *model.SwitchDump, err error) {
	var channel *ovs.Channel
	for version := openflow.V15; channel == nil; version-- {
		if channel, err = client.OpenChannel(ctx, bridge, version, nil); err != nil && version == openflow.V10 {
			return 0, nil, err
		}
	}
	defer channel.Close()
	replies, refused, err := channel.Exchange(ctx, []any{
		openflow.AllFlows(), &openflow.FeaturesRequest{},
		&openflow.GroupDescRequest{Group: flow.GroupAll}, &openflow.MeterConfigRequest{Meter: flow.MeterAll},
	})
	dump = &model.SwitchDump{Rules: []model.HeldRule{}}
	for _, reply := range replies {
		switch part := reply.(type) {
		case *openflow.FeaturesReply:
			id = part.DatapathID
		case *openflow.FlowStatsReply:
			for _, f := range part.Flows {
				dump.Rules = append(dump.Rules, model.HeldRule{Rule: f.Rule, Age: -1})
			}
		case *openflow.GroupDescReply:
			dump.Groups = append(dump.Groups, part.Groups...)
		case *openflow.MeterConfigReply:
			dump.Meters = append(dump.Meters, part.Meters...)
		}
	}
	return id, dump, errors.Join(err, refused[0])
}
