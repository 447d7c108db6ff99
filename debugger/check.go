// Package debugger holds MED's verdicts: where a packet goes, which packets loop or are lost and
// since when, and what a change does to them. They come from a model of forwarding that covers
// every packet, and need no privileges.
//
// What the model cannot follow is [Unknown], by name, and what it takes for granted is in a
// result's notes. Results marshal to the JSON that the med command prints.
package debugger

import (
	"context"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
	"github.com/med/med/internal/verdict/policy"
	"github.com/med/med/replay"
)

// Options adjust a check. Each may be left zero.
type Options struct {
	// Since and Until bound the span to report on; zero is the start and the end. What was over by
	// Since is left out, but still tells which packets the network is meant to deliver. Equal
	// moments check one time.
	Since, Until replay.Moment
	// Only limits the findings to some kinds. Unknown ones are always reported.
	Only   []Kind
	Policy *Policy
	// Progress is called now and then with the number of events checked, and to check.
	Progress func(done, total int64)
}

func (o Options) inner() check.Options {
	return check.Options{Since: playback.Moment(o.Since), Until: playback.Moment(o.Until), Only: o.Only, Policy: o.Policy, Progress: o.Progress}
}

// Check returns what went wrong in a recording, for every packet and in every state that it was in.
func Check(ctx context.Context, recording *replay.Recording, options Options) (Report, error) {
	return check.Recording(ctx, recordingOf(recording), options.inner())
}

// Follow is Check for a recording that grows. It tells changed of each finding as it opens, and again
// as it closes. Each time that it has caught up it calls wait, which returns once the recording has
// grown, or returns false to end the check.
func Follow(ctx context.Context, recording *replay.Recording, options Options, wait func() (bool, error), changed func(Finding)) (Report, error) {
	return check.Follow(ctx, recordingOf(recording), options.inner(), wait, changed)
}

// A Report is the result of a check.
type Report = verdict.Report

// A Finding is one thing that is wrong, for as long as its packets stay affected.
type Finding = verdict.Finding

// A Kind is a kind of finding.
type Kind = verdict.Kind

// The kinds of finding.
const (
	// KindLoop says that some packet comes back to a node and port with the same header.
	KindLoop = verdict.KindLoop
	// KindBlackhole says that some packet is lost although the network is evidently meant to deliver it.
	KindBlackhole = verdict.KindBlackhole
	// KindPolicy says that a rule of a [Policy] is broken.
	KindPolicy = verdict.KindPolicy
	// KindAmbiguous says that rules of equal priority overlap, and that it matters which wins.
	KindAmbiguous = verdict.KindAmbiguous
	// KindBlocked says that a rule or route drops, on purpose, connections that worked.
	KindBlocked = verdict.KindBlocked
	// KindLoss says that a fault or samples show packets lost that the tables deliver.
	KindLoss = verdict.KindLoss
	// KindMismatch says that one state contradicts itself.
	KindMismatch = verdict.KindMismatch
	// KindUnknown says that no verdict is possible for some packets.
	KindUnknown = verdict.KindUnknown
)

// An Impact says which hosts could not reach which others, and on what services.
type Impact = verdict.Impact

// A Result says how connections fare: "works", "partly", "fails" or "unknown".
type Result = verdict.Result

// An Ending is the event that ended a finding.
type Ending = verdict.Ending

// A Loss is the evidence for a finding of [KindLoss].
type Loss = verdict.Loss

// A Pattern says how a [Loss] falls on the flows: "flows", "spread", "all" or "unclear".
type Pattern = verdict.Pattern

// Sampled is the sampled traffic that met a finding.
type Sampled = verdict.Sampled

// A NodeRule is a rule with the node that holds it.
type NodeRule = verdict.NodeRule

// A Witness is one affected packet, to give to [Trace].
type Witness = verdict.Witness

// A Cause is the event that began something, or for an expiry the one that set the timeout.
type Cause = verdict.Cause

// A Policy says which packets must get through, which must not, and what they must pass on the way.
type Policy = policy.Policy

// ReadPolicy reads a policy file. Its hosts and nodes are looked up when it is checked.
func ReadPolicy(path string) (*Policy, error) {
	return policy.Read(path)
}

func recordingOf(r *replay.Recording) *playback.Recording { return (*playback.Handle)(r).Recording() }
