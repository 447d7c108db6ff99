package reference

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// This file makes random rule sets. They are about few addresses and ports, so that packets meet them.

var hooks = []string{"prerouting", "input", "forward", "output", "postrouting"}

// A ruleMaker writes the rules of one family for a host whose routed links have these names.
type ruleMaker struct {
	dice
	family
	links []string
	// bridged names the ports of a bridge, if the host has one.
	bridged []string
}

func (m ruleMaker) ipv6() bool { return m.flag == "-6" }

// host returns an address that packets come from or go to: on a link, or behind a gateway.
func (m ruleMaker) host() string {
	if m.oneIn(2) {
		return m.onLink(m.between(1, 3), m.between(1, 3))
	}
	return fmt.Sprintf(m.format, m.IntN(3), m.IntN(2), m.between(1, 3))
}

// target returns an address that NAT may give, which is never the host's own.
func (m ruleMaker) target() string { return m.onLink(m.between(1, 3), m.between(2, 3)) }

func (m ruleMaker) subnet() string {
	return netip.PrefixFrom(netip.MustParseAddr(m.host()), pick(m.dice, m.prefixes)).Masked().String()
}

func (m ruleMaker) span() string {
	ends := []netip.Addr{netip.MustParseAddr(m.host()), netip.MustParseAddr(m.host())}
	slices.SortFunc(ends, netip.Addr.Compare)
	return ends[0].String() + "-" + ends[1].Next().String()
}

func (m ruleMaker) port() string { return m.word("22", "53", "80", "443") }
func (m ruleMaker) link() string { return pick(m.dice, m.links) }

func (m ruleMaker) withPort(address string) string {
	if m.ipv6() {
		address = "[" + address + "]"
	}
	return address + ":" + m.port()
}

func (m ruleMaker) some(most int, choices ...string) (text string) {
	for _, i := range m.Perm(len(choices))[:min(m.between(0, most), len(choices))] {
		text += choices[i] + " "
	}
	return text
}

func hasIn(hook string) bool  { return hook != "output" && hook != "postrouting" }
func hasOut(hook string) bool { return hook != "prerouting" && hook != "input" }

func (m ruleMaker) ipsets() (lines []string) {
	family := map[bool]string{false: "inet", true: "inet6"}[m.ipv6()]
	for name, kind := range map[string]string{"nets": "hash:net", "services": "hash:ip,port", "ways": "hash:net,iface"} {
		lines = append(lines, fmt.Sprint("create ", name, m.flag, " ", kind, " family ", family))
	}
	for range 5 {
		lines = append(lines, fmt.Sprint("add nets", m.flag, " ", m.subnet(), m.word("", "", " nomatch")),
			fmt.Sprint("add services", m.flag, " ", m.host(), ",", m.word("tcp:", "udp:"), m.port()), fmt.Sprint("add ways", m.flag, " ", m.subnet(), ",", m.link()))
	}
	return lines
}

// iptablesMatches returns the matches of a rule, and whether its packets have ports. A chain of no hook may be in any.
func (m ruleMaker) iptablesMatches(table, hook string) (text string, ports bool) {
	not := func() string { return m.word("", "", "", "! ") }
	choices := []string{
		not() + "-s " + m.subnet(), not() + "-d " + m.subnet(), "-m iprange " + not() + m.word("--src-range ", "--dst-range ") + m.span(),
		"-m mark " + not() + "--mark " + m.word("1", "2/2", "0/3"), "-m addrtype " + not() + "--dst-type LOCAL", `-m comment --comment "a -j DROP"`,
		"-m set " + not() + "--match-set " + m.word("nets"+m.flag+" src", "nets"+m.flag+" dst", "services"+m.flag+" dst,dst", "ways"+m.flag+" src,src"),
		"-m conntrack " + not() + "--ctstate " + m.word("NEW", "ESTABLISHED,RELATED", "INVALID", "UNTRACKED", "DNAT", "NEW,UNTRACKED"),
		"-m dscp --dscp " + m.word("0", "4"), "-m connmark " + not() + "--mark " + m.word("1", "2/2"),
	}
	if hasIn(hook) {
		choices = append(choices, not()+"-i "+m.word(m.link(), m.link(), "eth+"))
	}
	if hasOut(hook) {
		choices = append(choices, not()+"-o "+m.link())
	}
	if hook == "forward" && m.bridged != nil {
		choices = append(choices, "-m physdev "+m.word("--physdev-in "+pick(m.dice, m.bridged), "--physdev-is-bridged", "--physdev-is-bridged --physdev-out "+pick(m.dice, m.bridged)))
	}
	if hook == "prerouting" && table != "nat" {
		choices = append(choices, "-m rpfilter"+m.word("", " --invert", " --loose"))
	}
	if m.oneIn(4) {
		choices = append(choices, m.word("-m statistic --mode random --probability 0.5", "-m limit --limit 1/min"))
	}
	if text = m.some(2, choices...); m.oneIn(2) || text == "" {
		return "-p " + m.word("tcp ", "udp ") + m.word("", not()+"--dport "+m.port()+" ", "--sport 1024:1200 ", "-m multiport --dports 22,80:443 ") + text, true
	}
	return m.word("", "", "", "", "-p tcp --syn ", map[bool]string{false: "-p icmp --icmp-type 8 ", true: "-p icmpv6 --icmpv6-type 128 "}[m.ipv6()]) + text, false
}

func (m ruleMaker) iptablesTarget(table, hook string, ports bool, chains []string) string {
	choices := []string{"-j ACCEPT", "-j RETURN", "-j LOG"}
	for _, chain := range chains {
		choices = append(choices, "-j "+chain, m.word("-j ", "-g ")+chain)
	}
	switch early := hook == "prerouting" || hook == "output"; {
	case table == "raw":
		choices = append(choices, "-j CT --notrack", "-j DROP")
	case table == "mangle":
		choices = append(choices, "-j MARK --set-mark "+m.word("1", "2", "2/2"), "-j MARK --xor-mark 3", "-j DSCP --set-dscp 4",
			"-j CONNMARK "+m.word("--save-mark", "--restore-mark", "--set-mark 1"))
	case table == "filter":
		choices = append(choices, "-j DROP", "-j REJECT", "-j ACCEPT")
	case hook == "":
	case early && ports:
		choices = append(choices, "-j DNAT --to-destination "+m.withPort(m.target()), "-j DNAT --to-destination "+m.host(), "-j REDIRECT --to-ports "+m.port())
	case early:
		choices = append(choices, "-j DNAT --to-destination "+m.target())
	case hook == "postrouting":
		choices = append(choices, "-j SNAT --to-source "+m.target(), "-j MASQUERADE")
	}
	return pick(m.dice, choices)
}

// iptables returns input for iptables-restore.
func (m ruleMaker) iptables() (lines []string) {
	for i, table := range []string{"raw", "mangle", "nat", "filter"} {
		lines = append(lines, "*"+table, ":one - [0:0]", ":two - [0:0]")
		add := func(chain, hook string, most int, callees ...string) {
			for range m.IntN(most) {
				matches, ports := m.iptablesMatches(table, hook)
				lines = append(lines, "-A "+chain+" "+matches+m.iptablesTarget(table, hook, ports, callees))
			}
		}
		for _, hook := range [][]string{{"prerouting", "output"}, hooks, {"prerouting", "output", "postrouting"}, hooks[1:4]}[i] {
			if table == "filter" {
				lines = append(lines, ":"+strings.ToUpper(hook)+m.word(" ACCEPT", " ACCEPT", " ACCEPT", " DROP")+" [0:0]")
			}
			add(strings.ToUpper(hook), hook, 3+2*i, "one", "two")
		}
		add("one", "", 5, "two")
		add("two", "", 5)
		lines = append(lines, "COMMIT")
	}
	return lines
}

func (m ruleMaker) ip() string { return map[bool]string{false: "ip", true: "ip6"}[m.ipv6()] }

func (m ruleMaker) nftMatches(hook string) (text string, ports bool) {
	not, ip := func() string { return m.word("", "", "", "!= ") }, m.ip()
	choices := []string{
		ip + " saddr " + not() + m.word(m.subnet(), m.span(), "@nets"+ip), ip + " daddr " + not() + m.word(m.subnet(), "{ "+m.host()+", "+m.host()+" }"),
		"meta mark " + m.word("1", "!= 0", "& 2 == 2"), "fib daddr type " + not() + "local", ip + " dscp " + m.word("0", "4"),
		"ct state " + m.word("new", "established,related", "invalid", "untracked", "!= new", "{ new, untracked }"), "ct status dnat", "ct mark " + not() + "1",
		"iifname " + not() + m.word(m.link(), `"eth*"`), "oifname " + not() + m.link(),
	}
	if hook == "prerouting" {
		choices = append(choices, "fib saddr . iif oif "+m.word("missing", "exists"))
	}
	if m.oneIn(4) {
		choices = append(choices, m.word("numgen random mod 2 == 0", "limit rate 1/minute", "jhash "+ip+" saddr mod 3 == 1"))
	}
	if text = m.some(2, choices...); m.oneIn(2) || text == "" {
		protocol := m.word("tcp", "udp")
		return m.word(protocol+" dport "+not()+m.port(), protocol+" dport { 22, 80-443 }", protocol+" sport < 1200", "meta l4proto "+protocol,
			ip+" daddr . "+protocol+" dport @services"+ip, "tcp flags & (syn | ack) == syn") + " " + text, true
	}
	return text, false
}

func (m ruleMaker) nftStatement(kind, hook string, ports bool, chains []string) string {
	ip := m.ip()
	choices := []string{"accept", "return", `counter comment "drop; }"`, "meta mark set " + m.word("1", "2", "meta mark | 2", "meta mark ^ 1", "ct mark"), "ct mark set meta mark"}
	for _, chain := range chains {
		choices = append(choices, m.word("jump ", "goto ")+chain, "iifname vmap { "+m.link()+" : jump "+chain+", lo : accept }")
	}
	switch early := hook == "prerouting" || hook == "output"; {
	case kind != "nat" && hook != "postrouting" && hook != "":
		choices = append(choices, "drop", "reject", "notrack", ip+" dscp set 4", ip+" daddr vmap @verdicts"+ip)
	case kind != "nat":
		choices = append(choices, "drop")
	case early && ports:
		choices = append(choices, "dnat "+ip+" to "+m.withPort(m.target()), "redirect to :"+m.port(), "dnat "+ip+" to "+m.host())
	case early:
		choices = append(choices, "dnat "+ip+" to "+m.target(), "dnat "+ip+" to "+ip+" daddr map { "+m.host()+" : "+m.target()+" }")
	default:
		choices = append(choices, "snat "+ip+" to "+m.target(), "masquerade")
	}
	return pick(m.dice, choices)
}

// nft returns a table for the family. Its priorities are offset, so that no two chains tie.
func (m ruleMaker) nft(offset int) []string {
	ip, kind := m.ip(), map[bool]string{false: "ipv4_addr", true: "ipv6_addr"}[m.ipv6()]
	lines := []string{
		fmt.Sprint("table ", m.word("inet", ip), " t", offset, " {"),
		fmt.Sprintf("set nets%s { type %s; flags interval; auto-merge; elements = { %s, %s }; }", ip, kind, m.subnet(), m.span()),
		fmt.Sprintf("set services%s { type %s . inet_service; elements = { %s . %s, %s . %s }; }", ip, kind, m.host(), m.port(), m.host(), m.port()),
		fmt.Sprintf("map verdicts%s { type %s : verdict; elements = { %s : drop, %s : accept }; }", ip, kind, m.target(), fmt.Sprintf(m.format, m.IntN(3), 0, 1)),
	}
	chain := func(name, header, kind, hook string, callees ...string) {
		lines = append(lines, "chain "+name+" {", header)
		for range m.IntN(6) {
			matches, ports := m.nftMatches(hook)
			lines = append(lines, matches+m.nftStatement(kind, hook, ports, callees))
		}
		lines = append(lines, "}")
	}
	chain("two", "", "", "")
	chain("one", "", "", "", "two")
	for _, hook := range hooks {
		kind := "filter"
		if hook == "output" && m.oneIn(2) {
			kind = "route"
		}
		priority := offset + pick(m.dice, []int{-300, -150, -50, 0, 150})
		chain(hook, fmt.Sprintf("type %s hook %s priority %d; policy %s;", kind, hook, priority, map[bool]string{false: "accept", true: "drop"}[m.oneIn(15)]), kind, hook, "one", "two")
		if hook != "input" && hook != "forward" && m.oneIn(2) {
			chain("nat_"+hook, fmt.Sprintf("type nat hook %s priority %d;", hook, offset+pick(m.dice, []int{-110, 0, 100})), "nat", hook, "two")
		}
	}
	return append(lines, "}")
}

// frameRules returns tables of the families bridge and netdev.
func (m ruleMaker) frameRules() []string {
	match := func() string {
		return m.word(m.ip()+" saddr "+m.subnet(), m.ip()+" daddr "+m.subnet(), "udp dport "+m.port(), "tcp dport "+m.port())
	}
	var lines []string
	if m.oneIn(3) {
		lines = append(lines, "table netdev frames"+m.flag+" { chain in { type filter hook ingress device eth1 priority 0; "+match()+" drop; }; }")
	}
	for i := 0; i < len(hooks) && m.bridged != nil; i++ {
		port := map[bool]string{false: "oifname ", true: "iifname "}[hasIn(hooks[i])] + pick(m.dice, m.bridged)
		lines = append(lines, fmt.Sprintf("table bridge frames%s { chain %s { type filter hook %[2]s priority -200; %s %s drop; }; }", m.flag, hooks[i], port, match()))
	}
	return lines
}
