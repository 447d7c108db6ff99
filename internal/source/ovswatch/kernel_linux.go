package ovswatch

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"

	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/sys/ovs"
)

// A kernel is the network namespace of ovs-vswitchd. It is zero where that cannot be read.
type kernel struct {
	namespace string // as for netns.Open; empty for the recorder's own
	addresses []netip.Addr
	links     map[string]link
}

type link struct {
	index      int
	peer       int // of a veth
	peerIsHere bool
}

func readKernel(client *ovs.Client) kernel {
	k := kernel{namespace: namespaceOf(client.Dir)}
	var ns *netns.Namespace
	if k.namespace != "" {
		var err error
		if ns, err = netns.Open(k.namespace); err != nil {
			return kernel{}
		}
		defer ns.Close()
	}
	if ns.Do(k.read) != nil {
		return kernel{}
	}
	return k
}

// namespaceOf returns the path of ovs-vswitchd's namespace, if it is known to be another than ours.
func namespaceOf(dir string) string {
	pid, _ := os.ReadFile(filepath.Join(dir, "ovs-vswitchd.pid"))
	process := fmt.Sprintf("/proc/%s", bytes.TrimSpace(pid))
	// A daemon in a container writes a process id that means something else here.
	if name, _ := os.ReadFile(process + "/comm"); string(name) != "ovs-vswitchd\n" {
		return ""
	}
	theirs, err := os.Readlink(process + "/ns/net")
	if ours, _ := os.Readlink("/proc/thread-self/ns/net"); err != nil || theirs == ours {
		return ""
	}
	return process + "/ns/net"
}

func (k *kernel) read() error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	k.links = map[string]link{}
	for _, l := range links {
		a := l.Attrs()
		found := link{index: a.Index}
		if l.Type() == "veth" {
			found.peer, found.peerIsHere = a.ParentIndex, a.NetNsID < 0
		}
		k.links[a.Name] = found
	}
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, a := range addresses {
		if address, _ := netip.AddrFromSlice(a.IP); address.IsGlobalUnicast() {
			k.addresses = append(k.addresses, address.Unmap())
		}
	}
	return err
}
