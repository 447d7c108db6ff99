package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/source/kernel"
	"github.com/med/med/internal/source/ruleset"
	"github.com/med/med/internal/sys/netns"
)

// filterQdisc matches the qdiscs that hold filters. Others only delay or limit packets.
var filterQdisc = regexp.MustCompile(`(?m)^qdisc (ingress|clsact) .*\n`)

// planStack saves what steers a router's packets besides its links and routes.
func (t *taker) planStack(name string, ns *netns.Namespace) {
	add := func(extension string, optional bool, read func(context.Context) (string, error)) {
		t.jobs = append(t.jobs, &job{file: name + extension, optional: optional, read: func(ctx context.Context) ([]byte, error) {
			text, err := read(ctx)
			return []byte(text), err
		}})
	}
	add(".sysctl", false, func(context.Context) (string, error) { return listSysctls(ns) })
	add(".fdb", false, func(ctx context.Context) (string, error) { return ns.Output(ctx, "", "bridge", "fdb", "show") })
	add(".vlans", true, func(ctx context.Context) (string, error) { return ns.Output(ctx, "", "bridge", "vlan", "show") })
	add(".qdiscs", true, func(ctx context.Context) (string, error) {
		text, err := ns.Output(ctx, "", "tc", "qdisc", "show")
		return strings.Join(filterQdisc.FindAllString(text, -1), ""), err
	})
	add(".xfrm", true, func(ctx context.Context) (string, error) {
		text, err := ns.Output(ctx, "", "ip", "xfrm", "policy") // policies hold no keys
		if err != nil && strings.Contains(err.Error(), "not supported") {
			err = nil
		}
		return text, err
	})
	add(".ipvs", true, func(context.Context) (string, error) {
		var data []byte
		err := ns.Do(func() (err error) {
			data, err = os.ReadFile(kernel.VirtualServices)
			return err
		})
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return string(data), err
	})
	rules := &job{file: name + ".nft"}
	rules.read = func(ctx context.Context) ([]byte, error) { return rules.listFirewall(ctx, name, ns) }
	t.jobs = append(t.jobs, rules)
}

func listSysctls(ns *netns.Namespace) (string, error) {
	settings, err := kernel.ReadSysctls(ns)
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s = %d\n", name, settings[name])
	}
	return text.String(), err
}

// listFirewall returns the rules of nft, and makes a further file for each other tool that has any.
func (j *job) listFirewall(ctx context.Context, name string, ns *netns.Namespace) ([]byte, error) {
	listing, err := ruleset.List(ctx, ns)
	if err != nil {
		return nil, err
	}
	nft := []string{"# The tables of nftables that no other file holds"}
	for i, tool := range listing.Lacks {
		nft, j.trouble = append(nft, netfilter.NotListed+string(tool)), append(j.trouble, fmt.Sprintf("%s: %v", name, listing.Trouble[i]))
	}
	j.further = map[string][]byte{}
	for _, tool := range listing.Tools {
		if lines := netfilter.Format(tool, listing.Sections); tool == firewall.NFT {
			nft = append(nft, lines...)
		} else if len(lines) > 0 {
			j.further[name+"."+strings.Replace(string(tool), "ipset", "ipsets", 1)] = []byte(strings.Join(lines, "\n") + "\n")
		}
	}
	return []byte(strings.Join(nft, "\n") + "\n"), nil
}
