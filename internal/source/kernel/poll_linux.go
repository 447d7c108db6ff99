package kernel

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/sys/netns"
)

// A poll is one look at the settings that are not followed by their announcements. A list that could
// not be read is nil.
type poll struct {
	time       time.Time
	sysctls    routing.Sysctls
	vlans      []routing.PortVLAN
	diversions []routing.Diversion
}

// takePoll reads the settings. It names links by names, which it must have to itself.
func takePoll(ns *netns.Namespace, names map[int]string, sysctls func(string) bool) *poll {
	p := &poll{time: time.Now()}
	p.sysctls, _ = readSysctls(ns, sysctls) // the session notices if the namespace cannot be entered
	_ = ns.Do(func() error {
		p.vlans, p.diversions = readVLANs(names), readDiversions(names)
		return nil
	})
	return p
}

func readVLANs(names map[int]string) []routing.PortVLAN {
	ports, err := netlink.BridgeVlanList()
	if err != nil {
		return nil
	}
	vlans := []routing.PortVLAN{}
	for index, list := range ports {
		for i, info := range list {
			v := routing.PortVLAN{Link: names[int(index)], First: info.Vid, Last: info.Vid, PVID: info.PortVID(), Untagged: info.EngressUntag()}
			if i > 0 && list[i-1].Vid+1 == info.Vid && list[i-1].Flags == info.Flags {
				vlans[len(vlans)-1].Last = info.Vid
			} else {
				vlans = append(vlans, v)
			}
		}
	}
	slices.SortStableFunc(vlans, func(a, b routing.PortVLAN) int { return cmp.Compare(a.Link, b.Link) })
	return slices.DeleteFunc(vlans, func(v routing.PortVLAN) bool { return v.Link == "" })
}

func readDiversions(names map[int]string) []routing.Diversion {
	qdiscs, err := netlink.QdiscList(nil)
	if err != nil {
		return nil
	}
	found := []routing.Diversion{}
	for _, qdisc := range qdiscs {
		if index := qdisc.Attrs().LinkIndex; qdisc.Attrs().Parent == netlink.HANDLE_INGRESS && names[index] != "" && hasFilters(index) {
			found = append(found, routing.Diversion{By: routing.TC, Link: names[index]})
		}
	}
	policies, err := netlink.XfrmPolicyList(netlink.FAMILY_ALL) // only for root, and with the module
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil
	}
	for _, policy := range policies {
		src, err1 := netip.ParsePrefix(policy.Src.String())
		dst, err2 := netip.ParsePrefix(policy.Dst.String())
		if policy.Dir == netlink.XFRM_DIR_OUT && err1 == nil && err2 == nil {
			found = append(found, routing.Diversion{By: routing.IPsec, Src: src, Dst: dst})
		}
	}
	services, _ := os.ReadFile(VirtualServices) // likewise
	dump, _, _ := iproute.Read(textfile.FromString(VirtualServices, string(services)), iproute.Services, iproute.AnyFamily)
	return append(found, dump.Diversions...)
}

// VirtualServices is the file in which the kernel lists IPVS's services of the thread's namespace.
const VirtualServices = "/proc/thread-self/net/ip_vs"

func hasFilters(index int) bool {
	return slices.ContainsFunc([]uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS}, func(parent uint32) bool {
		filters, err := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}, parent)
		return len(filters) > 0 || err != nil && !errors.Is(err, unix.ENODEV)
	})
}

func (t *tables) linkNames() map[int]string {
	names := make(map[int]string, len(t.links))
	for index, l := range t.links {
		names[index] = l.Name
	}
	return names
}

// changePolled returns an update for each thing that a poll has found changed.
func (t *tables) changePolled(p *poll) []routing.Update {
	updates := t.changeSysctls(p.sysctls)
	if p.vlans != nil && !slices.Equal(p.vlans, t.vlans) {
		t.vlans, updates = p.vlans, append(updates, routing.Update{Op: routing.Replace, VLANs: &p.vlans})
	}
	if p.diversions != nil && !slices.Equal(p.diversions, t.diversions) {
		t.diversions, updates = p.diversions, append(updates, routing.Update{Op: routing.Replace, Diversions: &p.diversions})
	}
	return updates
}
