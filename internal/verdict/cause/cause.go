// Package cause names the change that brought something about.
package cause

import (
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/network"
)

// A Trigger is something that changed the network.
type Trigger struct {
	At      playback.Moment
	Origin  model.Origin
	Node    *model.Node // nil if it concerns several
	Changes []model.Change
	// Step is nil for a trigger that is no part of a recording.
	Step *playback.Step
	// Text, if not empty, is the trigger as its author wrote it.
	Text string
	// Dump says that the changes only came to light together, and may each have a cause of their own.
	Dump bool
	// Snapshot says that the state after it is meant to be a settled one.
	Snapshot bool
}

// StepTrigger returns the trigger of a step of a recording.
func StepTrigger(step *playback.Step) Trigger {
	return Trigger{
		At: step.Moment, Origin: step.Origin, Node: step.Node, Changes: step.Changes, Step: step,
		Dump: step.Cause == playback.Dumped || step.Cause == playback.Revised, Snapshot: step.Snapshot,
	}
}

// Blame says what the trigger did to the packet that takes these paths.
func (t Trigger) Blame(paths []engine.Path) verdict.Cause {
	change, onPath := t.culprit(paths)
	origin := t.Origin
	if own := OriginOf(change.New); t.Step != nil && t.Step.Cause == playback.Told && own.Event != 0 && own.Time.Equal(origin.Time) {
		origin = own // one message of a bundle
	}
	cause := verdict.Cause{Event: origin.Event, XID: origin.XID, Line: origin.Line, Text: t.Text}
	if !t.KillsPort() {
		cause.Origin = withdrawer(change)
	}
	if node := change.Node; node != nil && (onPath || t.Node == nil) {
		cause.Node = node.Name
	} else if t.Node != nil {
		cause.Node = t.Node.Name
	}
	if change.Old != nil && (isRule(change.Old) || change.New != nil) {
		if old := DescribeObject(change.Node, change.Old); change.New == nil || old != DescribeObject(change.Node, change.New) {
			cause.Replaced = old
		}
	}
	if cause.Text == "" {
		cause.Text = t.describe(change, origin)
	}
	return cause
}

// culprit returns the change that has most to do with the paths: one that they meet late.
func (t Trigger) culprit(paths []engine.Path) (change model.Change, onPath bool) {
	best := -1
	for _, path := range paths {
		for place, hop := range path.Hops {
			uses := hop.Uses()
			for _, candidate := range t.Changes {
				if candidate.Node != hop.Node {
					continue
				}
				if score := 1<<20*relevance(candidate, path.End, hop, uses) + place; score > best {
					best, change = score, candidate
				}
			}
		}
	}
	if best < 0 && len(t.Changes) > 0 {
		change = t.Changes[0]
	}
	return change, best >= 0
}

func relevance(change model.Change, end step.End, hop engine.Hop, uses []step.Use) int {
	const other, concerns, replaced, used = 0, 1, 2, 3
	if port, ok := change.New.(*model.Port); ok && change.Old != nil && port.Dead && port.Number == end.Number {
		return used + 1
	}
	if i := slices.IndexFunc(uses, func(use step.Use) bool {
		if now, ok := change.New.(*model.Firewall); ok && use.Filter != nil {
			return now.Find(use.Filter.ID) == use.Filter.Section
		}
		return use.Rule != nil && change.New == any(use.Rule) || use.Route != nil && change.New == any(use.Route)
	}); i >= 0 {
		if change.Old != nil {
			return used
		}
		return concerns
	}
	switch old := change.Old.(type) {
	case *model.Rule:
		if old.Match.Holds(hop.Packet) || old.Table > 0 && len(uses) > 0 && old.Table == uint8(end.Number) {
			return replaced
		}
	case *model.Route:
		if old.Match.Holds(hop.Packet) {
			return replaced
		}
	case *model.Group:
		return concerns
	}
	return other
}

// Expired begins the text of a cause whose event set a timeout, and did no harm until that ran out.
const Expired = "its hard timeout expired: "

func (t Trigger) describe(change model.Change, origin model.Origin) string {
	step := t.Step
	if step == nil {
		return describeChange(change)
	}
	if i := slices.IndexFunc(step.Updates, func(u playback.Update) bool { return u.Origin.Event == origin.Event }); i >= 0 {
		return ofctl.FormatUpdate(step.Updates[i].Update)
	}
	rule, _ := change.Old.(*model.Rule)
	switch {
	case step.Cause == playback.Faulted:
		return faultNews(&step.Event)
	case len(step.Routing) == 1:
		return iproute.FormatUpdate(step.Routing[0])
	case step.Cause == playback.Expired && rule != nil:
		return Expired + rule.Describe().Text
	case step.Cause == playback.Dumped && change.Old == nil && isRule(change.New):
		return "a dump shows " + DescribeObject(change.Node, change.New)
	case step.Cause == playback.Dumped:
		return "a dump shows: " + describeChange(change)
	}
	return describeChange(change)
}

func isRule(object any) bool {
	switch object.(type) {
	case *model.Rule, *model.Route, *model.Group:
		return true
	}
	return false
}

// OriginOf returns the event that made a rule, route, port or the like.
func OriginOf(object any) model.Origin {
	switch o := object.(type) {
	case *model.Rule:
		return o.Origin
	case *model.Route:
		return o.Origin
	case *model.Group:
		return o.Origin
	case *model.Port:
		return o.Origin
	case *model.FirewallRule:
		return o.Origin()
	case *model.Firewall:
		return o.Origin
	case *model.Stack:
		return o.Origin
	}
	return model.Origin{}
}

func describeChange(change model.Change) string {
	port, _ := change.Old.(*model.Port)
	switch rule, _ := change.New.(*model.Rule); {
	case change.Differences() != nil:
		return model.Summarise(change.Differences())
	case change.New == nil && port != nil:
		return fmt.Sprintf("port %s was deleted", change.Node.PortID(port.Number))
	case change.New == nil && change.Old == nil:
		return "nothing changed"
	case change.New == nil:
		return "removed: " + DescribeObject(change.Node, change.Old)
	case rule != nil && rule.Uncertain != "":
		return rule.Uncertain + ": " + rule.Describe().Text
	case isRule(change.New):
		return "added: " + DescribeObject(change.Node, change.New)
	}
	return DescribeObject(change.Node, change.New)
}

func upOrDown(down bool) string {
	if down {
		return "down"
	}
	return "up"
}

// portTrouble says what keeps a switch from using a port that is up, if anything does.
func portTrouble(node *model.Node, port *model.Port) string {
	switch {
	case port.Dead || node.Switch == nil:
		return ""
	case facts.WhyNoPeer(node, port) != "":
		return ", but " + facts.WhyNoPeer(node, port)
	case facts.Blocked(port):
		return ", but blocked"
	case port.NotLive || port.Interface.Fault != "":
		return ", but not live"
	}
	return ""
}

// DescribeObject puts something that a node holds into words.
func DescribeObject(node *model.Node, object any) string {
	switch o := object.(type) {
	case *model.Rule:
		return node.DescribeRule(o).Text
	case *model.Route:
		return o.Describe().Text
	case *model.Group:
		return node.NamePorts(ofctl.FormatGroup(&o.Group))
	case *model.Port:
		return fmt.Sprintf("port %s is %s%s", node.PortID(o.Number), upOrDown(o.Dead), portTrouble(node, o))
	case *routing.Link:
		return strings.TrimSpace(fmt.Sprintf("link %s is %s %s", o.Name, upOrDown(o.Down || o.NoCarrier), iproute.FormatLinkSettings(*o)))
	case *routing.Address:
		return fmt.Sprintf("address %s dev %s", o.Prefix, o.Link)
	case *routing.Neighbour:
		return fmt.Sprintf("neighbour %s dev %s lladdr %s", o.Addr, o.Link, o.MAC)
	case *routing.Nexthop:
		return "nexthop " + iproute.FormatNexthop(*o)
	case routing.Rule:
		return "rule " + iproute.FormatRule(o)
	case *flow.Meter:
		return ofctl.FormatMeter(o)
	case *model.Policy:
		rules := make([]string, len(o.Rules))
		for i, rule := range o.Rules {
			rules[i] = iproute.FormatRule(rule)
		}
		return "ip rules: " + strings.Join(rules, "; ")
	case *model.FirewallRule:
		return o.Describe().Text
	case *model.Firewall:
		return fmt.Sprintf("a firewall of %d rules and elements", o.Size())
	case *model.Stack:
		return "its sysctls and bridges' settings"
	case *model.Wire:
		return fmt.Sprintf("port %s leads to %s", node.PortID(o.Port), verdict.Brief(o.Peers))
	case *model.Host:
		return fmt.Sprintf("host %s is at %s", o.Name, o.At)
	case *model.Status:
		if o.Absent {
			return "the node is gone"
		} else if o.Unknown != "" {
			return o.Unknown
		}
		return "the node is seen"
	}
	return "the switch's configuration"
}

func faultNews(event *store.Event) string {
	fault, _ := playback.Payload[network.Fault](event) // the player has read it
	return fault.News()
}
