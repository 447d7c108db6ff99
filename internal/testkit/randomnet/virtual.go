package randomnet

import (
	"fmt"
	"net/netip"

	"github.com/med/med/internal/state/model"
)

const datapaths = 3

// AddDatapaths makes every switch a virtual one, as OVN's are: table 0 puts a packet on a logical
// datapath, table 8 chooses its logical port, and table 20 sends it out or back to table 8 of another.
func (s *Network) AddDatapaths() (changes []model.Change) {
	for i, node := range s.Net.Nodes {
		add := func(format string, args ...any) {
			changes = append(changes, s.Apply(node, "flow add "+fmt.Sprintf(format, args...))...)
		}
		for port := 1; port <= Ports; port++ {
			add("in_port=%d,actions=load:%d->metadata[],resubmit(,8)", port, 1+s.IntN(datapaths))
			add("table=20,reg15=%d,actions=output:%[1]d", port)
		}
		for datapath := 1; datapath <= datapaths; datapath++ {
			add("table=20,reg15=%d,actions=clone(load:0->reg15[],load:%d->metadata[],resubmit(,8))", Ports+datapath, datapath)
		}
		address := netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})
		s.Net.Hosts = append(s.Net.Hosts, &model.Host{Name: fmt.Sprint("h", i), At: model.End{Node: node, Port: 1}, IP: netip.PrefixFrom(address, 24)})
	}
	return changes
}

// ChangeDatapath adds or deletes a route of one datapath. No two routes tie.
func (s *Network) ChangeDatapath() []model.Change {
	node := s.Net.Nodes[s.IntN(len(s.Net.Nodes))]
	match := fmt.Sprintf("table=8,metadata=%d,ip,%s", 1+s.IntN(datapaths), s.OneOf("nw_dst=10.0.0.0/30", "nw_dst=10.0.0.0/31", "nw_dst=10.0.0.1", "nw_dst=10.0.0.2"))
	if s.IntN(4) == 0 {
		return s.Apply(node, "flow delete "+match)
	}
	rewrite := s.OneOf("set_field:10.0.0.2->nw_dst,", "set_field:10.0.0.1->nw_src,", "push:nw_src,push:nw_dst,pop:nw_src,pop:nw_dst,", "", "", "", "")
	return s.Apply(node, fmt.Sprintf("flow add priority=%d,%s%s,actions=%sload:%d->reg15[],resubmit(,20)",
		s.event+1, match, s.OneOf(",nw_src=10.0.0.1", ",nw_src=10.0.0.2/31", "", ""), rewrite, 1+s.IntN(Ports+datapaths)))
}
