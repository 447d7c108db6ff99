package facts

import (
	"slices"

	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// groupTable stands for all of a switch's groups, as if they were one more table.
const groupTable = flow.TableAll

// A liveness knows which registers a pipeline may still read once it is in a table. Packets that
// differ only in others have the same future, so they can share a vertex.
type liveness struct {
	Tables map[uint8]*tableUse
	stale  bool
}

type tableUse struct {
	programs [][]flow.Action
	// Live has the bits that may be read before they are written.
	Live flow.Header
	// Matched has those that the table's rules match on, unless it is table 0.
	Matched flow.Header
}

func (l *liveness) table(id uint8) *tableUse {
	if l.Tables[id] == nil {
		pool.Put(&l.Tables, id, &tableUse{})
	}
	return l.Tables[id]
}

func (l *liveness) learnMatch(rule *model.Rule) {
	if rule.Table == 0 && !slices.ContainsFunc(rule.Match.Terms, func(t flow.Term) bool { return t.Word >= flow.PipelineWord }) {
		return
	}
	use := l.table(rule.Table)
	for _, t := range rule.Match.Terms {
		use.Matched[t.Word] |= t.Mask
		l.stale = l.stale || t.Word >= flow.PipelineWord && t.Mask&^use.Live[t.Word] != 0
		use.Live[t.Word] |= t.Mask
	}
}

func (l *liveness) learnProgram(table uint8, actions []flow.Action) {
	use := l.table(table)
	use.programs, l.stale = append(use.programs, actions), true
}

// settle passes what is live in each table back to those that lead to it.
func (l *liveness) settle() {
	for l.stale {
		l.stale = l.pass()
	}
}

func (l *liveness) pass() (grown bool) {
	for id := groupTable; id >= 0; id-- {
		if use := l.Tables[uint8(id)]; use != nil {
			before := use.Live
			for _, actions := range use.programs {
				l.scan(use, uint8(id), actions, flow.Header{})
			}
			grown = grown || use.Live != before
		}
	}
	return grown
}

// scan adds to use what actions read, except for the bits of written.
func (l *liveness) scan(use *tableUse, table uint8, actions []flow.Action, written flow.Header) {
	read := func(all ...flow.Slice) {
		for _, s := range all {
			if s.Field != flow.NoField && s.Span().Bits > 0 {
				use.Live.Write(s.Span(), symbolic.AllBits, symbolic.AllBits.AndNot(written.Read(s.Span())))
			}
		}
	}
	enter := func(tables ...uint8) {
		for _, id := range tables {
			for word := flow.PipelineWord; word < flow.AnswerWord && l.Tables[id] != nil; word++ {
				use.Live[word] |= l.Tables[id].Live[word] &^ written[word]
			}
		}
	}
	var saved []flow.Slice
	for _, action := range actions {
		switch a := action.(type) {
		case flow.SetField:
			written.Write(a.Field.Span(), symbolic.AllBits, a.Mask)
		case flow.Move:
			read(a.Src)
		case flow.StackPush:
			saved = append(saved, a.Src)
		case flow.StackPop:
			// To put the input port back where it was is not to read it.
			if top := len(saved) - 1; top >= 0 {
				if saved[top] != a.Dst || a.Dst != flow.InPort16.Whole() {
					use.Live.Write(saved[top].Span(), symbolic.AllBits, symbolic.AllBits)
				}
				saved = saved[:top]
			}
			written.Write(a.Dst.Span(), flow.Value{}, symbolic.AllBits)
		case flow.GotoTable:
			enter(a.Table)
		case flow.Resubmit:
			l.scanResubmit(a, table, read, enter)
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
				enter(a.Table)
			}
		case flow.CTClear:
			forgetConnection(&written)
		case flow.OutputField:
			read(a.Src, flow.InPort.Whole())
			enter(0)
		default:
			if usesReservedPort(action) {
				read(flow.InPort.Whole())
				enter(0)
			}
		}
	}
	for _, s := range saved {
		use.Live.Write(s.Span(), symbolic.AllBits, symbolic.AllBits)
	}
}

func (l *liveness) scanResubmit(a flow.Resubmit, table uint8, read func(...flow.Slice), enter func(...uint8)) {
	switch {
	case a.Table != flow.TableAll:
		enter(a.Table)
	case table != groupTable:
		enter(table)
	default: // the table of whichever rule led here
		for id := range l.Tables {
			enter(id)
		}
	}
	for _, pair := range symbolic.Tuple {
		if a.CT {
			read(flow.CTState.Whole(), pair.Original.Whole())
		}
	}
}

func forgetConnection(written *flow.Header) {
	for word := flow.CTState.Span().Start / 64; word <= flow.CTTPDst.Span().Start/64; word++ {
		written[word] = ^uint64(0)
	}
}

// usesReservedPort reports whether an action may send to IN_PORT, TABLE or NORMAL.
func usesReservedPort(action flow.Action) bool {
	special := func(port uint32) bool { return port >= flow.PortInPort && port <= flow.PortNormal }
	switch a := action.(type) {
	case flow.Output:
		return special(a.Port)
	case flow.Enqueue:
		return special(a.Port)
	case flow.Bundle:
		return slices.ContainsFunc(a.Members, special)
	}
	return false
}
