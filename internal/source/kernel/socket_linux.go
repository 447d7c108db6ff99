package kernel

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/sys/netns"
)

var native = binary.NativeEndian

// largestDatagram has room for a route with thousands of hops. The kernel sizes the parts of a dump
// by the largest buffer that the socket has been read with, and silently ends a dump at an entry
// that does not fit; so routes must never be the first thing that a socket asks for.
const largestDatagram = 128 << 10

type message = syscall.NetlinkMessage

// A conn is a routing netlink socket. Close interrupts its other methods.
type conn struct {
	*socket.Conn
	buffer []byte
}

func dial(ns *netns.Namespace) (*conn, error) {
	c := &conn{buffer: make([]byte, largestDatagram)}
	err := ns.Do(func() (err error) {
		c.Conn, err = socket.Socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE, "netlink", nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := c.Bind(&unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// subscribe joins the groups that announce changes, with room for backlog bytes of them.
func (c *conn) subscribe(backlog int) error {
	for _, group := range []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH, unix.RTNLGRP_NEXTHOP,
		unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV4_NETCONF,
		unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_IPV6_NETCONF,
	} {
		err := c.SetsockoptInt(unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, group)
		if err != nil && (group != unix.RTNLGRP_NEXTHOP || !errors.Is(err, unix.EINVAL)) { // before Linux 5.3
			return err
		}
	}
	return c.SetReadBuffer(backlog)
}

func (c *conn) send(kind, flags uint16, body []byte) error {
	request := native.AppendUint32(nil, uint32(unix.SizeofNlMsghdr+len(body)))
	request = native.AppendUint16(native.AppendUint16(request, kind), unix.NLM_F_REQUEST|flags)
	request = append(append(request, make([]byte, 8)...), body...)
	return c.Sendto(context.Background(), request, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
}

// receive returns the messages of the kernel's next datagram, which the caller may keep.
func (c *conn) receive() ([]message, error) {
	for {
		n, from, err := c.Recvfrom(context.Background(), c.buffer, unix.MSG_TRUNC)
		if err != nil {
			return nil, err
		}
		if sender, ok := from.(*unix.SockaddrNetlink); !ok || sender.Pid != 0 {
			continue
		}
		if n > len(c.buffer) {
			return nil, fmt.Errorf("a netlink message of %d bytes is above the limit of %d", n, len(c.buffer))
		}
		return syscall.ParseNetlinkMessage(bytes.Clone(c.buffer[:n]))
	}
}

// ask sends a request and passes each part of the answer to use. It reports whether the kernel saw
// the table change while it was being dumped.
func (c *conn) ask(kind, flags uint16, body []byte, use func(message)) (torn bool, err error) {
	if err := c.send(kind, flags, body); err != nil {
		return false, err
	}
	for {
		messages, err := c.receive()
		if err != nil {
			return torn, err
		}
		for _, m := range messages {
			torn = torn || m.Header.Flags&unix.NLM_F_DUMP_INTR != 0
			if m.Header.Type != unix.NLMSG_DONE && m.Header.Type != unix.NLMSG_ERROR {
				use(m)
			} else if code := int32(number(m.Data)); code < 0 {
				return torn, unix.Errno(-code)
			} else {
				return torn, nil
			}
		}
	}
}

// namespaceID returns the number by which the socket's namespace knows another, or -1.
func (c *conn) namespaceID(other *netns.Namespace) (int, error) {
	const headerSize = 4
	body := native.AppendUint16(native.AppendUint16(make([]byte, headerSize), unix.SizeofRtAttr+4), unix.NETNSA_FD)
	id := unix.NETNSA_NSID_NOT_ASSIGNED
	_, err := c.ask(unix.RTM_GETNSID, unix.NLM_F_ACK, native.AppendUint32(body, uint32(other.Fd())), func(m message) {
		if _, a, ok := split(m.Data, headerSize); ok {
			id = int(int32(number(a[unix.NETNSA_NSID])))
		}
	})
	return id, err
}
