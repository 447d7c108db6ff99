// Package loss holds samples and counters against the model. It finds packets that the tables deliver
// and the network does not, and counts the traffic that met the findings of a check.
//
// The samples of one packet make a journey. Once that has had its time, each sighting in it is either
// followed by one at the next sampled port, or the packet was lost in between. The model is asked only where
// the next port is not evident. Losses on one segment make an episode, and one that chance does not
// explain makes a finding.
package loss

import (
	"cmp"
	"context"
	"slices"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/verdict"
)

// Options adjust a Run. Each may be left zero.
type Options struct {
	// Since leaves out what is over by then, and Until is where reading stops.
	Since, Until playback.Moment
	// OnlyEvidence looks for no loss.
	OnlyEvidence bool
	// Changed is told of each loss as it opens, grows and closes, and of what Take is given.
	Changed func(verdict.Finding)
}

// A Run reads a recording behind a check of it.
type Run struct {
	Options
	recording *playback.Recording
	// read is the last event that was read. There is a player only once there are samples.
	read     uint64
	player   *playback.Player
	judge    *judge
	evidence evidence
	counters counters
	ledger   ledger
	// held holds the check's findings until their samples are counted.
	held []verdict.Finding
}

// Begin returns a run that stands at the start of a recording.
func Begin(recording *playback.Recording, options Options) *Run {
	r := &Run{Options: options, recording: recording}
	r.ledger.tell = r.tell
	r.counters = counters{recording: recording, found: r.ledger.counted}
	return r
}

func (r *Run) hasSamples() bool { return r.recording.Counts["sample"] > 0 }

// Take takes a finding of the check that has opened, grown or closed.
func (r *Run) Take(f verdict.Finding) {
	if r.evidence.watch(f); r.hasSamples() {
		r.held = append(r.held, f)
	} else {
		r.Changed(f)
	}
}

// tell passes on a loss, unless the check has a finding for it already.
func (r *Run) tell(f verdict.Finding) {
	if r.Changed != nil && r.inSpan(&f) && !r.evidence.explains(&f) {
		r.Changed(f)
	}
}

func (r *Run) inSpan(f *verdict.Finding) bool {
	return f.Until == nil || r.Since.IsZero() || !f.Until.Before(r.Since.Time)
}

// Advance reads the events that the recording has gained. The check must have seen them.
func (r *Run) Advance(ctx context.Context) (err error) {
	if !r.Since.IsZero() && r.Since.Time.IsZero() {
		if r.Since, err = r.recording.Resolve(r.Since); err != nil {
			return err
		}
	}
	if r.hasSamples() || r.recording.Counts["sampling"] > 0 {
		err = r.play(ctx)
	} else if r.recording.Counts["counters"] > 0 && !r.OnlyEvidence {
		err = r.scan(ctx)
	}
	for _, f := range r.held {
		r.evidence.attach(&f)
		r.Changed(f)
	}
	r.held = nil
	return err
}

// scan reads the counters, which need no state.
func (r *Run) scan(ctx context.Context) error {
	for e, err := range r.recording.Source.Events(r.read) {
		if err == nil && e.ID%4096 == 0 {
			err = ctx.Err()
		}
		if err != nil || e.ID > r.recording.Last || !r.Until.Includes(&e) {
			return err
		}
		if r.read = e.ID; e.Kind == store.Counters {
			if err := r.counters.take(ctx, &e); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Run) play(ctx context.Context) error {
	if r.player == nil {
		r.player = r.recording.Begin()
		r.judge = newJudge(r.player.Network, &r.ledger)
	}
	for step, err := range r.player.Steps(ctx, r.Until) {
		if err != nil {
			return err
		}
		e := &step.Event
		if len(step.Changes) > 0 {
			r.judge.changed(step)
		}
		if e.Kind == store.Counters && e.ID > r.read && !r.OnlyEvidence {
			err = r.counters.take(ctx, e)
		} else if e.Kind == store.Sample && step.Node != nil {
			err = r.sample(step)
		} else if !r.OnlyEvidence {
			err = r.judge.take(step)
		}
		if err != nil {
			return err
		}
		r.judge.advance(step.Moment.Time.UnixNano())
	}
	return nil
}

func (r *Run) sample(step *playback.Step) error {
	s, j, err := r.judge.sample(step)
	if s.port != nil && !s.leaving {
		r.evidence.count(r.judge.oracle, &s, j)
	}
	return err
}

// Finish reads to the end, and returns the check's report with the losses and the evidence.
func (r *Run) Finish(ctx context.Context, report verdict.Report) (verdict.Report, error) {
	if r.Changed == nil {
		for _, f := range report.Findings {
			r.evidence.watch(f)
		}
	}
	if err := r.Advance(ctx); err != nil {
		return verdict.Report{}, err
	}
	for i := range report.Findings {
		if r.hasSamples() {
			r.evidence.attach(&report.Findings[i])
		}
	}
	if r.judge != nil && !r.OnlyEvidence {
		r.judge.finish()
		report.Notes = append(report.Notes, r.judge.notes()...)
	}
	measured := slices.DeleteFunc(r.ledger.findings(), func(f verdict.Finding) bool { return !r.inSpan(&f) || r.OnlyEvidence })
	if len(measured) == 0 && !r.hasSamples() {
		return report, nil
	}
	report.Findings = join(report.Findings, measured)
	met := func(f verdict.Finding) int64 { return cmp.Or(f.Sampled, &verdict.Sampled{}).Packets }
	slices.SortStableFunc(report.Findings, func(a, b verdict.Finding) int { return cmp.Or(cmp.Compare(met(b), met(a)), a.From.Compare(b.From)) })
	return report, nil
}

// join adds measured losses to a check's findings. One that a recorded fault explains gives that its evidence.
func join(findings, measured []verdict.Finding) []verdict.Finding {
	checked := len(findings)
	for _, m := range measured {
		i := slices.IndexFunc(findings[:checked], func(f verdict.Finding) bool { return sameLoss(&f, &m) })
		if i < 0 {
			findings = append(findings, m)
		} else if findings[i].Loss == nil {
			findings[i].Loss, findings[i].Sampled = m.Loss, cmp.Or(m.Sampled, findings[i].Sampled)
		}
	}
	return findings
}

// sameLoss reports whether two findings are losses at one time, and one's place is within the other's.
func sameLoss(a, b *verdict.Finding) bool {
	return a.Kind == verdict.KindLoss && b.Kind == verdict.KindLoss && (within(a.Nodes, b.Nodes) || within(b.Nodes, a.Nodes)) &&
		(a.Until == nil || !a.Until.Before(b.From)) && (b.Until == nil || !b.Until.Before(a.From))
}

func within(some, all []string) bool {
	return !slices.ContainsFunc(some, func(name string) bool { return !slices.Contains(all, name) })
}
