package logs

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
)

// A Header is the start of an OpenFlow message as Open vSwitch prints it.
type Header struct {
	// Name is such as "FLOW_MOD" or "FLOW reply", without "OFPT_" and the like.
	Name    string
	Nicira  bool
	Version openflow.Version
	XID     uint32
	// Rest is what follows on its line.
	Rest string
}

// IsMessage reports whether a line starts with a Header.
func IsMessage(line string) bool {
	_, ok := ParseHeader(line)
	return ok
}

// ParseHeader reads "OFPT_FLOW_MOD (OF1.3) (xid=0x2): ...".
func ParseHeader(line string) (h Header, ok bool) {
	vendor, line, _ := strings.Cut(line, "_")
	switch vendor {
	case "NXT", "NXST":
		h.Nicira = true
	case "OFPT", "OFPST", "ONFT", "ONFST":
	default:
		return h, false
	}
	h.Name, line, _ = strings.Cut(line, " (")
	if h.Version = openflow.V10; len(line) > len("OF1.3) (") && strings.HasPrefix(line, "OF1.") {
		h.Version, line = openflow.V10+openflow.Version(line[4]-'0'), line[len("OF1.3) ("):]
	}
	xid, rest, ok := strings.Cut(strings.TrimPrefix(line, "xid=0x"), "):")
	number, err := strconv.ParseUint(xid, 16, 32)
	h.XID, h.Rest = uint32(number), strings.TrimLeft(rest, " ")
	return h, ok && err == nil && h.Version <= openflow.V15
}

// ToSwitch reports whether such a message is one that a switch receives.
func (h *Header) ToSwitch() bool {
	if h.Name == "BUNDLE_CONTROL" { // the next line tells; a reply is no Message
		return true
	}
	return h.IsUpdate() || strings.HasSuffix(h.Name, "request") || strings.HasSuffix(h.Name, "_REQUEST") && h.Name != "ECHO_REQUEST" ||
		h.Name == "PACKET_OUT" || h.Name == "FLOW_MOD_TABLE_ID"
}

// IsUpdate reports whether such a message changes a switch, or may carry one that does.
func (h *Header) IsUpdate() bool {
	return strings.HasSuffix(h.Name, "_MOD") || h.Name == "BUNDLE_ADD_MESSAGE"
}

// A Parser turns printed messages back into messages. The zero Parser is ready for use.
type Parser struct {
	// TableIDs says that an OpenFlow 1.0 connection has agreed to name tables.
	TableIDs bool
	// Ofctl says that the sender is likely to be ovs-ofctl, whose modifies in Nicira's form keep cookies.
	Ofctl bool

	actions map[string][]flow.Action
}

// Body reads the message whose lines after the first are more. It returns nil for one that says
// nothing of forwarding, such as an echo, and for one that the switch could not decode either.
func (p *Parser) Body(h *Header, more []string) (any, error) {
	if strings.Contains(h.Rest, "***decode error") {
		return nil, nil
	}
	switch h.Name {
	case "FLOW_MOD":
		if len(more) > 0 { // a paste may have wrapped it
			if mod, err := p.flowMod(h, h.Rest+strings.Join(more, "")); err == nil {
				return mod, nil
			}
		}
		return p.flowMod(h, h.Rest)
	case "FLOW_MOD_TABLE_ID":
		return &openflow.FlowModTableID{Enable: h.Rest == "enable"}, nil
	case "BARRIER_REQUEST":
		return &openflow.BarrierRequest{}, nil
	case "BARRIER_REPLY":
		return &openflow.BarrierReply{}, nil
	case "BUNDLE_CONTROL", "BUNDLE_ADD_MESSAGE":
		return p.bundle(h, more)
	case "ERROR":
		return p.refusal(h, more), nil
	case "PACKET_IN", "PACKET_IN2":
		return packetIn(h, more)
	case "PACKET_OUT":
		return p.packetOut(h, more)
	case "FLOW_REMOVED":
		return flowRemoved(h)
	case "PORT_STATUS":
		return portStatus(h, more)
	}
	if h.IsUpdate() {
		return otherUpdate(h, more)
	}
	return listing(h, more)
}

// value returns what follows a key in some text, up to a space or a comma.
func value(text, key string) string {
	_, after, _ := strings.Cut(text, key)
	if i := strings.IndexAny(after, " ,"); i >= 0 {
		return after[:i]
	}
	return after
}

// numbers parses unsigned numbers, and keeps the first error.
type numbers struct{ err error }

func (n *numbers) parse(text string, bits int) uint64 {
	number, err := strconv.ParseUint(text, 0, bits)
	if err != nil && n.err == nil {
		n.err = fmt.Errorf("%.40q is not a number of %d bits", text, bits)
	}
	return number
}

func (n *numbers) port(text string) uint32 {
	port, err := ofctl.ParsePort(text, nil)
	n.err = errors.Join(n.err, err)
	return port
}

var bundleOps = map[string]openflow.BundleOp{
	"OPEN_REQUEST": openflow.BundleOpen, "CLOSE_REQUEST": openflow.BundleClose,
	"COMMIT_REQUEST": openflow.BundleCommit, "DISCARD_REQUEST": openflow.BundleDiscard,
}

func (p *Parser) bundle(h *Header, more []string) (any, error) {
	if len(more) == 0 {
		return nil, errors.New("the rest of the bundle's message is missing")
	}
	var n numbers
	id, flags := uint32(n.parse(value(more[0], "bundle_id="), 32)), openflow.BundleFlags(0)
	if strings.Contains(more[0], "atomic") {
		flags |= openflow.BundleAtomic
	}
	if strings.Contains(more[0], "ordered") {
		flags |= openflow.BundleOrdered
	}
	if h.Name == "BUNDLE_CONTROL" {
		if op, ok := bundleOps[value(more[0], "type=")]; ok {
			return &openflow.BundleControl{ID: id, Op: op, Flags: flags}, n.err
		}
		return nil, n.err
	}
	inner, ok := ParseHeader(strings.Join(more[1:min(2, len(more))], ""))
	if !ok || strings.HasPrefix(inner.Name, "BUNDLE") {
		return nil, errors.New("the bundle's message is missing")
	}
	body, err := p.Body(&inner, more[2:])
	if body == nil || err != nil {
		return nil, err
	}
	return &openflow.BundleAdd{ID: id, Flags: flags, Message: openflow.Message{Body: body}}, n.err
}

// refusal reads an error. It returns nil unless the error may be about an update.
func (p *Parser) refusal(h *Header, more []string) any {
	e := &openflow.Error{Name: value(h.Rest, "")}
	if len(more) > 0 {
		if quoted, ok := ParseHeader(more[0]); ok && !quoted.IsUpdate() && quoted.Name != "BUNDLE_CONTROL" {
			return nil
		}
	}
	return e
}

// packet returns a frame with the header that some lines describe, or nil.
func packet(lines []string) []byte {
	i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "dl_src=") })
	if i < 0 {
		return nil
	}
	fields, _ := ofctl.CutWord(lines[i])
	p, err := ofctl.ParsePacket(fields)
	if err != nil {
		return nil
	}
	data, _ := frame.Build(&p.Header, nil) // without it the message still says where the packet came in
	return data
}

var packetInReasons = map[string]openflow.PacketInReason{
	"action": openflow.PacketInAction, "invalid_ttl": openflow.PacketInInvalidTTL, "action_set": openflow.PacketInActionSet,
	"group": openflow.PacketInGroup, "packet_out": openflow.PacketInPacketOut,
}

func packetIn(h *Header, more []string) (any, error) {
	var n numbers
	in := &openflow.PacketIn{BufferID: flow.NoBuffer, Cookie: openflow.NoCookie, Data: packet(more)}
	in.InPort, in.TotalLen = n.port(value(h.Rest, "in_port=")), uint16(n.parse(value(h.Rest, "total_len="), 16))
	in.Reason = packetInReasons[strings.TrimSuffix(value(h.Rest, "(via "), ")")]
	if table := value(h.Rest, "table_id="); table != "" {
		in.Table = uint8(n.parse(table, 8))
	}
	if buffer := value(h.Rest, " buffer="); buffer != "" {
		in.BufferID = uint32(n.parse(buffer, 32))
	}
	return in, n.err
}

func (p *Parser) packetOut(h *Header, more []string) (any, error) {
	var n numbers
	out := &openflow.PacketOut{BufferID: flow.NoBuffer, InPort: n.port(value(h.Rest, "in_port=")), Data: packet(more)}
	if buffer := value(h.Rest, " buffer="); buffer != "" {
		out.BufferID = uint32(n.parse(buffer, 32))
	}
	_, actions, _ := strings.Cut(h.Rest, "actions=")
	actions, _ = ofctl.CutWord(actions)
	var err error
	out.Actions, err = p.parseActions(actions)
	return out, errors.Join(n.err, err)
}

// dumpOf returns lines as a file, for the readers of dumps. It ends before the first line that is none of theirs.
func dumpOf(lines ...string) textfile.File {
	file := textfile.File{Name: "the message"}
	for i, line := range lines {
		if strings.HasPrefix(line, "ovs-ofctl: ") || strings.HasPrefix(line, "==> ") || strings.HasPrefix(line, "^C") {
			break
		}
		file.Lines = append(file.Lines, textfile.Line{Number: i + 1, Text: line})
	}
	return file
}

func portStatus(h *Header, more []string) (any, error) {
	word, port, _ := strings.Cut(h.Rest, ": ")
	reason := slices.Index([]string{"ADD", "DEL", "MOD"}, word)
	dump, err := ofctl.ReadPorts(dumpOf(append([]string{port}, more...)...))
	if err == nil && (reason < 0 || len(dump.Items) != 1 || len(more) == 0) {
		err = errors.New("the port's state is missing")
	}
	if err != nil {
		return nil, err
	}
	return &openflow.PortStatus{Reason: openflow.PortReason(reason), Port: dump.Items[0]}, nil
}

// listing reads a request for what a switch holds, or the reply.
func listing(h *Header, more []string) (any, error) {
	continued := strings.Contains(h.Rest, "[more]")
	switch h.Name {
	case "FLOW request":
		request := openflow.AllFlows()
		var n numbers
		match := h.Rest
		for key, set := range map[string]func(string){
			"table=": func(v string) { request.Table = uint8(n.parse(v, 8)) }, "out_port=": func(v string) { request.OutPort = n.port(v) },
		} {
			if v := value(match, key); v != "" {
				set(v)
				match = strings.Replace(match, key+v, "", 1)
			}
		}
		var err error
		request.Match, err = ofctl.ParseMatch(match, nil)
		return request, errors.Join(n.err, err)
	case "FLOW reply":
		dump, err := ofctl.ReadFlows(dumpOf(more...), nil)
		reply := &openflow.FlowStatsReply{More: continued}
		for _, f := range dump.Items {
			reply.Flows = append(reply.Flows, openflow.FlowStats{Rule: f.Rule, Duration: f.Duration, Packets: f.Packets, Bytes: f.Bytes})
		}
		return reply, err
	case "GROUP_DESC request":
		if strings.Contains(h.Rest, "=ALL") || h.Rest == "" {
			return &openflow.GroupDescRequest{Group: flow.GroupAll}, nil
		}
	case "GROUP_DESC reply":
		dump, err := ofctl.ReadGroups(dumpOf(more...), nil)
		return &openflow.GroupDescReply{More: continued, Groups: dump.Items}, err
	case "PORT_DESC request":
		port := flow.PortAny
		if id := value(h.Rest, "port="); id != "" {
			var n numbers
			return &openflow.PortDescRequest{Port: n.port(id)}, n.err
		}
		return &openflow.PortDescRequest{Port: uint32(port)}, nil
	case "PORT_DESC reply":
		dump, err := ofctl.ReadPorts(dumpOf(more...))
		return &openflow.PortDescReply{More: continued, Ports: dump.Items}, err
	case "FEATURES_REPLY":
		var n numbers
		reply := &openflow.FeaturesReply{DatapathID: n.parse("0x"+value(h.Rest, "dpid:"), 64)}
		if h.Version >= openflow.V13 {
			return reply, n.err
		}
		dump, err := ofctl.ReadPorts(dumpOf(more...))
		reply.Ports = dump.Items
		return reply, errors.Join(n.err, err)
	}
	return nil, nil
}
