package lane

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"unsafe"

	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/network"
)

const (
	largestMTU = 65535
	linkGroup  = 1 // of the links inside the lanes' namespace
)

// A pair is a veth pair whose ends bear one name, with their indexes in the two namespaces.
type pair struct {
	name         string
	outer, inner int
}

// wiring is the way into a lane and the way out.
type wiring struct {
	entry, exit pair
	// sender is an address that reaches whoever sends into it.
	sender net.HardwareAddr
}

func newWiring(outer, inner *netns.Namespace, name string, place Place, offload bool) (wiring, error) {
	w := wiring{entry: pair{name: name + "i"}, exit: pair{name: name + "o"}, sender: place.Link.Attrs().HardwareAddr}
	if place.Way == network.In {
		w.sender = layers.EthernetBroadcast
	}
	err := outer.Do(func() error {
		// With the interface's own address, the exit tells frames for this host from others as that does.
		if err := errors.Join(w.entry.add(inner, nil), w.exit.add(inner, place.Link.Attrs().HardwareAddr)); err != nil {
			return err
		}
		if !offload {
			if err := finishChecksums(w.entry.name); err != nil {
				return fmt.Errorf("turning offload off: %w", err)
			}
		}
		if place.Way == network.In {
			return redirect(w.exit.outer, netlink.HANDLE_MIN_EGRESS, netlink.TCA_INGRESS_REDIR, place.Link.Attrs().Index)
		}
		return nil
	})
	if err != nil {
		return w, err
	}
	return w, inner.Do(func() (err error) {
		if w.entry.inner, err = raise(w.entry.name); err == nil {
			w.exit.inner, err = raise(w.exit.name)
		}
		return err
	})
}

func (p *pair) add(inner *netns.Namespace, address net.HardwareAddr) (err error) {
	attributes := netlink.NewLinkAttrs()
	attributes.Name, attributes.MTU, attributes.HardwareAddr = p.name, largestMTU, address
	attributes.NumTxQueues, attributes.NumRxQueues = 1, 1
	veth := netlink.NewVeth(attributes)
	veth.PeerName, veth.PeerNamespace = p.name, netlink.NsFd(inner.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("adding a veth pair: %w", err)
	}
	p.outer, err = raise(p.name)
	return err
}

// raise sets a link up, mute: IPv6 would send packets of its own into the lane, and add routes.
func raise(name string) (index int, err error) {
	err = os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/disable_ipv6", []byte("1"), 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return 0, err
	}
	return link.Attrs().Index, errors.Join(netlink.LinkSetGroup(link, linkGroup), netlink.LinkSetUp(link))
}

// removeLinks removes a whole group in one request, which takes as long as one link would.
func removeLinks() error {
	request := nl.NewNetlinkRequest(unix.RTM_DELLINK, unix.NLM_F_ACK)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_GROUP, nl.Uint32Attr(linkGroup)))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// redirect sends all that passes a tc hook of one link to another.
func redirect(from int, hook uint32, action netlink.MirredAct, to int) error {
	clsact := &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: from, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}
	mirred := netlink.NewMirredAction(to)
	mirred.MirredAction = action
	err := netlink.QdiscAdd(clsact)
	if err == nil {
		err = netlink.FilterAdd(&netlink.U32{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: from, Parent: hook, Priority: 1, Protocol: unix.ETH_P_ALL},
			Actions:     []netlink.Action{mirred},
		})
	}
	if err != nil {
		return fmt.Errorf("adding a tc filter, which needs the kernel's clsact, u32 and mirred: %w", err)
	}
	return nil
}

// finishChecksums turns a link's checksum offload off, and with it segmentation offload.
func finishChecksums(name string) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	type value struct{ command, data uint32 }
	request := struct {
		name  [unix.IFNAMSIZ]byte
		value *value
		_     [24]byte
	}{value: &value{command: unix.ETHTOOL_STXCSUM, data: 0}}
	copy(request.name[:], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}
