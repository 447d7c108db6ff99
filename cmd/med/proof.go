package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/ops"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

// traceLive returns the like of debugger.Trace that sends a real packet.
func traceLive(cmd *cobra.Command) func(*replay.State, string, network.Packet) (debugger.Paths, error) {
	return func(state *replay.State, node string, packet network.Packet) (debugger.Paths, error) {
		var prover ops.Prover
		paths, err := prover.Trace(cmd.Context(), state, node, packet)
		return paths, errors.Join(err, prover.Close())
	}
}

// printProven prints a report with a proof for each of its findings.
func printProven(cmd *cobra.Command, p *printer, asJSON bool, report debugger.Report, proofs []ops.Proof) error {
	if asJSON {
		type proven struct {
			debugger.Finding
			Confirmed bool      `json:"confirmed"`
			Proof     ops.Proof `json:"proof"`
		}
		findings := make([]proven, len(proofs))
		for i, proof := range proofs {
			findings[i] = proven{report.Findings[i], proof.Confirmed, proof}
		}
		return printJSON(cmd, struct {
			Findings []proven `json:"findings"`
			Notes    []string `json:"notes"`
		}{findings, report.Notes})
	}
	for i, proof := range proofs {
		p.findingFields(report.Findings[i])
		if proof.Confirmed {
			p.field("lab", "confirmed: %s", proof.Reason)
		} else {
			p.field("lab", "not confirmed: %s", proof.Reason)
		}
		p.blank()
	}
	p.summary(report)
	return p.Flush()
}
