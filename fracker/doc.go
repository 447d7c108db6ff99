// Package fracker fails a share of the flows that cross a Linux interface, as one bad device in an
// ECMP fabric does, and makes sure that the fault ends.
package fracker
