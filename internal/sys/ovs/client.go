// Package ovs starts a private Open vSwitch, and controls that or any other.
package ovs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/med/med/internal/sys/sockets"
)

// A Client talks to the Open vSwitch whose sockets are in Dir. It is safe for concurrent use.
type Client struct {
	Dir string

	control, database rpcConn
}

// RunDir returns the folder of the Open vSwitch that its own tools would talk to.
func RunDir() string { return cmp.Or(os.Getenv("OVS_RUNDIR"), "/var/run/openvswitch") }

// Close closes the kept connections.
func (c *Client) Close() error { return errors.Join(c.control.close(), c.database.close()) }

// Env returns the variables that point Open vSwitch's tools at this instance.
func (c *Client) Env() []string {
	return []string{"OVS_RUNDIR=" + c.Dir, "OVS_LOGDIR=" + c.Dir, "OVS_DBDIR=" + c.Dir, "OVS_SYSCONFDIR=" + c.Dir}
}

// Command prepares one of Open vSwitch's programs to run against this instance.
func (c *Client) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	path, err := Find(program)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append(os.Environ(), c.Env()...)
	cmd.Err = err
	return cmd
}

// Find returns the path of one of Open vSwitch's programs, or an error that says how to get it.
func Find(program string) (string, error) {
	// An ordinary user's PATH lacks the folders of the daemons.
	for _, folder := range []string{"", "/usr/sbin", "/usr/local/sbin"} {
		if path, err := exec.LookPath(filepath.Join(folder, program)); err == nil {
			return path, nil
		}
	}
	return program, fmt.Errorf("%s is not installed; install Open vSwitch (apt install openvswitch-switch)", program)
}

// Vsctl runs ovs-vsctl, and returns its output.
func (c *Client) Vsctl(ctx context.Context, args ...string) (string, error) {
	return output(c.Command(ctx, "ovs-vsctl", args...))
}

// Ofctl runs ovs-ofctl with the given standard input, and returns its output.
func (c *Client) Ofctl(ctx context.Context, input string, args ...string) (string, error) {
	cmd := c.Command(ctx, "ovs-ofctl", args...)
	cmd.Stdin = strings.NewReader(input)
	return output(cmd)
}

// Appctl does what ovs-appctl does, on a connection to ovs-vswitchd that is kept.
func (c *Client) Appctl(ctx context.Context, command string, args ...string) (string, error) {
	var reply string
	err := c.control.call(ctx, c.controlSocket, command, append([]string{}, args...), &reply)
	return reply, err
}

func (c *Client) controlSocket() (string, error) {
	pid, err := os.ReadFile(filepath.Join(c.Dir, "ovs-vswitchd.pid"))
	return filepath.Join(c.Dir, fmt.Sprintf("ovs-vswitchd.%s.ctl", bytes.TrimSpace(pid))), err
}

func (c *Client) databaseSocket() (string, error) { return filepath.Join(c.Dir, "db.sock"), nil }

// Dial opens an OpenFlow connection to a bridge. Nothing has been sent on it, not even a hello.
func (c *Client) Dial(bridge string) (*net.UnixConn, error) {
	return sockets.DialUnix(filepath.Join(c.Dir, bridge+".mgmt"))
}

func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, bytes.TrimSpace(failure.Stderr))
	}
	return string(out), err
}
