package reference

import (
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/testkit/ovstest"
)

// A datapath performs the datapath actions that ofproto/trace prints, on a header. That gives each
// copy of a packet as it leaves, where the trace's "Final flow" gives only the last.
type datapath struct {
	t       *testing.T
	ovs     *ovstest.Switch
	bridge  string
	options []string // of ofproto/trace
	down    map[string]bool

	// sent has a departure for each copy, and log is all that the traces printed.
	sent []string
	log  strings.Builder
	// recirculated holds the packets that wait for a translation, by recirculation id.
	recirculated map[string][]flow.Header
}

// departure describes a copy of a packet that leaves by a port of the datapath.
func departure(port string, h flow.Header) string {
	clear(h[flow.PipelineWord:])
	if h.Get(flow.IPFrag).Lo&flow.FragLater != 0 { // it has no ports or ICMP header, whatever was set
		h.Set(flow.TCPSrc, flow.Value{})
		h.Set(flow.TCPDst, flow.Value{})
	}
	h.Set(flow.DPHash, flow.Value{})
	if key := h.Get(flow.TunID); strings.Contains(port, "_sys") {
		option, dst := h.Get(flow.TunMetadata0), h.Get(flow.TunDst)
		clear(h[flow.TunnelWord:flow.MarkWord])
		h.Set(flow.TunID, key)
		h.Set(flow.TunDst, dst)
		if strings.HasPrefix(port, "genev") {
			h.Set(flow.TunMetadata0, option)
		}
	} else {
		clear(h[flow.TunnelWord:flow.MarkWord])
	}
	return port + " " + ofctl.FormatPacket(&h, "")
}

var translation = regexp.MustCompile(`(?m)^recirc\((\w+)\) - resume|^Datapath actions: (.*)`)

// trace follows a packet through all of its translations. The command itself resumes those that
// come back from the connection tracker, in order.
func (d *datapath) trace(packet string, header flow.Header) error {
	output, err := d.ovs.Instance.Appctl(d.t.Context(), "ofproto/trace", append([]string{"--names", d.bridge, packet}, d.options...)...)
	d.log.WriteString(output)
	d.recirculated = map[string][]flow.Header{}
	for _, found := range translation.FindAllStringSubmatch(output, -1) {
		id, actions := found[1], found[2]
		if waiting := d.recirculated[id]; len(waiting) > 0 {
			header, d.recirculated[id] = waiting[0], waiting[1:]
		} else if id != "" {
			break // it was forked by a translation that then failed
		} else {
			d.perform(actions, header)
		}
	}
	return err
}

// arguments splits a list at the commas that lie outside brackets.
func arguments(list string) (items []string) {
	depth, start := 0, 0
	for i, c := range list + "," {
		switch {
		case c == '(' || c == '{':
			depth++
		case c == ')' || c == '}':
			depth--
		case c == ',' && depth == 0 && i > start:
			items, start = append(items, list[start:i]), i+1
		}
	}
	return items
}

// call splits "name(inside)".
func call(text string) (name, inside string) {
	name, inside, _ = strings.Cut(text, "(")
	return name, strings.TrimSuffix(inside, ")")
}

func settingsIn(list string) map[string]string {
	settings := map[string]string{}
	for _, item := range arguments(list) {
		key, value, _ := strings.Cut(item, "=")
		settings[key] = value
	}
	return settings
}

func (d *datapath) perform(actions string, h flow.Header) {
	for _, action := range arguments(actions) {
		switch name, inside := call(action); name {
		case "drop", "ct_clear", "hash", "meter", "trunc":
		case "clone":
			d.perform(inside, h)
		case "check_pkt_len":
			for _, branch := range arguments(inside)[1:] {
				_, actions := call(branch)
				d.perform(actions, h)
			}
		case "recirc":
			d.recirculated[inside] = append(d.recirculated[inside], h)
		case "userspace":
			const invalidTTL = "reason=2," // which no controller hears of unless it asks to
			if !strings.Contains(inside, invalidTTL) {
				d.sent = append(d.sent, departure("controller", h))
			}
		case "ct":
			translate(&h, inside)
		case "set":
			d.set(&h, inside)
		case "push_vlan", "pop_vlan", "push_mpls", "pop_mpls":
			d.retag(&h, name, settingsIn(inside))
		default:
			if inside != "" {
				d.t.Fatalf("the datapath action %s is new to this test", action)
			} else if !d.down[name] {
				d.sent = append(d.sent, departure(name, h))
			}
		}
	}
}

var natTarget = regexp.MustCompile(`nat\((src|dst)=([\d.]+)(?::(\d+))?`)

func translate(h *flow.Header, ct string) {
	found := natTarget.FindStringSubmatch(ct)
	if found == nil {
		return
	}
	h.Set(datapathFields["ipv4."+found[1]], flow.FromBytes(netip.MustParseAddr(found[2]).AsSlice()))
	if port, err := strconv.ParseUint(found[3], 10, 16); err == nil {
		h.Set(datapathFields["tcp."+found[1]], flow.Uint(port))
	}
}

var datapathFields = map[string]flow.Field{
	"eth.src": flow.EthSrc, "eth.dst": flow.EthDst, "skb_mark.": flow.PktMark,
	"ipv4.src": flow.IPSrc, "ipv4.dst": flow.IPDst, "ipv4.tos": flow.IPTOS, "ipv4.ttl": flow.IPTTL,
	"ipv6.src": flow.IPv6Src, "ipv6.dst": flow.IPv6Dst, "ipv6.tclass": flow.IPTOS, "ipv6.hlimit": flow.IPTTL, "ipv6.label": flow.IPv6Label,
	"tcp.src": flow.TCPSrc, "tcp.dst": flow.TCPDst, "udp.src": flow.UDPSrc, "udp.dst": flow.UDPDst, "sctp.src": flow.SCTPSrc, "sctp.dst": flow.SCTPDst,
	"icmp.type": flow.ICMPType, "icmp.code": flow.ICMPCode, "icmpv6.type": flow.ICMPv6Type, "icmpv6.code": flow.ICMPv6Code,
	"arp.sip": flow.ARPSPA, "arp.tip": flow.ARPTPA, "arp.op": flow.ARPOp, "arp.sha": flow.ARPSHA, "arp.tha": flow.ARPTHA,
	"nd.target": flow.NDTarget, "nd.sll": flow.NDSLL, "nd.tll": flow.NDTLL,
	"mpls.label": flow.MPLSLabel, "mpls.tc": flow.MPLSTC, "mpls.ttl": flow.MPLSTTL, "mpls.bos": flow.MPLSBOS, "mpls.eth_type": flow.EthType,
	"tunnel.tun_id": flow.TunID, "tunnel.dst": flow.TunDst,
}

var geneveOption = regexp.MustCompile(`len=4,(\w+)}`)

func (d *datapath) set(h *flow.Header, key string) {
	layer, inside := call(key)
	switch layer {
	case "skb_priority":
	case "skb_mark":
		d.write(h, layer, "", inside)
	case "tunnel":
		clear(h[flow.TunnelWord:flow.MarkWord])
		settings := settingsIn(inside)
		d.write(h, layer, "tun_id", "0x0"+strings.TrimPrefix(settings["tun_id"], "0x"))
		d.write(h, layer, "dst", settings["dst"])
		if option := geneveOption.FindStringSubmatch(inside); option != nil {
			h.Set(flow.TunMetadata0, d.value(option[1]))
		}
	default:
		for name, value := range settingsIn(inside) {
			d.write(h, layer, name, value)
		}
	}
}

func (d *datapath) write(h *flow.Header, layer, name, masked string) {
	field, known := datapathFields[layer+"."+name]
	if !known {
		d.t.Fatalf("the datapath's field %s(%s) is new to this test", layer, name)
	}
	value, mask, partial := strings.Cut(masked, "/")
	bits := flow.Ones(128)
	if partial {
		bits = d.value(mask)
	}
	h.Write(field.Span(), d.value(value), bits)
}

func (d *datapath) value(text string) flow.Value {
	if addr, err := netip.ParseAddr(text); err == nil {
		return flow.FromBytes(addr.AsSlice())
	}
	if strings.Contains(text, ":") {
		text = "0x" + strings.ReplaceAll(text, ":", "")
	}
	n, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		d.t.Fatal(err)
	}
	return flow.Uint(n)
}

func (d *datapath) retag(h *flow.Header, action string, settings map[string]string) {
	stack := []flow.Field{flow.VLANTCI, flow.InnerTCI}
	if strings.HasSuffix(action, "mpls") {
		stack = []flow.Field{flow.MPLSEntry0, flow.MPLSEntry1, flow.MPLSEntry2}
	}
	before := *h
	for i := 1; i < len(stack); i++ {
		if strings.HasPrefix(action, "push") {
			h.Set(stack[i], before.Get(stack[i-1]))
		} else {
			h.Set(stack[i-1], before.Get(stack[i]))
			h.Set(stack[i], flow.Value{})
		}
	}
	if action == "push_vlan" {
		h.Set(flow.VLANTCI, flow.Uint(d.value(settings["pcp"]).Lo<<13|flow.VLANPresent|d.value(settings["vid"]).Lo))
		return
	}
	for name, value := range settings {
		d.write(h, "mpls", name, value)
	}
}
