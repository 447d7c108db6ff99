package reference

import (
	"fmt"
	"strings"
)

// A site is where an action is to stand.
type site struct {
	bridge, table int
	group         int // zero outside a bucket
	kind          protocol
	inSet         bool
	depth         int  // of clones
	pushed        *int // tags, by the actions so far
}

// A maker returns one or more actions, or nothing if its kind cannot stand at the site.
type maker func(*pipelines, site) string

var makers []maker

func init() {
	makers = []maker{
		(*pipelines).output, (*pipelines).rewrite, (*pipelines).rewrite, (*pipelines).tag, (*pipelines).load, (*pipelines).load,
		(*pipelines).move, (*pipelines).pushAndPop, (*pipelines).resubmit, (*pipelines).toGroup, (*pipelines).clone,
		(*pipelines).track, (*pipelines).track, (*pipelines).choose, (*pipelines).other,
	}
}

func (p *pipelines) actions(at site, count int) (list []string) {
	if at.pushed == nil {
		at.pushed = new(0)
	}
	for len(list) < count {
		i := p.IntN(len(makers))
		if p.IntN(5) > p.odds[i] {
			continue
		}
		if action := makers[i](p, at); action != "" {
			list = append(list, action)
		}
	}
	return list
}

func (p *pipelines) port() string {
	if p.oneIn(4) {
		return p.word("LOCAL", "IN_PORT", "NORMAL", "NORMAL", "NORMAL", "FLOOD", "ALL", "CONTROLLER")
	}
	return fmt.Sprint(pick(p.dice, []int{1, 2, 3, 4, downPort, patchBack, patchOn, patchOn, patchOn, genevePort, vxlanPort, missingPort}))
}

func (p *pipelines) laterTable(at site) int {
	return min(p.tables-1, at.table+pick(p.dice, []int{1, 1, 1, 2, 3}))
}

func (p *pipelines) output(at site) string {
	switch roll := p.IntN(16); {
	case at.inSet:
	case roll == 0 && p.version == 10:
		return fmt.Sprintf("enqueue:%d:1", p.between(1, patchOn))
	case p.plain:
	case roll == 1:
		return fmt.Sprintf("output:NXM_NX_REG%d[%s]", p.IntN(4), p.word("", "0..2", "0..15"))
	case roll == 2:
		return fmt.Sprintf("load:%s->NXM_NX_REG5[],output:NXM_NX_REG5[]", p.word("2", "7", "0xfff8", "0xfffb", "0xfffe", "0xffff", "0x10001"))
	case roll == 3:
		return fmt.Sprintf("output(port=%d,max_len=100)", p.between(1, patchOn))
	case roll == 4:
		return "controller(userdata=01)"
	case roll == 5 && !p.tracked:
		return fmt.Sprintf("set_field:192.0.2.%d->tun_dst,output:%d", p.between(2, 3), genevePort)
	}
	return "output:" + p.port()
}

func (p *pipelines) rewrite(at site) string {
	f, kind := fmt.Sprintf, at.kind
	choices := []string{"mod_dl_src:" + p.mac(), "mod_dl_dst:" + p.mac()}
	add := func(when bool, actions ...string) {
		if when {
			choices = append(choices, actions...)
		}
	}
	// OpenFlow 1.0 lets a rule rewrite what its packets may lack.
	loose := p.version == 10 && !p.labels
	add(kind.ipv4() || loose, "mod_nw_src:"+p.ipv4(), "mod_nw_dst:"+p.ipv4())
	add(kind.ip() || loose, f("mod_nw_tos:%d", 4*p.IntN(3)))
	add(kind.ports() || loose, f("mod_tp_src:%d", p.service()), f("mod_tp_dst:%d", p.service()))
	add(!p.plain && (kind.ip() || loose || at.group > 0 && !p.labels), "dec_ttl", "dec_ttl")
	add(!p.plain && kind.ip(), f("mod_nw_ttl:%d", p.between(1, 3)), f("mod_nw_ecn:%d", p.IntN(3)))
	add(!p.plain && kind.ipv6(), "set_field:"+p.ipv6()+"->ipv6_dst", f("set_field:%d->ipv6_label", p.IntN(4)))
	add(!p.plain && kind == "icmp", f("set_field:%d->icmp_type", p.IntN(4)))
	add(!p.plain && kind == "arp", "set_field:2->arp_op", "set_field:"+p.ipv4()+"->arp_tpa", "set_field:"+p.mac()+"->arp_tha")
	add(strings.HasPrefix(string(kind), "mpls"), "dec_mpls_ttl", f("set_mpls_ttl(%d)", p.between(1, 3)), f("set_mpls_tc(%d)", p.IntN(4)))
	return p.word(choices...)
}

func (p *pipelines) tag(at site) string {
	switch {
	case p.version == 10:
		return p.word("strip_vlan", fmt.Sprint("mod_vlan_vid:", p.vlan()), fmt.Sprint("mod_vlan_pcp:", p.IntN(2)))
	case !p.twoTags || *at.pushed > 0:
		return ""
	}
	*at.pushed++
	return p.word("push_vlan:0x8100", "push_vlan:0x8100,pop_vlan", fmt.Sprintf("push_vlan:0x8100,set_field:%d->vlan_vid", 4096+p.vlan()))
}

// slice returns some bits of a field that rules match on.
func (p *pipelines) slice(at site, bits int, written bool) string {
	type field struct {
		name string
		bits int
	}
	fields := []field{
		{"NXM_NX_REG0", 32}, {"NXM_NX_REG1", 32}, {"NXM_NX_REG2", 32}, {"NXM_NX_REG3", 32}, {"OXM_OF_PKT_REG0", 64}, {"OXM_OF_PKT_REG1", 64},
		{"NXM_NX_XXREG0", 128}, {"OXM_OF_METADATA", 64}, {"NXM_NX_TUN_ID", 24}, {"NXM_NX_PKT_MARK", 32}, {"NXM_NX_TUN_METADATA0", 32},
		{"NXM_OF_ETH_SRC", 48}, {"NXM_OF_ETH_DST", 48},
	}
	add := func(when bool, more ...field) {
		if when {
			fields = append(fields, more...)
		}
	}
	add(!written || p.oneIn(3), field{"NXM_OF_VLAN_TCI", 16})
	add(!written, field{"NXM_OF_IN_PORT", 16}, field{"NXM_OF_ETH_TYPE", 16})
	add(!written && p.marked, field{"NXM_NX_CT_MARK", 32}, field{"NXM_NX_CT_LABEL", 128})
	// A resubmit earlier in the list may have put a label over the headers that the rule matched.
	add(at.kind.ipv4() && !p.labels, field{"NXM_OF_IP_SRC", 32}, field{"NXM_OF_IP_DST", 32})
	add(at.kind.ipv4() && !p.labels && !written, field{"NXM_OF_IP_TOS", 8})
	add(at.kind.ipv6(), field{"NXM_NX_IPV6_SRC", 128})
	add(at.kind == "tcp" && !p.labels, field{"NXM_OF_TCP_SRC", 16}, field{"NXM_OF_TCP_DST", 16})
	add(at.kind == "arp", field{"NXM_OF_ARP_SPA", 32}, field{"NXM_NX_ARP_SHA", 48})
	for {
		if f := pick(p.dice, fields); f.bits >= bits {
			offset := pick(p.dice, []int{0, 0, 0, p.IntN(f.bits-bits+1) &^ 31, p.IntN(f.bits - bits + 1)})
			return fmt.Sprintf("%s[%d..%d]", f.name, offset, offset+bits-1)
		}
	}
}

func (p *pipelines) width() int { return pick(p.dice, []int{2, 2, 3, 8, 16, 16, 32, 48, 100}) }

func (p *pipelines) load(at site) string {
	switch roll := p.IntN(12); {
	case p.plain:
		return ""
	case roll == 0 && !p.tracked:
		return fmt.Sprintf("load:%s->NXM_OF_IN_PORT[]", p.word("0", "0xffff", "1", "2", "7"))
	case roll == 1:
		return fmt.Sprint("set_tunnel:", p.IntN(4))
	}
	return fmt.Sprintf("load:%d->%s", p.IntN(4), p.slice(at, p.width(), true))
}

func (p *pipelines) move(at site) string {
	if p.plain {
		return ""
	}
	bits := p.width()
	return "move:" + p.slice(at, bits, false) + "->" + p.slice(at, bits, true)
}

func (p *pipelines) pushAndPop(at site) string {
	if !p.stack || at.inSet {
		return ""
	}
	push, pop := "push:"+p.slice(at, p.width(), false), "pop:"+p.slice(at, p.width(), true)
	return p.word(push, push, pop, push+","+pop)
}

func (p *pipelines) resubmit(at site) string {
	switch {
	case p.cyclic && at.group == 0 && p.oneIn(3):
		return p.word(fmt.Sprintf("resubmit(,%d)", p.IntN(at.table+1)), fmt.Sprint("resubmit:", p.between(1, 3)), "output:TABLE")
	case at.table+1 >= p.tables || at.inSet && at.group == 0 && p.tracked:
		return ""
	}
	return fmt.Sprintf("resubmit(%s,%d)", p.word("", "", "", "1", "2", "LOCAL"), p.laterTable(at))
}

func (p *pipelines) toGroup(at site) string {
	if p.version == 10 || p.labels || p.watched && at.inSet && at.group == 0 || at.group == groupCount || at.table+1 >= p.tables && !p.cyclic {
		return ""
	}
	return fmt.Sprint("group:", p.between(at.group+1, groupCount))
}

func (p *pipelines) clone(at site) string {
	if p.plain || p.labels || at.inSet || at.depth == 2 {
		return ""
	}
	at.depth++
	return "clone(" + strings.Join(append(p.actions(at, p.between(1, 3)), p.output(at)), ",") + ")"
}

func (p *pipelines) track(at site) string {
	if !p.tracked || !at.kind.ip() || at.inSet || at.table+1 >= p.tables {
		return ""
	}
	ct := "ct(zone=1"
	if !p.marked {
		ct = "ct(zone=" + p.word("0", "1", "2", "NXM_NX_REG0[0..15]")
	}
	table := p.word(fmt.Sprint(",table=", p.laterTable(at)), fmt.Sprint(",table=", p.laterTable(at)), "")
	switch roll := p.IntN(6); {
	case roll == 0 && p.marked:
		return fmt.Sprintf("%s%s,commit,exec(set_field:%d->ct_mark,move:NXM_NX_REG0[0..1]->NXM_NX_CT_LABEL[0..1]))", ct, table, p.IntN(4))
	case roll == 1:
		return ct + table + p.word(",nat)", ",commit)")
	case roll == 2 && p.translating && at.kind.is("tcp udp") && (table != "" || at.bridge == len(bridges)-1):
		// Outside a clone of its own, Open vSwitch 3.1 lets a translation leak into other copies.
		return fmt.Sprintf("clone(%s%s,commit,nat(%s=10.0.9.9%s)),output:%d)", ct, table, p.word("src", "dst"), p.word("", ":99"), p.between(1, 3))
	case roll == 3 && at.depth == 0:
		return "ct_clear"
	}
	return ct + table + ")"
}

func (p *pipelines) choose(at site) string {
	if p.plain || at.inSet || p.cyclic || p.oneIn(2) {
		return ""
	}
	register, algorithm := fmt.Sprintf("NXM_NX_REG%d", p.IntN(4)), p.word("hrw", "active_backup")
	members := p.word("1,2", "5,3", "5", "2,10,7")
	switch roll := p.IntN(6); {
	case roll == 0:
		return fmt.Sprintf("multipath(symmetric_l4,%d,%s,%d,0,%s[0..3])", p.IntN(9), p.word("modulo_n", "hash_threshold", "hrw", "iter_hash"), p.between(1, 3), register)
	case roll == 1:
		return fmt.Sprintf("bundle(eth_src,0,%s,ofport,members:%s)", algorithm, members)
	case roll == 2:
		return fmt.Sprintf("bundle_load(eth_src,0,%s,ofport,%s[0..15],members:%s)", algorithm, register, members)
	case p.lengths:
		return fmt.Sprintf("check_pkt_larger(1500)->%s[%d]", register, p.IntN(2))
	}
	return ""
}

func (p *pipelines) other(at site) string {
	switch {
	case p.plain || at.inSet:
		return ""
	case p.exits && p.oneIn(2):
		return "exit"
	}
	return p.word("note:01.02", "set_queue:1", "pop_queue", "learn(table=20,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[],output:NXM_OF_IN_PORT[])")
}
