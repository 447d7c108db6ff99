package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/sys/netns"
)

const (
	family     = unix.NFPROTO_NETDEV
	ownerFlag  = 2 // NFT_TABLE_F_OWNER, since Linux 5.13
	bufferSize = 8 << 20
)

// A Hook is where a base chain sees an interface's packets.
type Hook uint32

// The hooks. Egress came with Linux 5.16.
const (
	Ingress Hook = 0
	Egress  Hook = 1
)

// A Table is a netdev table that only its socket can change. The kernel deletes it when that
// closes, and "nft flush ruleset" leaves it alone. It is not safe for concurrent use.
type Table struct {
	Name string
	ns   *netns.Namespace
	conn *netlink.Conn
}

// Create makes a table. Its error is unix.EEXIST or unix.EPERM if the name is taken.
func Create(ns *netns.Namespace, name string) (*Table, error) {
	t := &Table{Name: name, ns: ns}
	err := ns.Do(func() (err error) {
		t.conn, err = netlink.Dial(unix.NETLINK_NETFILTER, nil)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("nftables: %w", err)
	}
	_ = t.conn.SetWriteBuffer(bufferSize) // a batch must fit, and is refused whole if it does not
	batch := t.Batch()
	batch.add(unix.NFT_MSG_NEWTABLE, netlink.Create|netlink.Excl, number(unix.NFTA_TABLE_FLAGS, ownerFlag))
	if err := batch.Commit(); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// Close deletes the table.
func (t *Table) Close() error { return t.conn.Close() }

// Rules reads a chain back from the kernel.
func (t *Table) Rules(chain string) (rules []*nftables.Rule, err error) {
	err = t.ns.Do(func() error {
		table := &nftables.Table{Name: t.Name, Family: family}
		rules, err = new(nftables.Conn).GetRules(table, &nftables.Chain{Name: chain})
		return err
	})
	return rules, err
}

// A Batch is changes that apply all at once, or not at all.
type Batch struct {
	table    *Table
	messages []netlink.Message
	err      error
}

// Batch starts a batch.
func (t *Table) Batch() *Batch { return &Batch{table: t} }

// Chain makes a chain that rules can go to, unless it exists.
func (b *Batch) Chain(name string) {
	b.add(unix.NFT_MSG_NEWCHAIN, netlink.Create, text(unix.NFTA_CHAIN_NAME, name))
}

// BaseChain makes a chain that sees an interface's packets.
func (b *Batch) BaseChain(name string, hook Hook, iface string, priority int32) {
	b.add(unix.NFT_MSG_NEWCHAIN, netlink.Create, text(unix.NFTA_CHAIN_NAME, name), text(unix.NFTA_CHAIN_TYPE, "filter"),
		nested(unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, uint32(hook)),
			number(unix.NFTA_HOOK_PRIORITY, uint32(priority)), text(unix.NFTA_HOOK_DEV, iface)))
}

// Rule appends a rule to a chain.
func (b *Batch) Rule(chain string, parts ...Expr) { b.NamedRule(chain, "", parts...) }

// NamedRule appends a rule with a comment.
func (b *Batch) NamedRule(chain, comment string, parts ...Expr) {
	var list []netlink.Attribute
	for _, part := range parts {
		for _, encoded := range part.encoded {
			list = append(list, netlink.Attribute{Type: netlink.Nested | unix.NFTA_LIST_ELEM, Data: encoded})
		}
		b.err = errors.Join(b.err, part.err)
	}
	attributes := []netlink.Attribute{text(unix.NFTA_RULE_CHAIN, chain), nested(unix.NFTA_RULE_EXPRESSIONS, list...)}
	if comment != "" {
		data := userdata.AppendString(nil, userdata.TypeComment, comment)
		attributes = append(attributes, netlink.Attribute{Type: unix.NFTA_RULE_USERDATA, Data: data})
	}
	b.add(unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append, attributes...)
}

// FlushRules empties every chain.
func (b *Batch) FlushRules() { b.add(unix.NFT_MSG_DELRULE, 0) }

// EtherTypeSet makes a set of Ethernet types whose elements expire.
func (b *Batch) EtherTypeSet(name string) {
	b.add(unix.NFT_MSG_NEWSET, netlink.Create, text(unix.NFTA_SET_NAME, name), number(unix.NFTA_SET_ID, 1),
		number(unix.NFTA_SET_FLAGS, unix.NFT_SET_TIMEOUT), number(unix.NFTA_SET_KEY_LEN, 2),
		number(unix.NFTA_SET_KEY_TYPE, nftables.TypeEtherType.GetNFTMagic()))
}

// Map makes a map from 32-bit keys, which rules fill. An element goes some time after it was last put there.
func (b *Batch) Map(name string, value nftables.SetDatatype, timeout time.Duration) {
	const most = 1 << 16
	b.add(unix.NFT_MSG_NEWSET, netlink.Create, text(unix.NFTA_SET_NAME, name), number(unix.NFTA_SET_ID, uint32(len(b.messages))+1),
		number(unix.NFTA_SET_FLAGS, unix.NFT_SET_MAP|unix.NFT_SET_TIMEOUT|unix.NFT_SET_EVAL),
		number(unix.NFTA_SET_KEY_LEN, 4), number(unix.NFTA_SET_KEY_TYPE, nftables.TypeMark.GetNFTMagic()),
		number(unix.NFTA_SET_DATA_LEN, value.Bytes), number(unix.NFTA_SET_DATA_TYPE, value.GetNFTMagic()),
		netlink.Attribute{Type: unix.NFTA_SET_TIMEOUT, Data: binary.BigEndian.AppendUint64(nil, uint64(timeout.Milliseconds()))},
		nested(unix.NFTA_SET_DESC, number(unix.NFTA_SET_DESC_SIZE, most)))
}

// Refill leaves a set with just these elements, for a time. Adding an element again would not renew it.
func (b *Batch) Refill(set string, timeout time.Duration, keys ...uint16) {
	b.add(unix.NFT_MSG_DELSETELEM, 0, text(unix.NFTA_SET_ELEM_LIST_SET, set))
	if timeout < time.Millisecond { // the kernel takes 0 for no timeout
		return
	}
	var elements []netlink.Attribute
	for _, key := range keys {
		elements = append(elements, nested(unix.NFTA_LIST_ELEM,
			nested(unix.NFTA_SET_ELEM_KEY, netlink.Attribute{Type: unix.NFTA_DATA_VALUE, Data: Big16(key)}),
			netlink.Attribute{Type: unix.NFTA_SET_ELEM_TIMEOUT, Data: binary.BigEndian.AppendUint64(nil, uint64(timeout.Milliseconds()))}))
	}
	b.add(unix.NFT_MSG_NEWSETELEM, netlink.Create, text(unix.NFTA_SET_ELEM_LIST_SET, set),
		nested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, elements...))
}

// add appends a message. In every kind of message, attribute 1 names the table.
func (b *Batch) add(kind uint16, flags netlink.HeaderFlags, attributes ...netlink.Attribute) {
	data, err := netlink.MarshalAttributes(append([]netlink.Attribute{text(1, b.table.Name)}, attributes...))
	b.err = errors.Join(b.err, err)
	b.messages = append(b.messages, netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | kind), Flags: netlink.Request | flags},
		Data:   append([]byte{family, 0, 0, 0}, data...),
	})
}

// Commit applies the batch.
func (b *Batch) Commit() error {
	if b.err != nil {
		return b.err
	}
	bracket := func(kind netlink.HeaderType) netlink.Message {
		return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: []byte{0, 0, 0, unix.NFNL_SUBSYS_NFTABLES}}
	}
	// Errors come before the last message's acknowledgement, so the first answer is the verdict.
	b.messages[len(b.messages)-1].Header.Flags |= netlink.Acknowledge
	all := append([]netlink.Message{bracket(unix.NFNL_MSG_BATCH_BEGIN)}, b.messages...)
	_, err := b.table.conn.SendMessages(append(all, bracket(unix.NFNL_MSG_BATCH_END)))
	if err == nil {
		_, err = b.table.conn.Receive()
	}
	if err != nil {
		return fmt.Errorf("nftables: %w", errors.Join(err, b.table.discardAnswers()))
	}
	return nil
}

// discardAnswers reads what else a failed batch caused. The kernel queued it all before the send returned.
func (t *Table) discardAnswers() error {
	raw, err := t.conn.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) {
		for {
			if _, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_DONTWAIT); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
		}
	})
}

func text(kind uint16, s string) netlink.Attribute {
	return netlink.Attribute{Type: kind, Data: append([]byte(s), 0)}
}

func number(kind uint16, n uint32) netlink.Attribute {
	return netlink.Attribute{Type: kind, Data: Big32(n)}
}

func nested(kind uint16, attributes ...netlink.Attribute) netlink.Attribute {
	data, _ := netlink.MarshalAttributes(attributes) // fails only past 64 KiB; the longest rule has 2
	return netlink.Attribute{Type: netlink.Nested | kind, Data: data}
}
