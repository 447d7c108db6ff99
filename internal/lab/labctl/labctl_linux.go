package labctl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/sys/rundir"
	"github.com/med/med/internal/sys/sockets"
	"github.com/med/med/network"
)

const (
	// Variable names the environment variable that holds the lab's folder, inside a lab.
	Variable = "MED_LAB"
	// Kind is that of a lab's entry in the run folder.
	Kind = "lab"

	socketFile = "lab.sock"
)

// A Request asks for one thing: a move in time, a node's namespace, a place on a node's link, to
// hold a node's links down, or the lab's names.
type Request struct {
	Seek  string            `json:"seek,omitempty"`
	Node  string            `json:"node,omitempty"`
	Port  string            `json:"port,omitempty"`
	Way   network.Direction `json:"way,omitempty"`
	Hold  *Hold             `json:"hold,omitempty"`
	Names bool              `json:"names,omitempty"`
}

// A Hold keeps ports down for a fault, until its lease is over.
type Hold struct {
	Fault string        `json:"fault"`
	Ports []string      `json:"ports"`
	Lease time.Duration `json:"lease"`
}

// A Reply answers a Request.
type Reply struct {
	Error string `json:"error,omitempty"`

	// At is where the lab stands, and Omissions what it newly lacks there.
	At        time.Time `json:"at,omitzero"`
	Omissions []string  `json:"omissions,omitempty"`

	// Namespace is a path that holds inside the lab.
	Namespace string            `json:"namespace,omitempty"`
	Interface string            `json:"interface,omitempty"`
	Way       network.Direction `json:"way,omitempty"`

	Names faultspec.Lab `json:"names,omitzero"`
}

// Serve answers requests to the lab of a folder, until the listener is closed.
func Serve(dir string, answer func(Request) (Reply, error)) (net.Listener, error) {
	listener, err := sockets.ListenUnix(filepath.Join(dir, socketFile))
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serveOne(conn, answer)
		}
	}()
	return listener, nil
}

func serveOne(conn net.Conn, answer func(Request) (Reply, error)) {
	defer conn.Close()
	var request Request
	var reply Reply
	err := json.NewDecoder(conn).Decode(&request)
	if err == nil {
		reply, err = answer(request)
	}
	if err != nil {
		reply = Reply{Error: err.Error()}
	}
	_ = json.NewEncoder(conn).Encode(reply) // the client may have been interrupted
}

// Inside reports whether this process runs in a lab.
func Inside() bool { return os.Getenv(Variable) != "" }

// Ask puts a request to the lab that this process runs in.
func Ask(ctx context.Context, request Request) (reply Reply, err error) {
	if !Inside() {
		return reply, errors.New(`this works only inside a lab; start one with "med emulate SOURCE"`)
	}
	conn, err := sockets.DialUnix(filepath.Join(os.Getenv(Variable), socketFile))
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		err = errors.Join(json.NewEncoder(conn).Encode(request), json.NewDecoder(conn).Decode(&reply))
	}
	switch {
	case ctx.Err() != nil:
		return reply, ctx.Err()
	case err != nil:
		return reply, fmt.Errorf("the lab does not answer, and may have ended: %w", err)
	case reply.Error != "":
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

// Exec replaces this process by a command on a host or router of its lab. It returns only an error.
func Exec(ctx context.Context, node string, command []string) error {
	reply, err := Ask(ctx, Request{Node: node})
	if err != nil {
		return err
	}
	program, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	ns, err := netns.Open(reply.Namespace)
	if err != nil {
		return err
	}
	defer ns.Close()
	return ns.Do(func() error {
		if err := netns.PrivateMounts(); err != nil {
			return err
		}
		return fmt.Errorf("cannot run %s: %w", program, unix.Exec(program, command, os.Environ()))
	})
}

// Halt ends every lab in the run folder, and returns how many were running.
func Halt(ctx context.Context) (running int, err error) {
	const grace = 5 * time.Second
	entries, err := rundir.List(Kind)
	var halting errgroup.Group
	for _, entry := range entries {
		if entry.Alive {
			running++
		}
		// All are asked before any is waited for, since this process may be inside one.
		halting.Go(func() error {
			if err := entry.Halt(ctx, grace); err != nil {
				return err
			}
			return entry.Remove()
		})
	}
	return running, errors.Join(err, halting.Wait())
}
