// Package sockets holds MED's rules for addresses: it listens on loopback unless told otherwise, and
// opens Unix sockets at paths of any length.
package sockets

import (
	"net"
	"strings"
)

// Loopback completes an address that names no host, such as "6653" or ":6653", with 127.0.0.1, so
// that nothing listens to other machines unasked.
func Loopback(address string) string {
	if port := strings.TrimPrefix(address, ":"); !strings.Contains(port, ":") {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return address
}
