package probe

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// acceptFrames makes the routers behind switches take the frames that the model has them take: those
// with no destination MAC address and, where the router's own was not recorded, those that are for
// no known host. No packet could name the address that the lab made up.
func (r *run) acceptFrames(header *flow.Header) error {
	forHost := slices.ContainsFunc(r.Hosts, func(h *model.Host) bool {
		return h.MAC != [6]byte{} && header.Get(flow.EthDst) == flow.FromBytes(h.MAC[:])
	})
	bySpace := map[string][]*plan.Port{}
	for _, port := range r.Plan.Ports {
		if port.Node.Router != nil && r.Fabric.Index(port.Near) != 0 &&
			slices.ContainsFunc(port.Peers, func(peer *plan.Port) bool { return peer.Node.Switch != nil }) {
			link := port.Node.Router.Links[port.Near.Name]
			r.takesAny[port] = !forHost && (link == nil || link.MAC == "")
			bySpace[port.Near.Space] = append(bySpace[port.Near.Space], port)
		}
	}
	table := &nftables.Table{Family: nftables.TableFamilyNetdev, Name: "med-probe"}
	for name, ports := range bySpace {
		var conn nftables.Conn
		conn.AddTable(table)
		for _, port := range ports {
			chain := conn.AddChain(&nftables.Chain{
				Table: table, Name: port.Near.Name, Type: nftables.ChainTypeFilter, Device: port.Near.Name,
				Hooknum: nftables.ChainHookIngress, Priority: nftables.ChainPriorityLast,
			})
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: markAsOwn(r.takesAny[port])})
		}
		space := r.Fabric.Space(name)
		if err := space.Do(conn.Flush); err != nil {
			return fmt.Errorf("preparing %s for the packet, with nftables: %w", name, err)
		}
		r.undo = append(r.undo, func() {
			conn.DelTable(table)
			_ = space.Do(conn.Flush) // the table ends with the lab at the latest
		})
	}
	return nil
}

// markAsOwn is "meta pkttype set host", for frames to any other unicast address or just to zero.
func markAsOwn(anyAddress bool) []expr.Any {
	match := []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseLLHeader, Len: 6}, &expr.Cmp{Register: 1, Data: make([]byte, 6)},
	}
	if anyAddress {
		match = []expr.Any{&expr.Meta{Key: expr.MetaKeyPKTTYPE, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{unix.PACKET_OTHERHOST}}}
	}
	return append(match, &expr.Immediate{Register: 1, Data: []byte{unix.PACKET_HOST}},
		&expr.Meta{Key: expr.MetaKeyPKTTYPE, SourceRegister: true, Register: 1})
}

// takes reports whether a router's port passes a frame up.
func (r *run) takes(port *plan.Port, h *flow.Header) bool {
	to := [6]byte(h.Get(flow.EthDst).AppendBytes(nil, 6))
	anyAddress, prepared := r.takesAny[port]
	return to == r.Plan.Links[port.Near].MAC || to[0]&1 != 0 || anyAddress || prepared && to == [6]byte{}
}
