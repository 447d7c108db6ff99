// Package sandbox keeps a lab apart from the machine, and makes sure that it ends.
//
// A sandbox is a PID, a mount and a network namespace. Its first process waits on a pipe from the
// owner. When the owner closes that or dies, it removes the lab's folder and exits; the kernel then
// kills every other process inside, and frees the mounts, namespaces and links.
package sandbox
