// Package emulator rebuilds a moment of a recording with real packets. Hosts and routers are network
// namespaces, links are veths, and switches are bridges of an Open vSwitch that the lab starts for
// itself. A debugger app sets a time, injects messages and packets, and reads what happened.
//
// A lab touches nothing of the machine's network, and ends with its process, however that ends.
// It needs Linux, Open vSwitch's programs, and root or a user namespace, such as that of
// "unshare --user --map-root-user PROGRAM".
package emulator
