// Package steer picks a fault's packets in the kernel, and drops them or turns them into lanes, for
// as long as a lease is renewed. It is the kernel's twin of network.Fault.Chooses.
//
// It works at the netdev hooks, before and after routing, the firewall and connection tracking, so
// none of those sees a difference, and it needs no route, qdisc or sysctl on the interface.
package steer
