package playback

import (
	"context"
	"iter"
	"math"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store"
)

// A Player holds the state of a recording at one moment, and moves it forward.
type Player struct {
	// Network is changed in place by each step. Its user may change it between steps, but must undo that.
	Network *model.Network
	memory

	recording *Recording // nil in an Indexer, whose player has no links or hosts
	survey    *survey
	wiring    *wiring
	nextTurn  uint64 // the event at which links or hosts next change
	replug    bool   // the VMs at the ports may have changed
	// unread holds the switches whose flows may tell of other guests since the last step.
	unread    map[*model.Node]bool
	timers    timers
	at        Moment
	step      Step
	decoded   *openflow.Message // of the event being played, if it was decoded ahead
	updates   []Update          // room for those of the next steps
	gathering bool              // the step is a snapshot or a bundle that the next event may add to
	progress  func(done, total int64)
}

// memory is what a player must know beside the network. It is stored in checkpoints.
type memory struct {
	Event    uint64 // the last that was played
	Refusals int    // how many of the events played were known to be refused
	Nodes    []*nodeMemory
	Running  map[string]runningFault
}

type nodeMemory struct {
	Connections map[uint32]*connection
	Controlled  bool              // a connection has been seen
	Orphaned    model.Origin      // the end of the last connection, while there is none
	LastDelete  time.Time         // when the switch was last told to delete something
	Plugs       map[uint32]uint64 // the cookie of the OVN port binding that each edge port last had
	Guests      map[uint32]guest  // the VM at each edge port, where only flows tell of it
	Delayed     string            // why its events are held up, while they are
	Echoes      echoes

	noListings bool // none of the connections has one
}

func newPlayer(s *survey) *Player {
	return &Player{Network: model.NewNetwork(), survey: s, nextTurn: math.MaxUint64}
}

// Moment returns where the player stands.
func (p *Player) Moment() Moment { return p.at }

// Advance plays up to a moment.
func (p *Player) Advance(ctx context.Context, until Moment) error {
	for _, err := range p.Steps(ctx, until) {
		if err != nil {
			return err
		}
	}
	return nil
}

// Steps plays up to a moment, and yields each step once it is made. The loop may be left early and
// started again. An error ends the sequence, and the player's use.
func (p *Player) Steps(ctx context.Context, until Moment) iter.Seq2[*Step, error] {
	return func(yield func(*Step, error) bool) {
		going := true
		err := p.run(ctx, until, func() bool {
			going = yield(&p.step, nil)
			return going
		})
		if err != nil && going {
			yield(nil, err)
		}
	}
}

func (p *Player) run(ctx context.Context, until Moment, yield func() bool) error {
	r := p.recording
	if p.wiring != r.wiring {
		if err := p.catchUp(ctx); err != nil || len(p.step.Changes) > 0 && !yield() {
			return err
		}
	}
	if going, err := p.playEvents(ctx, until, yield); !going || !p.endSnapshot(yield) {
		return err
	}
	if until.Event == 0 && !until.Time.Before(p.at.Time) && p.fire(until.Time, yield) {
		p.at = Moment{Time: until.Time}
	}
	return nil
}

func (p *Player) playEvents(ctx context.Context, until Moment, yield func() bool) (going bool, err error) {
	r := p.recording
	if p.Event >= r.Last {
		return true, nil
	}
	pace := pacer{progress: p.progress, total: int64(r.Last - max(p.Event, r.First-1))}
	for e, err := range r.eventsAfter(p.Event, until) {
		if err == nil {
			err = pace.tick(ctx)
		}
		if err != nil {
			return false, err
		}
		if e.ID > r.Last || !until.Includes(e.Event) && !p.joins(e.Event) {
			break
		}
		if going, err = p.play(e, yield); !going {
			return false, err
		}
	}
	return true, nil
}

// play makes the steps that are due before an event, and then the event's own. It stops where yield
// says so, which may be before the event.
func (p *Player) play(next decodedEvent, yield func() bool) (going bool, err error) {
	e := next.Event
	if !p.joins(e) {
		if !p.endSnapshot(yield) || !p.fire(e.Time, yield) {
			return false, nil
		}
		p.step = Step{}
	}
	kind := kindOf(e.Kind)
	i := p.survey.index(e.Node)
	if i >= len(p.Network.Nodes) {
		p.addNodes()
	}
	var n *model.Node
	if i >= 0 && p.survey.Nodes[i].takes(kind.owner) {
		n = p.Network.Nodes[i]
	}
	if !p.gathering {
		p.step.Node = n
	} else if n != p.step.Node && kind.owner != ofNetwork {
		p.step.Node = nil
	}
	p.Event, p.at = e.ID, Moment{e.Time.UTC(), e.ID}
	p.step.Moment, p.step.Event, p.step.Origin = p.at, *e, originOf(e)
	p.decoded = next.message
	changes := len(p.step.Changes)
	if err := p.apply(kind, n, e); err != nil {
		return false, err
	}
	p.checkEncapsulation(n, changes)
	if p.noteGuests(); e.ID >= p.nextTurn || p.replug && p.wiring != nil {
		p.rewire()
	}
	p.gathering = kind.snapshot || reportsChange(e)
	return p.gathering || yield(), nil
}

// reportsChange reports whether a switch tells, unasked, of what another connection changed. A
// bundle takes several such messages, which the recorder gives one time.
func reportsChange(e *store.Event) bool {
	if e.Kind != store.FromSwitch {
		return false
	}
	kind := openflow.TypeOf(e.Data)
	return kind == openflow.TypeRequestForward || kind == openflow.TypeFlowMonitorReply && openflow.XID(e.Data) == 0
}

// joins reports whether an event is part of the snapshot, or the bundle, that is being gathered.
func (p *Player) joins(e *store.Event) bool {
	last := &p.step.Event
	if !p.gathering || !e.Time.Equal(last.Time) || e.Source != last.Source {
		return false
	}
	if kindOf(last.Kind).snapshot {
		return kindOf(e.Kind).snapshot
	}
	return reportsChange(e) && e.Node == last.Node && e.Conn == last.Conn
}

func (p *Player) endSnapshot(yield func() bool) bool {
	if !p.gathering {
		return true
	}
	p.gathering = false
	return yield()
}

func (p *Player) apply(kind eventKind, n *model.Node, e *store.Event) error {
	if kind.play == nil || n == nil && kind.owner.isNode() {
		return nil
	}
	if kind.provesNode && n.Status.Absent {
		p.arrive(n, e)
	}
	err := kind.play(p, n, e)
	if n != nil {
		p.stayDelayed(n)
	}
	if e.Source == rebuiltSource { // what was dropped before it is no drift
		p.step.Compared = nil
	}
	return err
}

// changed adds changes that have been made to the step, and starts the timers of their rules.
func (p *Player) changed(changes []model.Change) {
	for _, c := range changes {
		if r, ok := c.New.(*model.Rule); ok && r.Expiry != nil {
			p.startTimers(c.Node, r)
		}
		p.notePlug(c)
	}
	if p.step.Changes == nil {
		p.step.Changes = changes
	} else {
		p.step.Changes = append(p.step.Changes, changes...)
	}
}

func (p *Player) setStatus(n *model.Node, change func(*model.Status)) {
	status := *n.Status
	change(&status)
	p.changed(n.SetStatus(status, p.step.Origin))
}

func (p *Player) addNodes() {
	for _, facts := range p.survey.Nodes[len(p.Network.Nodes):] {
		facts.addTo(p.Network)
		p.Nodes = append(p.Nodes, &nodeMemory{})
	}
}

// revise brings the nodes, links and hosts into line with the survey.
func (p *Player) revise() {
	p.addNodes()
	for i, facts := range p.survey.Nodes {
		facts.describe(p.Network.Nodes[i])
	}
	p.wiring, p.Network.OVN = p.recording.wiring, p.recording.OVN().Nearest(p.Event)
	p.rewire()
}

// catchUp makes the step that takes in what an extended survey says of the past.
func (p *Player) catchUp(ctx context.Context) error {
	p.step = Step{Moment: p.at, Cause: Revised, Origin: model.Origin{Event: p.Event, Time: p.at.Time}}
	p.revise()
	if p.Refusals == p.survey.refusalsUpTo(p.Event) {
		return nil
	}
	fresh, err := p.recording.Seek(ctx, Moment{p.at.Time, p.Event})
	if err != nil {
		return err
	}
	for i, n := range p.Network.Nodes {
		if n.Switch != nil {
			p.changed(n.Imitate(fresh.Network.Nodes[i]))
		}
	}
	p.memory = fresh.memory
	return nil
}
