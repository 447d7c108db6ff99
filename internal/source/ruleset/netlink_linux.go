package ruleset

import (
	"errors"
	"hash/maphash"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/sys/netns"
)

// A conn is a netfilter netlink socket.
type conn struct{ *netlink.Conn }

func dial(ns *netns.Namespace) (*conn, error) {
	c := &conn{}
	return c, ns.Do(func() (err error) {
		c.Conn, err = netlink.Dial(unix.NETLINK_NETFILTER, nil)
		return err
	})
}

// headerSize is that of a struct nfgenmsg, which begins with the family.
const headerSize = 4

// dump asks for all objects of a kind. A kernel that lacks the subsystem has none.
func (c *conn) dump(subsystem, request netlink.HeaderType, attributes ...netlink.Attribute) ([]netlink.Message, error) {
	body, err := netlink.MarshalAttributes(attributes)
	if err != nil {
		return nil, err
	}
	messages, err := c.Execute(netlink.Message{
		Header: netlink.Header{Type: subsystem<<8 | request, Flags: netlink.Request | netlink.Dump},
		Data:   append(make([]byte, headerSize), body...),
	})
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil
	}
	return messages, err
}

// text returns an attribute of a message that holds a string.
func text(m netlink.Message, kind uint16) string {
	attributes, err := netlink.NewAttributeDecoder(m.Data[min(headerSize, len(m.Data)):])
	for err == nil && attributes.Next() {
		if attributes.Type() == kind {
			return attributes.String()
		}
	}
	return ""
}

var families = map[byte]string{
	unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6",
	unix.NFPROTO_ARP: "arp", unix.NFPROTO_BRIDGE: "bridge", unix.NFPROTO_NETDEV: "netdev",
}

// tableOf returns the table that a message is about, as in "inet filter", or "" for that of a fault.
// Every kind of object names its table in its first attribute.
func tableOf(m netlink.Message) string {
	name := text(m, unix.NFTA_TABLE_NAME)
	if name == "" || strings.HasPrefix(name, firewall.FaultTablePrefix) {
		return ""
	}
	return families[m.Data[0]] + " " + name
}

// chains returns the chains of each table of nftables.
func (c *conn) chains() (map[string]map[string]bool, error) {
	tables := map[string]map[string]bool{}
	for _, request := range []netlink.HeaderType{unix.NFT_MSG_GETTABLE, unix.NFT_MSG_GETCHAIN} {
		messages, err := c.dump(unix.NFNL_SUBSYS_NFTABLES, request)
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			if table := tableOf(m); table != "" && request == unix.NFT_MSG_GETTABLE {
				tables[table] = map[string]bool{}
			} else if tables[table] != nil {
				tables[table][text(m, unix.NFTA_CHAIN_NAME)] = true
			}
		}
	}
	return tables, nil
}

var seed = maphash.MakeSeed()

// hashIPSets returns a number that changes whenever an ipset does, and is zero if there is none.
func (c *conn) hashIPSets() (uint64, error) {
	const list, protocolAttribute, oldestProtocol = 7, 1, 6
	messages, err := c.dump(unix.NFNL_SUBSYS_IPSET, list, netlink.Attribute{Type: protocolAttribute, Data: []byte{oldestProtocol}})
	if len(messages) == 0 {
		return 0, err
	}
	var hash maphash.Hash
	hash.SetSeed(seed)
	for _, m := range messages {
		_, _ = hash.Write(m.Data) // it never fails
	}
	return hash.Sum64() | 1, nil
}
