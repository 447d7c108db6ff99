package fabric

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/packet/firewall"
)

// maxRefusals is how many lines a tool may refuse before all of its rules are given up.
const maxRefusals = 20

// refusedLine finds the line's number in a complaint of iptables-restore, ipset or nft.
var refusedLine = regexp.MustCompile(`(?:[Ll]ine:? |/dev/stdin:)(\d+)`)

// setFirewall loads the rules of each tool whose rules differ. It forgets the connections, whose
// translations belong to another time.
func (s *Space) setFirewall(ctx context.Context, wanted []firewall.Section) {
	edits := firewall.Compare(s.firewall, wanted)
	if len(edits) == 0 {
		return
	}
	for _, tool := range firewall.Tools {
		if slices.ContainsFunc(edits, func(e firewall.Edit) bool { return e.Tool == tool }) {
			s.refusedRules[tool] = s.load(ctx, tool, netfilter.FormatReload(tool, s.firewall, wanted))
		}
	}
	for _, e := range edits {
		if e.Tool == firewall.IPSet && e.Deletes { // only now that no rule names it
			s.load(ctx, e.Tool, []string{"destroy " + e.Name})
		}
	}
	s.firewall = wanted
	_ = s.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }) // the kernel may track none
}

// load hands lines to a tool, and again without each that it refuses. It returns the reasons.
func (s *Space) load(ctx context.Context, tool firewall.Tool, lines []string) (refused []string) {
	command := []string{string(tool) + "-restore"}
	switch tool {
	case firewall.NFT:
		command = []string{"nft", "-f", "/dev/stdin"}
	case firewall.IPSet:
		command = []string{"ipset", "-exist", "restore"}
	case firewall.IPTables, firewall.IP6Tables:
		command = []string{string(tool) + "-nft-restore"}
	}
	for {
		_, err := s.Output(ctx, strings.Join(lines, "\n")+"\n", command[0], command[1:]...)
		if err == nil {
			return refused
		}
		reason, _, _ := strings.Cut(err.Error(), "\n")
		var number int
		if found := refusedLine.FindStringSubmatch(err.Error()); found != nil {
			number, _ = strconv.Atoi(found[1]) // too large a one is no line
		}
		if number < 1 || number > len(lines) || lines[number-1] == "COMMIT" || len(refused) == maxRefusals {
			return []string{fmt.Sprintf("the rules of %s: %s", tool, reason)}
		}
		refused, lines = append(refused, strings.TrimSpace(lines[number-1])+": "+reason), slices.Delete(lines, number-1, number)
	}
}
