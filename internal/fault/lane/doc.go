// Package lane impairs the frames that are sent into it, and hands them back where they were taken.
//
// A lane is two veth pairs between the fault's namespace and one that only a descriptor holds, so
// that the kernel removes it all when the process dies:
//
//	hook of eth1 --> entry ==> netem, or this process ==> exit --> the same hook of eth1
//
// Since a frame returns to the interface that it was on, routing, reverse path filters and firewalls
// treat it as they would have, and its TTL is the same.
package lane
