package playback

import (
	"slices"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/store/payload"
)

// configure gives a switch the settings that a dump has.
func (p *Player) configure(n *model.Node, d *payload.SwitchDump) {
	controllers, _ := p.Connections(n)
	p.changed(n.Configure(func(c *model.SwitchConfig) {
		if d.Fragments != "" {
			c.Fragments = unlessNormal(d.Fragments)
		}
		for table, old := range c.Miss {
			// No dump tells "controller" from the default, to which a table cannot be set back.
			if miss, listed := d.Miss[uint8(table)]; listed {
				c.Miss[table] = miss
			} else if d.Miss != nil && old != flow.MissDefault {
				c.Miss[table] = flow.MissController
			}
		}
		if b := d.Bridge; b != nil {
			c.Bridge, c.Described, c.InBand = *b, true, parseMatches(b.InBand)
			c.FailedOpen = isStranded(c)
			c.MayAskOnMiss = b.Connected && b.Versions != "new" && controllers == 0
		}
		if h := d.Hidden; h != nil {
			c.Bridge.InBand, c.Bridge.InBandUnsure = h.InBand, false
			c.Inspected, c.InBand, c.FailedOpen = true, parseMatches(h.InBand), h.FailedOpen
		}
	}))
	if d.Hidden == nil {
		return
	}
	for _, line := range d.Hidden.Retags {
		if rule, err := ofctl.ParseRule(line, nil); err == nil { // else the rule stays as OpenFlow showed it
			p.changed(n.Respell(&rule))
		}
	}
}

// settingsOf puts into a dump what configure needs to arrive at c.
func settingsOf(c *model.SwitchConfig, d *payload.SwitchDump) {
	if d.Fragments = c.Fragments; c.Described {
		d.Bridge = &c.Bridge
	}
	if c.Inspected || c.FailedOpen != isStranded(c) {
		d.Hidden = &payload.Hidden{InBand: c.Bridge.InBand, FailedOpen: c.FailedOpen}
	}
}

func unlessNormal(fragments string) string { return when(fragments != "normal", fragments) }

// setFragments takes the flags of a switch's configuration.
func (p *Player) setFragments(n *model.Node, config openflow.Config) {
	if mode := unlessNormal(config.Fragments()); mode != n.Switch.Config.Fragments {
		p.changed(n.Configure(func(c *model.SwitchConfig) { c.Fragments = mode }))
	}
}

func parseMatches(texts []string) (matches []flow.Match) {
	for _, text := range texts {
		if rule, err := ofctl.ParseRule(text+",actions=drop", nil); err == nil { // its source has checked it
			matches = append(matches, rule.Match)
		}
	}
	return matches
}

// isStranded reports whether a switch has failed open, or will within three probe intervals.
func isStranded(c *model.SwitchConfig) bool {
	return c.FailMode == "standalone" && c.Bridge.Controlled && !c.Bridge.Connected
}

// flushed takes a monitor's report that has left a switch without flows. That is how failing open begins.
// Where the trace does not say whether a standalone bridge has a controller, one that lacked the NORMAL
// flow of a bridge without any is taken to.
func (p *Player) flushed(n *model.Node, updates []openflow.FlowUpdate) {
	c := n.Switch.Config
	guessed := !c.Described && c.FailMode == "standalone" && !slices.ContainsFunc(updates, func(u openflow.FlowUpdate) bool {
		return u.Priority == 0 && u.Match.Equal(flow.Match{})
	})
	if !guessed && !isStranded(c) {
		return
	}
	for range n.Switch.All() {
		return
	}
	p.changed(n.Configure(func(c *model.SwitchConfig) { c.FailedOpen = true }))
}

// hearsRemovals reports whether some connection would be told that a rule has timed out.
func (m *nodeMemory) hearsRemovals() bool {
	for _, c := range m.Connections {
		if !c.Secondary && !c.DeafAsPrimary || c.Secondary && c.HearsAsSecondary {
			return true
		}
	}
	return false
}

// setRole takes the role that a switch has given a connection. There is only one primary.
func (p *Player) setRole(n *model.Node, c *connection, role openflow.Role) {
	if role == openflow.RoleNoChange {
		return
	}
	for _, other := range p.Nodes[n.Index].Connections {
		if other.Primary && role == openflow.RolePrimary {
			other.Primary, other.Secondary = false, true
		}
	}
	c.Primary, c.Secondary = role == openflow.RolePrimary, role == openflow.RoleSecondary
	p.doubtIfUnheard(n)
}

// doubtIfUnheard lets the rules that idle out come into doubt, if no connection would be told when they do.
func (p *Player) doubtIfUnheard(n *model.Node) {
	if m := p.Nodes[n.Index]; !m.hearsRemovals() && m.timesOut() {
		for _, r := range n.Switch.Rules() {
			p.changed(n.ExpectNoWord(r, p.at.Time))
		}
	}
}

// doubtAdded is doubtIfUnheard for the rules that changes have just made.
func (p *Player) doubtAdded(n *model.Node, changes []model.Change) {
	for _, c := range changes {
		if r, ok := c.New.(*model.Rule); ok && r.IdleTimeout != 0 && !p.Nodes[n.Index].hearsRemovals() {
			p.changed(n.ExpectNoWord(r, p.at.Time))
		}
	}
}
