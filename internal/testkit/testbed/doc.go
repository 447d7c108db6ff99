// Package testbed gives tests of faults a client, a router and a server, each in a namespace of its
// own, and real traffic between them. On systems other than Linux it is empty.
package testbed
