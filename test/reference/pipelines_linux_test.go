package reference

import (
	"fmt"
	"strings"
)

// pipelines makes random flows, groups and packets. Values come from small pools, so that rules
// meet packets, and each seed leaves some features out, so that the others meet one another.
type pipelines struct {
	dice
	version, bridges, tables int
	// plain keeps to the matches and actions of OpenFlow 1.0.
	plain bool
	// tracked allows ct. ofproto/trace would follow a cycle through ct for ever, so there is none.
	tracked bool
	// marked allows connection marks, and with them one zone only: ofproto/trace has no tracker,
	// and carries a mark from one zone into the next.
	marked bool
	// translating allows NAT, and no invalid packet, which only ofproto/trace would translate.
	translating bool
	// watched allows matches on actset_output, and no group in an action set: Open vSwitch 3.1
	// remembers that there was one beyond the clone or the bridge that it was in.
	watched bool
	// labels allows MPLS, on one bridge, with no clone or group, and only outputs after the last
	// label is popped: following the recirculation that anything else needs can crash ofproto/trace.
	labels bool
	// cyclic allows resubmits to earlier tables.
	cyclic                                     bool
	twoTags, stack, exits, ties, lengths, sets bool
	odds                                       []int // of each of the makers of actions
}

const groupCount = 6

func newPipelines(d dice) *pipelines {
	p := &pipelines{dice: d, version: pick(d, []int{10, 10, 12, 12, 13, 13, 13, 14, 15, 15}), bridges: d.between(1, 3), tables: d.between(3, 7)}
	if p.plain = p.version == 10 && d.oneIn(2); p.plain {
		p.tables = 1
	} else {
		p.tracked = d.oneIn(3)
		p.marked, p.cyclic = p.tracked && d.oneIn(2), !p.tracked && d.oneIn(3)
		p.translating = p.tracked && p.oneIn(2)
		p.labels = !p.tracked && !p.cyclic && p.bridges == 1
		p.twoTags = p.version > 10 && !p.labels
		// Open vSwitch lets the stack and an exit leak from one answer of check_pkt_larger into the other.
		p.lengths = !p.cyclic && !p.labels && d.oneIn(4)
		p.stack, p.exits = !p.lengths, !p.lengths
		// Open vSwitch 3.1 can fail an assertion where ct forks a packet that has an action set.
		p.sets = p.version > 10 && d.oneIn(2) && !p.tracked
		p.watched = p.sets && d.oneIn(2)
	}
	p.ties = d.oneIn(4)
	for range makers {
		p.odds = append(p.odds, pick(d, []int{0, 1, 1, 2, 4}))
	}
	return p
}

func (p *pipelines) mac() string {
	if p.oneIn(20) {
		return p.word("ff:ff:ff:ff:ff:ff", "01:80:c2:00:00:0e", "01:00:0c:cc:cc:cc", "01:00:5e:00:00:01")
	}
	return fmt.Sprintf("02:00:00:00:00:%02x", p.between(1, 3))
}

func (p *pipelines) ipv4() string { return fmt.Sprintf("10.0.%d.%d", p.IntN(2), p.between(1, 3)) }
func (p *pipelines) ipv6() string {
	return fmt.Sprintf("2001:db8:%d::%d", p.between(1, 2), p.between(1, 3))
}
func (p *pipelines) vlan() int    { return pick(p.dice, []int{0, 1, 1, 2, 2, 3}) }
func (p *pipelines) service() int { return pick(p.dice, []int{1, 2, 3, 80}) }

// A protocol is what a rule knows of its packets.
type protocol string

func (k protocol) is(names string) bool { return strings.Contains(" "+names+" ", " "+string(k)+" ") }
func (k protocol) ipv4() bool           { return k.is("ip tcp udp sctp icmp") }
func (k protocol) ipv6() bool           { return k.is("ipv6 tcp6 udp6 icmp6") }
func (k protocol) ip() bool             { return k.ipv4() || k.ipv6() }
func (k protocol) ports() bool          { return k.is("tcp udp sctp tcp6 udp6") }

func (p *pipelines) packet() string {
	kind := protocol(p.word("tcp", "tcp", "tcp", "udp", "udp", "icmp", "sctp", "arp", "tcp6", "udp6", "icmp6", "dl_type=0x88b5"))
	if p.labels && !kind.ipv4() {
		kind = "udp" // so that what is popped off a label is what was pushed onto
	}
	in := p.word("1", "1", "2", "2", "3", "4", "LOCAL", fmt.Sprint(genevePort))
	// After ct, ofproto/trace takes any tun_dst for the switch's own address. After a patch port,
	// it sends what came from a tunnel into one that has no destination.
	if (p.tracked || p.bridges > 1) && in == fmt.Sprint(genevePort) {
		in = "1"
	}
	fields := []string{"in_port=" + in, string(kind), "dl_src=" + p.mac(), "dl_dst=" + p.mac()}
	add := func(when bool, format string, args ...any) {
		if when {
			fields = append(fields, fmt.Sprintf(format, args...))
		}
	}
	fragment := p.word("no", "no", "no", "no", "no", "no", "first", "later")
	add(p.oneIn(3), "dl_vlan=%d,dl_vlan_pcp=%d", p.vlan(), p.IntN(2))
	add(p.oneIn(4), "pkt_mark=%d", p.IntN(4))
	add(in == fmt.Sprint(genevePort), "tun_id=%d,tun_src=192.0.2.2,tun_dst=192.0.2.1,tun_metadata0=%d", p.IntN(4), p.between(1, 3))
	add(kind.ipv4(), "nw_src=%s,nw_dst=%s", p.ipv4(), p.ipv4())
	add(kind.ipv6(), "ipv6_src=%s,ipv6_dst=%s", p.ipv6(), p.ipv6())
	add(kind.ip(), "nw_ttl=%s,nw_tos=%d,nw_ecn=%d,nw_frag=%s", p.word("64", "64", "64", "3", "2", "1"), 4*p.IntN(3), p.IntN(3), fragment)
	add(kind.ports() && fragment != "later", "%[1]s_src=%d,%[1]s_dst=%[3]d", strings.TrimSuffix(string(kind), "6"), p.service(), p.service())
	add(kind.is("tcp tcp6") && fragment == "no", "tcp_flags=%s", p.word("syn", "ack"))
	add(kind == "icmp" && fragment != "later", "icmp_type=%d,icmp_code=%d", p.IntN(4), p.IntN(2))
	add(kind == "icmp6" && fragment != "later", "icmpv6_type=%d", p.between(128, 129))
	add(kind == "arp", "arp_op=%d,arp_spa=%s,arp_tpa=%s,arp_sha=%s", p.between(1, 2), p.ipv4(), p.ipv4(), p.mac())
	return strings.Join(fields, ",")
}

// connectionState returns what the tracker is to answer, or nothing for its default.
func (p *pipelines) connectionState() string {
	if !p.tracked {
		return ""
	}
	states := []string{"", "trk,new", "trk,est", "trk,est,rpl", "trk,rel"}
	if !p.translating {
		states = append(states, "trk,inv")
	}
	return pick(p.dice, states)
}

// settings returns the arguments of ovs-vsctl that give the bridges and their ports random settings.
func (p *pipelines) settings() (args []string) {
	protects := p.oneIn(3)
	for i, bridge := range bridges {
		args = append(args, "--", "set", "bridge", bridge, fmt.Sprint("other_config:forward-bpdu=", p.oneIn(3)))
		for _, number := range []int{1, 2, 3, 4, patchBack, patchOn} {
			if number == patchBack && i == 0 || number == patchOn && i == len(bridges)-1 {
				continue
			}
			args = append(args, "--", "set", "port", datapathPort(bridge, fmt.Sprint(number)),
				fmt.Sprint("protected=", protects && p.oneIn(2)), "tag="+p.word("[]", "[]", "0", "1", "1", "2"), "trunks="+p.word("[]", "[]", "1", "0,2", "1,2,3"),
				"vlan_mode="+p.word("[]", "[]", "[]", "[]", "access", "trunk", "native-tagged", "native-untagged"))
		}
	}
	return args
}

// bridge returns the groups of a bridge, as lines of a bundle, and its flows.
func (p *pipelines) bridge(index int) (groups, flows string) {
	for id := groupCount; id > 0 && p.version > 10; id-- {
		groups += "group add " + p.group(index, id) + "\n"
	}
	if p.tracked {
		flows = fmt.Sprintf("priority=65535,in_port=%d,actions=output:2\n", patchOn)
	}
	for table := range p.tables {
		count := p.between(4, 12)
		if p.plain {
			count *= 3
		}
		for _, rank := range p.Perm(count) {
			if p.ties {
				rank /= 2
			}
			rule := p.rule(site{bridge: index, table: table}, 10+rank)
			if strings.Contains(rule, "commit") { // which is refused for invalid packets
				rule = strings.ReplaceAll(rule, "+inv", "-inv")
			}
			flows += rule
		}
		if !p.oneIn(5) {
			flows += fmt.Sprintf("table=%d,priority=0,actions=%s\n", table, p.instructions(site{bridge: index, table: table}))
		}
	}
	return groups, flows
}

func (p *pipelines) rule(at site, priority int) string {
	at.kind = protocol(p.word("", "", "", "ip", "ip", "ip", "tcp", "tcp", "udp", "icmp", "arp", "ipv6", "tcp6", "sctp"))
	if p.plain && (at.kind.ipv6() || at.kind == "sctp") {
		at.kind = "ip"
	} else if p.labels && p.oneIn(3) {
		at.kind = protocol(p.word("mpls,mpls_bos=1", "mpls,mpls_bos=1", "mpls,mpls_bos=0"))
	}
	head := fmt.Sprintf("table=%d,priority=%d,%s,", at.table, priority, at.kind)
	if p.plain || !p.oneIn(10) {
		if p.version > 10 && p.oneIn(8) {
			return head + "vlan_tci=0x1000/0x1000,actions=" + p.word("pop_vlan,", "set_field:1->vlan_pcp,") + p.output(at) + p.onward(at) + "\n"
		}
		return head + p.conditions(at.kind, p.IntN(3)) + "actions=" + p.instructions(at) + "\n"
	}
	lines, clauses := "", p.between(2, 3)
	for clause := range 2 * clauses {
		lines += fmt.Sprintf("%s%sactions=conjunction(%d,%d/%d)\n", head, p.conditions(at.kind, 1), 4*priority+clauses, 1+clause/2, clauses)
	}
	if p.oneIn(4) {
		priority = p.between(5, 30)
	}
	return lines + fmt.Sprintf("table=%d,priority=%d,%s,conj_id=%d,actions=%s\n", at.table, priority, at.kind, 4*priority+clauses, p.instructions(at))
}

// conditions returns some fields of a match, each followed by a comma.
func (p *pipelines) conditions(kind protocol, count int) (text string) {
	var fields []string
	add := func(when bool, spellings ...string) {
		if when {
			fields = append(fields, p.word(spellings...))
		}
	}
	f, small, rich := fmt.Sprintf, p.IntN(4), !p.plain
	add(true, f("in_port=%d", p.between(1, genevePort)), "in_port=LOCAL")
	add(true, "dl_src="+p.mac(), "dl_dst="+p.mac())
	add(true, f("dl_vlan=%d", p.vlan()), "dl_vlan=0xffff", f("dl_vlan=%d,dl_vlan_pcp=%d", p.vlan(), p.IntN(2)))
	add(kind.ipv4(), "nw_src="+p.ipv4(), "nw_dst="+p.ipv4(), "nw_dst="+p.ipv4()+"/24", "nw_src="+p.ipv4()+"/31")
	add(kind.ipv6(), "ipv6_src="+p.ipv6(), "ipv6_dst="+p.ipv6()+"/48")
	add(kind.ip(), f("nw_tos=%d", 4*p.IntN(3)))
	add(kind.ports(), f("tp_dst=%d", p.service()), f("tp_src=%d", p.service()), "tp_dst=0")
	add(kind == "icmp", f("icmp_type=%d", small), f("icmp_code=%d", small))
	add(kind == "arp", "arp_op=1", "arp_tpa="+p.ipv4(), "arp_spa="+p.ipv4()+"/24")
	add(rich, f("reg%d=%d", p.IntN(4), small), f("reg%d=%d/1", p.IntN(4), small&1), f("xreg%d=%d/3", p.IntN(2), small), f("xxreg0=%d/3", small), "xxreg0=0")
	add(rich, f("metadata=%d", small), f("metadata=%d/2", small&2), f("tun_id=%d", small), f("pkt_mark=%d", small), f("tun_metadata0=%d/1", small&1), "tun_dst=192.0.2.1")
	add(rich && kind.ip(), "nw_frag=no", "nw_frag=yes", "nw_frag=not_later", f("nw_ttl=%d", 63-small), f("nw_ecn=%d", small))
	add(rich && kind.is("tcp"), "tcp_flags=+syn", "tcp_flags=-syn+ack")
	add(p.watched, f("actset_output=%d", p.between(1, 3)), "actset_output=UNSET")
	add(strings.HasPrefix(string(kind), "mpls"), f("mpls_label=%d", small), f("mpls_tc=%d", small))
	add(p.tracked, "ct_state=-trk", "ct_state=+trk+new", "ct_state=+trk+est", "ct_state=+trk-rpl", "ct_state=+trk+rel", "ct_state=+trk+inv", "ct_state=+trk")
	add(p.tracked, f("ct_zone=%d", small))
	add(p.marked, f("ct_mark=%d", small), f("ct_label=%d/1", small&1))
	for _, i := range p.Perm(len(fields))[:count] {
		text += fields[i] + ","
	}
	return text
}

func (p *pipelines) instructions(at site) string {
	at.pushed = new(0)
	list := p.actions(at, p.between(0, 4))
	onward := at.table+1 < p.tables && !p.oneIn(3)
	goesTo := onward && p.version > 10 && p.oneIn(2)
	if p.labels && at.table == 0 && at.kind.ipv4() && p.oneIn(4) {
		return "push_mpls:0x8847,output:2,pop_mpls:0x0800,output:3"
	} else if at.kind == "mpls,mpls_bos=0" && p.oneIn(2) {
		list = append([]string{"pop_mpls:0x8847"}, list...)
	} else if p.labels && (at.kind.ipv4() || strings.HasPrefix(string(at.kind), "mpls")) && p.oneIn(3) {
		list = append(list, "push_mpls:0x8847", fmt.Sprintf("set_mpls_label(%d)", p.IntN(4)))
		at.kind = ""
	}
	if onward && !goesTo {
		list = append(list, fmt.Sprintf("resubmit(,%d)", p.laterTable(at)))
	}
	if !onward || p.oneIn(4) {
		list = append(list, p.output(at))
	}
	if p.version >= 13 && p.oneIn(20) {
		list = append([]string{"meter:1"}, list...)
	}
	if p.sets && p.oneIn(8) {
		list = append(list, "clear_actions")
	}
	if p.sets && p.oneIn(3) {
		at.inSet = true
		list = append(list, "write_actions("+strings.Join(p.actionSet(at), ",")+")")
	}
	if p.version > 10 && p.oneIn(8) {
		list = append(list, fmt.Sprintf("write_metadata:%d/3", p.IntN(4)))
	}
	if goesTo {
		list = append(list, fmt.Sprint("goto_table:", p.laterTable(at)))
	}
	if len(list) == 0 || p.oneIn(30) {
		return "drop"
	}
	return strings.Join(list, ",")
}

func (p *pipelines) onward(at site) string {
	if at.table+1 == p.tables {
		return ""
	}
	return fmt.Sprint(",goto_table:", at.table+1)
}

func (p *pipelines) actionSet(at site) []string {
	list := p.actions(at, p.between(1, 3))
	if !p.oneIn(4) {
		list = append(list, fmt.Sprint("output:", p.port()))
	}
	p.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

// group returns a group whose buckets lead only to later groups and to the last table.
func (p *pipelines) group(bridge, id int) string {
	kind, buckets := p.word("all", "select", "indirect", "ff"), p.between(1, 3)
	text := fmt.Sprintf("group_id=%d,type=%s", id, kind)
	if kind == "indirect" {
		buckets = 1
	} else if kind == "select" && (p.labels || p.oneIn(2)) {
		text += ",selection_method=hash,fields(eth_src,ip_dst)"
	}
	for range buckets {
		text += ",bucket="
		if kind == "select" {
			text += "weight:" + p.word("0", "1", "1", "5", "100") + ","
		}
		if watches := kind == "ff" || kind == "select" && p.oneIn(2); watches && id < groupCount && p.oneIn(4) {
			text += fmt.Sprintf("watch_group:%d,", p.between(id+1, groupCount))
		} else if watches {
			text += fmt.Sprintf("watch_port:%d,", pick(p.dice, []int{1, 2, downPort, downPort, missingPort}))
		}
		text += "actions=" + strings.Join(p.actionSet(site{bridge: bridge, table: p.tables - 2, group: id, inSet: true}), ",")
	}
	return text
}
