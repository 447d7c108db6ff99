package sockets

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// maxPath is the longest path that fits a socket address on every system.
const maxPath = 103

// DialUnix connects to the stream socket at path.
func DialUnix(path string) (*net.UnixConn, error) {
	return shortened(path, func(address *net.UnixAddr) (*net.UnixConn, error) {
		return net.DialUnix("unix", nil, address)
	})
}

// ListenUnix makes a stream socket at path. Closing it leaves the file for the caller to remove.
func ListenUnix(path string) (*net.UnixListener, error) {
	listener, err := shortened(path, func(address *net.UnixAddr) (*net.UnixListener, error) {
		return net.ListenUnix("unix", address)
	})
	if err == nil {
		listener.SetUnlinkOnClose(false)
	}
	return listener, err
}

// shortened reaches a long path through a descriptor of its folder, which Linux allows.
func shortened[T any](path string, open func(*net.UnixAddr) (*T, error)) (*T, error) {
	if len(path) > maxPath {
		folder, err := os.Open(filepath.Dir(path))
		if err != nil {
			return nil, err
		}
		defer folder.Close()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(path))
	}
	return open(&net.UnixAddr{Net: "unix", Name: path})
}
