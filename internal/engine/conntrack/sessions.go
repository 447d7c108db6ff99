package conntrack

import (
	"hash/fnv"
	"io"

	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// The packets of a connection carry the sessions that its first packet has made, in Shape.Sessions.
// A session is a Shape too, so that it can stand for those of many connections at once. It holds
//
//   - the machine in metadata, and the zone, mark and label in the fields of those names,
//   - the first packet's tuple in ct_nw_src and its kin, and that tuple after NAT in nw_src and its kin,
//   - the sessions that were made before it, in its own Sessions. A newer one hides an older.

// NoSessions is the Sessions of a connection's first packet, as it enters the network.
var NoSessions = &symbolic.Shape{}

// The TCP flags of a handshake.
const (
	SYN = 0x02
	ACK = 0x10
)

// InConnection reports whether t's packets are the first of a connection, or the reply to it. For
// other packets the tracker's answer is whatever their ct_next fields say.
func InConnection(t *step.Thread) bool { return t.Packet.Sessions != nil }

// A tuple names the fields of a source address and port, and of a destination address and port.
type tuple [4]flow.Field

func (u tuple) reversed() tuple { return tuple{u[2], u[3], u[0], u[1]} }

// tuplesOf returns the fields of a packet's own tuple, and those of its connection's original one.
func tuplesOf(packet *symbolic.Shape) (current, original tuple) {
	if packet.Value.Get(flow.EthType).Lo == flow.EthIPv6 {
		return tuple{flow.IPv6Src, flow.TCPSrc, flow.IPv6Dst, flow.TCPDst}, tuple{flow.CTIPv6Src, flow.CTTPSrc, flow.CTIPv6Dst, flow.CTTPDst}
	}
	return tuple{flow.IPSrc, flow.TCPSrc, flow.IPDst, flow.TCPDst}, tuple{flow.CTNWSrc, flow.CTTPSrc, flow.CTNWDst, flow.CTTPDst}
}

// machine names the table of sessions that the node uses. The bridges of one machine share theirs.
func (r *Tracker) machine() flow.Value {
	name := "node " + r.At.Node.Name
	if node := r.At.Node; node.Switch != nil && node.Machine != "" {
		name = "machine " + node.Machine
	}
	hash := fnv.New64a()
	_, _ = io.WriteString(hash, name) // a hash takes every write
	return flow.Uint(hash.Sum64())
}

// having returns those of t's packets whose tuple is the one in some fields of a session.
func (r *Tracker) having(t *step.Thread, session *symbolic.Shape, fields tuple) bdd.Set {
	current, _ := tuplesOf(t.Packet)
	same := func(i int) bdd.Set { return symbolic.Same(r.Sets, t.Packet, current[i], session, fields[i]) }
	set := r.Sets.And(t.Set, same(0))
	if set != bdd.Empty {
		set = r.Sets.And(set, same(2))
	}
	if set != bdd.Empty {
		set = r.Sets.Minus(set, r.Sets.Minus(r.WithPorts(t), r.Sets.And(same(1), same(3))))
	}
	return set
}

// find calls do for each part of t's packets that has a session in a zone, and returns the others.
// A packet that NAT has already rewritten finds its session too, as it does in the kernel.
func (r *Tracker) find(t *step.Thread, zone flow.Value, do func(t *step.Thread, session *symbolic.Shape, reply bool)) *step.Thread {
	machine := r.machine()
	translated, original := tuplesOf(t.Packet)
	for session := t.Packet.Sessions; session != nil; session = session.Sessions {
		if session.Value.Get(flow.Metadata) != machine || session.Value.Get(flow.CTZone) != zone {
			continue
		}
		for i, fields := range [...]tuple{original, translated.reversed(), translated, original.reversed()} {
			var found *step.Thread
			if found, t = r.Split(t, r.having(t, session, fields)); found != nil {
				do(found, session, i%2 == 1)
			}
			if t == nil {
				return nil
			}
		}
	}
	return t
}

// Lookup fills the connection fields of a connection's packets from the sessions of a zone, and calls
// do for each part of them, with its session or nil. A first packet is new, however often it comes by.
// Its reply is established where it finds a session, and elsewhere is invalid, or for UDP new.
func (r *Tracker) Lookup(t *step.Thread, zone uint16, do func(t *step.Thread, session *symbolic.Shape)) {
	current, original := tuplesOf(t.Packet)
	answer := func(t *step.Thread, session *symbolic.Shape, state uint64) {
		from, fields, marks := t.Packet, current, NoSessions
		if session != nil {
			from, fields, marks = session, original, session
		}
		for i, field := range fields {
			r.copyField(t, original[i], from, field)
		}
		r.copyField(t, flow.CTNWProto, t.Packet, flow.IPProto)
		r.copyField(t, flow.CTMark, marks, flow.CTMark)
		r.copyField(t, flow.CTLabel, marks, flow.CTLabel)
		r.SetField(t, flow.CTZone, flow.Uint(uint64(zone)))
		r.SetField(t, flow.CTState, flow.Uint(flow.CTTracked|state))
		do(t, session)
	}
	t = r.find(t, flow.Uint(uint64(zone)), func(t *step.Thread, session *symbolic.Shape, reply bool) {
		if reply {
			answer(t, session, flow.CTEstablished|flow.CTReply)
		} else {
			answer(t, session, flow.CTNew)
		}
	})
	if t == nil {
		return
	}
	stray, fresh := r.Split(t, t.Packet.MeetingAny(r.Sets, answers))
	if stray != nil {
		answer(stray, nil, flow.CTInvalid)
	}
	if fresh != nil {
		answer(fresh, nil, flow.CTNew)
	}
}

// answers holds the packets that cannot begin a session: a SYN-ACK, and an echo reply.
var answers = func() (matches []flow.Match) {
	for _, kind := range [...]struct {
		protocol    uint64
		field       flow.Field
		value, mask uint64
	}{{flow.ProtoTCP, flow.TCPFlags, SYN | ACK, SYN | ACK}, {flow.ProtoICMP, flow.ICMPType, 0, 0xff}, {flow.ProtoICMPv6, flow.ICMPv6Type, 129, 0xff}} {
		m := symbolic.Matching(kind.field, kind.value, kind.mask)
		m.SetExact(flow.IPProto, flow.Uint(kind.protocol))
		matches = append(matches, m)
	}
	return matches
}()

func (r *Tracker) copyField(t *step.Thread, dst flow.Field, from *symbolic.Shape, src flow.Field) {
	r.Write(t, dst.Span(), from.Read(src.Span()), symbolic.AllBits)
}

// Restore gives t's packets the destination, or else the source, that their session has for their
// direction: it repeats the first packet's NAT, and undoes that for the reply. session is what
// Lookup gave; with nil it does nothing.
func (r *Tracker) Restore(t *step.Thread, session *symbolic.Shape, dst bool) {
	if session == nil {
		return
	}
	current, original := tuplesOf(t.Packet)
	before, after := original, current
	if t.Packet.Value.Get(flow.CTState).Lo&flow.CTReply != 0 {
		before, after = current.reversed(), original.reversed()
	}
	first, state := 0, uint64(flow.CTSrcNAT)
	if dst {
		first, state = 2, flow.CTDstNAT
	}
	for i := first; i < first+2; i++ {
		if symbolic.Same(r.Sets, session, before[i], session, after[i]) != bdd.Full {
			r.copyField(t, current[i], session, after[i])
			r.flag(t, state)
		}
	}
}

// Commit stores the session of t's packets, with the marks that they have now. session is what Lookup
// gave. If that is nil, whatever has rewritten the tuple since then becomes the new session's NAT.
// It does nothing for invalid or untracked packets, or outside a connection.
func (r *Tracker) Commit(t *step.Thread, session *symbolic.Shape) {
	if !InConnection(t) || t.Packet.Meeting(r.Sets, TrackedAndValid.Terms) != bdd.Full {
		return
	}
	var made symbolic.Shape
	keep := func(from *symbolic.Shape, fields ...flow.Field) {
		for _, f := range fields {
			made.Write(f.Span(), from.Read(f.Span()), symbolic.AllBits)
		}
	}
	if session != nil {
		made = *session
	} else {
		current, original := tuplesOf(t.Packet)
		keep(r.Translated(t).Packet, current[:]...)
		keep(t.Packet, original[:]...)
		made.Set(flow.Metadata, r.machine())
	}
	if keep(t.Packet, flow.CTZone, flow.CTMark, flow.CTLabel); session != nil && made.Equal(session) {
		return
	}
	made.Sessions = t.Packet.Sessions
	r.Mutable(t, 0).Sessions = r.KeepShape(&made)
}
