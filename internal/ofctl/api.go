package ofctl

import (
	"errors"
	"time"

	"github.com/med/med/internal/flow"
	"github.com/med/med/internal/textfile"
)

var errSoon = errors.New("ofctl: not written yet")

// ParseMatch reads fields such as "tcp,nw_dst=192.0.2.0/24".
func ParseMatch(text string, names *Names) (flow.Match, error) { return flow.Match{}, errSoon }

// ParseActions reads what follows "actions=".
func ParseActions(text string, names *Names) ([]flow.Action, error) { return nil, errSoon }

// ParseRule reads a line of dump-flows or add-flows.
func ParseRule(text string, names *Names) (flow.Rule, error) { return flow.Rule{}, errSoon }

// ParseGroup reads a line of dump-groups or add-groups.
func ParseGroup(text string, names *Names) (flow.Group, error) { return flow.Group{}, errSoon }

// ParseMeter reads a meter as add-meter takes it.
func ParseMeter(text string) (flow.Meter, error) { return flow.Meter{}, errSoon }

// ParseUpdate reads a line of ovs-ofctl bundle: "[flow] VERB ...", "group VERB ..." or "meter VERB ...".
func ParseUpdate(text string, names *Names) (flow.Update, error) { return nil, errSoon }

// ParsePort reads a port's number, reserved name or name.
func ParsePort(text string, names *Names) (uint32, error) { return 0, errSoon }

// ParseValue reads a field's value with its optional mask, such as "+trk+est" or "trk,est" for flow.CTState.
func ParseValue(f flow.Field, text string) (value, mask flow.Value, err error) {
	return value, mask, errSoon
}

// FormatMatch prints a match; it is "" for the match that holds every packet.
func FormatMatch(m flow.Match) string { return "" }

// FormatValue prints a field's value, and its mask unless that is whole.
func FormatValue(f flow.Field, value, mask flow.Value) string { return "" }

// FormatAction prints one action.
func FormatAction(a flow.Action) string { return "" }

// FormatActions prints a list of actions; an empty one is "drop".
func FormatActions(actions []flow.Action) string { return "" }

// FormatRule prints a rule as add-flows reads it.
func FormatRule(r *flow.Rule) string { return "" }

// FormatGroup prints a group as add-groups reads it.
func FormatGroup(g *flow.Group) string { return "" }

// FormatMeter prints a meter as add-meter reads it.
func FormatMeter(m *flow.Meter) string { return "" }

// FormatUpdate prints any update on one line; flow, group and meter updates as ParseUpdate reads them.
func FormatUpdate(u flow.Update) string { return "" }

// ActionsKey returns a text that two action lists share if they differ only in spelling or OpenFlow
// version. m is the match of their rule, or the zero Match for a bucket.
func ActionsKey(m flow.Match, actions []flow.Action) string { return "" }

// GroupKey is ActionsKey for a whole group.
func GroupKey(g *flow.Group) string { return "" }

// A Packet is what the PACKET syntax describes.
type Packet struct {
	// Header has TTL 64 unless another was given. Its input port is not set.
	Header flow.Header
	// InPort is the input port as it was written, without quotes, or "" if there is none.
	InPort string
	// Given holds the fields that were written, with their masks, apart from the input port.
	Given flow.Match
}

// ParsePacket reads one packet: fields without masks, or a frame in hex after an optional in_port.
func ParsePacket(text string) (Packet, error) { return Packet{}, errSoon }

// ParsePackets is ParsePacket for a set of packets, so it allows masks and prefixes.
func ParsePackets(text string) (Packet, error) { return Packet{}, errSoon }

// FormatPacket prints h as ParsePacket reads it. The input port is inPort, if that is not "",
// whatever h holds.
func FormatPacket(h *flow.Header, inPort string) string { return "" }

// A Dump is the output of one of ovs-ofctl's dump commands.
type Dump[T any] struct {
	// Version is the OpenFlow version of the reply header as on the wire (1 for 1.0, 4 for 1.3),
	// or 0 if there is no header.
	Version uint8
	// DatapathID is 16 hex digits, in the output of ovs-ofctl show.
	DatapathID string
	Items      []T   // not nil
	Lines      []int // where each item starts
}

// A Flow is a rule with the counters that a dump gave it.
type Flow struct {
	flow.Rule
	Duration       time.Duration
	Packets, Bytes uint64
}

// A CommandError says that a file holds an error message of ovs-ofctl in place of a dump. The Read
// functions return it within a *textfile.Error.
type CommandError struct{ Message string }

func (e *CommandError) Error() string {
	return "holds no dump, only an error of ovs-ofctl: " + e.Message
}

// ReadFlows reads the output of dump-flows, or a file for add-flows. Like the other Read functions
// it takes the file as it was read, and undoes pasting itself.
func ReadFlows(file textfile.File, names *Names) (Dump[Flow], error) { return Dump[Flow]{}, errSoon }

// ReadGroups reads the output of dump-groups.
func ReadGroups(file textfile.File, names *Names) (Dump[flow.Group], error) {
	return Dump[flow.Group]{}, errSoon
}

// ReadMeters reads the output of dump-meters.
func ReadMeters(file textfile.File) (Dump[flow.Meter], error) { return Dump[flow.Meter]{}, errSoon }

// ReadPorts reads the output of show or dump-ports-desc.
func ReadPorts(file textfile.File) (Dump[flow.Port], error) { return Dump[flow.Port]{}, errSoon }

// ReadTLVs reads the output of dump-tlv-map.
func ReadTLVs(file textfile.File) (Dump[flow.TLVMapping], error) {
	return Dump[flow.TLVMapping]{}, errSoon
}
