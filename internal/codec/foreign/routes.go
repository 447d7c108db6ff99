package foreign

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
)

// readNetTools reads route and netstat -r, for IPv4 and IPv6.
func readNetTools(file textfile.File) ([]Table, error) {
	t := Table{Text: textfile.File{Name: file.Name}}
	var columns []string
	for _, line := range file.Lines {
		words := strings.Fields(strings.Replace(strings.ToLower(line.Text), "next hop", "gateway", 1))
		if len(words) > 1 && words[0] == "destination" {
			columns = words
			continue
		} else if columns == nil || len(words) == 0 || words[0] == "kernel" {
			continue
		}
		if words = strings.Fields(line.Text); len(words) != len(columns) {
			return nil, file.Errorf(line.Number, "the line has %d columns, and its header %d", len(words), len(columns))
		}
		column := func(names ...string) string {
			if i := slices.IndexFunc(columns, func(c string) bool { return slices.Contains(names, c) }); i >= 0 {
				return strings.NewReplacer("[", "", "]", "").Replace(words[i])
			}
			return ""
		}
		route, name := netToolsRoute(column)
		if name != "" {
			return nil, file.Errorf(line.Number, "%.40q is a name, and only -n gives its address", name)
		} else if route != nil {
			t.add(line.Number, route...)
		}
	}
	return []Table{t}, nil
}

// netToolsRoute returns a route's words, or nil for one that is of no table. If an address was printed
// as a name, it returns that.
func netToolsRoute(column func(names ...string) string) (words []string, name string) {
	dst, gateway, flags, link, metric := column("destination"), column("gateway"), column("flags", "flag"), column("iface", "if"), column("metric", "met")
	if dst == "default" {
		dst = "0.0.0.0"
	}
	address, _, _ := strings.Cut(dst, "/")
	if _, err := netip.ParseAddr(address); err != nil {
		return nil, dst
	}
	if mask := column("genmask"); mask != "" {
		dst += "/" + mask
	}
	switch ipv6 := strings.Contains(dst, ":"); {
	case metric == "-1" || strings.Contains(flags, "C") || strings.HasPrefix(dst, "ff00:"): // the kernel's null entry, its cache, multicast
		return nil, ""
	case strings.Contains(flags, "!"):
		words = []string{"unreachable", dst}
	case link == "*":
		words = []string{"blackhole", dst}
	case ipv6 && strings.Contains(flags, "n"):
		return []string{"local", dst, "dev", link, "table local"}, ""
	case !strings.Contains(flags, "G"):
		words = []string{dst, "dev", link}
	default:
		if _, err := netip.ParseAddr(gateway); err != nil {
			return nil, gateway
		}
		words = []string{dst, "via", gateway, "dev", link}
	}
	if metric != "" {
		words = append(words, "metric", metric)
	}
	return words, ""
}

var (
	// An entry of FRR's is its protocol, marks of which "*" says that the hop is in the kernel, and a prefix.
	frrEntry = regexp.MustCompile(`^([A-Za-z])(?:\[\d+\])?([ >*=qrbto]{1,4})(\S+/\d+)(?: from \S+)? (?:\[\d+/\d+\] )?(.*)$`)
	frrHop   = regexp.MustCompile(`^\s*([*=qrbto]?)\s*((?:via|is directly|unreachable)\b.*)$`)
	frrWay   = regexp.MustCompile(`^(?:via ([0-9a-fA-F:.]+)(?: \([^)]*\))?|is directly connected), ([^\s,]+)( onlink)?(?:.*, weight (\d+))?`)
	frrTable = regexp.MustCompile(`^(?:IPv[46] unicast )?VRF (\S+?)(?: table (\d+))?:$`)
)

// An frrRoute gathers the hops that are in the kernel.
type frrRoute struct {
	line             int
	kind, dst, table string
	hops             [][]string
}

func (r *frrRoute) addTo(t *Table) {
	if r.kind == "" && r.hops == nil {
		return
	}
	words := []string{r.kind, r.dst}
	if r.table != "" {
		words = append(words, "table", r.table)
	}
	for _, hop := range r.hops {
		if len(r.hops) > 1 {
			words = append(words, "nexthop")
		}
		words = append(words, hop...)
	}
	t.add(r.line, strings.TrimSpace(strings.Join(words, " ")))
}

// take reads what follows a prefix, and reports whether it could.
func (r *frrRoute) take(way string) bool {
	m := frrWay.FindStringSubmatch(way)
	switch {
	case strings.Contains(way, "label ") || strings.Contains(way, "seg6") || strings.Contains(way, "(vrf "):
		return false
	case strings.Contains(way, "(blackhole)") || strings.Contains(way, "Null0"):
		r.kind = "blackhole"
	case strings.Contains(way, "admin-prohibited"):
		r.kind = "prohibit"
	case strings.HasPrefix(way, "unreachable"):
		r.kind = "unreachable"
	case m == nil:
		return false
	default:
		hop := []string{"dev", m[2] + m[3]}
		if strings.Contains(m[1], ":") && !strings.Contains(r.dst, ":") {
			hop = append(hop, "via inet6", m[1])
		} else if m[1] != "" {
			hop = append(hop, "via", m[1])
		}
		if m[4] != "" && m[4] != "0" {
			hop = append(hop, "weight", m[4])
		}
		r.hops = append(r.hops, hop)
	}
	return true
}

// readFRR reads show ip route and show ipv6 route. Only what FRR marks as installed counts.
func readFRR(file textfile.File) ([]Table, error) {
	t := Table{Text: textfile.File{Name: file.Name}}
	var r frrRoute
	var table, protocol string
	for _, line := range file.Lines {
		var marks, way string
		text := strings.TrimSpace(line.Text)
		if m := frrTable.FindStringSubmatch(text); m != nil {
			if table = m[2]; table == "" && m[1] != "default" {
				table = m[1]
			}
		} else if m := frrEntry.FindStringSubmatch(text); m != nil {
			r.addTo(&t)
			r, protocol, marks, way = frrRoute{line: line.Number, dst: m[3], table: table}, m[1], m[2], m[4]
		} else if m := frrHop.FindStringSubmatch(text); m != nil {
			marks, way = m[1], m[2]
		} else if r.dst != "" && !strings.Contains(text, " - ") { // the legend may come again
			return nil, file.Errorf(line.Number, "%.60q is no route", text)
		}
		if !strings.Contains(marks, "*") || strings.Contains(way, "(recursive)") {
			continue
		}
		if !r.take(way) {
			return nil, file.Errorf(line.Number, "MED cannot follow %.60q", way)
		}
		if protocol == "L" {
			r.kind = "local"
		}
	}
	r.addTo(&t)
	return []Table{t}, nil
}
