package tracefile

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// releasePages unmaps the pages that have been read, which stay in the kernel's page cache.
// Otherwise a recorder's resident size would grow with its file.
func releasePages(tx *bbolt.Tx) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED)
}

// shortPath names a file in an open folder briefly: a socket's address holds only 107 bytes.
func shortPath(folder *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), name)
}

// listenPrivately makes a socket that only its owner can connect to, from its first moment: bind
// gives the file the mode of the unbound socket.
func listenPrivately(address string) (*net.UnixListener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		failure := socket.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(failure, err)
	}}
	listener, err := config.Listen(context.Background(), "unix", address)
	if err != nil {
		return nil, err
	}
	return listener.(*net.UnixListener), nil
}
