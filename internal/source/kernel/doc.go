// Package kernel records a Linux network namespace as a router: a dump of its links, addresses,
// neighbours, nexthop objects, routes, rules, sysctls and firewall, and then each change that netlink
// announces or a poll finds. On other systems it is empty.
//
// The kernel does not announce everything. IPv4 routes and multipath hops go silently with their
// link, address or nexthop object. Replay works those changes out at the moment of their cause, and
// a dump soon afterwards makes sure.
package kernel
