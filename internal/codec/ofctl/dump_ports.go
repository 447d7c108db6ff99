package ofctl

import (
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

var portLine = regexp.MustCompile(`(?i)^(\w+)\((.*)\): +addr:\s*(\S+)`)

// portDetails are the labels of show's lines that say nothing about forwarding.
var portDetails = words{"n_tables", "capabilities", "actions", "current", "advertised", "supported", "peer", "speed", "addr64", "eui64"}

// ReadPorts reads the output of show or dump-ports-desc.
func ReadPorts(file textfile.File) (Dump[flow.Port], error) {
	return readDump(file.Unpaste(), dumpKind[flow.Port]{"show", portLine.MatchString, readPortLine})
}

func readPortLine(d *dumpReader[flow.Port], lines []textfile.Line) (int, error) {
	var p parser
	taken, text := 1, content(lines[0].Text)
	label, value, _ := strings.Cut(strings.ToLower(text), ":")
	var found []string
	if strings.Contains(text, "): ") {
		found = portLine.FindStringSubmatch(text)
	}
	switch {
	case found != nil:
		port := flow.Port{Number: p.port(found[1]), Name: found[2], MAC: [6]byte(p.mac(found[3]).AppendBytes(nil, 6))}
		d.add(port, lines[0].Number)
	case label == "config" && len(d.Items) > 0:
		d.Items[len(d.Items)-1].Config = flow.PortConfig(p.portBits(portConfigWords, value))
	case label == "state" && len(d.Items) > 0:
		d.Items[len(d.Items)-1].State = flow.PortState(p.portBits(portStateWords, stpStates.Replace(value)))
	case portDetails.index(label) >= 0:
		for taken < len(lines) && !strings.ContainsAny(lines[taken].Text, ":(") && len(lines[taken-1].Text) >= shortestWrap {
			taken++ // the rest of a wrapped list
		}
	default:
		p.fail("not a line of ovs-ofctl show: %s", quote(text))
	}
	return taken, d.blame(lines[0], p.err)
}

// blame places an error, if there is one, at a line.
func (d *dumpReader[T]) blame(line textfile.Line, err error) error {
	if err == nil {
		return nil
	}
	return d.file.Errorf(line.Number, "%w", err)
}

// stpStates translates OpenFlow 1.0's spanning tree states.
var stpStates = strings.NewReplacer("stp_block", "blocked", "stp_learn", "blocked", "stp_listen", "0")

// portBits reads names of bits, and numbers for bits that have no name.
func (p *parser) portBits(names words, s string) (bits uint32) {
	for word := range strings.FieldsSeq(s) {
		if i := names.index(word); i >= 0 {
			bits |= 1 << i
		} else {
			bits |= uint32(p.word(names, word, 32))
		}
	}
	return bits
}

var (
	tlvLine    = regexp.MustCompile(`(?i)^(0x\w+|0)\s+(\w+)\s+(\w+)\s+tun_metadata(\d+)$`)
	tlvDetails = []string{"max option space", "allocated option space", "mapping table", "class", "---"}
)

// ReadTLVs reads the output of dump-tlv-map.
func ReadTLVs(file textfile.File) (Dump[flow.TLVMapping], error) {
	return readDump(file.Unpaste(), dumpKind[flow.TLVMapping]{"dump-tlv-map", tlvLine.MatchString, readTLVLine})
}

func readTLVLine(d *dumpReader[flow.TLVMapping], lines []textfile.Line) (int, error) {
	var p parser
	text := strings.ToLower(strings.TrimSpace(lines[0].Text))
	if found := tlvLine.FindStringSubmatch(text); found != nil {
		d.add(flow.TLVMapping{Class: p.uint16(found[1]), Type: p.uint8(found[2]), Length: p.uint8(found[3]), Index: p.uint16(found[4])}, lines[0].Number)
	} else if !slices.ContainsFunc(tlvDetails, func(start string) bool { return strings.HasPrefix(text, start) }) {
		p.fail("not a line of ovs-ofctl dump-tlv-map: %s", quote(text))
	}
	return 1, d.blame(lines[0], p.err)
}
