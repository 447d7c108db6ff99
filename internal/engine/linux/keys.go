package linux

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/med/med/internal/engine/conntrack"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// A reading is the value of a key for some packets: a few alternatives, a field of a shape for the
// packets of rest, or a choice. Packets that it leaves out have no such value, and fail every test.
type reading struct {
	alternatives []alternative
	packet       *symbolic.Shape
	field        flow.Field
	rest         bdd.Set
	choice       bdd.Var
}

// An alternative is the number or the name that a key has for some packets.
type alternative struct {
	set   bdd.Set
	value flow.Value
	name  string
}

func (a *reading) equal(b reading) bool {
	return slices.Equal(a.alternatives, b.alternatives) && a.rest == b.rest && (a.packet == b.packet || a.packet != nil && b.packet != nil && a.packet.Equal(b.packet))
}

func named(name string) reading {
	return reading{alternatives: []alternative{{set: bdd.Full, name: name}}}
}

// fieldWithin returns the packets for which a key of the header lies in a range.
func fieldWithin(sets *bdd.Space, packet *symbolic.Shape, key *firewall.Key, within *firewall.Range) bdd.Set {
	if value, known := packet.Constant(key.Field.Span()); known {
		return symbolic.Truth(within.Holds(value.AndNot(key.Ignored)))
	}
	var buffer [4]firewall.Cube
	var terms [2]flow.Term
	set := bdd.Empty
	for _, cube := range within.AppendCubes(buffer[:0], key) {
		m := flow.Match{Terms: terms[:0]}
		m.Set(key.Field, cube.Value, cube.Mask)
		set = sets.Or(set, packet.Meeting(sets, m.Terms))
	}
	return set
}

// within returns the packets for which a key lies in a range.
func (f *netfilter) within(key *firewall.Key, r *reading, within *firewall.Range) bdd.Set {
	set := bdd.Empty
	for i := range r.alternatives {
		a := &r.alternatives[i]
		if key.IsName() && within.Names(a.name) || !key.IsName() && within.Holds(a.value.AndNot(key.Ignored)) {
			set = f.Sets.Or(set, a.set)
		}
	}
	switch {
	case r.packet != nil:
		return f.Sets.Or(set, f.Sets.And(r.rest, fieldWithin(f.Sets, r.packet, &firewall.Key{Field: r.field, Ignored: key.Ignored}, within)))
	case key.Input == firewall.Random:
		return f.drawn(key, r.choice, within)
	}
	return set
}

// drawn returns the choices for which a random number lies in a range. The last number takes the
// values of the variables that are left over.
func (f *netfilter) drawn(key *firewall.Key, first bdd.Var, within *firewall.Range) bdd.Set {
	last, width := key.Offset+key.Modulus-1, bits.Len64(key.Modulus-1)
	if within.First.Lo > last || within.Last.Lo < key.Offset && within.Last.Hi == 0 {
		return bdd.Empty
	}
	numbers := firewall.Between(max(within.First.Lo, key.Offset)-key.Offset, within.Last.Lo-key.Offset)
	if within.Holds(flow.Uint(last)) {
		numbers.Last = flow.Ones(width)
	}
	set := bdd.Empty
	for _, cube := range numbers.AppendCubes(nil, &firewall.Key{Field: flow.Metadata}) {
		set = f.Sets.Or(set, f.Sets.Word(first, cube.Value.Lo<<(64-width), cube.Mask.Lo<<(64-width), bdd.Full))
	}
	return set
}

// defined returns the packets that have a key at all.
func (f *netfilter) defined(key *firewall.Key, r *reading) bdd.Set {
	set := f.Sets.Or(r.rest, symbolic.Truth(key.Input == firewall.Random))
	for _, a := range r.alternatives {
		set = f.Sets.Or(set, a.set)
	}
	return set
}

func (f *netfilter) read(key *firewall.Key, p *parcel) reading {
	switch key.Input {
	case firewall.Header:
		return f.readHeader(key.Field, p)
	case firewall.InName:
		f.seen.in, f.ReadInPort = true, true
		return named(p.in)
	case firewall.OutName:
		f.seen.out = true
		return named(p.out)
	case firewall.InPort, firewall.OutPort, firewall.BridgeName:
		f.seen.ports, f.ReadInPort = true, true
		return named([...]string{p.inPort, p.outPort, p.bridge}[key.Input-firewall.InPort])
	case firewall.State, firewall.Status, firewall.Direction:
		return reading{alternatives: f.connection(key.Input, p)}
	case firewall.Random:
		f.assume(step.HashUnknown, "")
		return reading{choice: f.choice(key, bits.Len64(key.Modulus-1))}
	case firewall.PacketType:
		return f.packetTypes(p)
	}
	answer := f.ask(key, p)
	if answer.packet != nil && !f.Concrete {
		answer.packet = new(*answer.packet)
	}
	f.note(question{key, p.Packet, answer})
	return answer
}

func (f *netfilter) inState(p *parcel, value, mask uint64) bdd.Set {
	return p.Packet.Meeting(f.Sets, symbolic.Matching(stateField(p.Thread), value, mask).Terms)
}

// connected returns the packets that belong to a connection.
func (f *netfilter) connected(p *parcel) bdd.Set {
	if f.seen.tracking = true; !p.tracked {
		return bdd.Empty
	}
	return f.inState(p, 0, flow.CTInvalid)
}

func (f *netfilter) readHeader(field flow.Field, p *parcel) reading {
	r := reading{packet: p.Packet, field: field, rest: bdd.Full}
	switch field {
	case flow.CTMark:
		r.rest = f.connected(p)
	case flow.TCPFlags: // a packet with none stands for the usual one
		none := p.Packet.Having(f.Sets, field.Span(), flow.Value{})
		later := f.Sets.Not(f.inState(p, 0, flow.CTEstablished|flow.CTReply))
		r.rest, r.alternatives = f.Sets.Not(none), []alternative{
			{set: f.Sets.Minus(none, later), value: flow.Uint(conntrack.SYN)}, {set: f.Sets.And(none, later), value: flow.Uint(conntrack.ACK)},
		}
	}
	return r
}

// connection divides packets by their connection's state, status or direction.
func (f *netfilter) connection(operand firewall.Operand, p *parcel) (list []alternative) {
	valid := f.connected(p)
	add := func(set bdd.Set, value uint64) {
		if set != bdd.Empty {
			list = append(list, alternative{set: set, value: flow.Uint(value)})
		}
	}
	switch {
	case operand == firewall.State && p.exempt:
		add(bdd.Full, firewall.StateUntracked)
	case operand == firewall.State:
		add(f.Sets.Not(valid), firewall.StateInvalid)
		add(f.Sets.And(valid, f.inState(p, flow.CTRelated, flow.CTRelated)), firewall.StateRelated)
		fresh, plain := f.inState(p, 0, flow.CTEstablished|flow.CTReply), f.Sets.And(valid, f.inState(p, 0, flow.CTRelated))
		add(f.Sets.And(plain, fresh), firewall.StateNew)
		add(f.Sets.Minus(plain, fresh), firewall.StateEstablished)
	case operand == firewall.Direction:
		add(f.Sets.And(valid, f.inState(p, 0, flow.CTReply)), 0)
		add(f.Sets.And(valid, f.inState(p, flow.CTReply, flow.CTReply)), 1)
	default:
		var status uint64
		if p.snat {
			status |= firewall.StatusSNAT
		}
		if p.dnat {
			status |= firewall.StatusDNAT
		}
		fresh := f.inState(p, 0, flow.CTEstablished|flow.CTReply)
		add(f.Sets.And(valid, fresh), status)
		add(f.Sets.Minus(valid, fresh), status|firewall.StatusSeenReply|firewall.StatusAssured|firewall.StatusConfirmed)
	}
	return list
}

// packetTypes goes by the MAC address, and takes a frame that is for no group to be for this host.
func (f *netfilter) packetTypes(p *parcel) reading {
	group := p.Packet.Meeting(f.Sets, symbolic.Matching(flow.EthDst, 1<<40, 1<<40).Terms)
	all := p.Packet.Having(f.Sets, flow.EthDst.Span(), flow.Ones(48))
	return reading{alternatives: []alternative{{set: f.Sets.Not(group)}, {set: all, value: flow.Uint(1)}, {set: f.Sets.Minus(group, all), value: flow.Uint(2)}}}
}

// ask reads a key that depends on more than the packet and its view.
func (f *netfilter) ask(key *firewall.Key, p *parcel) (r reading) {
	if key.Input == firewall.Original {
		if r.rest = f.connected(p); conntrack.InConnection(p.Thread) {
			r.packet, r.field = p.Packet, originalField(key.Field)
		} else {
			r.packet, r.field = cmp.Or(p.original, p.Packet), key.Field
		}
		return r
	}
	link, vrf := "", vrfOf(f.At.Node, p.in)
	if f.ReadInPort = f.ReadInPort || key.Via == firewall.InName; key.Via != firewall.Header {
		link = [...]string{p.in, p.out}[key.Via-firewall.InName]
	}
	if key.Input == firewall.AddressType {
		return reading{alternatives: f.ip.addressTypes(p.Packet, key.Side, p.ipv6, link, vrf)}
	}
	if f.ReadInPort = true; p.in == "lo" {
		return named("lo")
	}
	all := f.Fork(p.Thread, bdd.Full)
	if key.Side == firewall.Src {
		var sourceless *step.Thread
		if sourceless, all = f.Split(all, f.ip.sourceless(all, p.ipv6)); sourceless != nil {
			r.alternatives = append(r.alternatives, alternative{set: sourceless.Set, name: p.in})
		}
	}
	if all != nil {
		all.Set = f.Sets.And(all.Set, f.Holding(all, firewall.Address(key.Side, p.ipv6)))
		f.ip.reversePath(all, lookup{vrf: vrf, ipv6: p.ipv6}, key.Side, key.Marked, func(set bdd.Set, effect routed) {
			a := alternative{set: set}
			if effect.kind == routing.Unicast && (link == "" || leavesBy(effect, link)) {
				a.name = cmp.Or(link, effect.hops[0].Link)
			}
			r.alternatives = append(r.alternatives, a)
		})
	}
	return r
}

// elements returns the set that an op names, or nil, and why it cannot be used if that is so.
func (f *netfilter) elements(chain *model.Section, op *firewall.Op) (set *firewall.Set, why string) {
	if op.Set == "" {
		return nil, ""
	}
	fw, id := f.At.Node.Router.Firewall, firewall.ID{Tool: firewall.IPSet, Kind: firewall.KindSet, Name: op.Set}
	if chain.Tool == firewall.NFT {
		id.Tool, id.Table = chain.Tool, chain.Table
	}
	section := fw.Find(id)
	if id.Kind = firewall.KindMap; section == nil {
		section = fw.Find(id)
	}
	switch {
	case section == nil && id.Tool == firewall.IPSet:
		return nil, "the set " + op.Set + `, which needs the output of "ipset save",`
	case section == nil:
		return nil, "the set " + op.Set + ", which was not listed,"
	}
	for _, member := range section.Set.Members {
		inner := fw.Find(firewall.ID{Tool: firewall.IPSet, Kind: firewall.KindSet, Name: member})
		if inner == nil || inner.Set.Members != nil || inner.Set.Unreadable != "" {
			return nil, "the set " + member
		}
	}
	return section.Set, section.Set.Unreadable
}

// test returns the packets that pass a Test, unless its set cannot be used.
func (f *netfilter) test(chain *model.Section, op *firewall.Op, p *parcel) (passing bdd.Set, sure bool) {
	set, why := f.elements(chain, op)
	if why != "" {
		return bdd.Empty, false
	}
	var defined bdd.Set
	switch {
	case set == nil:
		passing, defined = f.among(op, op.Keys, op.Elements, p)
	case op.Sides == nil:
		if passing, defined = f.among(op, op.Keys, set.Elements, p); set.Dynamic {
			passing = f.Sets.Or(passing, f.unusual(op, "@"+op.Set))
		}
	default:
		passing, defined = f.inIPSet(op, set, p), bdd.Full
	}
	if op.Not {
		return f.Sets.Minus(defined, passing), true
	}
	return passing, true
}

func (f *netfilter) outcomeOfTest(chain *model.Section, op *firewall.Op, p *parcel) bdd.Set {
	if op.Verb == firewall.Test {
		passing, _ := f.test(chain, op, p)
		return passing
	}
	if op.Usually {
		return f.Sets.Not(f.unusual(op, op.Name))
	}
	return f.unusual(op, op.Name)
}

// unusual returns the choices in which state that no dump holds is not as it usually is.
func (f *netfilter) unusual(op *firewall.Op, name string) bdd.Set {
	f.assume(step.FirewallState, name)
	v := f.choice(op, 1)
	f.usual = f.Sets.And(cmp.Or(f.usual, bdd.Full), f.Sets.Literal(v, false, bdd.Full))
	return f.Sets.Literal(v, true, bdd.Full)
}

func (f *netfilter) inIPSet(op *firewall.Op, set *firewall.Set, p *parcel) (passing bdd.Set) {
	for _, member := range set.Members {
		inner := f.At.Node.Router.Firewall.Find(firewall.ID{Tool: firewall.IPSet, Kind: firewall.KindSet, Name: member})
		passing = f.Sets.Or(passing, f.inIPSet(op, inner.Set, p))
	}
	hasAddress := slices.Contains(set.Dimensions, "ip") || slices.Contains(set.Dimensions, "net")
	if keys := set.Keys(op.Sides); set.Members == nil && keys != nil && (set.IPv6 == p.ipv6 || !hasAddress) {
		passing, _ = f.among(op, keys, set.Elements, p)
	}
	return passing
}

// among returns the packets whose keys are among some elements, and those that have the keys at all.
func (f *netfilter) among(op *firewall.Op, keys []firewall.Key, elements []firewall.Element, p *parcel) (passing, defined bdd.Set) {
	var buffer [2]reading
	readings, defined := buffer[:0], bdd.Full
	for i := range keys {
		if readings = append(readings, f.read(&keys[i], p)); op.Not && !op.Either {
			defined = f.Sets.And(defined, f.defined(&keys[i], &readings[i]))
		}
	}
	// A union of halves touches each element a logarithmic number of times.
	var union func(elements []firewall.Element) bdd.Set
	union = func(elements []firewall.Element) bdd.Set {
		if half := len(elements) / 2; half > 0 {
			return f.Sets.Or(union(elements[:half]), union(elements[half:]))
		}
		return f.meeting(op, keys, readings, &elements[0])
	}
	for len(elements) > 0 {
		run := slices.IndexFunc(elements, func(e firewall.Element) bool { return e.Except != elements[0].Except })
		if run < 0 {
			run = len(elements)
		}
		if elements[0].Except {
			passing = f.Sets.Minus(passing, union(elements[:run]))
		} else {
			passing = f.Sets.Or(passing, union(elements[:run]))
		}
		elements = elements[run:]
	}
	return passing, defined
}

// meeting returns the packets of one element.
func (f *netfilter) meeting(op *firewall.Op, keys []firewall.Key, readings []reading, e *firewall.Element) bdd.Set {
	set := symbolic.Truth(!op.Either)
	for i := range keys {
		switch {
		case op.Either:
			set = f.Sets.Or(set, f.within(&keys[i], &readings[i], &e.Ranges[0]))
		case e.Ranges == nil || set == bdd.Empty:
		case len(e.Ranges) != len(keys):
			return bdd.Empty
		case e.Ranges[i] != firewall.Any:
			set = f.Sets.And(set, f.within(&keys[i], &readings[i], &e.Ranges[i]))
		}
	}
	return set
}

// lookUp calls found for the packets of each element of an op's map, and returns the others.
func (f *netfilter) lookUp(op *firewall.Op, set *firewall.Set, p parcel, found func(parcel, *firewall.Element)) *step.Thread {
	elements, readings := op.Elements, make([]reading, len(op.Keys))
	if set != nil {
		elements = set.Elements
	}
	p.Thread = f.Fork(p.Thread, p.Set) // the readings hold on to its packet
	for i := range op.Keys {
		readings[i] = f.read(&op.Keys[i], &p)
	}
	for _, catchAll := range [...]bool{false, true} {
		for i := 0; i < len(elements) && p.Thread != nil; i++ {
			if e := &elements[i]; (e.Ranges == nil) == catchAll {
				var met *step.Thread
				if met, p.Thread = f.Split(p.Thread, f.meeting(op, op.Keys, readings, e)); met != nil {
					found(parcel{met, p.transit}, e)
				}
			}
		}
	}
	return p.Thread
}
