package frr

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/med/med/internal/codec/frrconf"
	"github.com/med/med/internal/lab/daemon"
)

// Find returns the path of one of FRR's programs, or an error that says how to get it.
func Find(program string) (string, error) {
	for _, folder := range []string{"/usr/lib/frr", "/usr/libexec/frr", "/usr/local/sbin", ""} {
		if path, err := exec.LookPath(filepath.Join(folder, program)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed; install FRR (apt install frr)", program)
}

// confine runs a program with the working directory in place of each folder that FRR keeps files in.
// The mounts are the process's own. FRR insists that its user is in the group frrvty, and a lab
// without root has no user but root.
const confine = `set -e
mount --bind group /etc/group
for folder in /etc/frr /var/lib/frr /var/log/frr; do
	if [ -d $folder ]; then mount -c --bind . $folder; fi
done
mount -t tmpfs med /var/tmp
mount -t tmpfs med /run
mkdir /run/frr
mount -c --bind . /run/frr
cd /run/frr
exec "$@"`

// A Router is FRR on one router.
type Router struct {
	Name   string
	Config frrconf.Config
	// Dir is a folder of its own, which Start makes.
	Dir string
	// Launch starts a command in the router's network namespace, and in a mount namespace of its own.
	Launch func(*exec.Cmd) error
}

// Start starts the daemons that the configuration needs, and returns when they have taken it.
func (r Router) Start(ctx context.Context, group *daemon.Group) error {
	if err := os.MkdirAll(r.Dir, 0o700); err != nil {
		return err
	}
	for name, text := range map[string]string{"group": "root:x:0:\nfrrvty:x:0:root\n", "wanted.conf": r.Config.Text, "vtysh.conf": ""} {
		if err := os.WriteFile(filepath.Join(r.Dir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	names := r.Config.Daemons()
	if _, err := Find("mgmtd"); err == nil { // from FRR 9 on, it configures some of the others
		names = slices.Insert(names, 0, "mgmtd")
	}
	for _, name := range names {
		if err := r.startDaemon(ctx, group, name); err != nil {
			return err
		}
	}
	cmd, err := r.command(ctx, "vtysh", "-f", "wanted.conf")
	if err != nil {
		return err
	}
	if _, err := daemon.Run(cmd, r.Launch); err != nil {
		return errors.Join(context.Cause(ctx), fmt.Errorf("%s: FRR refuses it: %w", r.Config.Path, err))
	}
	return nil
}

func (r Router) startDaemon(ctx context.Context, group *daemon.Group, name string) error {
	cmd, err := r.command(context.WithoutCancel(ctx), name, "-u", "root", "-g", "root", "-P", "0", "--log", "stdout", "--log-level", "warnings")
	if err != nil {
		return err
	}
	if _, err := group.Start(name+" on "+r.Name, cmd, r.Launch); err != nil {
		return err
	}
	return daemon.Await(ctx, func() bool {
		_, err := os.Stat(filepath.Join(r.Dir, name+".vty"))
		return err == nil
	})
}

func (r Router) command(ctx context.Context, program string, args ...string) (*exec.Cmd, error) {
	path, err := Find(program)
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", confine, "med-frr", path}, args...)...)
	cmd.Dir, cmd.Env = r.Dir, []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/run/frr"}
	return cmd, err
}
