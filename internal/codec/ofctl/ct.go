package ofctl

import (
	"net/netip"
	"strings"

	"github.com/med/med/internal/packet/flow"
)

func (p *parser) ct(s string) flow.Action {
	ct := flow.CT{Table: flow.TableAll}
	p.options(s, words{"commit", "force", "table", "zone", "nat", "exec", "alg"}, func(key, value string) {
		switch key {
		case "commit":
			ct.Commit = true
		case "force":
			ct.Force = true
		case "table":
			ct.Table = p.table(value)
		case "zone":
			zone, src := p.numberOrSlice(value, 16)
			ct.Zone, ct.ZoneSrc = uint16(zone), src
		case "nat":
			ct.Actions = append(ct.Actions, p.nat(value))
		case "exec":
			ct.Actions = append(ct.Actions, p.actions(value)...)
		case "alg":
			ct.Alg = uint16(p.word(algWords, value, 16))
		}
	})
	return ct
}

func (p *parser) nat(s string) flow.Action {
	var nat flow.NAT
	p.options(s, words{"src", "dst", "persistent", "hash", "random"}, func(key, value string) {
		switch key {
		case "src", "dst":
			nat.Src, nat.Dst = nat.Src || key == "src", nat.Dst || key == "dst"
			p.natRange(&nat, value)
		case "persistent":
			nat.Persistent = true
		case "hash":
			nat.Hash = true
		case "random":
			nat.Random = true
		}
	})
	if nat.Src && nat.Dst {
		p.fail("nat takes src or dst, not both")
	}
	return nat
}

// natRange reads ADDRESS[-ADDRESS][:PORT[-PORT]]. IPv6 addresses stand in brackets if ports follow.
func (p *parser) natRange(nat *flow.NAT, s string) {
	if i := strings.LastIndexByte(s, ':'); i >= 0 && (strings.Count(s, ":") == 1 || strings.HasSuffix(s[:i], "]")) {
		first, last, ranged := strings.Cut(s[i+1:], "-")
		if nat.PortMin = p.uint16(first); ranged {
			nat.PortMax = p.uint16(last)
		}
		s = s[:i]
	}
	first, last, _ := strings.Cut(s, "-")
	nat.AddrMin, nat.AddrMax = p.natAddress(first), p.natAddress(last)
}

func (p *parser) natAddress(s string) netip.Addr {
	address, err := netip.ParseAddr(strings.Trim(s, "[]"))
	if s != "" && (err != nil || address.Zone() != "") {
		p.fail("%s is not an IP address", quote(s))
	}
	return address
}

func appendCT(b []byte, ct flow.CT) []byte {
	b = appendIf(append(b, "ct("...), ct.Commit, "commit,")
	b = appendIf(b, ct.Force, "force,")
	if ct.Table != flow.TableAll {
		b = append(appendDecimal(b, "table=", ct.Table), ',')
	}
	if ct.ZoneSrc.Field != flow.NoField {
		b = append(appendSlice(append(b, "zone="...), ct.ZoneSrc), ',')
	} else {
		b = appendNonZero(b, "zone=", ct.Zone)
	}
	rest := ct.Actions
	if len(rest) > 0 {
		if nat, ok := rest[0].(flow.NAT); ok {
			b, rest = append(appendNAT(b, nat), ','), rest[1:]
		}
	}
	if len(rest) > 0 {
		b = append(appendActions(append(b, "exec("...), rest), "),"...)
	}
	if ct.Alg != 0 {
		b = append(b, "alg="+algWords.name(int(ct.Alg))...)
	}
	return closeList(b)
}

func appendNAT(b []byte, nat flow.NAT) []byte {
	if nat == (flow.NAT{}) {
		return append(b, "nat"...)
	}
	b = append(b, "nat("...)
	if nat.Src || nat.Dst {
		b = append(appendNATRange(appendIf(appendIf(b, nat.Src, "src"), !nat.Src, "dst"), nat), ',')
	}
	b = appendIf(b, nat.Persistent, "persistent,")
	b = appendIf(b, nat.Hash, "hash,")
	return closeList(appendIf(b, nat.Random, "random"))
}

func appendNATRange(b []byte, nat flow.NAT) []byte {
	ports := nat.PortMin != 0 || nat.PortMax != 0
	address := func(b []byte, a netip.Addr) []byte {
		bracket := ports && a.Is6()
		return appendIf(a.AppendTo(appendIf(b, bracket, "[")), bracket, "]")
	}
	b = address(appendIf(b, ports || nat.AddrMin.IsValid() || nat.AddrMax.IsValid(), "="), nat.AddrMin)
	if nat.AddrMax.IsValid() {
		b = address(append(b, '-'), nat.AddrMax)
	}
	if ports {
		b = appendDecimal(b, ":", nat.PortMin)
	}
	if nat.PortMax != 0 {
		b = appendDecimal(b, "-", nat.PortMax)
	}
	return b
}
