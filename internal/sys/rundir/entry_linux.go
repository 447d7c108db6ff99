package rundir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/sys/sockets"
)

// An Entry is a registration as others see it.
type Entry struct {
	Dir string
	// Alive is false for an entry whose owner died without closing it.
	Alive bool
	// PID is the owner's. It is 0 if that is dead, or outside the caller's PID namespace.
	PID int
	// Info is what the owner registered.
	Info json.RawMessage
}

// List returns this user's entries of a kind, dead ones too.
func List(kind string) ([]Entry, error) {
	root := Path()
	files, err := os.ReadDir(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, file := range files {
		stat, err := file.Info()
		if err != nil || !file.IsDir() || !mine(stat) || !strings.HasPrefix(file.Name(), kind+"-") {
			continue
		}
		entry := Entry{Dir: filepath.Join(root, file.Name())}
		if entry.Info, err = os.ReadFile(filepath.Join(entry.Dir, infoFile)); err != nil {
			continue // not ours, or just closed
		}
		entry.PID, entry.Alive = entry.probe(nil)
		entries = append(entries, entry)
	}
	return entries, nil
}

// probe reports whether the owner lives, frozen or not, and sends it a message.
func (e Entry) probe(message []byte) (pid int, alive bool) {
	conn, err := sockets.DialUnix(filepath.Join(e.Dir, socketFile))
	if err != nil {
		return 0, errors.Is(err, unix.EAGAIN) // a frozen owner's backlog is full
	}
	defer conn.Close()
	_, _ = conn.Write(message) // an owner that is just ending needs no message
	return peerPID(conn), true
}

func peerPID(conn *net.UnixConn) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// Halt asks the owner to end, and kills it if it has not closed the entry within grace. On success
// the owner acts no more. If it had no chance to clear up, the entry is still there: undo what Info
// describes, then Remove it.
func (e Entry) Halt(ctx context.Context, grace time.Duration) error {
	const patience = 10 * time.Second // for the kernel to end a killed process
	start := time.Now()
	pid, alive := e.probe([]byte{'h'})
	for pause := time.Millisecond; alive; _, alive = e.probe(nil) {
		switch waited := time.Since(start); {
		case waited > grace+patience:
			return fmt.Errorf("the owner of %s does not end", e.Dir)
		case waited > grace && pid != 0 && pid != os.Getpid():
			if err := unix.Kill(pid, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("cannot end process %d: %w", pid, err)
			}
			pid = 0
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
			pause = min(2*pause, 50*time.Millisecond)
		}
	}
	return nil
}

// Remove removes an entry whose owner is gone. It is harmless if the entry is gone too.
func (e Entry) Remove() error { return os.RemoveAll(e.Dir) }
