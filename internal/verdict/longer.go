package verdict

import (
	"fmt"
	"slices"
	"time"
)

// LongerThan returns a report without the findings that were over within a duration. A note counts them.
func LongerThan(report Report, least time.Duration) Report {
	if least <= 0 {
		return report
	}
	kept := slices.DeleteFunc(slices.Clone(report.Findings), func(f Finding) bool { return f.Until != nil && f.Until.Sub(f.From) <= least })
	if brief := len(report.Findings) - len(kept); brief > 0 {
		report.Notes = append(slices.Clip(report.Notes), fmt.Sprintf("not listed: %d of the findings lasted %v or less", brief, least))
	}
	report.Findings = kept
	return report
}
