// Package experiment runs a plan of faults under health checks, measures what they do, and reports
// it. On systems other than Linux it is empty.
package experiment
