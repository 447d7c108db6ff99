package fabric

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/lab/plan"
)

// firstIndex keeps the two ends of a veth from having the same number in their namespaces. The
// kernel takes up to a second to notice the carrier of ends that have.
const firstIndex = 100_000

// A link is an interface as it was last set.
type link struct {
	plan.Link
	index int
}

func (l link) device() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.index}}
}

// Lay makes the namespaces and veths of a plan. It returns the interfaces that it had to remove,
// some of which it may have made anew.
func (f *Fabric) Lay(p *plan.Plan) (removed map[plan.Iface]bool, err error) {
	if err := f.addSpaces(p); err != nil {
		return nil, err
	}
	wanted := make(map[plan.Cable]bool, len(p.Cables))
	for _, cable := range p.Cables {
		wanted[cable] = true
	}
	removed = map[plan.Iface]bool{}
	for cable := range f.cables {
		if wanted[cable] {
			continue
		}
		if err := f.spaces[cable[0].Space].Netlink.LinkDel(f.links[cable[0]].device()); err != nil && !errors.Is(err, unix.ENODEV) {
			return nil, fmt.Errorf("removing the veth %s: %w", cable[0].Name, err)
		}
		delete(f.cables, cable)
		for _, end := range cable {
			delete(f.links, end)
			removed[end] = true
		}
	}
	for _, cable := range p.Cables {
		if !f.cables[cable] {
			if err := f.addCable(cable, p.Links[cable[0]], p.Links[cable[1]]); err != nil {
				return nil, fmt.Errorf("making the veth %s: %w", cable[0].Name, err)
			}
		}
	}
	return removed, f.setLinks(p, false)
}

func (f *Fabric) addCable(cable plan.Cable, a, b plan.Link) error {
	f.laid++
	veth := &netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{
			Name: cable[0].Name, Index: firstIndex + f.laid, HardwareAddr: hardwareAddr(a.MAC), MTU: a.MTU,
			TxQLen: -1, NumTxQueues: 1, NumRxQueues: 1,
		},
		PeerName: cable[1].Name, PeerHardwareAddr: hardwareAddr(b.MAC), PeerMTU: uint32(b.MTU), PeerTxQLen: -1,
		PeerNamespace: netlink.NsFd(f.spaces[cable[1].Space].Fd()),
	}
	if b.MTU == 0 {
		veth.PeerMTU = 1500 // not the first end's
	}
	if err := f.spaces[cable[0].Space].Netlink.LinkAdd(veth); err != nil {
		return err
	}
	peer, err := f.spaces[cable[1].Space].Netlink.LinkByName(cable[1].Name)
	if err != nil {
		return err
	}
	a.Up, b.Up = false, false
	f.cables[cable], f.links[cable[0]], f.links[cable[1]] = true, link{a, veth.Index}, link{b, peer.Attrs().Index}
	for _, end := range cable {
		if f.fresh[end] = true; end.Space != plan.Hub {
			if err := f.spaces[end.Space].Do(func() error { return computeChecksums(end.Name) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func hardwareAddr(mac [6]byte) net.HardwareAddr {
	if mac == [6]byte{} {
		return nil
	}
	return mac[:]
}

// computeChecksums turns checksum offload off. A userspace switch passes on frames whose checksum
// was left to the hardware, and TCP then hangs.
func computeChecksums(name string) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request := struct {
		name  [unix.IFNAMSIZ]byte
		value *[2]uint32
		_     [24]byte
	}{value: &[2]uint32{unix.ETHTOOL_STXCSUM, 0}}
	copy(request.name[:], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}

// setLinks sets the veths and, once the bridges have made them, the taps.
func (f *Fabric) setLinks(p *plan.Plan, taps bool) error {
	for iface := range f.links {
		if _, ok := p.Links[iface]; !ok {
			delete(f.links, iface)
		}
	}
	for iface, want := range p.Links {
		want.Up = want.Up && !f.down[iface]
		space := f.spaces[iface.Space]
		have, ok := f.links[iface]
		if !ok && !taps {
			continue
		} else if !ok {
			tap, err := space.Netlink.LinkByName(iface.Name)
			if err != nil {
				continue // the bridge has said why
			}
			have = link{plan.Link{Up: tap.Attrs().Flags&net.FlagUp != 0}, tap.Attrs().Index}
		}
		if err := space.setLink(have, want); err != nil {
			return fmt.Errorf("setting the interface %s: %w", iface.Name, err)
		}
		if f.links[iface] = (link{want, have.index}); want != have.Link {
			f.fresh[iface] = true
		}
	}
	return nil
}

func (s *Space) setLink(have link, want plan.Link) (err error) {
	if want.MAC != have.MAC && want.MAC != [6]byte{} {
		err = s.Netlink.LinkSetHardwareAddr(have.device(), want.MAC[:])
	}
	if want.MTU != have.MTU && want.MTU != 0 {
		err = errors.Join(err, s.Netlink.LinkSetMTU(have.device(), want.MTU))
	}
	switch {
	case want.Up && !have.Up:
		return errors.Join(err, s.Netlink.LinkSetUp(have.device()))
	case !want.Up && have.Up:
		return errors.Join(err, s.Netlink.LinkSetDown(have.device()))
	}
	return err
}

// awaitCarriers returns when the kernel has acted on each change of carrier. Until then, a link that
// has come up drops what it is given.
func (f *Fabric) awaitCarriers(ctx context.Context, p *plan.Plan) error {
	deadline := time.Now().Add(5 * time.Second) // the user may have set a link down meanwhile
	for _, cable := range p.Cables {
		if !f.fresh[cable[0]] && !f.fresh[cable[1]] {
			continue
		}
		want := f.links[cable[0]].Up && f.links[cable[1]].Up
		for _, end := range cable {
			for ctx.Err() == nil && time.Now().Before(deadline) {
				now, err := f.spaces[end.Space].Netlink.LinkByIndex(f.links[end].index)
				if err != nil || want == (now.Attrs().OperState == netlink.OperUp) {
					break
				}
				time.Sleep(time.Millisecond)
			}
		}
	}
	return ctx.Err()
}

// AddUnderlay gives the tap of the underlay bridge the addresses where tunnels end.
func (f *Fabric) AddUnderlay(addrs []netip.Addr) error {
	hub := f.spaces[plan.Hub]
	// It must answer ARP from its own addresses, should Open vSwitch forget a neighbour.
	err := hub.setSysctls([2]string{"ipv4/conf/" + plan.UnderlayBridge + "/accept_local", "1"},
		[2]string{"ipv6/conf/" + plan.UnderlayBridge + "/disable_ipv6", "0"})
	if err != nil {
		return err
	}
	tap, err := hub.Netlink.LinkByName(plan.UnderlayBridge)
	if err != nil {
		return err
	}
	err = hub.Netlink.LinkSetUp(tap)
	for _, addr := range addrs {
		err = errors.Join(err, hub.Netlink.AddrReplace(tap, address(netip.PrefixFrom(addr, addr.BitLen()))))
	}
	return err
}
