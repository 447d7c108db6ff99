// Package daemon runs the programs of a control plane in a lab, and tells why one has ended.
package daemon
