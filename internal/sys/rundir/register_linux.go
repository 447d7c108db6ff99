package rundir

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/med/med/internal/sys/sockets"
)

// The files of an entry. A socket, unlike a process id, is never stale and works across PID namespaces.
const (
	infoFile   = "entry.json"
	socketFile = "entry.sock"
)

// A Registration is this process's entry in the folder.
type Registration struct {
	// Dir is the entry's own private folder, named KIND-ID. Its owner may keep files there.
	Dir string

	listener *net.UnixListener
	halted   chan struct{}
	halt     func()
}

// Register adds an entry of a kind, such as "lab" or "fault". Info is kept as JSON, and should say
// what others need to show the entry, and to clear up after a crash.
func Register(kind string, info any) (*Registration, error) {
	root := Path()
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, fmt.Errorf("%w; set %s to a folder of yours", err, Variable)
	}
	if err := checkPrivate(root); err != nil {
		return nil, err
	}
	// The entry is made under a hidden name, so that nobody takes it for one whose owner has died.
	name := kind + "-" + strings.ToLower(rand.Text()[:8])
	r := &Registration{Dir: filepath.Join(root, "."+name), halted: make(chan struct{})}
	r.halt = sync.OnceFunc(func() { close(r.halted) })
	if err := os.Mkdir(r.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("%w; set %s to a folder of yours", err, Variable)
	}
	var err error
	if r.listener, err = sockets.ListenUnix(filepath.Join(r.Dir, socketFile)); err != nil {
		return nil, errors.Join(err, os.RemoveAll(r.Dir))
	}
	if err = r.Update(info); err == nil {
		err = os.Rename(r.Dir, filepath.Join(root, name))
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	r.Dir = filepath.Join(root, name)
	go r.serve()
	return r, nil
}

// checkPrivate refuses a folder in which another user could swap our entries for theirs.
func checkPrivate(root string) error {
	info, err := os.Stat(root)
	if err != nil {
		return err
	}
	foreign := !mine(info) && owner(info) != 0
	if foreign || info.Mode()&0o002 != 0 && info.Mode()&fs.ModeSticky == 0 {
		return fmt.Errorf("other users can change %s; set %s to a private folder", root, Variable)
	}
	return nil
}

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }
func mine(info fs.FileInfo) bool { return owner(info) == os.Geteuid() }

// Update replaces the entry's info, all at once. It is not safe for concurrent use.
func (r *Registration) Update(info any) error {
	data, err := json.Marshal(info)
	if err != nil {
		return err
	}
	path := filepath.Join(r.Dir, infoFile)
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Halted is closed when another process asks the owner to undo its work and Close.
func (r *Registration) Halted() <-chan struct{} { return r.halted }

// Close removes the entry, with every file in it. A second Close is harmless.
func (r *Registration) Close() error {
	defer r.listener.Close()
	return os.RemoveAll(r.Dir)
}

// serve takes any byte for a request to halt. A client that sends none only tests for life.
func (r *Registration) serve() {
	for {
		conn, err := r.listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			if n, _ := conn.Read(make([]byte, 1)); n > 0 {
				r.halt()
			}
		}()
	}
}
