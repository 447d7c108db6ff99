// Package retain says what a trace must keep of the history that it drops.
package retain

import (
	"context"
	"fmt"
	"time"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
)

// Beginnings returns when the findings began that are open at a moment. If it cannot tell, as when ctx
// ends first, it says why and returns the recording's start, so that what worked then still counts as having worked.
func Beginnings(ctx context.Context, recording *playback.Recording, at playback.Moment) ([]time.Time, error) {
	report, err := check.Recording(ctx, recording, check.Options{Since: at, Until: at})
	if err != nil {
		first, _ := recording.Event(recording.First) // the drop meets the same error
		return []time.Time{first.Time}, fmt.Errorf("a finding that is open at the cut may lose its start and cause, as the history before it could not be checked: %w", err)
	}
	var beginnings []time.Time
	for _, f := range report.Findings {
		if f.Until == nil && f.Kind != verdict.KindUnknown {
			beginnings = append(beginnings, f.From)
		}
	}
	return beginnings, nil
}
