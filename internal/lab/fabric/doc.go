// Package fabric builds the kernel's part of a plan: namespaces, veths, hosts and routers. It moves
// from one plan to the next by changing only what differs.
package fabric
