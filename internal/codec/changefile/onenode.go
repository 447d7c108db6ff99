package changefile

import (
	"slices"
	"strings"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
)

// A Form says how the lines of a file name their nodes.
type Form uint8

// The forms.
const (
	// NamesNodes is a change file proper.
	NamesNodes Form = iota
	// Flows is a file for ovs-ofctl add-flows or bundle, and Batch one for ip -batch. Each is for one node.
	Flows
	Batch
	// FlowDump is the output of ovs-ofctl dump-flows. It stands for all that a switch is to hold.
	FlowDump
)

// FormOf tells a file's form from its first line. isNode reports whether a word is a node's name.
func FormOf(file textfile.File, isNode func(string) bool) Form {
	lines := unpaste(file)
	if len(lines) == 0 {
		return NamesNodes
	}
	text := strings.TrimSpace(lines[0].Text)
	switch word, rest := ofctl.CutWord(text); {
	case isNode(word) && startsUpdate(rest) || strings.EqualFold(text, "barrier"):
		return NamesNodes
	case strings.Contains(text, "ST_FLOW reply") || strings.Contains(text, "n_packets="):
		return FlowDump
	case strings.Contains(text, "=") && (forSwitch(word) || isBareFlow(text)) || slices.Contains(switchWords, word) && !iproute.IsCommand(text):
		return Flows
	case !strings.Contains(text, "=") && (iproute.IsCommand(text) || word == "ip"):
		return Batch
	}
	return NamesNodes
}

// isBareFlow reports whether a line is a flow that begins with a shorthand, as in "arp actions=normal".
func isBareFlow(text string) bool {
	_, err := ofctl.ParseRule(text, nil)
	return err == nil
}

// For returns a file of one node's updates as a change file. The lines keep their numbers.
func For(node string, file textfile.File) textfile.File {
	file.Lines = slices.Clone(unpaste(file))
	for i, line := range file.Lines {
		text := strings.TrimSpace(line.Text)
		switch word, rest := ofctl.CutWord(text); {
		case strings.EqualFold(text, "barrier"):
			continue
		case word == "ip" && !strings.Contains(text, "="):
			text = rest
		case strings.Contains(text, "=") && !slices.Contains(switchWords, strings.ReplaceAll(strings.ToLower(word), "-", "_")):
			text = "add " + text
		}
		file.Lines[i].Text = node + " " + text
	}
	return file
}
