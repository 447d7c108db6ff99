// Package proof puts traces and findings to real packets in a lab.
package proof

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// A Prover puts the model's answers to real packets. It builds a lab when first used, and moves that
// from state to state of one recording. The zero Prover is ready; the caller closes it. It needs what
// package emulator does.
type Prover struct{ lab, hosts proofLab }

// A Result is what real packets say of a finding.
type Result struct {
	Confirmed bool   `json:"confirmed"`
	Reason    string `json:"reason"`
	// Packet is the last that was sent, and Paths are its ways. Both are empty if none was.
	Packet network.Packet `json:"packet,omitempty"`
	Paths  []trace.Path   `json:"paths,omitempty"`
}

// Close ends the lab.
func (p *Prover) Close() error { return errors.Join(p.lab.close(), p.hosts.close()) }

// Trace sends a packet through a state, and returns the hops and rules that it really took.
func (p *Prover) Trace(ctx context.Context, state *playback.State, node string, packet network.Packet) (trace.Paths, error) {
	modelled, err := trace.Packet(state, node, packet)
	if err != nil {
		return modelled, err
	}
	omissions, err := p.lab.set(ctx, state)
	if err != nil {
		return trace.Paths{}, err
	}
	result := trace.Paths{Notes: []string{}}
	sent := variants(state, node, packet, modelled.Paths, 1)[0]
	if result.Paths, err = p.lab.send(ctx, node, sent); err != nil {
		return result, err
	}
	orderRules(result.Paths, modelled.Paths)
	if path, ok := unforeseen(result.Paths, modelled.Paths); ok {
		result.Notes = append(result.Notes, "the model has no such path as "+describeWay(path))
	}
	for _, omission := range omissions {
		result.Notes = append(result.Notes, "not as recorded: "+omission)
	}
	return result, nil
}

func whyNotTried(f verdict.Finding) string {
	if f.Kind == verdict.KindUnknown || f.Witness.Node == "" || f.If != "" {
		return "it makes no claim that a packet could prove"
	}
	return ""
}

// Confirm sends a finding's witness through a state, which need not be a recorded one. Where a hash
// chooses among paths, it tries other flows of the same fate too. An error means that there is no lab.
func (p *Prover) Confirm(ctx context.Context, state *playback.State, f verdict.Finding) (Result, error) {
	const mostFlows = 24
	if reason := whyNotTried(f); reason != "" {
		return Result{Reason: reason}, nil
	}
	modelled, err := trace.Packet(state, f.Witness.Node, f.Witness.Packet)
	if err != nil {
		return Result{}, err
	}
	omissions, err := p.lab.set(ctx, state)
	if err != nil {
		return Result{}, err
	}
	var proof Result
	var seen []trace.Path
	for _, proof.Packet = range variants(state, f.Witness.Node, f.Witness.Packet, modelled.Paths, mostFlows) {
		if proof.Paths, err = p.lab.send(ctx, f.Witness.Node, proof.Packet); err != nil {
			return Result{Reason: "the witness could not be sent: " + err.Error()}, ctx.Err()
		}
		seen = append(seen, proof.Paths...)
		_, unseen := unforeseen(modelled.Paths, seen)
		path, shown := shows(f, proof.Paths, modelled.Paths, !unseen)
		if f.Kind == verdict.KindAmbiguous {
			return p.confirmTie(ctx, f, proof)
		}
		proof.Confirmed, proof.Reason = shown, "a real packet went "+describeWay(path)
		if shown || !unseen {
			break
		}
	}
	if !proof.Confirmed && len(omissions) > 0 {
		proof.Reason += fmt.Sprintf("; but the lab is not as recorded (%s)", omissions[0])
	}
	return proof, nil
}

// shows reports whether a real packet's paths bear a finding out, and returns the one that tells most.
func shows(f verdict.Finding, sent, modelled []trace.Path, allSeen bool) (trace.Path, bool) {
	find := func(is func(trace.Path) bool) (trace.Path, bool) {
		i := slices.IndexFunc(sent, is)
		return sent[max(i, 0)], i >= 0
	}
	switch f.Kind {
	case verdict.KindLoop:
		return find(func(path trace.Path) bool { return path.Outcome == trace.Loop })
	case verdict.KindBlackhole, verdict.KindBlocked:
		// A wire cannot tell that the host at its end is the wrong one, but the finding does.
		lost := func(m trace.Path) bool {
			return strings.Contains(f.Reason, m.Reason) || len(f.Impact) > 0 && slices.Contains(f.Nodes, m.Hops[len(m.Hops)-1].Node)
		}
		if path, arrived := find(func(path trace.Path) bool {
			return path.Outcome == trace.Controller || path.Outcome == trace.Delivered &&
				!slices.ContainsFunc(modelled, func(m trace.Path) bool { return lost(m) && ports(m) == ports(path) })
		}); arrived {
			return path, false
		}
		return find(func(path trace.Path) bool {
			return slices.ContainsFunc(path.Hops, func(hop trace.Hop) bool { return slices.Contains(f.Nodes, hop.Node) }) ||
				slices.ContainsFunc(modelled, func(m trace.Path) bool { return lost(m) && stopsAtDeadPort(path, m) })
		})
	}
	// A policy is judged by paths, so it is broken if real packets take just those of the model.
	if path, ok := unforeseen(sent, modelled); ok {
		return path, false
	}
	return sent[0], allSeen
}

// stopsAtDeadPort reports whether a real packet came as far as it can on a modelled path that ends
// at a dead input port. The node behind that port never sees it.
func stopsAtDeadPort(path, modelled trace.Path) bool {
	sameEntry := func(a, b trace.Hop) bool { return a.Node == b.Node && a.InPort == b.InPort }
	return strings.HasPrefix(modelled.Reason, "input port") && slices.EqualFunc(path.Hops, modelled.Hops[:len(modelled.Hops)-1], sameEntry)
}

// confirmTie takes away the rule that won, to see that the other does something else.
func (p *Prover) confirmTie(ctx context.Context, f verdict.Finding, proof Result) (Result, error) {
	for _, winner := range f.Rules {
		hit := func(hop trace.Hop) bool {
			return hop.Node == winner.Node && slices.ContainsFunc(hop.Rules, func(r network.Rule) bool { return r.Text == winner.Text })
		}
		rule, err := ofctl.ParseRule(winner.Text, nil)
		if err != nil || !slices.ContainsFunc(proof.Paths, func(path trace.Path) bool { return slices.ContainsFunc(path.Hops, hit) }) {
			continue
		}
		rule.IdleTimeout, rule.HardTimeout, rule.Flags = 0, 0, 0
		mod := flow.FlowMod{Command: flow.DeleteStrict, Rule: rule, OutPort: flow.PortAny, OutGroup: flow.GroupAny}
		if err := p.lab.inject(ctx, winner.Node, ofctl.FormatUpdate(&mod)); err != nil {
			return proof, err
		}
		others, err := p.lab.send(ctx, f.Witness.Node, proof.Packet)
		if err != nil {
			return proof, err
		}
		fate := func(a, b trace.Path) bool {
			return ports(a) == ports(b) && a.Outcome == b.Outcome && a.Packet == b.Packet
		}
		proof.Confirmed = !slices.EqualFunc(proof.Paths, others, fate)
		proof.Reason = fmt.Sprintf("by one rule a real packet went %s, and by the other %s", describeWay(proof.Paths[0]), describeWay(others[0]))
		mod.Command = flow.Add
		return proof, p.lab.inject(ctx, winner.Node, ofctl.FormatUpdate(&mod))
	}
	proof.Reason = "a real packet met neither rule, and went " + describeWay(proof.Paths[0])
	return proof, nil
}

// unforeseen returns one of some paths that is not among others.
func unforeseen(some, others []trace.Path) (trace.Path, bool) {
	for _, path := range some {
		if !slices.ContainsFunc(others, func(other trace.Path) bool {
			return sameWay(path, other) || stopsAtDeadPort(path, other) || stopsAtDeadPort(other, path)
		}) {
			return path, true
		}
	}
	return trace.Path{}, false
}

// sameWay does not tell a drop from a loss, nor the right host from a wrong one: no wire shows that.
func sameWay(a, b trace.Path) bool {
	seen := func(path trace.Path) trace.Outcome {
		if path.Outcome == trace.Loop || path.Outcome == trace.Controller {
			return path.Outcome
		}
		return ""
	}
	return ports(a) == ports(b) && seen(a) == seen(b)
}

// ports spells a path's nodes and ports.
func ports(path trace.Path) string {
	var text strings.Builder
	for _, hop := range path.Hops {
		if fmt.Fprintf(&text, " %q %q", hop.Node, hop.InPort); hop.OutPort != nil && *hop.OutPort != "LOCAL" && *hop.OutPort != "CONTROLLER" {
			text.WriteString(*hop.OutPort)
		}
	}
	return text.String()
}

func describeWay(path trace.Path) string {
	nodes := make([]string, len(path.Hops))
	for i, hop := range path.Hops {
		nodes[i] = hop.Node
	}
	return fmt.Sprintf("%s (%s: %s)", strings.Join(nodes, " → "), path.Outcome, path.Reason)
}
