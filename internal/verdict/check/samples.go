package check

import (
	"context"

	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/loss"
)

// beginSamples returns the reading of samples and counters that goes behind a run. Changed may be nil.
func (r *Run) beginSamples(changed func(verdict.Finding)) *loss.Run {
	return loss.Begin(r.recording, loss.Options{Since: r.options.Since, Until: r.options.Until, OnlyEvidence: !r.Wants(verdict.KindLoss), Changed: changed})
}

// finishWith is Finish, with what samples and counters add.
func (r *Run) finishWith(ctx context.Context, samples *loss.Run) (verdict.Report, error) {
	report, err := r.Finish(ctx)
	if err != nil {
		return report, err
	}
	return samples.Finish(ctx, report)
}
