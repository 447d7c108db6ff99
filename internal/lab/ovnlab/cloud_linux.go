package ovnlab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/lab/daemon"
	"github.com/med/med/internal/lab/labctl"
	"github.com/med/med/internal/lab/sandbox"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/sys/rundir"
)

// Installed returns an error that names the package to install, if one of OVN's programs is missing.
func Installed() error {
	for _, need := range [][2]string{{"ovn-northd", "ovn-central"}, {"ovn-nbctl", "ovn-central"}, {"ovn-controller", "ovn-host"}} {
		if _, err := ovs.Find(need[0]); err != nil {
			return fmt.Errorf("%s is not installed; install OVN (apt install %s)", need[0], need[1])
		}
	}
	return nil
}

// A Cloud is a running copy of an OVN cloud. It is not safe for concurrent use.
type Cloud struct {
	Chassis []*Chassis
	// Omissions name what could not be rebuilt.
	Omissions []string

	entry   *rundir.Registration
	box     *sandbox.Sandbox
	daemons *daemon.Group
	north   *ovsdb.Schema
	ports   map[string]*ovn.Port
}

// Start copies a network's databases, and starts OVN on them. Each port of a VM must have its
// Interface.IfaceID. The caller closes the cloud, even after an error.
func (c *Cloud) Start(ctx context.Context, w *model.Network, daemons *daemon.Group) (err error) {
	if err := Installed(); err != nil {
		return err
	}
	c.daemons, c.ports = daemons, w.OVN.Ports()
	if c.Chassis = chassisOf(w); len(c.Chassis) == 0 {
		return errors.New("OVN's databases know none of the source's machines as a chassis")
	}
	if c.entry, err = rundir.Register(labctl.Kind, time.Now()); err != nil {
		return err
	}
	if c.box, err = sandbox.New(c.entry.Dir); err != nil {
		return err
	}
	wholes := w.OVN.Wholes()
	if len(wholes) < 2 {
		return errors.New("a rehearsal of OVN takes both the northbound and the southbound database, and the source lacks one at this time")
	}
	for _, whole := range wholes {
		if err := c.serve(ctx, whole); err != nil {
			return err
		}
	}
	northd := c.command(context.WithoutCancel(ctx), c.entry.Dir, "ovn-northd", "-vconsole:warn", "--ovnnb-db="+c.Remote(ovn.Northbound), "--ovnsb-db="+c.Remote(ovn.Southbound))
	if _, err := daemons.Start("ovn-northd", northd, c.launch); err != nil {
		return err
	}
	if err := c.each(func(i int, ch *Chassis) error {
		return ch.start(ctx, c, filepath.Join(c.entry.Dir, fmt.Sprint("hv", i)))
	}); err != nil {
		return err
	}
	if err := c.joinChassis(ctx, wholes); err != nil {
		return err
	}
	if err := c.Sync(ctx); err != nil {
		return err
	}
	return c.each(func(_ int, ch *Chassis) error { return ch.renumber(ctx) })
}

func (c *Cloud) each(do func(int, *Chassis) error) error {
	var work errgroup.Group
	work.SetLimit(8)
	for i, ch := range c.Chassis {
		work.Go(func() error { return do(i, ch) })
	}
	return work.Wait()
}

func shortName(database string) string {
	if database == ovn.Northbound {
		return "nb"
	}
	return "sb"
}

func (c *Cloud) socket(database string) string {
	return filepath.Join(c.entry.Dir, "ovn"+shortName(database)+"_db.sock")
}

// Remote returns where the copy of a database is served.
func (c *Cloud) Remote(database string) string { return "unix:" + c.socket(database) }

// serve copies a database into the schema of the OVN that is installed.
func (c *Cloud) serve(ctx context.Context, whole ovsdb.Transaction) error {
	schema, err := installedSchema(whole.Database)
	if err != nil {
		return err
	}
	if whole.Database == ovn.Northbound {
		c.north = schema
	}
	// Sync would wait for ever for a chassis that is not in the lab.
	whole.Changes = slices.DeleteFunc(whole.Changes, func(row ovsdb.Change) bool {
		return row.Table == "Chassis_Private" && !slices.ContainsFunc(c.Chassis, func(ch *Chassis) bool { return slices.Contains(row.Add["name"], ch.Name) })
	})
	whole, lacking := schema.Fit(whole)
	if lacking != nil {
		c.Omissions = append(c.Omissions, fmt.Sprintf("the %s of the OVN that is installed has no %s", whole.Database, strings.Join(lacking, ", ")))
	}
	var file bytes.Buffer
	path := filepath.Join(c.entry.Dir, "ovn"+shortName(whole.Database)+"_db.db")
	if err := errors.Join(ovsdb.WriteStandalone(&file, schema, ovsdb.Commit{Transaction: whole, Time: time.Now()}), os.WriteFile(path, file.Bytes(), 0o600)); err != nil {
		return err
	}
	// The server would take a file that it cannot read for an empty one.
	if said, err := daemon.Run(c.command(ctx, c.entry.Dir, "ovsdb-tool", "compact", path), c.launch); err != nil || said != "" {
		return errors.Join(err, fmt.Errorf("the OVN that is installed cannot hold the source's %s: %s", whole.Database, said))
	}
	server := c.command(context.WithoutCancel(ctx), c.entry.Dir, "ovsdb-server", "-vconsole:warn", path, "--remote=p"+c.Remote(whole.Database))
	if _, err := c.daemons.Start("the server of "+whole.Database, server, c.launch); err != nil {
		return err
	}
	return daemon.Await(ctx, func() bool { return ovs.Transact(ctx, c.socket(whole.Database), whole.Database) == nil })
}

func installedSchema(database string) (*ovsdb.Schema, error) {
	northd, _ := ovs.Find("ovn-northd") // Installed has found it
	name := "ovn-" + shortName(database) + ".ovsschema"
	text, err := os.ReadFile(filepath.Join(filepath.Dir(northd), "../share/ovn", name))
	if err != nil {
		if text, err = os.ReadFile(filepath.Join("/usr/share/ovn", name)); err != nil {
			return nil, fmt.Errorf("%w; install OVN (apt install ovn-central)", err)
		}
	}
	return ovsdb.ParseSchema(text)
}

// command prepares a program whose files are all in dir. It gets none of this process's environment,
// which may name a real cloud's databases.
func (c *Cloud) command(ctx context.Context, dir, program string, args ...string) *exec.Cmd {
	path, err := ovs.Find(program)
	cmd := exec.CommandContext(ctx, path, append([]string{"-vsyslog:off"}, args...)...)
	cmd.Err, cmd.Dir = err, dir
	for _, name := range []string{"RUNDIR", "LOGDIR", "DBDIR", "SYSCONFDIR"} {
		cmd.Env = append(cmd.Env, "OVS_"+name+"="+dir, "OVN_"+name+"="+dir)
	}
	return cmd
}

func (c *Cloud) launch(cmd *exec.Cmd) error { return c.box.Start(cmd, c.box.Hub) }

// Nbctl runs commands of ovn-nbctl on the copy. They follow "--", where ovn-nbctl takes no option
// that could name another database or a file.
func (c *Cloud) Nbctl(ctx context.Context, commands ...string) error {
	return c.nbctl(ctx, append([]string{"--"}, commands...)...)
}

func (c *Cloud) nbctl(ctx context.Context, args ...string) error {
	_, err := daemon.Run(c.command(ctx, c.entry.Dir, "ovn-nbctl", append([]string{"--db=" + c.Remote(ovn.Northbound)}, args...)...), c.launch)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Transact makes a recorded transaction on the copy of the northbound database.
func (c *Cloud) Transact(ctx context.Context, t ovsdb.Transaction) error {
	t, _ = c.north.Fit(t)
	var operations []ovs.Operation
	for _, operation := range c.north.Operations(t) {
		operations = append(operations, operation)
	}
	return ovs.Transact(ctx, c.socket(ovn.Northbound), ovn.Northbound, operations...)
}

// Sync returns when every chassis has the flows for what the northbound database holds.
func (c *Cloud) Sync(ctx context.Context) error { return c.nbctl(ctx, "--wait=hv", "sync") }

// Halted is closed when "med halt" asks for the cloud to be closed.
func (c *Cloud) Halted() <-chan struct{} { return c.entry.Halted() }

// Close returns when the cloud's processes and files are gone.
func (c *Cloud) Close() error {
	for _, ch := range c.Chassis {
		if ch.ovs != nil {
			ch.ovs.Close()
		}
	}
	if c.box != nil {
		c.box.Close()
	}
	if c.entry == nil {
		return nil
	}
	return c.entry.Close()
}
