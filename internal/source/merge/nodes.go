package merge

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/store"
)

// A member is a node as one part knows it.
type member struct {
	part   *part
	name   string
	router bool
	description
}

// A description is what Connect, SwitchDump and RouterDump events say of whose they are.
type description struct {
	Machine    string `json:"machine"`
	DatapathID string `json:"dpid"`
	Address    string `json:"switch"`
	Observer   bool   `json:"observer"`
	Links      []struct {
		MAC string `json:"mac"`
	} `json:"links"`
}

// DescribesNode reports whether events of a kind say which machine their node is on.
func DescribesNode(kind store.Kind) bool {
	return kind == store.Connect || kind == store.SwitchDump || kind == store.RouterDump
}

func (p *part) findMembers(ctx context.Context) error {
	byName := map[string]*member{}
	for event, err := range p.Source.Events(0) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if p.end = event.Time.Add(p.Shift); p.start.IsZero() {
			p.start = p.end
		}
		m := byName[event.Node]
		if m == nil && event.Node != "" {
			m = &member{part: p, name: event.Node}
			byName[m.name], p.members = m, append(p.members, m)
		}
		if m != nil && event.Kind == store.RouterUpdate { // a log has no dump to say so
			m.router = true
		}
		if m != nil && DescribesNode(event.Kind) && m.DatapathID == "" && !m.router {
			m.router = event.Kind == store.RouterDump
			if err := json.Unmarshal(event.Data, &m.description); err != nil {
				return fmt.Errorf("%s: event %d: %w", p.Path, event.ID, err)
			}
		}
	}
	return nil
}

// base returns the member's name without its machine.
func (m *member) base() string { return strings.TrimPrefix(m.name, m.Machine+"/") }

// address returns where a switch speaks from, if that tells machines apart.
func (m *member) address() netip.Addr {
	if end, err := netip.ParseAddrPort(m.Address); err == nil && !end.Addr().IsLoopback() {
		return end.Addr()
	}
	return netip.Addr{}
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

// contradicts reports whether something shows that two members are different nodes.
func (m *member) contradicts(other *member) bool {
	a, b := m.part, other.part
	switch {
	case a == b || m.router != other.router:
		return true
	case m.DatapathID != "" && m.DatapathID == other.DatapathID && m.address().IsValid() && m.address() == other.address():
		return false // one switch, seen from each of its controllers
	case differ(m.Machine, other.Machine):
		return true
	case m.DatapathID != "" && m.DatapathID == other.DatapathID && (m.Observer || other.Observer):
		return false // one switch, seen by a monitor and by another source
	case a.Snapshot && b.Snapshot && m.Machine != "" && other.Machine != "":
		return false // A bridge that was made again has a new datapath id.
	case differ(m.DatapathID, other.DatapathID):
		return true
	case a.Snapshot && b.Snapshot:
		// A node is not dumped twice at once, except into several files of one folder.
		return a.start.Sub(b.start).Abs() < time.Second && !siblings(a.Path, b.Path)
	case a.Snapshot || b.Snapshot:
		return false
	default:
		return a.Clock != b.Clock || !a.start.After(b.end) && !b.start.After(a.end) || m.otherHardware(other)
	}
}

// siblings reports whether two paths are dumps of one node's different parts, such as s1.flows and s1.ports.
func siblings(a, b string) bool {
	return a != b && filepath.Dir(a) == filepath.Dir(b) && stem(a) == stem(b)
}

// otherHardware reports whether two routers have MAC addresses, and none in common.
func (m *member) otherHardware(other *member) bool {
	mine, theirs := m.macs(), other.macs()
	return len(mine) > 0 && len(theirs) > 0 &&
		!slices.ContainsFunc(mine, func(mac string) bool { return slices.Contains(theirs, mac) })
}

func (m *member) macs() (macs []string) {
	for _, link := range m.Links {
		if strings.Trim(link.MAC, "0:") != "" {
			macs = append(macs, link.MAC)
		}
	}
	return macs
}

// A node is the members that are one switch or router.
type node []*member

// base prefers any name to a datapath id.
func (n node) base() string {
	for _, m := range n {
		if m.base() != m.DatapathID {
			return m.base()
		}
	}
	return n[0].base()
}

func (n node) machine() (machine string) {
	for _, m := range n {
		machine = cmp.Or(machine, m.Machine)
	}
	return machine
}

// group joins each member to the one node that it may be. Members with a datapath id go first, so
// that one with only a name is not taken for the first of several that bear it.
func group(parts []*part) []node {
	var members []*member
	for _, p := range parts {
		members = append(members, p.members...)
	}
	slices.SortStableFunc(members, func(a, b *member) int { return len(b.DatapathID) - len(a.DatapathID) })
	var nodes []node
	known := map[string][]int{} // nodes, by their names and datapath ids
	for _, m := range members {
		fits := slices.Compact(slices.Sorted(slices.Values(slices.Concat(known[m.base()], known[m.DatapathID]))))
		fits = slices.DeleteFunc(fits, func(i int) bool { return slices.ContainsFunc(nodes[i], m.contradicts) })
		if len(fits) != 1 {
			fits, nodes = []int{len(nodes)}, append(nodes, nil)
		}
		nodes[fits[0]] = append(nodes[fits[0]], m)
		for _, key := range []string{m.base(), m.DatapathID} {
			if key != "" && !slices.Contains(known[key], fits[0]) {
				known[key] = append(known[key], fits[0])
			}
		}
	}
	return nodes
}

// nameNodes fills each part's names. A name that several nodes have becomes MACHINE/NAME, where a
// part's file stands in for a machine that is unknown or does not tell them apart.
func nameNodes(parts []*part) {
	nodes, labels := group(parts), labelParts(parts)
	uses, dumped := map[string]int{}, map[string]time.Time{}
	for _, n := range nodes {
		uses[n.base()]++
		uses[n.machine()+"/"+n.base()]++
	}
	for _, n := range nodes {
		name := n.base()
		if machine := n.machine(); uses[name] > 1 {
			if machine == "" || uses[machine+"/"+name] > 1 {
				machine = labels[n[0].part]
				for _, m := range n {
					m.part.machine = machine
				}
			}
			name = machine + "/" + name
		}
		for _, m := range n {
			m.part.names[m.name], m.part.dumped = name, dumped
			if first, ok := dumped[name]; m.part.Snapshot && (!ok || m.part.start.Before(first)) {
				dumped[name] = m.part.start
			}
		}
	}
}

func stem(path string) string {
	name := strings.TrimSuffix(filepath.Base(path), ".gz")
	return strings.TrimSuffix(name, filepath.Ext(name))
}

// labelParts names each part by its file, else by its folder, else by its number.
func labelParts(parts []*part) map[*part]string {
	choices := func(p *part) []string {
		path, _ := filepath.Abs(p.Path) // Without it there is only one choice fewer.
		return []string{stem(path), filepath.Base(path), filepath.Base(filepath.Dir(path))}
	}
	uses := map[string]int{}
	for _, p := range parts {
		for _, choice := range slices.Compact(choices(p)) {
			uses[choice]++
		}
	}
	labels := map[*part]string{}
	for i, p := range parts {
		labels[p] = fmt.Sprintf("%s-%d", stem(p.Path), i+1)
		if at := slices.IndexFunc(choices(p), func(choice string) bool { return uses[choice] == 1 }); at >= 0 {
			labels[p] = choices(p)[at]
		}
	}
	return labels
}
