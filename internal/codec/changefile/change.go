// Package changefile reads and prints change files. Each line names a node, then gives what
// ovs-ofctl bundle or ip would take, or a command of a firewall or sysctl; "barrier" waits for everything above it.
package changefile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
)

// A Step is one line of a change file. Exactly one of Barrier, Switch, Router and Port is set.
type Step struct {
	Line int
	Text string // as it was written, without its comment; "" for a step that a program made
	Node string // as it was written; "" for a barrier
	// Warning, if not "", says that the line probably does not do what its author meant.
	Warning string

	Barrier bool
	Switch  flow.Update
	Router  *routing.Update
	Port    *PortState
}

// PortState takes a switch's port or a router's interface down, or brings it up.
type PortState struct {
	Port string // a number or a name, as it was written
	Up   bool
}

// Parse reads a change file. It calls names once for each node, for the names of its ports and tables;
// names may return nil, or an error for a node that does not exist. Errors are *textfile.Error.
func Parse(file textfile.File, names func(node string) (*ofctl.Names, error)) ([]Step, error) {
	lines := unpaste(file)
	r := reader{lookUp: names, names: map[string]*ofctl.Names{}}
	steps := make([]Step, len(lines))
	for i, line := range lines {
		steps[i] = Step{Line: line.Number, Text: ofctl.CutComment(strings.TrimSpace(line.Text))}
		if err := r.read(&steps[i]); err != nil {
			return nil, file.Errorf(line.Number, "%w", err)
		}
	}
	return steps, nil
}

// unpaste undoes pasting. What looks like line numbers stays if it is the nodes' datapath ids.
func unpaste(file textfile.File) []textfile.Line {
	file = file.Unquote()
	if len(file.Lines) == 0 {
		return nil
	}
	number, rest := textfile.CutLineNumber(file.Lines[0].Text)
	if word, _ := ofctl.CutWord(rest); number < 0 || startsUpdate(word) {
		return file.Lines
	}
	return file.Unpaste().Lines
}

// The words that follow a node's name.
var (
	switchWords = []string{"add", "delete", "modify", "delete_strict", "modify_strict", "flow", "group", "meter"}
	toolWords   = []string{"iptables", "ip6tables", "nft", "ipset", "sysctl"}
	allWords    = slices.Concat([]string{"port", "route", "rule", "address", "nexthop", "neigh", "link"}, switchWords, toolWords)
)

// forSwitch reports whether an update that starts with word is in the syntax of ovs-ofctl. It comes
// before ip, which takes "add" as short for "address".
func forSwitch(word string) bool {
	return slices.Contains(switchWords, word) || strings.ContainsAny(word, "=,") ||
		slices.Contains(switchWords, strings.ReplaceAll(strings.ToLower(word), "-", "_"))
}

func startsUpdate(word string) bool {
	return forSwitch(word) || strings.EqualFold(word, "port") || iproute.IsCommand(word)
}

type reader struct {
	lookUp func(node string) (*ofctl.Names, error)
	names  map[string]*ofctl.Names
}

// read fills in a step from its text.
func (r *reader) read(step *Step) error {
	node, rest := ofctl.CutWord(step.Text)
	switch {
	case strings.EqualFold(step.Text, "barrier"):
		step.Barrier = true
		return nil
	case nbctlLine.MatchString(step.Text):
		return errors.New(`only OVN itself can tell what ovn-nbctl does to the flows; use "med rehearse --apply"`)
	case rest == "":
		return fmt.Errorf("expected a node and an update, or barrier; found only %q%s", node, textfile.Suggest(node, []string{"barrier"}))
	case strings.EqualFold(node, "barrier") || strings.EqualFold(rest, "barrier"):
		return errors.New("barrier stands alone on its line: it waits for every node")
	}
	names, err := r.namesOf(node)
	if err != nil {
		if startsUpdate(node) {
			return fmt.Errorf("the line must start with a node's name: %w", err)
		}
		return err
	}
	step.Node = node
	return readUpdate(step, rest, names)
}

func (r *reader) namesOf(node string) (*ofctl.Names, error) {
	names, ok := r.names[node]
	if ok || r.lookUp == nil {
		return names, nil
	}
	names, err := r.lookUp(node)
	r.names[node] = names
	return names, err
}

func readUpdate(step *Step, text string, names *ofctl.Names) (err error) {
	switch word, rest := ofctl.CutWord(text); {
	case strings.EqualFold(word, "port"):
		step.Port, err = readPortState(rest)
	case forSwitch(word):
		step.Switch, step.Warning, err = ofctl.ParseUpdateWarning(text, names)
	case iproute.IsCommand(text) && (!strings.Contains(text, "=") || slices.Contains(toolWords, strings.ToLower(word))):
		step.Router = new(routing.Update)
		*step.Router, err = iproute.ParseUpdate(text)
	default:
		err = fmt.Errorf("after the node, expected one of %s; found %q%s", strings.Join(allWords, ", "), word, textfile.Suggest(word, allWords))
	}
	return err
}

func readPortState(text string) (*PortState, error) {
	port, state := ofctl.CutWord(text)
	up := strings.EqualFold(state, "up")
	if !up && !strings.EqualFold(state, "down") {
		return nil, errors.New(`expected "port PORT down" or "port PORT up"`)
	}
	return &PortState{Port: strings.Trim(port, `"`), Up: up}, nil
}

// String returns the step as a line of a change file: its Text, if it has one.
func (s Step) String() string {
	switch {
	case s.Text != "":
		return s.Text
	case s.Barrier:
		return "barrier"
	case s.Router != nil:
		return s.Node + " " + iproute.FormatUpdate(*s.Router)
	case s.Port != nil && s.Port.Up:
		return s.Node + " port " + s.Port.Port + " up"
	case s.Port != nil:
		return s.Node + " port " + s.Port.Port + " down"
	}
	return s.Node + " " + ofctl.FormatUpdate(s.Switch)
}
