package bridges

import (
	"context"
	"fmt"
	"net/netip"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/sys/ovs"
)

// A Set is the bridges of one Open vSwitch. Its methods must not run at the same time, but for
// those of different bridges.
type Set struct {
	OVS *ovs.Instance
	// Controller, if set, is the target that each bridge connects to. It must be there from the
	// start, since Open vSwitch empties a bridge that gets its first controller.
	Controller string

	bridges  map[string]*Bridge
	underlay []netip.Addr
	// stale says that the datapath's cache may hold what the tables no longer say.
	stale bool
}

// A Bridge is one switch, and what it was last made to hold.
type Bridge struct {
	name string
	set  *Set
	// versions are those to speak, best first. The recorded switch's own keeps its rules' spelling.
	versions [2]openflow.Version
	conns    map[openflow.Version]*ovs.Channel

	config   string
	ports    map[uint32]heldPort
	failures map[string]string // of ports, by name

	rules    map[*model.Rule]struct{}
	groups   map[uint32]*model.Group
	meters   map[uint32]*flow.Meter
	standIns map[uint32]*flow.Meter // those of the meters that no dump gave
	tlvs     []flow.TLVMapping
	miss     [256]flow.Miss
	refused  map[any]string // by the model's object

	mu    sync.Mutex
	heard []*openflow.PacketIn
}

// Bridge returns a bridge of the last plan.
func (s *Set) Bridge(name string) *Bridge { return s.bridges[name] }

// Load gives every bridge its rules, all at once: Open vSwitch takes a few messages from each
// connection in each turn of its loop. It passes over those that untouched picks, if that is not
// nil, and returns what was refused.
func (s *Set) Load(ctx context.Context, p *plan.Plan, untouched func(*model.Node) bool) (omissions []string, err error) {
	work, loading := errgroup.WithContext(ctx)
	changed := make([]bool, len(p.Bridges))
	for i, planned := range p.Bridges {
		if untouched != nil && untouched(planned.Node) {
			continue
		}
		work.Go(func() (err error) {
			if changed[i], err = s.bridges[planned.Name].load(loading, planned); err != nil {
				return fmt.Errorf("loading %s: %w", planned.Node.Name, err)
			}
			return nil
		})
	}
	if err := work.Wait(); err != nil {
		return nil, err
	}
	for i, planned := range p.Bridges {
		s.stale = s.stale || changed[i]
		omissions = append(omissions, s.bridges[planned.Name].omissions(planned.Node)...)
	}
	return omissions, nil
}

// Settle returns when packets meet what the bridges were last given.
func (s *Set) Settle(ctx context.Context, p *plan.Plan) error {
	for _, planned := range p.Bridges {
		changed, err := s.bridges[planned.Name].setPorts(ctx, p, planned)
		if err != nil {
			return fmt.Errorf("setting the ports of %s: %w", planned.Node.Name, err)
		}
		s.stale = s.stale || changed
	}
	if !s.stale {
		return nil
	}
	return s.Purge(ctx)
}

// Purge empties the datapath's cache, which a barrier does not wait for. It also brings the rules'
// counters up to date.
func (s *Set) Purge(ctx context.Context) error {
	if s.stale = false; len(s.bridges) == 0 {
		return nil
	}
	// The turn lets Open vSwitch hand its changed tables and ports to the datapath.
	if err := s.Turn(ctx); err != nil {
		return err
	}
	_, err := s.OVS.Appctl(ctx, "revalidator/purge")
	return err
}

// Turn returns when Open vSwitch has been once round its loop, and so has read from every port.
func (s *Set) Turn(ctx context.Context) (err error) {
	for i := 0; i < 2 && err == nil && s.OVS != nil; i++ {
		_, err = s.OVS.Appctl(ctx, "version")
	}
	return err
}

// Close closes the connections.
func (s *Set) Close() {
	for _, b := range s.bridges {
		b.close()
	}
}

func (b *Bridge) close() {
	for _, c := range b.conns {
		c.Close()
	}
	clear(b.conns)
}

func (b *Bridge) conn(ctx context.Context, version openflow.Version) (*ovs.Channel, error) {
	if c := b.conns[version]; c != nil {
		return c, nil
	}
	c, err := b.set.OVS.OpenChannel(ctx, b.name, version, b.hear)
	if err == nil {
		b.conns[version] = c
	}
	return c, err
}

// ask sends messages that must all be taken, and returns the replies.
func (b *Bridge) ask(ctx context.Context, version openflow.Version, bodies ...any) ([]any, error) {
	c, err := b.conn(ctx, version)
	if err != nil {
		return nil, err
	}
	return c.Ask(ctx, bodies...)
}
