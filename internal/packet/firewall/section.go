// Package firewall describes netfilter's rules and sets twice: as the text that their tools print,
// and in the one form that iptables, nftables and ipsets are all lowered to. The JSON form of the
// text is part of the trace format.
package firewall

import (
	"cmp"
	"slices"
	"strings"
)

// A Tool is the program in whose syntax a section is written.
type Tool string

// The tools. A kernel can hold the rules of both of iptables' back ends at once.
const (
	IPTables        Tool = "iptables"
	IP6Tables       Tool = "ip6tables"
	IPTablesLegacy  Tool = "iptables-legacy"
	IP6TablesLegacy Tool = "ip6tables-legacy"
	NFT             Tool = "nft"
	IPSet           Tool = "ipset"
)

// Tools lists every tool, with sets before the rules that may name them.
var Tools = []Tool{IPSet, IPTables, IP6Tables, IPTablesLegacy, IP6TablesLegacy, NFT}

// IsIPv6 reports whether the tool is a form of ip6tables.
func (t Tool) IsIPv6() bool { return strings.HasPrefix(string(t), string(IP6Tables)) }

// The kinds of section. nft has further ones, such as "counter", which steer no packets.
const (
	KindTable = "table"
	KindChain = "chain"
	KindSet   = "set"
	KindMap   = "map"
)

// FaultTablePrefix begins the names of the tables that steer packets into a fault. A recording
// describes the fault itself, and leaves them out.
const FaultTablePrefix = "med-frack-"

// An ID names a section. An nft table is written with its family, as in "inet filter".
type ID struct {
	Tool  Tool   `json:"tool"`
	Table string `json:"table,omitempty"`
	Kind  string `json:"kind"`
	Name  string `json:"name,omitempty"`
}

func (id ID) String() string {
	return strings.Join(strings.Fields(string(id.Tool)+" "+id.Table+" "+id.Name), " ")
}

// A Section is a chain or a set, without counters and countdowns.
type Section struct {
	ID
	// Header is the policy of a built-in chain of iptables, the declarations of a block of nft, or
	// what follows the name in "ipset create".
	Header string `json:"header,omitempty"`
	// Lines holds the rules or the elements.
	Lines []string `json:"lines,omitempty"`
}

// A Dump is what some tools listed.
type Dump struct {
	Tools    []Tool    `json:"tools,omitempty"`
	Sections []Section `json:"sections,omitempty"`
	// Lacks names tools that are known to hold rules which were not listed.
	Lacks []Tool `json:"lacks,omitempty"`
}

// Merge adds another dump of the same node, which may repeat what d holds. nft also lists the chains
// of iptables-nft, but cannot print all of their matches, so its copies are left out.
func (d *Dump) Merge(other *Dump) {
	held := make(map[ID]int, len(d.Sections))
	for _, s := range d.Sections {
		held[s.ID] = len(s.Lines)
	}
	for _, s := range other.Sections {
		if _, ok := held[s.ID]; !ok {
			d.Sections, held[s.ID] = append(d.Sections, s), len(s.Lines)
		}
	}
	d.Sections = slices.DeleteFunc(d.Sections, func(s Section) bool {
		family, table, _ := strings.Cut(s.Table, " ")
		lines, copied := held[ID{Tool(family + "tables"), table, s.Kind, s.Name}]
		return s.Tool == NFT && copied && lines == len(s.Lines)
	})
	d.Tools = slices.Compact(slices.Sorted(slices.Values(slices.Concat(d.Tools, other.Tools))))
	d.Lacks = slices.Compact(slices.Sorted(slices.Values(slices.Concat(d.Lacks, other.Lacks))))
	d.Lacks = slices.DeleteFunc(d.Lacks, func(t Tool) bool {
		return slices.ContainsFunc(d.Sections, func(s Section) bool { return s.Tool == t })
	})
}

// A Change is one transaction: either its edits, or a command that is still to be worked out.
type Change struct {
	Edits   []Edit `json:"edits,omitempty"`
	Command string `json:"command,omitempty"`
	// Transactions is set if the edits are the sum of several, whose states in between were not seen.
	Transactions int `json:"transactions,omitempty"`
}

// An Edit adds, changes or deletes a section. Added takes the place of Removed, from line At on.
type Edit struct {
	ID
	Header string `json:"header,omitempty"`
	// Declares says that the section is new, or has a new header.
	Declares bool     `json:"declares,omitempty"`
	Deletes  bool     `json:"deletes,omitempty"`
	At       int      `json:"at,omitempty"`
	Removed  []string `json:"removed,omitempty"`
	Added    []string `json:"added,omitempty"`
}

// Apply returns a section's lines after the edit.
func (e *Edit) Apply(lines []string) []string {
	at := min(max(e.At, 0), len(lines))
	return slices.Concat(lines[:at], e.Added, lines[min(at+len(e.Removed), len(lines)):])
}

// Compare returns the edits that turn one list of sections into another.
func Compare(before, after []Section) (edits []Edit) {
	old := make(map[ID]*Section, len(before))
	for i := range before {
		old[before[i].ID] = &before[i]
	}
	for _, s := range after {
		held := cmp.Or(old[s.ID], &Section{})
		delete(old, s.ID)
		if e := EditOf(held, &s); e.Declares || len(e.Removed)+len(e.Added) > 0 {
			edits = append(edits, e)
		}
	}
	for _, s := range before {
		if old[s.ID] != nil {
			edits = append(edits, Edit{ID: s.ID, Header: s.Header, Deletes: true, Removed: s.Lines})
		}
	}
	return edits
}

// EditOf returns the edit that turns a section, which is zero if there was none, into another.
func EditOf(before, after *Section) Edit {
	e := Edit{ID: after.ID, Header: after.Header, Declares: before.ID != after.ID || before.Header != after.Header}
	a, b := before.Lines, after.Lines
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b, e.At = a[1:], b[1:], e.At+1
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	e.Removed, e.Added = a, b
	return e
}

// Differences returns the places in Removed of the lines that go, and in Added of those that come.
// The lines that stand in both, in the same order, are left out.
func (e *Edit) Differences() (gone, come []int) {
	places := make(map[string][]int, len(e.Removed))
	for i, line := range e.Removed {
		places[line] = append(places[line], i)
	}
	// The lines that stay are a longest rising run of old places, found as in patience sorting.
	type link struct{ old, now, previous int }
	var links []link
	var ends []int
	for now, line := range e.Added {
		if len(places[line]) == 0 {
			continue
		}
		l := link{places[line][0], now, -1}
		places[line] = places[line][1:]
		at, _ := slices.BinarySearchFunc(ends, l.old, func(end, old int) int { return links[end].old - old })
		if at > 0 {
			l.previous = ends[at-1]
		}
		if at == len(ends) {
			ends = append(ends, 0)
		}
		ends[at], links = len(links), append(links, l)
	}
	stays, stayed := make([]bool, len(e.Removed)), make([]bool, len(e.Added))
	if len(ends) > 0 {
		for i := ends[len(ends)-1]; i >= 0; i = links[i].previous {
			stays[links[i].old], stayed[links[i].now] = true, true
		}
	}
	return placesOfFalse(stays), placesOfFalse(stayed)
}

func placesOfFalse(flags []bool) (places []int) {
	for i, flag := range flags {
		if !flag {
			places = append(places, i)
		}
	}
	return places
}
