package randomnet

import (
	"slices"

	"github.com/med/med/internal/engine"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/graph"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/symbolic"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// A Specimen is one of the packets that the rules tell apart.
type Specimen struct {
	Header flow.Header
	Bits   []bdd.Var
}

// Specimens returns a packet of each kind that the random rules tell apart.
func Specimens() (all []Specimen) {
	const ipPackets = 4 * 3 * 2
	for i := range uint64(ipPackets + 1) {
		var p Specimen
		p.Header.Set(flow.EthType, flow.Uint(flow.EthIPv4))
		p.Header.Set(flow.IPTTL, flow.Uint(64))
		p.Header.Set(flow.IPDst, flow.Uint(10<<24+i%4))
		p.Header.Set(flow.IPSrc, flow.Uint(10<<24+i/4%3))
		p.Header.Set(flow.VLANTCI, flow.Uint(i/12*0x1005))
		p.Header.Set(flow.CTNextState, flow.Uint(flow.CTTracked|flow.CTNew))
		if i/4%3 == 2 {
			p.Header.Set(flow.CTNextState, flow.Uint(flow.CTTracked|flow.CTEstablished))
			p.Header.Set(flow.CTNextMark, flow.Uint(1))
		}
		if i == ipPackets {
			p.Header = flow.Header{}
			p.Header.Set(flow.EthType, flow.Uint(flow.EthARP))
			p.Header.Set(flow.CTNextState, flow.Uint(flow.CTTracked|flow.CTNew))
		}
		for v := range symbolic.FirstWorld {
			if p.Header[v/64]>>(63-v%64)&1 != 0 {
				p.Bits = append(p.Bits, v)
			}
		}
		all = append(all, p)
	}
	return all
}

// A Judgement is what tracing says of one packet.
type Judgement struct {
	Fates                map[graph.Fate]bool
	Loops, Lost, Arrives bool
	Unsure               bool
	// Discarded is Lost, where a drop counts too.
	Discarded bool
}

// Judge traces a packet from an entry.
func (s *Network) Judge(engine *engine.Engine, entry facts.Entry, p *Specimen) Judgement {
	v := Judgement{Fates: map[graph.Fate]bool{}}
	paths := engine.Trace(entry, &p.Header, nil)
	losing, dropping, arriving := 0, 0, 0
	for _, path := range paths {
		fate, last := graph.Fate{Outcome: path.Outcome()}, path.Last()
		switch path.Outcome() {
		case step.Delivered:
			fate.Node, fate.Port = last.Node.Name, last.Node.PortID(last.Out)
			arriving++
		case step.Controller:
			fate.Node = last.Node.Name
		case step.Loop:
			v.Loops = true
		case step.Unknown:
			v.Unsure = true
		}
		if path.Lost() || path.Why == step.DefaultDrop {
			losing++
		} else if path.Why == step.DropRule || path.Why == step.DropRoute {
			dropping++
		}
		v.Fates[fate] = true
		// A switch settles a tie the same way each time, which the sets know and a trace does not.
		tied := map[*model.Node]bool{}
		for _, hop := range path.Hops {
			if slices.ContainsFunc(hop.Uses(), func(use step.Use) bool { return use.Rival != nil }) {
				v.Unsure, tied[hop.Node] = v.Unsure || tied[hop.Node], true
			}
		}
	}
	v.Lost, v.Discarded, v.Arrives = losing == len(paths), losing+dropping == len(paths), arriving > 0
	if s.Choices {
		v.Lost, v.Discarded, v.Arrives = losing > 0, losing+dropping > 0, arriving == len(paths)
	}
	return v
}
