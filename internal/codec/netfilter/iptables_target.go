package netfilter

import (
	"slices"
	"strings"

	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
)

var iptablesVerdicts = map[string]firewall.Verb{
	"ACCEPT": firewall.Accept, "DROP": firewall.Drop, "REJECT": firewall.Reject, "RETURN": firewall.Return, "NOTRACK": firewall.NoTrack,
}

// passiveTargets change nothing that steers a packet, and go on to the next rule.
var passiveTargets = []string{
	"LOG", "NFLOG", "ULOG", "TRACE", "AUDIT", "CHECKSUM", "CLASSIFY", "TCPMSS", "TCPOPTSTRIP", "SECMARK", "CONNSECMARK", "IDLETIMER", "LED", "RATEEST", "SET",
}

// otherTargets are the extensions that are not followed. Any name besides is a chain's.
var otherTargets = []string{"QUEUE", "NFQUEUE", "TPROXY", "TEE", "SYNPROXY", "HMARK", "ECN", "CLUSTERIP", "SNPT", "DNPT"}

func (r *iptablesRule) target(name string) {
	if verb, ok := iptablesVerdicts[name]; ok {
		r.add(firewall.Op{Verb: verb})
		return
	}
	hasOptions := slices.ContainsFunc(r.options, func(o option) bool { return o.module == name })
	switch {
	case slices.Contains(passiveTargets, name), r.translation(name), r.rewrite(name):
	case hasOptions || slices.Contains(otherTargets, name):
		r.add(firewall.Op{Verb: firewall.Unsupported, Name: "the target -j " + name})
	default:
		r.add(firewall.Op{Verb: firewall.Jump, Name: name})
	}
}

// given returns the value of the first of a target's options that is there.
func (r *iptablesRule) given(target string, names ...string) (string, bool) {
	for _, name := range names {
		if o := r.find(target, name); o != nil {
			return o.value(), true
		}
	}
	return "", false
}

// netmap stands for NETMAP's verb until its chain's hook is known.
const netmap = "NETMAP"

func (r *iptablesRule) translation(name string) bool {
	verb, ok := map[string]firewall.Verb{
		"DNAT": firewall.DNAT, "SNAT": firewall.SNAT, netmap: firewall.DNAT, "MASQUERADE": firewall.Masquerade, "REDIRECT": firewall.Redirect,
	}[name]
	if !ok {
		return false
	}
	op := newNAT(verb)
	op.IPv6, op.Prefix = r.ipv6, name == netmap
	to, ok := r.given(name, "--to-destination", "--to-source", "--to-ports", "--to-port", "--to")
	switch {
	case verb == firewall.Masquerade || verb == firewall.Redirect:
		if ok {
			op.Data[1] = r.value(ports, to)
		}
	case !ok || to == "":
		r.failf("-j %s needs an address to translate to", name)
	case name != netmap && strings.Contains(to, "/"):
		op = firewall.Op{Verb: firewall.Unsupported, Name: "-j " + name + " with shifted ports"}
	default:
		r.natTarget(&op, to)
	}
	if op.Prefix {
		op.Name = netmap
	}
	r.add(op)
	return true
}

// rewrite lowers a target that changes a mark or a field, and reports whether it is one.
func (r *iptablesRule) rewrite(name string) bool {
	switch name {
	case "MARK":
		return r.setMark(name, flow.PktMark)
	case "CONNMARK":
		return r.setMark(name, flow.CTMark) || r.copyMark()
	case "CT":
		if _, ok := r.given(name, "--notrack"); ok {
			r.add(firewall.Op{Verb: firewall.NoTrack})
		} else if zone, ok := r.given(name, "--zone"); ok && zone != "mark" {
			r.add(assign(flow.CTZone, 0, r.number(numbers, zone)))
		}
		return true
	case "DSCP":
		value, ok := r.given(name, "--set-dscp", "--set-dscp-class")
		if ok {
			r.add(assign(flow.IPDSCP, 0, r.number(dscps, value)))
		}
		return ok
	case "TOS":
		text, ok := r.given(name, "--set-tos")
		if ok = ok && strings.HasPrefix(text, "0"); ok {
			value, mask := r.valueAndMask(text)
			r.add(assign(flow.IPTOS, ^mask, value))
		}
		return ok
	case "TTL", "HL":
		value, ok := r.given(name, "--ttl-set", "--hl-set")
		if ok {
			r.add(assign(flow.IPTTL, 0, r.number(octets, value)))
		}
		return ok
	}
	return false
}

func (r *iptablesRule) setMark(target string, field flow.Field) bool {
	for _, o := range r.options {
		if o.module != target || !strings.HasSuffix(o.name, "mark") || len(o.values) == 0 {
			continue
		}
		value, mask := r.valueAndMask(o.value())
		switch o.name {
		case "--set-xmark":
			r.add(assign(field, ^mask, value))
		case "--set-mark":
			r.add(assign(field, ^(mask | value), value))
		case "--or-mark":
			r.add(assign(field, ^value, value))
		case "--and-mark":
			r.add(assign(field, value, 0))
		case "--xor-mark":
			r.add(assign(field, ^uint64(0), value))
		default:
			continue
		}
		return true
	}
	return false
}

func (r *iptablesRule) copyMark() bool {
	mask := func(name string) uint64 {
		if text, ok := r.given("CONNMARK", name, "--mask"); ok {
			return r.number(numbers, text)
		}
		return 1<<32 - 1
	}
	op := assign(flow.PktMark, ^mask("--nfmask"), 0)
	op.Source, op.Take = firewall.Key{Field: flow.CTMark}, mask("--ctmask")
	if r.find("CONNMARK", "--save-mark") != nil {
		op = assign(flow.CTMark, ^mask("--ctmask"), 0)
		op.Source, op.Take = firewall.Key{Field: flow.PktMark}, mask("--nfmask")
	} else if r.find("CONNMARK", "--restore-mark") == nil {
		return false
	}
	r.add(op)
	return true
}
