package ofctl

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
)

// maxDepth limits how deep actions nest, as Open vSwitch does.
const maxDepth = 100

// wholePacket is the max_len that sends all of a packet to the controller.
const wholePacket = 0xffff

// ParseActions reads what follows "actions=".
func ParseActions(text string, names *Names) ([]flow.Action, error) {
	p := parser{names: names}
	return result(&p, p.actions(text))
}

func (p *parser) actions(s string) []flow.Action {
	if p.depth++; p.depth > maxDepth {
		p.fail("actions nest more than %d deep", maxDepth)
		s = ""
	}
	var list actionList
	if s != "" && s != "drop" {
		list.actions = carve(&p.freeActions, min(strings.Count(s, ",")+1, 8), p.chunk)
	}
	for t := (token{}); p.next(&s, &t) && p.err == nil; {
		p.addAction(&list, &t)
	}
	p.depth--
	if len(list.actions) == 0 {
		return nil
	}
	return list.actions
}

type actionList struct {
	actions []flow.Action
	drop    bool
}

func (p *parser) addAction(list *actionList, t *token) {
	if len(t.text) == len("drop") && strings.EqualFold(t.text, "drop") {
		list.drop = true
	} else {
		list.actions = append(list.actions, p.action(t))
	}
	if list.drop && len(list.actions) > 0 {
		p.fail(`"drop" cannot stand with other actions`)
	}
}

// action reads one action. One that names a foreign field is opaque as a whole.
func (p *parser) action(t *token) flow.Action {
	before, outer := p.err, p.foreign
	p.foreign = ""
	name := strings.ToLower(t.key)
	a := p.namedAction(name, t)
	switch {
	case p.foreign != "":
		a, p.err = flow.Opaque{Name: name + " on " + p.foreign, Text: t.text}, before
	case a == nil:
		a = p.barePort(t)
	case p.depth < 4: // deeper names would only bury the cause
		p.blame(before, name)
	}
	p.foreign = outer
	return a
}

// barePort reads a port that stands for output to it. No port is made up here, as ovs-ofctl never
// prints a name so, and a mistyped action must not pass for one.
func (p *parser) barePort(t *token) flow.Action {
	port, ok := p.knownPort(t.text)
	if !ok && p.err == nil {
		p.fail("unknown action %s%s", quote(cmp.Or(t.key, t.text)), textfile.Suggest(t.key, actionNames))
	}
	return flow.Output{Port: port}
}

// lowOutputs saves allocating the commonest actions.
var lowOutputs = func() (outputs [256]flow.Action) {
	for port := range outputs {
		outputs[port] = flow.Output{Port: uint32(port)}
	}
	return outputs
}()

func output(port uint32) flow.Action {
	if port < uint32(len(lowOutputs)) {
		return lowOutputs[port]
	}
	if port == flow.PortController {
		return flow.Output{Port: port, MaxLen: wholePacket}
	}
	return flow.Output{Port: port}
}

// actionNames serves suggestions.
var actionNames = strings.Fields(`drop output controller enqueue group bundle bundle_load normal flood all local in_port
	set_field load move push pop mod_dl_src mod_dl_dst mod_nw_src mod_nw_dst mod_nw_tos mod_nw_ecn mod_nw_ttl mod_tp_src
	mod_tp_dst mod_vlan_vid mod_vlan_pcp set_vlan_vid set_vlan_pcp set_tunnel set_tunnel64 set_mpls_label set_mpls_tc
	set_mpls_ttl push_vlan pop_vlan strip_vlan push_mpls pop_mpls dec_ttl dec_mpls_ttl multipath check_pkt_larger
	goto_table resubmit clone exit conjunction clear_actions write_actions write_metadata ct ct_clear meter set_queue
	pop_queue note fin_timeout sample learn encap decap dec_nsh_ttl delete_field`)

// plainActions take no argument.
var plainActions = map[string]flow.Action{
	"pop_vlan": flow.PopVLAN{}, "strip_vlan": flow.PopVLAN{Strip: true}, "dec_mpls_ttl": flow.DecMPLSTTL{},
	"copy_ttl_in": flow.CopyTTL{Inward: true}, "copy_ttl_out": flow.CopyTTL{}, "exit": flow.Exit{},
	"clear_actions": flow.ClearActions{}, "ct_clear": flow.CTClear{}, "pop_queue": flow.PopQueue{},
}

// namedAction returns nil if name is no action's.
func (p *parser) namedAction(name string, t *token) flow.Action {
	switch s := t.value; name {
	case "output":
		return p.output(s)
	case "controller":
		return p.controller(s)
	case "enqueue":
		return p.enqueue(s)
	case "group":
		return flow.ToGroup{ID: p.id(groupIDs, s)}
	case "bundle", "bundle_load":
		return p.bundle(s, name == "bundle_load")
	case "goto_table":
		return flow.GotoTable{Table: p.table(s)}
	case "resubmit":
		return p.resubmit(s)
	case "clone":
		return flow.Clone{Actions: p.actions(s)}
	case "write_actions":
		return flow.WriteActions{Actions: p.actions(s)}
	case "conjunction":
		return p.conjunction(s)
	case "ct":
		return p.ct(s)
	case "nat":
		return p.nat(s)
	case "meter":
		return flow.ToMeter{ID: p.id(meterIDs, s)}
	case "set_queue":
		return flow.SetQueue{Queue: p.uint32(s)}
	case "note":
		return flow.Note{Data: p.bytes(s)}
	case "fin_timeout":
		return p.finTimeout(s)
	case "sample":
		return p.sample(s)
	case "learn":
		return p.learn(s)
	case "opaque":
		return p.opaque(s)
	case "encap", "decap", "dec_nsh_ttl", "delete_field", "debug_recirc", "debug_slow", "push_pbb", "pop_pbb":
		return flow.Opaque{Name: name, Text: t.text}
	}
	if a := p.rewrite(name, t.value); a != nil {
		return a
	}
	a := plainActions[name]
	if a != nil && t.value != "" {
		p.fail("takes no argument")
	}
	return a
}

// options calls read for each token of s, with its key in lower case, which must be one of keys.
func (p *parser) options(s string, keys words, read func(key, value string)) {
	for t := (token{}); p.next(&s, &t); {
		if i := keys.index(t.key); i >= 0 {
			read(keys[i], t.value)
		} else {
			p.unknown(t.key, keys)
		}
	}
}

func (p *parser) output(s string) flow.Action {
	if port, ok := p.knownPort(s); ok {
		return output(port)
	}
	switch {
	case strings.HasPrefix(s, `"`):
	case strings.Contains(s, "="):
		return p.outputWithLength(s)
	case isField(s) || strings.Contains(s, "["):
		return flow.OutputField{Src: p.slice(s), MaxLen: wholePacket}
	}
	return output(p.port(s))
}

// outputWithLength reads output(port=PORT,max_len=N).
func (p *parser) outputWithLength(s string) flow.Action {
	a := flow.OutputTruncated{Port: flow.PortAny}
	p.options(s, words{"port", "max_len"}, func(key, value string) {
		if key == "port" {
			a.Port = p.port(value)
		} else {
			a.MaxLen = p.uint32(value)
		}
	})
	if a.Port == flow.PortAny {
		p.fail("expected output(port=PORT,max_len=BYTES)")
	}
	return a
}

// reasonAction is the packet-in reason of a plain output to the controller.
const reasonAction = 1

func (p *parser) controller(s string) flow.Action {
	switch {
	case s == "":
		return output(flow.PortController)
	case s[0]-'0' <= 9:
		return flow.Output{Port: flow.PortController, MaxLen: p.uint16(s)}
	}
	c := flow.Controller{MaxLen: wholePacket, Reason: reasonAction}
	p.options(s, words{"reason", "max_len", "id", "userdata", "pause", "meter_id"}, func(key, value string) {
		switch key {
		case "reason":
			c.Reason = uint8(p.word(reasonWords, value, 8))
		case "max_len":
			c.MaxLen = p.uint16(value)
		case "id":
			c.ID = p.uint16(value)
		case "userdata":
			c.Userdata = p.bytes(value)
		case "pause":
			c.Pause = true
		case "meter_id":
			c.Meter = p.uint32(value)
		}
	})
	return c
}

// enqueue reads PORT:QUEUE, PORT,QUEUE or the old PORTqQUEUE.
func (p *parser) enqueue(s string) flow.Action {
	i := strings.LastIndexAny(s, ":,q")
	if i < 0 {
		p.fail("expected enqueue:PORT:QUEUE")
		return flow.Enqueue{}
	}
	return flow.Enqueue{Port: p.port(s[:i]), Queue: p.uint32(strings.TrimSpace(s[i+1:]))}
}

func (p *parser) bundle(s string, load bool) flow.Action {
	const usage = "FIELDS,BASIS,ALGORITHM,ofport,[DST,]members:PORT,..."
	fixed := 4
	if load {
		fixed++
	}
	args := p.arguments(s, fixed+1, 2048+fixed, usage)
	b := flow.Bundle{
		Fields: uint16(p.word(hashWords, args[0], 16)), Basis: p.uint16(args[1]),
		Algorithm: uint16(p.word(bundleWords, args[2], 16)),
	}
	if load {
		b.Dst = p.slice(args[4])
	}
	label, first, _ := strings.Cut(args[fixed], ":")
	if !strings.EqualFold(args[3], "ofport") || (words{"members", "slaves"}).index(label) < 0 {
		p.fail("expected %s", usage)
	}
	args[fixed] = strings.TrimSpace(first)
	for _, member := range args[fixed:] {
		if member != "" {
			b.Members = append(b.Members, p.port(member))
		}
	}
	return b
}

func (p *parser) resubmit(s string) flow.Action {
	port, rest, _ := strings.Cut(s, ",")
	table, ct, _ := strings.Cut(rest, ",")
	port, table, ct = strings.TrimSpace(port), strings.TrimSpace(table), strings.TrimSpace(ct)
	r := flow.Resubmit{Port: flow.PortInPort, Table: flow.TableAll, CT: ct != ""}
	if port == "" && table == "" || r.CT && !strings.EqualFold(ct, "ct") {
		p.fail("expected resubmit([PORT],[TABLE][,ct]) with a port or a table")
	}
	if port != "" {
		r.Port = p.port(port)
	}
	if table != "" {
		r.Table = p.table(table)
	}
	return r
}

func (p *parser) conjunction(s string) flow.Action {
	id, place, _ := strings.Cut(s, ",")
	clause, clauses, ok := strings.Cut(place, "/")
	if !ok {
		p.fail("expected conjunction(ID,K/N)")
	}
	c := flow.Conjunction{
		ID: p.uint32(strings.TrimSpace(id)), Clause: p.uint8(strings.TrimSpace(clause)), Clauses: p.uint8(strings.TrimSpace(clauses)),
	}
	if c.Clauses < 2 || c.Clauses > 64 || c.Clause < 1 || c.Clause > c.Clauses {
		p.fail("in K/N, N must be from 2 to 64, and K from 1 to N")
	}
	return c
}

func (p *parser) finTimeout(s string) flow.Action {
	var f flow.FinTimeout
	p.options(s, words{"idle_timeout", "hard_timeout"}, func(key, value string) {
		if key == "idle_timeout" {
			f.Idle = p.uint16(value)
		} else {
			f.Hard = p.uint16(value)
		}
	})
	return f
}

func (p *parser) sample(s string) flow.Action {
	a := flow.Sample{Port: flow.PortAny}
	keys := words{"probability", "collector_set_id", "obs_domain_id", "obs_point_id", "sampling_port", "ingress", "egress"}
	p.options(s, keys, func(key, value string) {
		switch key {
		case "probability":
			a.Probability = p.uint16(value)
		case "collector_set_id":
			a.CollectorSet = p.uint32(value)
		case "obs_domain_id":
			a.Domain, a.DomainSrc = p.numberOrSlice(value, 32)
		case "obs_point_id":
			a.Point, a.PointSrc = p.numberOrSlice(value, 32)
		case "sampling_port":
			a.Port = p.port(value)
		default:
			a.Direction = uint8(directionWords.index(key))
		}
	})
	return a
}

func (p *parser) numberOrSlice(s string, width int) (uint32, flow.Slice) {
	if s == "" || s[0]-'0' <= 9 {
		return uint32(p.number(s, width).Lo), flow.Slice{}
	}
	return 0, p.slice(s)
}

// opaque reads MED's own spelling of an item that came as bytes.
func (p *parser) opaque(s string) flow.Opaque {
	var o flow.Opaque
	p.options(s, words{"name", "text", "wire", "instruction"}, func(key, value string) {
		var err error
		switch key {
		case "name":
			o.Name, err = url.QueryUnescape(value)
		case "text":
			o.Text, err = url.QueryUnescape(value)
		case "wire":
			o.Wire = p.bytes(value)
		case "instruction":
			o.Instruction = true
		}
		p.check(err)
	})
	if o.Wire == nil {
		p.fail("expected name=NAME,wire=HEX")
	}
	return o
}
