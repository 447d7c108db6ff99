package races

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/changefile"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/ordering"
)

// A Change is a list of updates to one state of a network. It is not safe for concurrent use.
type Change struct {
	from *playback.State
	// net is a clone of from's. Between calls, none of the lines has applied to it.
	net *model.Network
	// lines holds the updates. Their Seq is their index, and their Epoch counts the barriers above.
	lines    []*ordering.Message
	warnings []string
	// derived says that MED has worked the lines out, so that their order is nobody's intent.
	derived bool
}

// ReadChange reads a change file, or one node's file of flows or of ip commands: see [ChangeFile].
// A line that its switch or kernel would refuse is an error.
func ReadChange(from *playback.State, path string) (*Change, error) {
	file, form, node, err := ChangeFile(from.Network(), path)
	switch {
	case err != nil:
		return nil, err
	case form == changefile.FlowDump:
		return nil, file.Errorf(0, "it is a dump of flows, not a list of updates; put it in a folder as %s.flows, and apply that", node.Name)
	case node != nil:
		file = changefile.For(node.Name, file)
	}
	return parseChange(from, file)
}

// ChangeFile reads a file of changes. If its lines name no node, it also returns the one that they
// are for: that which path names as NODE=FILE, or else that which the file is named after, or else the
// only switch or router.
func ChangeFile(net *model.Network, path string) (file textfile.File, form changefile.Form, node *model.Node, err error) {
	if name, rest, ok := strings.Cut(path, "="); ok {
		if _, missing := os.Stat(path); missing != nil {
			if node, err = net.Node(name); err != nil {
				return file, form, nil, err
			}
			path = rest
		}
	}
	if file, err = textfile.Read(path); err != nil {
		return file, form, nil, err
	}
	form = changefile.FormOf(file, func(word string) bool {
		_, err := net.Node(word)
		return err == nil
	})
	if form == changefile.NamesNodes || node != nil {
		return file, form, node, nil
	}
	stem, _, _ := strings.Cut(filepath.Base(path), ".")
	fitting := slices.DeleteFunc(verdict.Present(net), func(n *model.Node) bool { return (n.Router != nil) != (form == changefile.Batch) })
	if node, _ = net.Node(stem); slices.Contains(fitting, node) {
		return file, form, node, nil
	} else if len(fitting) == 1 {
		return file, form, fitting[0], nil
	}
	return file, form, nil, file.Errorf(file.Lines[0].Number, "the line must start with a node's name, unless the whole file is for one node: then name it after that, or give it as NODE=%s", path)
}

func parseChange(from *playback.State, file textfile.File) (*Change, error) {
	steps, err := changefile.Parse(file, func(name string) (*ofctl.Names, error) {
		node, err := from.Network().Node(name)
		if err != nil {
			return nil, err
		}
		return node.Names(), nil
	})
	if err != nil {
		return nil, err
	}
	c, err := newChange(from, file, steps)
	if err == nil && len(c.lines) == 0 {
		c.warnings = append(c.warnings, file.Name+": it holds no update")
	}
	return c, err
}

// newChange applies steps once, to learn what each does. The file names them in errors.
func newChange(from *playback.State, file textfile.File, steps []changefile.Step) (*Change, error) {
	c := &Change{from: from, net: from.Network().Clone()}
	nodes, epoch := map[string]*model.Node{}, 0
	for i := range steps {
		step := &steps[i]
		if step.Barrier {
			epoch++
			continue
		}
		if nodes[step.Node] == nil {
			nodes[step.Node], _ = c.net.Node(step.Node) // whoever made the step has found it
		}
		m := &ordering.Message{
			Origin: model.Origin{Line: step.Line, Time: from.Moment().Time},
			Node:   nodes[step.Node], Seq: len(c.lines), Epoch: epoch, Written: step.String(),
		}
		if err := fill(m, step); err != nil {
			return nil, file.Errorf(step.Line, "%w", err)
		}
		c.lines = append(c.lines, m)
		if step.Warning != "" {
			c.warnings = append(c.warnings, file.Errorf(step.Line, "%s", step.Warning).Error())
		}
	}
	c.passOnCarrier()
	vetted := map[gateway]bool{}
	for _, m := range c.lines {
		var err error
		if m.Changes, err = m.Apply(c.net); err != nil {
			return nil, file.Errorf(m.Line, "%s would refuse %q: %w", m.Node.Name, m.Written, err)
		}
		for _, g := range gatewaysOf(m) {
			if !vetted[g] && g.stray() {
				c.warnings = append(c.warnings, file.Errorf(m.Line, "no route of %s puts the gateway %s on %s, so the kernel may refuse this", m.Node.Name, g.via, g.link).Error())
			}
			vetted[g] = true
		}
		if len(m.Changes) == 0 && len(m.Updates) > 0 && m.Node.WhyUnknown() == "" {
			c.warnings = append(c.warnings, file.Errorf(m.Line, "it changes nothing, as %s holds nothing that it selects", m.Node.Name).Error())
		}
	}
	c.undo(len(c.lines))
	return c, nil
}

// fill gives a message the update of a step.
func fill(m *ordering.Message, step *changefile.Step) error {
	switch {
	case m.Node.Status.Absent:
		return fmt.Errorf("%s is not in the source at this time", m.Node.Name)
	case step.Switch != nil:
		m.Updates = []flow.Update{step.Switch}
	case step.Router != nil:
		m.Routing = []routing.Update{*step.Router}
	default:
		number, err := m.Node.Port(step.Port.Port)
		m.Port = &ordering.PortState{Number: number, Up: step.Port.Up}
		return err
	}
	return nil
}

// passOnCarrier lets the switch at the far end of a link see its port go down or up, as fast failover
// needs, unless the change sets that port itself.
func (c *Change) passOnCarrier() {
	set := map[model.End]bool{}
	for _, m := range c.lines {
		if m.Port != nil {
			set[model.End{Node: m.Node, Port: m.Port.Number}] = true
		}
	}
	for _, m := range c.lines {
		if m.Port == nil {
			continue
		}
		if wire := m.Node.Wires[m.Port.Number]; wire != nil && len(wire.Peers) == 1 {
			peer := wire.Peers[0]
			port := peer.Node.Ports[peer.Port]
			m.Port.Carrier = peer.Node.Switch != nil && port != nil && port.Interface.Type != "patch" && !set[peer]
		}
	}
}

// undo takes back the first n lines, which have applied.
func (c *Change) undo(n int) {
	for _, m := range slices.Backward(c.lines[:n]) {
		model.Undo(m.Changes)
	}
}

// Warnings names the lines that probably do not do what their author meant.
func (c *Change) Warnings() []string { return slices.Clone(c.warnings) }

// String returns the change as a change file.
func (c *Change) String() string {
	var text strings.Builder
	for i, m := range c.lines {
		if i > 0 && m.Epoch != c.lines[i-1].Epoch {
			text.WriteString("barrier\n")
		}
		text.WriteString(m.Written + "\n")
	}
	return text.String()
}

// onlyPrefix starts an order that implies no other line.
const onlyPrefix = "only:"

// State returns the network once some lines have applied, as in "3,5", "1-7" or "none". What must
// come before them has too, unless the order starts with "only:". The empty order is the whole change.
func (c *Change) State(order string, o Ordering) (*playback.State, error) {
	listed, only := strings.CutPrefix(order, onlyPrefix)
	chosen, err := parseOrder(listed, c.lines, "the lines with an update")
	if err != nil {
		return nil, err
	}
	if order == "" {
		chosen = c.lines
	} else if !only {
		chosen = c.withEarlier(chosen, o)
	}
	net := c.net.Clone()
	for _, m := range chosen {
		if _, err := m.Apply(net); err != nil && !o.Reorder {
			return nil, errors.Join(fmt.Errorf("in this order %s would refuse line %d", m.Node.Name, m.Line), err)
		}
	}
	return c.from.Recording().StateOf(net, c.from.Moment(), c.from.Faults()...), nil
}

// withEarlier returns some lines, each after those that must come before it.
func (c *Change) withEarlier(chosen []*ordering.Message, o Ordering) (all []*ordering.Message) {
	before := ordering.KeepsOrder
	if o.Reorder {
		before = ordering.Reorders
	}
	left := slices.Clone(c.lines)
	for _, next := range chosen {
		left = slices.DeleteFunc(left, func(m *ordering.Message) bool {
			due := m == next || m.Epoch < next.Epoch || m.Seq < next.Seq && m.Node == next.Node && before(m, next)
			if due {
				all = append(all, m)
			}
			return due
		})
	}
	return all
}
