package netfilter

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
)

// ipsetNoise is what changes in a listing while the set stays the same.
var (
	ipsetHeaderNoise  = regexp.MustCompile(` (hashsize|bucketsize|initval) \S+`)
	ipsetElementNoise = regexp.MustCompile(` (timeout|packets|bytes) \d+`)
)

// readIPSets reads ipset save and ipset list.
func (r *reader) readIPSets(lines []textfile.Line) {
	places, current, members := map[string]int{}, -1, false
	create := func(line textfile.Line, name, header string) {
		current = r.addSection(line, firewall.Section{ID: firewall.ID{Kind: firewall.KindSet, Name: name}, Header: header})
		places[name], members = current, false
	}
	add := func(at int, line textfile.Line, element string) {
		if strings.Contains(element, " ") {
			element = ipsetElementNoise.ReplaceAllString(element, "")
		}
		r.addLine(at, line, element)
	}
	listed := map[int]bool{}
	for _, line := range lines {
		text := strings.TrimSpace(line.Text)
		word, after := cutWord(text)
		name, rest := cutWord(after)
		switch word = strings.ToLower(word); {
		case word == "create":
			create(line, name, rest)
			listed[current] = true
		case word == "add":
			if at, ok := places[name]; ok {
				add(at, line, rest)
			} else {
				r.failf(line, "the set %.60q is not created above", name)
			}
		case word == "name:":
			create(line, name, "")
		case current < 0:
			r.failf(line, "%.60q is not a line of ipset save or ipset list", text)
		case word == "type:" || word == "header:":
			r.sections[current].Header = strings.TrimSpace(r.sections[current].Header + " " + after)
		case word == "members:":
			members, listed[current] = true, true
		case members:
			add(current, line, text)
		case !strings.Contains(text, ": "):
			r.failf(line, "%.60q is not a line of ipset save or ipset list", text)
		}
	}
	for i := range r.sections {
		if r.sections[i].Header = ipsetHeaderNoise.ReplaceAllString(r.sections[i].Header, ""); !listed[i] {
			r.failf(textfile.Line{Number: r.places[i][0]}, `the members of %s are not listed: run "ipset save"`, r.sections[i].Name)
		}
	}
}

// wordAfter returns the word that follows another, or "".
func wordAfter(words []string, word string) string {
	if at := slices.Index(words, word); at >= 0 && at+1 < len(words) {
		return words[at+1]
	}
	return ""
}

func lowerIPSet(s *firewall.Section) (*firewall.Set, error) {
	header := strings.Fields(s.Header)
	if len(header) == 0 || !strings.Contains(header[0], ":") {
		return nil, errors.New("the set has no type, such as hash:ip")
	}
	storage, dimensions, _ := strings.Cut(header[0], ":")
	set := &firewall.Set{Dimensions: strings.Split(dimensions, ","), IPv6: wordAfter(header, "family") == "inet6"}
	if storage == "list" {
		set.Members = append([]string{}, s.Lines...)
		return set, nil
	}
	for _, word := range []string{"bitmask", "markmask"} {
		if mask := wordAfter(header, word); mask != "" && mask != "0xffffffff" {
			set.Unreadable = "a set's " + word
		}
	}
	for i, line := range s.Lines {
		var b builder
		set.Elements = append(set.Elements, b.ipsetElements(set, line, wordAfter(header, "netmask"), storage == "bitmap")...)
		if b.err != nil {
			return nil, &lineError{i, b.err}
		} else if len(b.ops) > 0 {
			set.Unreadable = b.ops[0].Name
		}
	}
	if slices.Equal(set.Dimensions, []string{"net", "iface"}) { // the narrowest net hides the wider ones, whatever its interface
		var hiding []firewall.Element
		for _, e := range set.Elements {
			hiding = append(hiding, firewall.Element{Except: true, Ranges: []firewall.Range{e.Ranges[0], {Name: "*"}}})
		}
		set.Elements = append(hiding, set.Elements...)
	}
	if slices.ContainsFunc(set.Elements, func(e firewall.Element) bool { return e.Except }) { // the narrowest decides
		slices.SortStableFunc(set.Elements, func(a, b firewall.Element) int {
			return slices.CompareFunc(b.Ranges, a.Ranges, func(x, y firewall.Range) int {
				return cmp.Or(cmp.Compare(x.Last.Hi-x.First.Hi, y.Last.Hi-y.First.Hi), cmp.Compare(x.Last.Lo-x.First.Lo, y.Last.Lo-y.First.Lo))
			})
		})
	}
	return set, nil
}

func (b *builder) ipsetElements(set *firewall.Set, line, netmask string, bitmap bool) []firewall.Element {
	text, options := cutWord(line)
	options, _, _ = strings.Cut(options, "comment ")
	parts := strings.Split(text, ",")
	if len(parts) != len(set.Dimensions) && (!bitmap || len(parts) != 1) {
		b.err = fmt.Errorf("%.60q does not have the parts %s", text, strings.Join(set.Dimensions, ","))
		return nil
	}
	e := firewall.Element{Except: strings.Contains(options, "nomatch")}
	for i, dimension := range set.Dimensions {
		switch {
		case i >= len(parts):
			e.Ranges = append(e.Ranges, firewall.Any)
		case dimension == "port" && bitmap: // it holds ports of TCP and UDP alike
			port := b.value(ports, parts[i])
			return []firewall.Element{
				{Ranges: []firewall.Range{firewall.Exactly(flow.ProtoTCP), port, firewall.Any, firewall.Any}},
				{Ranges: []firewall.Range{firewall.Exactly(flow.ProtoUDP), port, firewall.Any, firewall.Any}},
			}
		case dimension == "port":
			e.Ranges = append(e.Ranges, b.ipsetPort(parts[i])...)
		case dimension == "mac":
			e.Ranges = append(e.Ranges, b.value(macs, parts[i]))
		case dimension == "mark":
			e.Ranges = append(e.Ranges, b.value(numbers, parts[i]))
		case dimension == "iface" && strings.HasPrefix(parts[i], "physdev:"):
			b.add(firewall.Op{Verb: firewall.Unreadable, Name: "a set's " + parts[i]})
		case dimension == "iface":
			e.Ranges = append(e.Ranges, firewall.Range{Name: parts[i] + either(strings.Contains(options, "wildcard"), "*", "")})
		case netmask != "" && !strings.Contains(parts[i], "/"):
			e.Ranges = append(e.Ranges, b.value(addresses(set.IPv6), parts[i]+"/"+netmask))
		default:
			e.Ranges = append(e.Ranges, b.value(addresses(set.IPv6), parts[i]))
		}
	}
	return []firewall.Element{e}
}

// ipsetPort reads [PROTOCOL:]PORT, as ranges for the protocol, the port, and ICMP's type and code.
func (b *builder) ipsetPort(word string) []firewall.Range {
	name, port, ok := strings.Cut(word, ":")
	if !ok {
		name, port = "tcp", word
	}
	ranges := []firewall.Range{b.value(protocols, name), firewall.Any, firewall.Any, firewall.Any}
	switch protocol := ranges[0].First.Lo; {
	case protocol == flow.ProtoICMP || protocol == flow.ProtoICMPv6:
		kind, code, _ := strings.Cut(port, "/")
		ranges[2], ranges[3] = b.value(either(protocol == flow.ProtoICMP, icmpTypes, icmpv6Types), kind), b.value(octets, cmp.Or(code, "0"))
	case port != "0":
		ranges[1] = b.value(ports, port)
	}
	return ranges
}
