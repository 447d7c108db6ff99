package reference

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/source/snapshot"
	"github.com/med/med/internal/testkit/dumptest"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

// A host is a Linux node with the ports eth1 to eth4, whose far ends are in outside. Its third subnet
// is on some device above eth3, and eth4 is used only by a bridge.
type host struct {
	*testing.T
	dice
	ns, outside *netnstest.Namespace
	device      string   // the kind of that device
	links       []string // those with the three subnets
	tag         string   // what frames of the third subnet carry, as part of a packet
	filters     bool     // it has a firewall
	loaded      []string // all that the firewall's tools were given

	wire   int   // a packet socket in outside
	inputs []int // raw sockets, which get what the host takes in
	own    map[bool]int
	ports  map[int]string
}

const (
	hostMAC  = "02:00:00:00:00:01"
	upperMAC = "02:00:00:00:00:03"
)

func neighbourMAC(n int) string { return fmt.Sprintf("02:00:00:00:01:%02d", n) }

func (h *host) must(err error) {
	if h.Helper(); err != nil {
		h.Fatal(err)
	}
}

func (h *host) sysctl(name string, value int) {
	h.must(h.ns.Do(func() error { return os.WriteFile("/proc/sys/net/"+name, fmt.Append(nil, value), 0) }))
}

func (h *host) run(lines []string, program string, args ...string) string {
	h.loaded = append(h.loaded, lines...)
	output, err := h.ns.Output(h.Context(), strings.Join(lines, "\n")+"\n", program, args...)
	if err != nil {
		h.Fatalf("%s: %v\n%s", program, err, strings.Join(lines, "\n"))
	}
	return output
}

// addDevice returns the lines that build the third link.
func (h *host) addDevice() (lines []string) {
	h.links = []string{"eth1", "eth2", "upper"}
	add := "link add upper up address " + upperMAC
	switch h.device {
	case "vlan":
		h.tag = ",dl_vlan=7"
		return []string{add + " link eth3 type vlan id 7"}
	case "macvlan":
		return []string{add + " link eth3 type macvlan mode bridge"}
	case "ipvlan":
		return []string{"link set eth3 address " + upperMAC, "link add upper up link eth3 type ipvlan mode l2"}
	case "bond":
		return []string{add + " type bond mode active-backup", "link set eth3 down", "link set eth3 master upper"}
	case "bridge", "bridge with VLANs":
		lines = []string{add + " type bridge mcast_snooping 0" + map[bool]string{true: " vlan_filtering 1"}[h.device != "bridge"]}
		for _, port := range []string{"eth3", "eth4"} {
			lines = append(lines, "link set "+port+" master upper", "link set "+port+" type bridge_slave learning off "+h.word("", "isolated on", "isolated on", "flood off"))
		}
		return lines
	case "vrf":
		lines = []string{"link add red up type vrf table 10", "link set eth2 master red", "link set eth3 master red"}
	}
	h.links[2] = "eth3"
	return append(lines, "link set eth3 address "+upperMAC)
}

func newHost(t *testing.T, d dice, device string) *host {
	h := &host{T: t, dice: d, device: device, ns: netnstest.New(t, "med-host"), outside: netnstest.New(t, "med-outside")}
	for _, setting := range []string{"ipv4/ip_forward", "ipv6/conf/all/forwarding", "ipv6/conf/default/addr_gen_mode"} {
		h.sysctl(setting, 1)
	}
	h.sysctl("ipv6/conf/default/accept_dad", 0)
	var lines, peers []string
	for port := 1; port <= 4; port++ {
		lines = append(lines, fmt.Sprintf("link add eth%d up address %s type veth peer name eth%[1]d netns %[3]s", port, hostMAC, h.outside.Name))
		peers = append(peers, fmt.Sprintf("link set eth%d up addrgenmode none", port))
	}
	h.ns.IP(lines...)
	h.outside.IP(peers...)
	lines = h.addDevice()
	for _, f := range families {
		for i, link := range h.links {
			lines = append(lines, fmt.Sprintf("address add %s/%d dev %s", f.onLink(i+1, 1), map[string]int{"-4": 24, "-6": 64}[f.flag], link))
			for n := 2; n <= 3; n++ {
				lines = append(lines, fmt.Sprintf("neigh add %s lladdr %s dev %s", f.onLink(i+1, n), neighbourMAC(n), link))
			}
		}
	}
	h.ns.IP(lines...)
	h.awaitCarriers()
	h.addRoutes()
	h.setStack()
	h.listen()
	return h
}

func (h *host) awaitCarriers() {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		// Asking for one link makes the kernel handle its pending event at once.
		ask := []string{"link show eth1", "link show eth2", "link show eth3", "link show eth4"}
		shown := h.outside.IP(ask...) + h.ns.IP(append(ask, "link show "+h.links[2], "route show table all type local")...)
		if strings.Count(shown, "state UP")+strings.Count(shown, "state UNKNOWN") == 9 && strings.Count(shown, "local fd00") == 3 {
			return
		} else if time.Now().After(deadline) {
			h.Fatalf("the links did not settle:\n%s", shown)
		}
	}
}

func (h *host) addRoutes() {
	for _, f := range families {
		lines := []string{"rule add pref 10 fwmark 2/2 lookup 20"}
		for i, to := range []string{"default table 20", fmt.Sprintf(f.format, 0, 0, 0), fmt.Sprintf(f.format, 1, 0, 0), fmt.Sprintf(f.format, 2, 0, 0)} {
			if i > 0 {
				to += map[string]string{"-4": "/16", "-6": "/32"}[f.flag] + map[bool]string{true: " table " + h.word("main", "10")}[h.device == "vrf"]
			}
			link := h.between(1, 3)
			lines = append(lines, fmt.Sprintf("route add %s via %s dev %s", to, f.onLink(link, 2), h.links[link-1]))
		}
		tryBatch(h.T, h.ns, lines, f.flag) // a gateway may be in another VRF
	}
}

func (h *host) setStack() {
	for _, link := range append([]string{"all"}, h.links...) {
		h.sysctl("ipv4/conf/"+link+"/rp_filter", pick(h.dice, []int{0, 0, 0, 0, 0, 1, 2}))
		h.sysctl("ipv4/conf/"+link+"/accept_local", pick(h.dice, []int{0, 0, 0, 0, 1}))
		h.sysctl("ipv4/conf/"+link+"/src_valid_mark", pick(h.dice, []int{0, 0, 0, 0, 1}))
		if h.oneIn(15) {
			h.sysctl(h.word("ipv4", "ipv6")+"/conf/"+link+"/forwarding", 0)
		}
	}
	switch h.device {
	case "bridge with VLANs":
		h.tag = ",dl_vlan=7"
		h.run([]string{
			"vlan add dev eth3 vid 7" + h.word("", " pvid", " untagged"), "vlan add dev eth4 vid " + h.word("7", "7 pvid untagged", "5-9", "8"),
			"vlan add dev upper self vid " + h.word("1 pvid untagged", "7 pvid untagged"),
		}, "bridge", "-batch", "-")
	case "bridge":
		h.run([]string{"fdb add " + neighbourMAC(2) + " dev " + h.word("eth3", "eth4") + " master static"}, "bridge", "-batch", "-")
	}
}

func (h *host) addFirewall() {
	var nft []string
	h.filters = true
	useIPTables, useNFT, suffix := !h.oneIn(3), h.oneIn(2), h.word("-nft", "-nft", "-legacy")
	for i, f := range families {
		m := ruleMaker{dice: h.dice, family: f, links: h.links}
		if h.device == "bridge" {
			m.bridged = []string{"eth3", "eth4"}
			h.sysctl("bridge/bridge-nf-call-"+m.ip()+"tables", h.IntN(2))
		}
		if useIPTables {
			h.run(m.ipsets(), "ipset", "-exist", "restore")
			h.run(m.iptables(), m.ip()+"tables"+suffix+"-restore")
		}
		if useNFT || !useIPTables {
			nft = slices.Concat(nft, m.nft(1+i), m.frameRules())
		}
	}
	h.run(nft, "nft", "-f", "/dev/stdin")
}

func (h *host) socket(ns *netnstest.Namespace, family, protocol int) (socket int) {
	h.must(ns.Do(func() (err error) {
		socket, err = unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
		return err
	}))
	h.Cleanup(func() { _ = unix.Close(socket) })
	return socket
}

func (h *host) listen() {
	const everyProtocol = unix.ETH_P_ALL << 8
	h.wire, h.ports = h.socket(h.outside, unix.AF_PACKET, everyProtocol), map[int]string{}
	h.must(unix.SetsockoptInt(h.wire, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1))
	h.own = map[bool]int{false: h.socket(h.ns, unix.AF_INET, unix.IPPROTO_RAW), true: h.socket(h.ns, unix.AF_INET6, unix.IPPROTO_RAW)}
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		for _, protocol := range []int{unix.IPPROTO_TCP, unix.IPPROTO_UDP, map[int]int{unix.AF_INET: unix.IPPROTO_ICMP, unix.AF_INET6: unix.IPPROTO_ICMPV6}[family]} {
			h.inputs = append(h.inputs, h.socket(h.ns, family, protocol))
		}
	}
	h.must(h.outside.Do(func() error {
		links, err := net.Interfaces()
		for _, link := range links {
			h.ports[link.Index] = link.Name
		}
		return err
	}))
}

// dump takes a snapshot, and has the tools print some of it in their other forms.
func (h *host) dump() *replay.State {
	folder := filepath.Join(h.TempDir(), "dump")
	_, err := snapshot.Take(h.Context(), folder, snapshot.Options{Machine: "r", Own: h.ns.Namespace, Namespaces: []string{}, Timeout: time.Minute})
	h.must(err)
	saved := func(name string) bool { _, err := os.Stat(filepath.Join(folder, name)); return err == nil }
	files := map[string]string{}
	for _, tool := range []string{"iptables", "ip6tables", "iptables-legacy", "ip6tables-legacy"} {
		if form := h.word("", "-S", "-nvL"); saved("r."+tool) && form != "" {
			for _, table := range []string{"raw", "mangle", "nat", "filter"} {
				files["r."+tool] += h.run(nil, tool, "-t", table, form)
			}
		}
	}
	if saved("r.ipsets") && h.oneIn(2) {
		files["r.ipsets"] = h.run(nil, "ipset", "list")
	}
	// Some releases of nft leave a chain's devices out of their JSON.
	if h.filters && !saved("r.iptables") && !strings.Contains(strings.Join(h.loaded, ""), "netdev") && h.oneIn(2) {
		files["r.nft"] = h.run(nil, "nft", "-j", "list", "ruleset")
	}
	dumptest.Save(h, folder, files)
	return dumptest.Load(h, folder)
}

// packet returns a connection's first packet. Its number makes it that of a connection of its own.
func (h *host) packet(number int) (in, text string) {
	m := ruleMaker{dice: h.dice, family: pick(h.dice, families)}
	port, protocol, version, address := h.between(1, 3), h.word("tcp", "tcp", "tcp", "udp", "udp", "udp", "icmp"), "", "nw"
	if m.ipv6() {
		version, address = "6", "ipv6"
	}
	src, mac := m.word(m.host(), m.onLink(port, 2)), hostMAC
	if in = fmt.Sprint("eth", port); port == 3 {
		if mac = upperMAC; strings.HasPrefix(h.device, "bridge") {
			in, mac = h.word("eth3", "eth4"), h.word(upperMAC, upperMAC, neighbourMAC(2), neighbourMAC(3))
		}
		if h.device == "vlan" || h.oneIn(2) {
			mac += h.tag
		}
	}
	frame := ",dl_src=" + neighbourMAC(9) + ",dl_dst=" + mac
	if h.oneIn(6) && h.device != "vrf" {
		in, frame, src = "", "", m.onLink(port, 1)
	}
	rest := map[string]string{
		"tcp": fmt.Sprintf("tcp_src=%d,tcp_dst=%s,tcp_flags=syn", 1024+number, m.port()), "udp": fmt.Sprintf("udp_src=%d,udp_dst=%s", 1024+number, m.port()),
		"icmp": map[bool]string{false: "icmp_type=8", true: "icmpv6_type=128"}[m.ipv6()],
	}[protocol]
	return in, fmt.Sprintf("%s%s%s,%s_src=%s,%[4]s_dst=%[6]s,nw_ttl=64,nw_tos=%d,%s", protocol, version, frame, address, src, m.host(), 16*h.IntN(2), rest)
}

// leftBy names a packet that has left by a port.
func leftBy(port string, header *flow.Header) string {
	header.Set(flow.EthSrc, flow.Value{})
	header.Set(flow.EthDst, flow.Value{})
	header.Set(flow.PktMark, flow.Value{})
	return ofctl.FormatPacket(header, port)
}

func (h *host) parse(text string) *flow.Header {
	packet, err := ofctl.ParsePacket(text)
	h.must(err)
	return &packet.Header
}

func (h *host) send(in string, header *flow.Header, token []byte) {
	data, err := frame.Build(header, token)
	h.must(err)
	if protocol := header.Get(flow.IPProto).Lo; h.filters && (protocol == flow.ProtoICMP || protocol == flow.ProtoICMPv6) { // all pings have one id
		h.must(h.ns.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
	}
	for index, name := range h.ports {
		if name == in {
			h.must(unix.Sendto(h.wire, data, 0, &unix.SockaddrLinklayer{Ifindex: index}))
			return
		}
	}
	ipv6 := header.Get(flow.EthType).Lo == flow.EthIPv6
	to := unix.Sockaddr(&unix.SockaddrInet6{Addr: [16]byte(header.Get(flow.IPv6Dst).AppendBytes(nil, 16))})
	if !ipv6 {
		to = &unix.SockaddrInet4{Addr: [4]byte(header.Get(flow.IPDst).AppendBytes(nil, 4))}
	}
	_ = unix.Sendto(h.own[ipv6], data[14:], 0, to) // it fails if the packet is dropped
}

// arrivals returns where a packet has come out since the last call. Answers that quote it do not count.
func (h *host) arrivals(sent *flow.Header, token []byte) (seen []string) {
	buffer, control := make([]byte, 2000), make([]byte, 64)
	for {
		n, _, _, from, err := unix.Recvmsg(h.wire, buffer, control, 0)
		if err != nil {
			break
		}
		header, _ := frame.Parse(buffer[:n])
		if link := from.(*unix.SockaddrLinklayer); link.Pkttype != unix.PACKET_OUTGOING && bytes.Contains(buffer[:n], token) &&
			header.Get(flow.IPProto) == sent.Get(flow.IPProto) && header.Get(flow.ICMPType) == sent.Get(flow.ICMPType) {
			if aux := control[unix.CmsgLen(0):]; aux[0]&unix.TP_STATUS_VLAN_VALID != 0 { // the kernel has taken the tag off
				header.Set(flow.VLANTCI, flow.Uint(flow.VLANPresent|uint64(aux[16])|uint64(aux[17])<<8))
			}
			seen = append(seen, leftBy(h.ports[link.Ifindex], &header))
		}
	}
	for i, socket := range h.inputs {
		for n, err := unix.Read(socket, buffer); err == nil; n, err = unix.Read(socket, buffer) {
			icmpType := buffer[map[bool]int{true: 20}[i < 3]] // only IPv4 sockets get the header
			if bytes.Contains(buffer[:n], token) && (i%3 != 2 || icmpType == 8 || icmpType == 128) {
				seen = append(seen, "the host")
			}
		}
	}
	return seen
}

// deliveries returns where MED has a packet come out, and whether that is one of several choices.
func (h *host) deliveries(paths debugger.Paths, counts tally) (ends []string, choices bool) {
	for _, path := range paths.Paths {
		if counts[string(path.Outcome)]++; path.Outcome != debugger.Delivered {
			continue
		}
		if out := path.Hops[0].OutPort; out == nil {
			ends = append(ends, "the host")
		} else {
			ends = append(ends, leftBy(*out, h.parse(string(path.Packet))))
		}
	}
	slices.Sort(ends)
	return ends, slices.ContainsFunc(paths.Notes, func(note string) bool {
		return strings.Contains(note, "possible choice") || strings.Contains(note, "both of its answers")
	})
}

// compare sends random packets, and fails unless each comes out just where MED says, and as MED says.
func (h *host) compare(packets int, counts tally) {
	state := h.dump()
	for number := range packets {
		in, text := h.packet(number)
		header, token := h.parse(text), fmt.Appendf(nil, "the packet numbered %06d.", number)
		if in != "" {
			text += ",in_port=" + in
		}
		paths, err := debugger.Trace(state, "r", network.Packet(text))
		h.must(err)
		want, choices := h.deliveries(paths, counts)
		var seen []string
		agrees := func() bool {
			seen = append(seen, h.arrivals(header, token)...)
			if slices.Sort(seen); !choices {
				return slices.Equal(seen, want)
			}
			return !slices.ContainsFunc(seen, func(end string) bool { return !slices.Contains(want, end) }) && (len(seen) > 0 || len(want) < len(paths.Paths))
		}
		h.send(in, header, token)
		for deadline := time.Now().Add(2 * time.Second); !agrees(); time.Sleep(time.Millisecond) { // a busy kernel defers its work
			if time.Now().After(deadline) {
				h.Fatalf("%s, with a %s\nkernel: %q\nMED:    %q\n%s\n%s%s", text, h.device, seen, want, spellPaths(paths), strings.Join(h.loaded, "\n"), h.ns.IP("route show table all"))
			}
		}
		counts["packets"]++
		for kind, is := range map[string]bool{"choices": choices, "the host": slices.Contains(seen, "the host"), "translated": strings.Contains(spellPaths(paths), "NAT --to")} {
			counts[kind] += map[bool]int{true: 1}[is]
		}
	}
}

func spellPaths(paths debugger.Paths) (text string) {
	for _, path := range paths.Paths {
		for _, rule := range path.Hops[0].Rules {
			text += "  " + rule.Text + "\n"
		}
		text += path.Reason + "\n"
	}
	return text
}

func TestRandomFirewallsAgreeWithTheKernel(t *testing.T) {
	testenv.Programs(t, "iptables-nft-restore", "iptables-legacy-restore", "nft", "ipset")
	overSeeds(t, 4000, packetsPerFirewall, []string{"delivered", "dropped", "choices", "the host", "translated"}, compareFirewall)
}

// These seeds show a NAT that changes nothing, nets of an ipset that hide wider ones, and a masquerade
// toward the router's own address.
func TestRareFirewallsAgreeWithTheKernel(t *testing.T) {
	testenv.Programs(t, "iptables-nft-restore", "iptables-legacy-restore", "nft", "ipset")
	for _, seed := range []uint64{11, 14, 40, 123} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { compareFirewall(t, dice{rand.New(rand.NewPCG(seed, 0))}, tally{}) })
	}
}

const packetsPerFirewall = 400

func compareFirewall(t *testing.T, d dice, counts tally) {
	h := newHost(t, d, d.word("veth", "veth", "bridge", "macvlan"))
	h.addFirewall()
	h.compare(packetsPerFirewall, counts)
}
