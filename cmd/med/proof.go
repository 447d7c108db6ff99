package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/proof"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// traceLive returns the like of verdict.Trace that sends a real packet.
func traceLive(cmd *cobra.Command) func(*playback.State, string, network.Packet) (trace.Paths, error) {
	return func(state *playback.State, node string, packet network.Packet) (trace.Paths, error) {
		var prover proof.Prover
		paths, err := prover.Trace(cmd.Context(), state, node, packet)
		return paths, errors.Join(err, prover.Close())
	}
}

// printProven prints a report with a proof for each of its findings.
func printProven(cmd *cobra.Command, p *printer, asJSON bool, report verdict.Report, proofs []proof.Result) error {
	if asJSON {
		type proven struct {
			verdict.Finding
			Confirmed bool         `json:"confirmed"`
			Proof     proof.Result `json:"proof"`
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
