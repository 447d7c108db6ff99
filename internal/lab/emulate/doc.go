// Package emulate builds a lab from the packages beside it, and moves it through a recording.
package emulate
