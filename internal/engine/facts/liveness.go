package facts

import (
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// Besides tables, a Liveness counts these as places that actions lead to.
const (
	groupTable = flow.TableAll // all of a switch's groups, as if they were one more table
	everyTable = 256           // the table of whichever rule led to a group
)

// A Liveness knows which registers and tunnel fields a pipeline may still read once it is in a table.
// Packets that differ only in others have the same future, so they can share a vertex.
type Liveness struct {
	tables [everyTable + 1]*tableUse
	// tunnels has the ports that were ever tunnels, with the bits that each reads. PortAny stands for all.
	tunnels map[uint32]*flow.Header
	stale   bool
	// grown counts the times that some table's live bits have grown.
	grown int
}

type tableUse struct {
	// live has the bits that may be read before they are written.
	live flow.Header
	// entered and output have, for each table and port that the actions lead to, the bits that some of
	// them leave unwritten on the way.
	entered map[int]*flow.Header
	output  map[uint32]*flow.Header
}

// Live returns the bits that may be read, from a table on, before they are written.
func (l *Liveness) Live(table uint8) (live flow.Header) {
	if use := l.tables[table]; use != nil {
		live = use.live
	}
	return live
}

func (l *Liveness) table(id int) *tableUse {
	if l.tables[id] == nil {
		l.tables[id] = &tableUse{}
	}
	return l.tables[id]
}

// add sets in a word the bits that are new to it.
func (l *Liveness) add(word *uint64, bits uint64) {
	if bits&^*word != 0 {
		*word, l.stale = *word|bits, true
	}
}

func (l *Liveness) learnMatch(rule *model.Rule) {
	for _, t := range rule.Match.Terms {
		if t.Word < flow.TunnelWord {
			continue
		}
		use := l.table(int(rule.Table))
		if l.read(use, t.Word, t.Mask); t.Word < flow.MarkWord {
			l.read(use, tunnelFlagsWord, symbolic.Whole) // it says which options the packet has
		}
	}
}

var tunnelFlagsWord = flow.TunFlags.Span().Start / 64

func (l *Liveness) read(use *tableUse, word int, bits uint64) {
	if bits&^use.live[word] != 0 {
		use.live[word] |= bits
		l.stale = true
		l.grown++
	}
}

func (l *Liveness) learnProgram(table uint8, actions []flow.Action) {
	l.scan(l.table(int(table)), int(table), actions, flow.Header{})
}

// learnTunnel notes that output to a port reads the tunnel's key and options and, unless the port has
// a remote address of its own, its destination.
func (l *Liveness) learnTunnel(port *model.Port) {
	var reads flow.Header
	reads.Set(flow.TunID, symbolic.AllBits)
	for word := tunnelFlagsWord; word < flow.MarkWord; word++ {
		reads[word] = symbolic.Whole
	}
	if _, fixed := RemoteOf(port); !fixed {
		reads.Set(flow.TunDst, symbolic.AllBits)
		reads.Set(flow.TunIPv6Dst, symbolic.AllBits)
	}
	note(l, &l.tunnels, port.Number, &reads, 0)
	note(l, &l.tunnels, flow.PortAny, &reads, 0)
}

// note adds to the bits that a map has for a key. With invert set, it adds those that bits lacks.
func note[K comparable](l *Liveness, m *map[K]*flow.Header, key K, bits *flow.Header, invert uint64) {
	known := (*m)[key]
	if known == nil {
		known = new(flow.Header)
		pool.Put(m, key, known)
	}
	for word := flow.TunnelWord; word < flow.AnswerWord; word++ {
		l.add(&known[word], bits[word]^invert)
	}
}

// settle passes what is live in each table back to those that lead to it.
func (l *Liveness) settle() {
	for l.stale {
		l.stale = false
		for id := everyTable; id >= 0; id-- {
			use := l.tables[id]
			if use == nil {
				continue
			}
			for target, unwritten := range use.entered {
				if next := l.tables[target]; next != nil {
					l.inherit(use, &next.live, unwritten)
				}
			}
			for port, reads := range l.tunnels {
				if unwritten := use.output[port]; unwritten != nil {
					l.inherit(use, reads, unwritten)
				}
			}
			if all := l.tables[everyTable]; all != nil {
				l.inherit(all, &use.live, &symbolic.Untouched.Free)
			}
		}
	}
}

func (l *Liveness) inherit(use *tableUse, live, unwritten *flow.Header) {
	for word := flow.TunnelWord; word < flow.AnswerWord; word++ {
		l.read(use, word, live[word]&unwritten[word])
	}
}

// scan adds to use what actions read and lead to, except for the bits of written.
func (l *Liveness) scan(use *tableUse, table int, actions []flow.Action, written flow.Header) {
	read := func(all ...flow.Slice) {
		for _, s := range all {
			if s.Field == flow.NoField || s.Span().Bits == 0 || s.Span().Start < 64*flow.TunnelWord {
				continue
			}
			var bits flow.Header
			bits.Write(s.Span(), symbolic.AllBits, symbolic.AllBits)
			for word := s.Span().Start / 64; word <= (s.Span().Start+s.Span().Bits-1)/64; word++ {
				l.read(use, word, bits[word]&^written[word])
			}
		}
	}
	enter := func(id int) {
		l.table(id)
		note(l, &use.entered, id, &written, symbolic.Whole)
	}
	output := func(port uint32) {
		if port == flow.PortTable {
			enter(0)
		} else if IsReserved(port) && port != flow.PortController {
			port = flow.PortAny
		}
		note(l, &use.output, port, &written, symbolic.Whole)
	}
	for _, action := range actions {
		switch a := action.(type) {
		case flow.SetField:
			written.Write(a.Field.Span(), symbolic.AllBits, a.Mask)
		case flow.Move:
			if read(a.Src); a.Src.Field.Info().Needs == flow.Always {
				written.Write(a.Dst.Span(), symbolic.AllBits, symbolic.AllBits)
			}
		case flow.StackPush:
			read(a.Src)
		case flow.StackPop:
			written.Write(a.Dst.Span(), flow.Value{}, symbolic.AllBits)
		case flow.GotoTable:
			enter(int(a.Table))
		case flow.Resubmit:
			enter(resubmitTarget(a, table))
			for i := 0; i < len(symbolic.Tuple) && a.CT; i++ {
				read(flow.CTState.Whole(), symbolic.Tuple[i].Original.Whole())
			}
		case flow.ToGroup:
			enter(groupTable)
		case flow.Clone:
			l.scan(use, table, a.Actions, written)
		case flow.WriteActions:
			l.scan(use, groupTable, a.Actions, flow.Header{})
		case flow.CT:
			read(a.ZoneSrc)
			forgetConnection(&written)
			l.scan(use, table, a.Actions, written)
			if a.Table != flow.TableAll {
				enter(int(a.Table))
			}
		case flow.CTClear:
			forgetConnection(&written)
		case flow.Output:
			output(a.Port)
		case flow.Enqueue:
			output(a.Port)
		case flow.OutputTruncated:
			output(a.Port)
		case flow.Bundle:
			for _, member := range a.Members {
				output(member)
			}
		case flow.OutputField:
			read(a.Src)
			output(flow.PortTable)
			output(flow.PortAny)
		}
	}
}

func resubmitTarget(a flow.Resubmit, table int) int {
	switch {
	case a.Table != flow.TableAll:
		return int(a.Table)
	case table != groupTable:
		return table
	}
	return everyTable
}

func forgetConnection(written *flow.Header) {
	for word := flow.CTState.Span().Start / 64; word <= flow.CTTPDst.Span().Start/64; word++ {
		written[word] = symbolic.Whole
	}
}
