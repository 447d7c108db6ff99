// Package test holds the end-to-end tests: the med command as users run it, compared with the real
// switch and kernel.
//
// Each file in scripts is a [testscript] script, run in a fresh folder with med on the PATH and
// with its own MED_RUNDIR and OVS_RUNDIR. Besides the usual commands it has:
//
//	needs WHAT...             skip, or under CI fail, without each of: root, corpus, a program
//	status N PROGRAM ARG...   like exec, but the exit status must be N
//
// $CORPUS is the corpus, after "needs corpus", and $REPO is the top of the source tree. Run one
// script with: go test ./test -run Scripts/NAME
//
// [testscript]: https://pkg.go.dev/github.com/rogpeppe/go-internal/testscript
package test
