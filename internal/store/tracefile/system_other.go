//go:build !linux

package tracefile

import (
	"errors"
	"net"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
)

func releasePages(*bbolt.Tx) {}

func shortPath(folder *os.File, name string) string { return filepath.Join(folder.Name(), name) }

func listenPrivately(address string) (*net.UnixListener, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: address})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(address, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
