// Package rollout writes a plan as a shell script of ovs-ofctl and ip commands. Every name and rule
// in it is a quoted word, or a line of a quoted here-document, so none can become a command.
package rollout

import (
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/med/med/internal/codec/changefile"
	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict/races"
)

// prelude defines the functions that the rest of a script calls.
//
//go:embed prelude.sh
var prelude string

// Script returns the script that makes a rollout, and undoes it.
func Script(r *races.Rollout) (string, error) {
	s := &script{}
	s.WriteString(prelude)
	changed, count, ends := map[int]bool{}, 0, []string{}
	for _, round := range r.Rounds {
		for _, move := range round {
			count++
			changed[move.Node.Index] = true
			fmt.Fprintf(s, "\n# Line %d of the change, in round %d.\n", move.Line, len(ends)+1)
			s.function(fmt.Sprint("move_", count), func() { s.steps(move.Node, []changefile.Step{move.Do}) })
			s.function(fmt.Sprint("undo_", count), func() { s.steps(move.Node, move.Undo) })
		}
		ends = append(ends, fmt.Sprint(count))
	}
	for _, part := range []struct {
		name    string
		net     *model.Network
		changed bool
	}{{"as_before", r.Before, true}, {"as_after", r.After, true}, {"unchanged", r.Before, false}} {
		s.WriteString("\n")
		s.function(part.name, func() {
			for _, n := range part.net.Nodes {
				if changed[n.Index] == part.changed && n.WhyUnknown() == "" {
					s.expect(n, r)
				}
			}
		})
	}
	fmt.Fprintf(s, "\n# The last move of each round.\nends='%s'\nmain \"$@\"\n", strings.Join(ends, " "))
	if count == 0 {
		return "", errors.New("the change has no line, so there is nothing to write a script for")
	}
	return s.String(), s.err
}

// A script is one that is being written.
type script struct {
	strings.Builder
	err error
}

func (s *script) function(name string, body func()) {
	fmt.Fprintf(s, "%s() {\n", name)
	before := s.Len()
	if body(); s.Len() == before {
		s.WriteString("\t:\n")
	}
	s.WriteString("}\n")
}

// command returns a call of one of the prelude's functions.
func (s *script) command(function string, args ...string) string {
	for _, arg := range args {
		s.vet(arg)
		if arg == "" || strings.Trim(arg, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:-") != "" {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		function += " " + arg
	}
	return function
}

// vet refuses text that would begin a new line of a file, or act on the terminal of who reads the script.
func (s *script) vet(text string) {
	if strings.ContainsFunc(text, unicode.IsControl) {
		s.err = fmt.Errorf("%q holds a control character, which no script can pass on safely", text)
	}
}

// at chooses a node.
func (s *script) at(n *model.Node) {
	name := n.Name[strings.LastIndexByte(n.Name, '/')+1:]
	machine := n.Machine
	switch {
	case n.Router != nil && (machine == "" || machine == name):
		machine, name = n.Name, ""
	case n.Router != nil:
	case strings.Contains(name, ":"):
		s.err = fmt.Errorf("ovs-ofctl would take the name of the switch %q for an address", n.Name)
	case len(n.Switch.Config.PortNames)+len(n.Switch.Config.TableNames) > 0:
		s.err = fmt.Errorf(`the numbers of %s's ports or tables are not known; take the dumps with "med snapshot", or with --no-names`, n.Name)
	}
	fmt.Fprintf(s, "\t%s\n", s.command("at", n.Name, machine, name))
}

// steps writes commands that stop at the first failure. Several for one switch are one bundle.
func (s *script) steps(n *model.Node, steps []changefile.Step) {
	if len(steps) == 0 {
		return
	}
	s.at(n)
	var commands, bundle []string
	flush := func() {
		if line, alone := strings.CutPrefix(strings.Join(bundle, ""), "flow "); alone && len(bundle) == 1 {
			commands = append(commands, s.command("send", "add-flows", line)) // which needs no OpenFlow 1.4
		} else if len(bundle) > 0 {
			commands = append(commands, s.command("send bundle", bundle...))
		}
		bundle = nil
	}
	for _, step := range steps {
		switch step.Switch.(type) {
		case *flow.FlowMod, *flow.GroupMod:
			bundle = append(bundle, ofctl.FormatBundled(step.Switch))
		default:
			flush()
			commands = append(commands, s.single(n, step))
		}
	}
	flush()
	fmt.Fprintf(s, "\t%s\n", strings.Join(commands, " &&\n\t\t"))
}

// single returns the command of a step that no bundle can hold.
func (s *script) single(n *model.Node, step changefile.Step) string {
	meter, isMeter := step.Switch.(*flow.MeterMod)
	switch state := map[bool]string{false: "down", true: "up"}; {
	case step.Port != nil && n.Router != nil:
		return s.command("router", "link", "set", "dev", step.Port.Port, state[step.Port.Up])
	case step.Port != nil:
		return s.command("ofctl", "mod-port", step.Port.Port, state[step.Port.Up])
	case isMeter && meter.Command == flow.Delete:
		return s.command("ofctl", "del-meter", fmt.Sprint("meter=", meter.ID))
	case isMeter:
		return s.command("ofctl", map[bool]string{true: "add-meter", false: "mod-meter"}[meter.Command == flow.Add], ofctl.FormatMeter(&meter.Meter))
	case step.Router != nil && slices.Contains([]bool{step.Router.Route != nil, step.Router.Rule != nil, step.Router.Address != nil, step.Router.Nexthop != nil, step.Router.Link != nil}, true):
		return s.command("router", strings.Fields(iproute.FormatUpdate(*step.Router))...)
	}
	step.Node = n.Name
	s.err = fmt.Errorf("a script has no command for %q", step.String())
	return ""
}
