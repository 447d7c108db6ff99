package iproute

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
)

var (
	sysctlLine = regexp.MustCompile(`(?i)^\s*-?(net|abi|crypto|debug|dev|fs|kernel|sunrpc|user|vm)[./]\S+\s*=`)
	toolError  = regexp.MustCompile(`^(Error: |Cannot |RTNETLINK answers|Can't |modprobe: |(\S+: )+.*not found)`)
)

// stack reads the dumps of other programs than ip.
func (r *reader) stack(kind Kind) (dump routing.Dump) {
	lines := r.file.Lines
	if len(lines) > 0 && toolError.MatchString(lines[0].Text) {
		r.check(lines[0], &CommandError{lines[0].Text})
		return dump
	}
	switch kind {
	case Sysctls:
		dump.Sysctls = r.sysctls(lines)
	case Forwarding:
		dump.Forwarding = slices.DeleteFunc(readEach(r, lines, (*words).forwarding), func(f routing.Forwarding) bool { return f.MAC == "" })
	case VLANs:
		dump.VLANs = r.vlans(lines)
	default:
		dump.Diversions = r.diversions(lines, kind)
	}
	return dump
}

// sysctls reads "sysctl -a" or sysctl.conf, and keeps the settings that steer packets.
func (r *reader) sysctls(lines []textfile.Line) routing.Sysctls {
	settings := routing.Sysctls{}
	for i, line := range lines {
		text := strings.TrimSpace(line.Text)
		switch {
		case strings.HasPrefix(text, "sysctl: "), strings.HasPrefix(text, ";"): // some keys cannot be read, even by root
		case !strings.Contains(text, "=") && len(settings) == 0 && i < 3:
			r.warn(line, "taken for a title")
		case !strings.Contains(text, "="):
			r.check(line, fmt.Errorf("%.60q is not NAME = VALUE", text))
		default:
			setting, steers, err := parseSysctl(text)
			if r.check(line, err); steers {
				settings[setting.Name] = setting.Value
			}
		}
	}
	return settings
}

func parseSysctl(text string) (s routing.Sysctl, steers bool, err error) {
	name, value, _ := strings.Cut(text, "=")
	name, value = strings.TrimPrefix(strings.TrimSpace(name), "-"), strings.Trim(value, " \t\"")
	if strings.HasPrefix(name, "net/") {
		name = strings.NewReplacer("/", ".", ".", "/").Replace(name)
	}
	if s.Name = strings.ToLower(name); !slices.Contains(routing.NodeSysctls, s.Name) {
		ipv6, link, setting, ok := routing.SplitSysctl(name)
		if !ok {
			if ipv6, link, setting, ok = routing.SplitSysctl(s.Name); !ok {
				return s, false, nil
			}
		}
		s.Name = routing.SysctlName(ipv6, link, setting)
	}
	if s.Value, err = strconv.Atoi(value); err != nil {
		return s, false, fmt.Errorf("%s is %.60q, which is not a number", name, value)
	}
	return s, true, nil
}

// typedSysctl takes what follows "sysctl".
func (w *words) typedSysctl() (routing.Update, error) {
	for w.accept("-w", "-q", "-qw", "-wq") {
		continue
	}
	text := strings.Join(w.rest, " ")
	if strings.Count(text, "=") != 1 {
		return routing.Update{}, errors.New("sysctl takes one NAME=VALUE")
	}
	setting, steers, err := parseSysctl(text)
	if err == nil && !steers {
		err = fmt.Errorf("MED does not follow the sysctl %.60s", setting.Name)
	}
	return routing.Update{Op: routing.Replace, Typed: true, Sysctl: &setting}, err
}

// FormatSysctl writes a setting as sysctl takes it.
func FormatSysctl(s routing.Sysctl) string { return s.Name + "=" + strconv.Itoa(s.Value) }

// forwarding takes a line of "bridge fdb". An entry that was learnt, or that holds one of the host's
// own addresses, has no MAC. A tunnel's learnt entries are kept, as nothing else names their far ends.
func (w *words) forwarding() routing.Forwarding {
	f := routing.Forwarding{MAC: ethernet(w.peek())}
	if !strings.ContainsAny(w.value(), ":.") {
		w.failf(`a line of "bridge fdb" begins with a MAC address`)
	}
	var bridged, static bool
	for w.more() {
		switch w.keyword() {
		case "dev":
			f.Link = w.value()
		case "vlan":
			f.VLAN = uint16(w.number(12))
		case "dst":
			f.Remote = w.addr()
		case "vni":
			f.ID = w.number(24)
		case "master":
			bridged = true
		case "static", "extern_learn", "offload":
			static = true
		}
	}
	if !f.Remote.IsValid() && (!bridged || !static) {
		f.MAC = ""
	}
	return f
}

// FormatForwarding writes an entry as "bridge fdb add" takes it.
func FormatForwarding(f routing.Forwarding) string {
	if f.Remote.IsValid() {
		return join(f.MAC, "dev", f.Link, "dst", f.Remote.String(), when(f.ID != 0, "vni "+decimal(f.ID)), "self")
	}
	return join(f.MAC, "dev", f.Link, when(f.VLAN != 0, "vlan "+decimal(f.VLAN)), "master static")
}

// FormatVLAN writes a port's VLANs as "bridge vlan add" takes them.
func FormatVLAN(v routing.PortVLAN) string {
	return join("dev", v.Link, "vid", decimal(v.First)+when(v.Last != v.First, "-"+decimal(v.Last)), when(v.PVID, "pvid"), when(v.Untagged, "untagged"))
}

// vlans reads "bridge vlan", which names a port only before its first VLAN.
func (r *reader) vlans(lines []textfile.Line) []routing.PortVLAN {
	vlans, link := []routing.PortVLAN{}, ""
	for _, line := range lines {
		w := split(line.Text)
		if first, _, _ := strings.Cut(w.peek(), "-"); w.accept("port", "state") {
			continue
		} else if !isNumber(first) {
			link = w.value()
		}
		if !w.more() || w.accept("none") {
			continue
		}
		w.last = "the VLAN"
		first, last, isRange := strings.Cut(w.value(), "-")
		v := routing.PortVLAN{Link: link, First: uint16(w.asNumber(first, 12))}
		if v.Last = v.First; isRange {
			v.Last = uint16(w.asNumber(last, 12))
		}
		for w.more() {
			word := w.keyword()
			v.PVID, v.Untagged = v.PVID || word == "pvid", v.Untagged || word == "untagged"
		}
		r.check(line, w.err)
		vlans = append(vlans, v)
	}
	return vlans
}

// diversions finds, among qdiscs, IPsec policies or virtual services, those that take packets.
func (r *reader) diversions(lines []textfile.Line, kind Kind) []routing.Diversion {
	found := []routing.Diversion{}
	var policy routing.Diversion
	for _, line := range lines {
		switch w := split(line.Text); {
		case kind == Qdiscs && w.accept("qdisc") && w.accept("clsact", "ingress"):
			w.until("dev")
			w.keyword()
			found = append(found, routing.Diversion{By: routing.TC, Link: w.value()})
			r.check(line, w.err)
		case kind == Policies && w.accept("src"):
			policy = routing.Diversion{By: routing.IPsec, Src: w.prefix()}
			w.keyword()
			policy.Dst = w.prefix()
			r.check(line, w.err)
		case kind == Policies && w.accept("dir") && w.accept("out"):
			found = append(found, policy)
		case kind == Services && (w.accept("tcp", "udp", "sctp") || w.accept("-a") && strings.HasPrefix(line.Text, "-A") && w.accept("-t", "-u")):
			service, err := parseService(w.value())
			r.check(line, err)
			found = append(found, routing.Diversion{By: routing.IPVS, Dst: netip.PrefixFrom(service.Addr(), service.Addr().BitLen()), Port: service.Port()})
		case kind == Services && w.accept("fwm"): // a firewall rule picks its packets
			found = append(found, routing.Diversion{By: routing.IPVS})
		}
	}
	return found
}

// parseService reads ADDRESS:PORT, which /proc/net/ip_vs writes in hex.
func parseService(word string) (netip.AddrPort, error) {
	at := strings.LastIndex(word, ":")
	octets, notHex := hex.DecodeString(word[:max(at, 0)])
	port, err := strconv.ParseUint(word[at+1:], 16, 16)
	if notHex == nil && len(octets) == 4 {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(octets)), uint16(port)), err
	} else if at == len("[0000:0000:0000:0000:0000:0000:0000:0000]") && err == nil {
		word = word[:at+1] + strconv.FormatUint(port, 10)
	}
	return netip.ParseAddrPort(word)
}

// FormatDiversion names something that the model cannot follow.
func FormatDiversion(d routing.Diversion) string {
	switch {
	case d.By == routing.TC:
		return "the tc filters of " + d.Link
	case d.By == routing.IPsec:
		return fmt.Sprintf("the IPsec policy from %s to %s", d.Src, d.Dst)
	case d.Dst.IsValid():
		return fmt.Sprintf("the %s service at %s, port %d", d.By, d.Dst.Addr(), d.Port)
	}
	return "an " + d.By + " service for marked packets"
}

func formatList[T any](list []T, format func(T) string) string {
	texts := make([]string, len(list))
	for i, item := range list {
		texts[i] = format(item)
	}
	return cmp.Or(strings.Join(texts, ", "), "none")
}
