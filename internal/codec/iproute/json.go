package iproute

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// An object is a JSON object with its members in order. ip repeats keys: an encapsulation's "dst"
// follows the route's own.
type object []member

type member struct {
	key   string
	value any // a string (for any scalar), an object or a []any
}

// maxDepth is far more than the five levels that ip prints.
const maxDepth = 32

// jsonItems calls each for every object in the arrays that text holds, with its offset. On an
// error it returns the offset of that.
func jsonItems(text string, each func(o object, offset int)) (int, error) {
	d := json.NewDecoder(strings.NewReader(text))
	d.UseNumber()
	for {
		token, err := d.Token()
		offset := int(d.InputOffset())
		switch {
		case errors.Is(err, io.EOF) && strings.HasSuffix(strings.TrimSpace(text), "]"):
			return 0, nil
		case err != nil:
			return offset, describeJSONError(err)
		case token == json.Delim('{'):
			o, err := decodeObject(d, 0)
			if err != nil {
				return int(d.InputOffset()), describeJSONError(err)
			}
			if len(o) > 0 {
				each(o, offset)
			}
		case token != json.Delim('[') && token != json.Delim(']'):
			return offset, fmt.Errorf("ip -json lists objects, not %.60v", token)
		}
	}
}

func describeJSONError(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the JSON is cut short")
	}
	return fmt.Errorf("bad JSON: %w", err)
}

func decodeObject(d *json.Decoder, depth int) (object, error) {
	var o object
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return nil, err
		}
		value, err := decodeValue(d, depth+1)
		if err != nil {
			return nil, err
		}
		o = append(o, member{fmt.Sprint(key), value})
	}
	_, err := d.Token()
	return o, err
}

func decodeValue(d *json.Decoder, depth int) (any, error) {
	token, err := d.Token()
	switch {
	case err != nil:
		return nil, err
	case depth > maxDepth:
		return nil, fmt.Errorf("it is nested more than %d deep", maxDepth)
	case token == nil:
		return "", nil
	case token == json.Delim('{'):
		return decodeObject(d, depth)
	case token != json.Delim('['):
		return fmt.Sprint(token), nil
	}
	var list []any
	for d.More() {
		value, err := decodeValue(d, depth+1)
		if err != nil {
			return nil, err
		}
		list = append(list, value)
	}
	_, err = d.Token()
	return list, err
}

func (o object) get(key string) any {
	for _, m := range o {
		if m.key == key {
			return m.value
		}
	}
	return nil
}

func (o object) has(key string) bool { return o.get(key) != nil }

func (o object) text(key string) string { return flatten(o.get(key)) }

func (o object) child(key string) object {
	child, _ := o.get(key).(object)
	return child
}

func (o object) list(key string) []object {
	values, _ := o.get(key).([]any)
	var list []object
	for _, value := range values {
		if child, ok := value.(object); ok {
			list = append(list, child)
		}
	}
	return list
}

// pairs writes those of the keys that the object has, each before its value.
func (o object) pairs(keys ...string) string {
	var text string
	for _, key := range keys {
		text = join(text, when(o.has(key), join(key, o.text(key))))
	}
	return text
}

// flatten writes a value as words.
func flatten(value any) string {
	var text string
	switch value := value.(type) {
	case string:
		return value
	case []any:
		for _, item := range value {
			text = join(text, flatten(item))
		}
	case object:
		for _, m := range value {
			text = join(text, m.key, flatten(m.value))
		}
	}
	return text
}

// kind tells which command printed the object.
func (o object) kind() Kind {
	switch {
	case o.has("addr_info"):
		return Addresses
	case o.has("ifname"):
		return Links
	case o.has("priority"):
		return Rules
	case o.has("state") || o.has("lladdr"):
		return Neighbours
	case o.has("dst"):
		return Routes
	case o.has("id"):
		return Nexthops
	}
	return Unknown
}

// lines writes the object as ip prints it without -json, so that one parser reads both.
func (o object) lines(kind Kind) []string {
	switch kind {
	case Routes:
		text := o.routeText()
		for _, hop := range o.list("nexthops") {
			text = join(text, "nexthop", hop.routeText())
		}
		return []string{text}
	case Rules:
		return []string{o.ruleText()}
	case Nexthops:
		var members []string
		for _, m := range o.list("group") {
			members = append(members, m.text("id")+","+cmp.Or(m.text("weight"), "1"))
		}
		return []string{join(o.pairs("id", "blackhole"), attribute("group", strings.Join(members, "/")), o.wayText(), o.text("flags"))}
	case Neighbours:
		return []string{join(o.text("dst"), o.pairs("dev", "lladdr"), o.text("state"))}
	}
	return o.linkLines()
}

// splitEncap takes an encapsulation out of a route or a hop. In older releases its members
// stand among the route's, from "encap" to the gateway or the device.
func (o object) splitEncap() (rest object, encap string) {
	inside := false
	for _, m := range o {
		switch m.key {
		case "encap":
			_, inside = m.value.(string)
			encap = strings.TrimPrefix(flatten(m.value), "encap_type ")
			continue
		case "gateway", "via", "dev":
			inside = false
		}
		if inside {
			encap = join(encap, m.key, flatten(m.value))
		} else {
			rest = append(rest, m)
		}
	}
	return rest, encap
}

func (o object) wayText() string {
	o, encap := o.splitEncap()
	via := o.child("via")
	return join(attribute("encap", encap), attribute("via", join(o.text("gateway"), via.text("family"), via.text("host"))), o.pairs("dev"))
}

// metricWords gives the text for those of a route's metrics that JSON spells otherwise.
var metricWords = map[string]string{
	"ecn": "features ecn", "congestion": "congctl %s", "rtt": "rtt %sms", "rttvar": "rttvar %sms", "rto_min": "rto_min %sms",
}

func (o object) routeText() string {
	way := o.wayText()
	o, _ = o.splitEncap()
	text := join(o.text("type"), o.text("dst"), o.pairs("from", "nhid", "tos"), way,
		o.pairs("table", "protocol", "scope", "metric", "weight"), attribute("src", o.text("prefsrc")), o.text("flags"))
	if flow := o.child("flow"); flow.has("from") {
		text = join(text, "realms", flow.text("from")+"/"+flow.text("to"))
	} else {
		text = join(text, attribute("realm", flow.text("to")))
	}
	for _, metrics := range o.list("metrics") {
		for _, m := range metrics {
			if format, ok := metricWords[m.key]; ok {
				text = join(text, strings.Replace(format, "%s", flatten(m.value), 1))
			} else if _, ok := routeExtras[m.key]; ok {
				text = join(text, m.key, flatten(m.value))
			}
		}
	}
	return join(text, o.pairs("error", "pref"))
}

// ruleWords gives the text that stands before the value of a rule's key, where that is not the key.
// Text with no trailing space continues the word before it.
var ruleWords = map[string]string{
	"src": " from ", "srclen": "/", "dst": " to ", "dstlen": "/", "fwmask": "/", "action": " ",
	"uid_start": " uidrange ", "uid_end": "-", "sport_start": " sport ", "sport_end": "-", "sport_mask": "/",
	"dport_start": " dport ", "dport_end": "-", "dport_mask": "/", "dscp_mask": "/", "flowlabel_mask": "/",
	"suppress_prefixlen": " suppress_prefixlength ", "nat_gateway": " nat ", "flow_from": " realms ",
	"flow_to": " realms ", "iif_detached": "", "oif_detached": "", "unresolved": "",
}

func (o object) ruleText() string {
	var text string
	for _, m := range o {
		before, ok := ruleWords[m.key]
		switch {
		case !ok:
			before = " " + m.key + " "
		case m.key == "flow_to" && o.has("flow_from"):
			before = "/"
		case strings.HasSuffix(m.key, "port_mask") && m.value == "0xffff":
			continue
		}
		text += before + flatten(m.value)
	}
	return text
}

var onOrOff = strings.NewReplacer("true", "on", "false", "off")

// detailText writes the settings of a link's kind.
func (o object) detailText() string {
	return join(o.pairs("id", "table", "mode", "vlan_filtering", "okey", "group"),
		attribute("local", join(o.text("local"), o.text("local6"))), attribute("remote", join(o.text("remote"), o.text("remote6"))),
		attribute("dstport", o.text("port")), when(o.text("external") == "true", "external"))
}

func (o object) linkLines() []string {
	var lines []string
	name := o.text("ifname")
	if o.has("flags") {
		other := cmp.Or(o.text("link"), when(o.has("link_index"), "if"+o.text("link_index")), "NONE")
		info := o.child("linkinfo")
		lines = []string{
			fmt.Sprintf("%s: %s@%s: <%s> %s", cmp.Or(o.text("ifindex"), "0"), name, other,
				strings.ReplaceAll(o.text("flags"), " ", ","), join(o.pairs("mtu", "master"), when(o.has("xdp"), "xdp"))),
			" link/ether " + o.text("address"),
			" " + join(info.text("info_kind"), info.child("info_data").detailText()),
			" " + when(info.text("info_slave_kind") == "bond", "bond_slave "+info.child("info_slave_data").pairs("state")),
			" " + when(info.text("info_slave_kind") == "bridge", "bridge_slave "+
				onOrOff.Replace(info.child("info_slave_data").pairs("state", "isolated", "hairpin", "flood"))),
		}
	}
	for _, a := range o.list("addr_info") {
		if a.has("local") {
			lines = append(lines, join("0:", cmp.Or(name, a.text("dev")), "inet", a.text("local"),
				attribute("peer", a.text("address")))+"/"+join(a.text("prefixlen"), a.pairs("dadfailed")))
		}
	}
	return lines
}
