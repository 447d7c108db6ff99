package ruleset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/sys/netns"
)

// A Listing is a firewall, with the reason for each tool whose rules it lacks.
type Listing struct {
	firewall.Dump
	Trouble []error
}

// List returns the firewall of a namespace, without the tables of MED's own faults. It fails only if
// the kernel cannot be asked, which takes CAP_NET_ADMIN.
func List(ctx context.Context, ns *netns.Namespace) (*Listing, error) {
	l, err := newLister(ns)
	if err != nil {
		return nil, err
	}
	defer l.close()
	if err := errors.Join(l.listTables(ctx), l.poll(ctx)); err != nil {
		return nil, err
	}
	return l.listing(), nil
}

// A lister holds what each tool last listed.
type lister struct {
	ns    *netns.Namespace
	conn  *conn
	parts map[firewall.Tool]part
	// changed says that a part has changed since the last listing was made.
	changed bool
	ipsets  uint64 // a hash of them, as the kernel last dumped them
}

// A part is what one tool listed, or why it could not.
type part struct {
	sections []firewall.Section
	err      error
}

func newLister(ns *netns.Namespace) (*lister, error) {
	c, err := dial(ns)
	return &lister{ns: ns, conn: c, parts: map[firewall.Tool]part{}}, err
}

func (l *lister) close() { _ = l.conn.Close() }

func (l *lister) listing() *Listing {
	all := &Listing{}
	for _, tool := range firewall.Tools {
		if p := l.parts[tool]; p.err != nil {
			all.Lacks, all.Trouble = append(all.Lacks, tool), append(all.Trouble, fmt.Errorf("the rules of %s cannot be listed: %w", tool, p.err))
		} else {
			all.Tools, all.Sections = append(all.Tools, tool), append(all.Sections, p.sections...)
		}
	}
	l.changed = false
	return all
}

// listTables lists nftables. A table is taken from iptables if that shows every chain of it, as nft
// cannot print all of iptables' matches.
func (l *lister) listTables(ctx context.Context) error {
	rest, err := l.conn.chains()
	if err != nil {
		return err
	}
	for tool, family := range map[firewall.Tool]string{firewall.IPTables: "ip ", firewall.IP6Tables: "ip6 "} {
		var p part
		if slices.ContainsFunc([]string{"raw", "mangle", "nat", "filter", "security"}, func(name string) bool { return rest[family+name] != nil }) {
			p = l.run(ctx, tool, string(tool)+"-nft-save")
		}
		unlisted := map[string]int{}
		for table, chains := range rest {
			unlisted[table] = len(chains)
		}
		for _, s := range p.sections {
			if rest[family+s.Table][s.Name] {
				unlisted[family+s.Table]--
			}
		}
		sections := slices.DeleteFunc(p.sections, func(s firewall.Section) bool { return unlisted[family+s.Table] > 0 })
		for _, s := range sections {
			delete(rest, family+s.Table)
		}
		l.parts[tool] = part{sections: sections} // if it has failed, its tables are left to nft
	}
	var p part
	if len(rest) > 0 {
		p = l.run(ctx, firewall.NFT, "nft", "list", "ruleset")
	}
	sections := slices.DeleteFunc(p.sections, func(s firewall.Section) bool { return rest[s.Table] == nil })
	l.parts[firewall.NFT], l.changed = part{sections: sections, err: p.err}, true
	return ctx.Err()
}

// poll lists what the kernel changes without a word: ipsets, and the tables of iptables-legacy.
func (l *lister) poll(ctx context.Context) error {
	hash, err := l.conn.hashIPSets()
	if err != nil {
		return err
	}
	if hash != l.ipsets {
		l.ipsets = hash
		l.update(ctx, firewall.IPSet, hash != 0, "ipset", "save")
	}
	var names [2][]byte
	err = l.ns.Do(func() error {
		for i, file := range []string{"ip_tables_names", "ip6_tables_names"} {
			names[i], _ = os.ReadFile("/proc/thread-self/net/" + file) // it is there only with the module
		}
		return nil
	})
	for i, tool := range []firewall.Tool{firewall.IPTablesLegacy, firewall.IP6TablesLegacy} {
		l.update(ctx, tool, len(names[i]) > 0, string(tool)+"-save")
	}
	return cmp.Or(err, ctx.Err())
}

func (l *lister) update(ctx context.Context, tool firewall.Tool, present bool, command ...string) {
	var now part
	if present {
		now = l.run(ctx, tool, command...)
	}
	old := l.parts[tool]
	l.parts[tool] = now
	l.changed = l.changed || (old.err == nil) != (now.err == nil) || len(firewall.Compare(old.sections, now.sections)) > 0
}

// run runs a tool that lists rules.
func (l *lister) run(ctx context.Context, tool firewall.Tool, command ...string) (p part) {
	var output string
	if output, p.err = l.ns.Output(ctx, "", command[0], command[1:]...); p.err == nil {
		p.sections, p.err = netfilter.ReadOutput(textfile.FromString(command[0], output), tool)
	}
	return p
}
