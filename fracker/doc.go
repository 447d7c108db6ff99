// Package fracker fails a share of the flows that cross a Linux interface, as one bad device in an
// ECMP fabric does, and makes sure that the fault ends.
//
// The kernel holds each fault on a lease that this process renews. If the process dies or freezes,
// traffic is normal within a second. On systems other than Linux the package is empty.
package fracker
