package failure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/reach"
)

// mostTries bounds the sets of links that are made to fail for one question.
const mostTries = 10000

// A Survival says whether some connections would outlast the failure of any few links.
type Survival struct {
	// Result is Works, Fails or Undecided.
	Result verdict.Result
	// Cut is the links that end the connections or leave them in doubt, and Reason says so.
	Cut    Failure
	Reason string
	// NeedsDaemon says that the doubt is whether a routing daemon would find a way that the tables lack.
	NeedsDaemon bool
	// Paths are those of one of the connections while no link has failed. Their nodes are of a copy of the network.
	Paths []engine.Path
}

// Survives tries the connections of a host that meet a match with any one link down, then with any two,
// up to most. It returns nil if they do not even work as things are.
func Survives(ctx context.Context, net *model.Network, from reach.Source, match flow.Match, most int) (*Survival, error) {
	w := net.Clone()
	s := survivor{tester: newTester(w, inventory.New(w).Hosts(), nil), source: from, routed: hasDaemon(w)}
	s.senders = slices.DeleteFunc(slices.Clone(s.Hosts().Owning(from.Addr)), func(host model.Host) bool { return host.Name != from.Name })
	s.wanted = reach.Connections{from: reach.Matching(s.Sets(), match)}
	s.Focus(s.wanted)
	table, err := s.Explore(ctx, s.senders, false)
	if err != nil || len(s.wanted.Minus(s.Sets(), table.Hoped)) > 0 {
		return nil, err
	}
	s.Result, s.Paths = verdict.Works, s.Try(from, s.wanted[from]).Paths()
	links, _ := List(w, Links) // it fails only for want of links, and then none can cut anything
	for size := 1; size <= most && err == nil && s.Result != verdict.Fails; size++ {
		err = s.tryAll(ctx, nil, links, size)
	}
	if errors.Is(err, errTooMany) {
		if err = nil; s.Result == verdict.Works {
			s.Result, s.Reason = verdict.Undecided, fmt.Sprintf("only %d of the ways for %d of the %d links to fail were tried", mostTries, most, len(links))
		}
	}
	return &s.Survival, err
}

var errTooMany = errors.New("too many failures to try")

// A survivor looks for the fewest links that cut some connections.
type survivor struct {
	*tester
	Survival
	source  reach.Source
	senders []model.Host
	wanted  reach.Connections
	routed  bool // by a daemon
	tries   int
}

// tryAll fails the chosen links together with each choice of more from the rest, until one is a sure cut.
func (s *survivor) tryAll(ctx context.Context, chosen, rest []Failure, more int) error {
	if more == 0 {
		if s.tries++; s.tries > mostTries {
			return errTooMany
		}
		if s.Crowded() {
			carry := s.Compact()
			s.wanted.Update(func(_ reach.Source, set bdd.Set) bdd.Set { return carry(set) })
		}
		f := together(chosen)
		return s.during(f, func() error { return s.judge(ctx, f) })
	}
	for i := 0; i < len(rest) && s.Result != verdict.Fails; i++ {
		if err := s.tryAll(ctx, append(chosen, rest[i]), rest[i+1:], more-1); err != nil {
			return err
		}
	}
	return nil
}

func together(failures []Failure) (all Failure) {
	var names []string
	for _, f := range failures {
		names, all.Nodes, all.Ends = append(names, f.Name), append(all.Nodes, f.Nodes...), append(all.Ends, f.Ends...)
	}
	all.Name, all.Nodes = strings.Join(names, " and "), reach.SortNames(all.Nodes)
	return all
}

// judge keeps a failure that cuts the connections, or else the first that leaves them in doubt.
func (s *survivor) judge(ctx context.Context, f Failure) error {
	table, err := s.Explore(ctx, s.senders, false)
	if err != nil {
		return err
	}
	return bdd.Guard(func() {
		sets := s.Sets()
		lost, doubted := s.wanted.Minus(sets, table.Hoped), s.wanted.Minus(sets, table.Works)
		if s.routed { // where some path is left, the daemon only has to withdraw the others
			doubted = doubted.Minus(sets, table.Some)
			lost = s.severed(doubted, f)
		}
		switch without := "without " + f.Name + ", "; {
		case len(lost) > 0:
			s.Result, s.Cut, s.Reason, s.NeedsDaemon = verdict.Fails, f, without+s.explain(lost), false
		case len(doubted) > 0 && s.Result == verdict.Works:
			s.Result, s.Cut, s.Reason = verdict.Undecided, f, without+s.explain(doubted)
			s.NeedsDaemon = s.routed && len(doubted.Minus(sets, table.Hoped)) > 0
		}
	})
}

func (s *survivor) explain(connections reach.Connections) string {
	if attempt := s.Try(s.source, connections[s.source]); attempt != nil && attempt.Culprit() != nil {
		return attempt.Culprit().Sentence()
	}
	return "no way is left"
}
