package netfilter

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/firewall"
)

var builtInChains = map[string]firewall.Hook{
	"PREROUTING": firewall.Prerouting, "INPUT": firewall.Input, "FORWARD": firewall.Forward, "OUTPUT": firewall.Output, "POSTROUTING": firewall.Postrouting,
}

// iptablesTables gives each table's priority and its built-in chains.
var iptablesTables = map[string]struct {
	priority int
	chains   []string
}{
	"raw":      {-300, []string{"PREROUTING", "OUTPUT"}},
	"mangle":   {-150, []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}},
	"nat":      {firewall.PriorityDNAT, []string{"PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"}},
	"filter":   {0, []string{"INPUT", "FORWARD", "OUTPUT"}},
	"security": {50, []string{"INPUT", "FORWARD", "OUTPUT"}},
}

func iptablesChain(s *firewall.Section) (*firewall.Chain, error) {
	c := &firewall.Chain{Family: either(s.Tool.IsIPv6(), firewall.IPv6, firewall.IPv4), Drops: s.Header == "DROP"}
	if s.Header == "" {
		return c, nil
	}
	if s.Header != "ACCEPT" && !c.Drops {
		return c, fmt.Errorf("the policy of %s is %.60q, and must be ACCEPT or DROP", s.Name, s.Header)
	}
	c.Hook, c.Priority = builtInChains[s.Name], iptablesTables[s.Table].priority
	c.NAT, c.Reroutes = s.Table == "nat", s.Table == "mangle"
	if c.NAT && (c.Hook == firewall.Input || c.Hook == firewall.Postrouting) {
		c.Priority = firewall.PrioritySNAT
	}
	return c, nil
}

// An iptablesReader reads iptables-save, iptables -S and iptables -L -nv. Only the first names its
// tables; in the others, the built-in chains tell which it is.
type iptablesReader struct {
	*reader
	table   string         // "" if it is not named
	chains  map[string]int // the places in sections of the current table's
	first   int            // the place of its first
	open    bool           // a table of iptables-save lacks its COMMIT so far
	listing listing
}

var ruleCounters = regexp.MustCompile(`^\[\d+:\d+\] *| -c \d+ \d+`)

func (r *iptablesReader) read(lines []textfile.Line) {
	for _, line := range lines {
		if r.err != nil {
			return
		}
		text := strings.TrimSpace(line.Text)
		if text[0] == '[' || strings.Contains(text, " -c ") && !strings.Contains(text, "--comment") {
			text = ruleCounters.ReplaceAllString(text, "")
		}
		word, rest := cutWord(text)
		name, rest := cutWord(rest)
		switch {
		case word == "-A" || word == "--append":
			r.rule(line, name, rest)
		case strings.HasPrefix(word, "*"):
			r.begin(line, strings.ToLower(word[1:]))
		case strings.HasPrefix(word, ":"):
			r.chain(line, word[1:], either(name == "-", "", strings.ToUpper(name)))
		case strings.EqualFold(word, "COMMIT"):
			r.open = false
			r.endTable()
		case word == "-P":
			r.chain(line, name, strings.ToUpper(rest))
		case word == "-N":
			r.chain(line, name, "")
		default:
			r.listed(line)
		}
	}
	if r.open && r.err == nil {
		r.failf(lines[len(lines)-1], "the dump is cut short: table %s has no COMMIT", r.table)
	}
	r.endTable()
}

func (r *iptablesReader) begin(line textfile.Line, table string) {
	if r.open {
		r.failf(line, "table %s has no COMMIT", r.table)
	} else if _, ok := iptablesTables[table]; !ok {
		r.failf(line, "iptables has no table %.60q", table)
	}
	r.endTable()
	r.table, r.open = table, true
}

func (r *iptablesReader) chain(line textfile.Line, name, policy string) {
	_, repeated := r.chains[name]
	_, afterOutput := r.chains["OUTPUT"]
	if policy != "" && !r.open && (repeated || name == "PREROUTING" || name == "INPUT" && afterOutput) {
		r.endTable()
	} else if repeated {
		r.failf(line, "the chain %s is listed twice", name)
	}
	if policy != "" && builtInChains[name] == firewall.NoHook {
		r.failf(line, "%.60q has a policy, and is no built-in chain", name)
	}
	if r.chains == nil {
		r.chains = map[string]int{}
	}
	r.chains[name] = r.addSection(line, firewall.Section{ID: firewall.ID{Kind: firewall.KindChain, Name: name}, Header: policy})
}

func (r *iptablesReader) rule(line textfile.Line, chain, text string) {
	if _, ok := r.chains[chain]; !ok && builtInChains[chain] != firewall.NoHook && r.open {
		r.chain(line, chain, "ACCEPT")
	}
	if at, ok := r.chains[chain]; ok {
		r.addLine(at, line, text)
	} else {
		r.failf(line, "the chain %.60q is not declared above: give the whole output of iptables-save", chain)
	}
}

// endTable gives the chains read so far their table.
func (r *iptablesReader) endTable() {
	has := func(name string) bool { _, ok := r.chains[name]; return ok }
	switch {
	case r.table != "" || len(r.chains) == 0:
	case !has("OUTPUT") || !has("PREROUTING") && (!has("INPUT") || !has("FORWARD")):
		r.failf(textfile.Line{Number: r.places[r.first][0]}, "only some chains of a table are listed: give the whole output of iptables-save")
	case has("POSTROUTING"):
		r.table = either(has("FORWARD"), "mangle", "nat")
	case has("PREROUTING"):
		r.table = "raw"
	default:
		r.table = either(slices.ContainsFunc(r.sections, func(s firewall.Section) bool { return s.Table == "filter" }), "security", "filter")
	}
	for i := range r.sections[r.first:] {
		r.sections[r.first+i].Table = r.table
	}
	r.table, r.chains, r.first = "", nil, len(r.sections)
}

func cutWord(text string) (word, rest string) {
	if at := strings.IndexAny(text, " \t"); at >= 0 {
		return text[:at], strings.TrimLeft(text[at:], " \t")
	}
	return text, ""
}
