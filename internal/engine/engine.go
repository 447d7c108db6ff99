// Package engine is the one definition of what switches and Linux nodes do with packets, for a single
// packet and for sets of them alike. One step runs packets through a node and yields its exits.
// [Engine.Trace] follows the steps of one packet, and package graph joins the steps of all.
package engine

import (
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/engine/linux"
	"github.com/med/med/internal/engine/ovs"
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/engine/step"
	"github.com/med/med/internal/engine/table"
	"github.com/med/med/internal/packet/bdd"
	"github.com/med/med/internal/packet/flow"
)

// An Engine forwards packets through the network of its Facts, as that is when it is asked.
// It is not safe for concurrent use, but several may share Facts that are complete.
type Engine struct {
	step.Run
	bridge *ovs.Pipeline
	router *linux.Router
	// inner, if not nil, follows the outer packets of tunnels. nesting counts the Engines above this one.
	inner   *Engine
	nesting int
	tracer  tracer
	memory  Memory // of a trace
}

// A Memory is what the steps of one trace or graph have worked out about tables and chains. The zero
// Memory is empty.
type Memory struct {
	Tables table.Memory
	chains linux.Memory
}

// Reset empties the memory.
func (m *Memory) Reset() {
	m.Tables.Reset()
	m.chains.Reset()
}

// New returns an Engine with a Space of its own.
func New(known *facts.Facts) *Engine {
	e := &Engine{Run: step.Run{Facts: known, Sets: bdd.NewSpace(0)}}
	e.Sets.Allow(step.BaseNodes + step.NodesPerRule*known.Size)
	e.bridge, e.router = ovs.NewPipeline(&e.Run), linux.NewRouter(&e.Run, e.sendFrom)
	return e
}

// Prepare begins the steps of one trace.
func (e *Engine) Prepare(k step.Keeper, concrete bool) {
	e.memory.Reset()
	e.Resume(k, &e.memory)
	e.Concrete = concrete
}

// Resume begins or goes on with the steps of a graph, whose lookups leave what they work out in memory.
// It returns those lookups.
func (e *Engine) Resume(k step.Keeper, memory *Memory) *table.Lookup {
	e.Begin(k, false)
	tables := e.bridge.Tables
	tables.Memory, tables.Claims = &memory.Tables, tables.Claims[:0]
	e.router.Remember(&memory.chains)
	return tables
}

// Step runs every packet of a shape through one node. The exits and ties last until the next step.
// Given actions, it performs those in place of the pipeline, as for a packet-out.
func (e *Engine) Step(at step.Place, actions []flow.Action, trail *pool.List[step.Use]) {
	t := e.Start(at, trail)
	e.bridge.Tables.Used = e.bridge.Tables.Used[:0]
	switch status := at.Node.Status; {
	case status.Absent:
		e.Finish(t, step.End{Why: step.NotSeen})
	case status.Unknown != "":
		e.Finish(t, step.End{Why: step.NotDumped, Name: status.Unknown})
	case at.Node.Router != nil:
		e.Reads.OtherNodes = true
		e.router.Route(t)
	default:
		e.bridge.Forward(t, actions)
	}
	e.End()
}

// AssumeAlso adds the assumptions of another Engine.
func (e *Engine) AssumeAlso(other *Engine) {
	for assumption := range other.Assumed {
		pool.Put(&e.Assumed, assumption, true)
	}
}
