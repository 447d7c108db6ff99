// Package labctl is how other processes talk to a running lab: the commands inside it, and the one
// that ends every lab. On systems other than Linux it is empty.
package labctl
