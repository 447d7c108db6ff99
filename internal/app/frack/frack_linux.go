package frack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/fault/experiment"
	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

// NewExperiment places a plan's faults in their namespaces, or on their nodes of the lab that the process
// is in. They are recorded in output, if that is given, and otherwise in every recording of their
// namespace that is in progress. Node, if given, is the name that they bear.
func NewExperiment(ctx context.Context, plan *faultspec.Plan, node, output string) (e *experiment.Experiment, err error) {
	e = &experiment.Experiment{Plan: plan, Places: map[string]*experiment.Place{}}
	origin := cmp.Or(plan.ProbeFrom, plan.Steps[0][0].Node)
	from := faultOptions(ctx, origin)
	if e.ProbeNamespace = from.Namespace; from.Locate != nil && len(plan.Probes) > 0 {
		return nil, fmt.Errorf("%s is no host or router of the lab, so probes cannot start there; give --probe-from", origin)
	}
	if output != "" {
		if output, err = appendable(output); err != nil {
			return nil, err
		}
	}
	for _, fault := range slices.Concat(plan.Steps...) {
		if e.Places[fault.Node] == nil {
			e.Places[fault.Node] = newPlace(ctx, fault.Node, node, output)
			e.Places[fault.Node].Lanes = plan.Lanes
		}
	}
	if node != "" && len(e.Places) > 1 {
		return nil, errors.New("--node names one node, and the faults are on several")
	}
	return e, nil
}

func newPlace(ctx context.Context, namespace, node, output string) *experiment.Place {
	p := &experiment.Place{Options: faultOptions(ctx, namespace)}
	names := recordingsOf(p.Namespace) // the node's name in each trace
	if output != "" {
		names = map[string]string{output: names[output]}
	}
	for trace, name := range names {
		p.Traces, node = append(p.Traces, trace), cmp.Or(node, name)
	}
	slices.Sort(p.Traces)
	p.Node = cmp.Or(node, namespace, ownName())
	p.Record = func(at time.Time, fault network.Fault) error { return appendFault(p.Traces, at, fault) }
	return p
}

// appendable refuses, before a fault begins, a file that its events could not be added to.
func appendable(path string) (string, error) {
	reader, err := store.Open(path)
	if err == nil {
		err = reader.Close()
	} else if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(filepath.Dir(path))
	}
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

func appendFault(paths []string, at time.Time, fault network.Fault) error {
	data, err := json.Marshal(fault)
	for _, path := range paths {
		err = errors.Join(err, store.Append(path, store.Event{Time: at, Node: fault.Node, Source: "frack", Kind: store.Fault, Data: data}))
	}
	return err
}

// A WhichAnswer says whether any fault hits a flow, or its replies.
type WhichAnswer struct {
	Flow     string         `json:"flow"`
	Hit      bool           `json:"hit"`
	ReplyHit bool           `json:"reply_hit"`
	Faults   []FaultVerdict `json:"faults"`
}

// A FaultVerdict is one fault's. Reply is nil if the fault sees only one direction.
type FaultVerdict struct {
	ID string `json:"id,omitempty"`
	faultspec.Verdict
	Reply *faultspec.Verdict `json:"reply,omitempty"`
}

// Which judges a packet by the fault that flags describe. If they give no more than a place, it
// judges it by the faults that are on there.
func Which(text network.Packet, flags faultspec.Values, lab faultspec.Lab) (*WhichAnswer, error) {
	packet, err := ofctl.ParsePacket(string(text))
	if err != nil {
		return nil, err
	}
	tuple, isIP := packet.Header.FiveTuple()
	switch {
	case !isIP || tuple.Protocol == 0:
		return nil, fmt.Errorf("%q is in no flow: give tcp, udp, icmp or another IP protocol, with its addresses and ports", text)
	case tuple.Destination.Addr().IsUnspecified() || tuple.Source.Addr().IsUnspecified() && packet.Header.Get(flow.UDPDst).Lo != dhcpServerPort:
		return nil, fmt.Errorf("%q lacks an address, and both are hashed", text)
	case tuple.Protocol.HasPorts() && min(tuple.Source.Port(), tuple.Destination.Port()) == 0:
		return nil, fmt.Errorf("%q lacks tp_src or tp_dst, and both are hashed", text)
	}
	faults, err := faultsFor(flags, lab)
	answer := &WhichAnswer{Flow: tuple.String(), Faults: []FaultVerdict{}}
	for _, fault := range faults {
		v := FaultVerdict{ID: fault.ID, Verdict: faultspec.Judge(&fault, tuple, packet.InPort)}
		if faultspec.MeetsReplies(&fault) {
			v.Reply = new(faultspec.Judge(&fault, tuple.Reverse(), ""))
		}
		answer.Hit, answer.ReplyHit = answer.Hit || v.Hit, answer.ReplyHit || v.Reply != nil && v.Reply.Hit
		answer.Faults = append(answer.Faults, v)
	}
	return answer, err
}

// dhcpServerPort is the one port that is really sent to from 0.0.0.0.
const dhcpServerPort = 67

func faultsFor(flags faultspec.Values, lab faultspec.Lab) (faults []network.Fault, err error) {
	for name := range flags {
		if name != "netns" && name != "iface" {
			fault, err := faultspec.Choice(flags, lab)
			return []network.Fault{fault}, err
		}
	}
	wanted := func(flag string, names ...string) bool {
		texts := flags[flag].Texts
		return len(texts) == 0 || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(texts, name) })
	}
	list, err := inject.List()
	for _, status := range list {
		names := slices.Clone(status.Fault.Interfaces)
		for _, name := range status.Fault.Interfaces {
			names = append(names, status.Fault.Node+":"+name)
		}
		if !status.Inert && wanted("netns", status.Fault.Node) && wanted("iface", names...) {
			faults = append(faults, status.Fault)
		}
	}
	return faults, err
}
