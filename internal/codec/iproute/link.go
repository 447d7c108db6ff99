package iproute

import (
	"encoding/binary"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/packet/routing"
)

// A linkReader reads "ip link" and "ip address", which differ only in the lines under each link.
type linkReader struct {
	links     []routing.Link
	addresses []routing.Address
	// detailNext says that the next line may give the link's kind.
	detailNext bool
}

var (
	linkHeader  = regexp.MustCompile(`^\s*\d+:\s+\S+:\s+<`)
	addressLine = regexp.MustCompile(`(?i)^\s*\d+:\s+\S+\s+inet6?\s`)
	briefLine   = regexp.MustCompile(`(?i)^\s*\S+\s+(UP|DOWN|UNKNOWN|LOWERLAYERDOWN|DORMANT|NOTPRESENT|TESTING)(\s|$)`)
	counterLine = regexp.MustCompile(`^[\s\d.kKMGTPi]*$`)
	detailWord  = regexp.MustCompile(`^[a-z][a-z0-9_-]*$`)
)

// line takes one line, or one of the parts that ip -o joins with backslashes.
func (l *linkReader) line(text string) error {
	w := split(text)
	switch {
	case linkHeader.MatchString(text):
		l.header(w)
	case addressLine.MatchString(text):
		w.skip()
		name := w.value()
		w.keyword()
		l.address(w, name)
	case briefLine.MatchString(text) && w.peek() != "alias":
		l.brief(w)
	case w.accept("valid_lft") || !w.more():
	case len(l.links) == 0:
		w.failf(`%.60q does not begin a link, as "2: eth0: <UP> mtu 1500" does`, w.peek())
	default:
		l.detail(w, text)
	}
	return w.err
}

func (l *linkReader) header(w *words) {
	w.last = "index"
	index := w.asNumber(strings.TrimSuffix(w.value(), ":"), 31)
	link := newLink(strings.TrimSuffix(w.value(), ":"))
	link.Index = int(index)
	setFlags(&link, w.value())
	for w.more() {
		switch w.keyword() {
		case "mtu":
			link.MTU = int(w.number(31))
		case "master":
			link.Master = w.value()
		case "xdp", "xdpgeneric", "xdpoffload", "xdpmulti":
			link.XDP = true
		}
	}
	l.links = append(l.links, link)
	l.detailNext = false
}

// newLink reads NAME or NAME@OTHER. Until settle is called, OTHER is kept as the parent.
func newLink(name string) routing.Link {
	name, other, _ := strings.Cut(name, "@")
	return routing.Link{Name: name, Parent: unless("NONE", other)}
}

func setFlags(link *routing.Link, word string) {
	flags := strings.Split(strings.ToUpper(strings.Trim(word, "<>")), ",")
	link.Down = !slices.Contains(flags, "UP")
	link.NoCarrier = slices.Contains(flags, "NO-CARRIER")
	if slices.Contains(flags, "LOOPBACK") {
		link.Kind = "loopback"
	}
}

// brief takes a line of "ip -br link" or "ip -br address".
func (l *linkReader) brief(w *words) {
	link := newLink(w.value())
	w.keyword()
	if !w.more() || !strings.HasPrefix(w.rest[len(w.rest)-1], "<") {
		for w.more() {
			l.addresses = append(l.addresses, w.ownAddress(link.Name))
			if w.accept("metric") {
				w.value()
			}
		}
		return
	}
	link.MAC = ethernet(w.rest[0])
	setFlags(&link, w.rest[len(w.rest)-1])
	l.links = append(l.links, link)
}

// detail takes a line under a link's header.
func (l *linkReader) detail(w *words, text string) {
	link := &l.links[len(l.links)-1]
	first, mayBeKind := w.keyword(), l.detailNext
	l.detailNext = false
	switch {
	case strings.HasPrefix(first, "link/"):
		link.MAC = ethernet(w.peek())
		if w.until("link-netns", "link-netnsid"); w.accept("link-netns") {
			link.PeerNamespace = w.value()
		}
		l.detailNext = true
	case first == "inet" || first == "inet6":
		l.address(w, link.Name)
	case first == "bond_slave":
		link.Backup = w.accept("state") && w.accept("backup")
	case first == "bridge_slave":
		w.bridgePort(&link.BridgePort)
	case strings.HasPrefix(first, "prog/xdp"):
		link.XDP = true
	case strings.HasSuffix(first, "_slave"), first == "alias", first == "altname", first == "vf":
	case mayBeKind && detailWord.MatchString(first):
		link.Kind = first
		w.kindDetails(link)
	case first == "rx:", first == "tx:", first == "rx", first == "tx", counterLine.MatchString(text):
	case text == strings.TrimLeft(text, " \t"):
		w.failf("%.60q does not begin a line of ip link or ip address", first)
	}
}

func (w *words) kindDetails(link *routing.Link) {
	switch link.Kind {
	case "vlan":
		w.until("id")
		w.keyword()
		link.VLAN = uint16(w.number(12))
	case "vrf":
		w.keyword()
		link.Table = w.number(32)
	case "bond":
		if w.accept("mode") {
			link.BondMode = strings.ToLower(w.value())
		}
	case "macvlan", "macvtap", "ipvlan", "ipvtap":
		if w.accept("mode") {
			link.Mode = strings.ToLower(w.value())
		}
	case "bridge":
		w.until("vlan_filtering")
		link.VLANFiltering = w.accept("vlan_filtering") && w.accept("1")
	default:
		if routing.TunnelKinds[link.Kind].Protocol != 0 {
			link.Tunnel = w.tunnel(link.Kind)
		}
	}
}

func (w *words) tunnel(kind string) routing.Tunnel {
	t := routing.Tunnel{Known: true}
	for w.more() {
		switch w.keyword() {
		case "id", "key", "okey":
			if key, err := netip.ParseAddr(w.peek()); err == nil && key.Is4() {
				t.ID = binary.BigEndian.Uint32(key.AsSlice())
			} else {
				t.ID = w.number(32)
			}
		case "local":
			if !w.accept("any") {
				t.Local = w.addr()
			}
		case "remote", "group":
			if !w.accept("any") {
				t.Remote = w.addr()
			}
		case "dstport":
			t.Port = uint16(w.number(16))
		case "external":
			t.External = true
		}
	}
	if t.Port == 0 {
		t.Port = map[string]uint16{"vxlan": 8472, "geneve": 6081}[kind]
	}
	return t
}

// FormatLinkSettings writes those of a link's settings that steer packets and are not as usual.
func FormatLinkSettings(link routing.Link) string {
	const usualMTU = 1500
	port, tunnel := link.BridgePort, link.Tunnel
	return join(when(link.MTU != 0 && link.MTU != usualMTU && link.Kind != "loopback", "mtu "+decimal(link.MTU)), attribute("master", link.Master),
		attribute("state", port.State), when(port.Isolated, "isolated on"), when(port.NoFlood, "flood off"), when(link.VLANFiltering, "vlan_filtering 1"),
		when(tunnel.ID != 0, "id "+decimal(tunnel.ID)), when(tunnel.Remote.IsValid(), "remote "+tunnel.Remote.String()), when(link.XDP, "xdp"))
}

func (w *words) bridgePort(port *routing.BridgePort) {
	for w.more() {
		switch w.keyword() {
		case "state":
			port.State = unless("forwarding", w.keyword())
		case "isolated":
			port.Isolated = w.accept("on")
		case "hairpin":
			port.Hairpin = w.accept("on")
		case "flood":
			port.NoFlood = w.accept("off")
		}
	}
}

// address takes what follows "inet" or "inet6". An address that failed duplicate detection is not
// the router's.
func (l *linkReader) address(w *words, link string) {
	address := w.ownAddress(link)
	if w.until("dadfailed"); !w.more() {
		l.addresses = append(l.addresses, address)
	}
}

func (w *words) ownAddress(link string) routing.Address {
	address := routing.Address{Link: link, Prefix: w.hostPrefix()}
	if w.accept("peer") {
		address.Peer = w.hostPrefix()
	}
	return address
}

func (w *words) hostPrefix() netip.Prefix {
	prefix := w.prefix()
	if !prefix.IsValid() {
		w.failf("%q is not an IP address", w.last)
	}
	return prefix
}

// settle works out what each NAME@OTHER meant. ip writes a veth's peer and a VLAN's parent alike,
// and as ifINDEX where that is in another namespace.
func (l *linkReader) settle() {
	byName := make(map[string]routing.Link, len(l.links))
	for _, link := range l.links {
		byName[link.Name] = link
	}
	for i := range l.links {
		link := &l.links[i]
		other, local := byName[link.Parent]
		index, err := strconv.Atoi(strings.TrimPrefix(link.Parent, "if"))
		switch {
		case link.Parent == "":
		case !local && err == nil:
			if link.Parent = ""; link.Kind == "" || link.Kind == "veth" {
				link.PeerIndex = index
			} else if link.Mode != "" {
				link.ParentIndex = index
			}
		case link.Kind == "veth" || link.Kind == "" && other.Parent == link.Name:
			link.Kind, link.PeerIndex, link.Parent, link.PeerName = "veth", other.Index, "", link.Parent
		case link.Kind == "":
			if id, err := strconv.ParseUint(strings.TrimPrefix(link.Name, link.Parent+"."), 10, 12); err == nil {
				link.Kind, link.VLAN = "vlan", uint16(id)
			}
		}
	}
}
