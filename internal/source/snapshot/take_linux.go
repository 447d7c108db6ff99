package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/source/ovn"
	"github.com/med/med/internal/source/vswitch"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/sys/ovs"
)

// Options say what Take saves.
type Options struct {
	// Machine names the machine. It defaults to the host name.
	Machine string
	// Own is the namespace that stands for the machine itself. Nil is this process's.
	Own *netns.Namespace
	// Namespaces are the named namespaces to save. Nil means all of them.
	Namespaces []string
	// Replace allows the folder to hold an earlier snapshot, whose files are then removed.
	Replace bool
	// TLS is for OVN's databases, where their remotes ask for it.
	TLS *tls.Config
	// Timeout limits each command.
	Timeout time.Duration
}

// A Result says what Take saved.
type Result struct {
	Manifest
	Bridges []string `json:"bridges"`
	Routers []string `json:"routers"`
}

// A job is one file, and the command whose output it holds.
type job struct {
	file      string
	namespace *netns.Namespace
	command   []string
	// read, if set, gives the content in place of a command.
	read func(context.Context) ([]byte, error)
	// absent says that an error means only that the machine has no such thing.
	absent func(message string) bool

	// optional says that no file is written if there is nothing to put in it.
	optional bool

	output []byte
	err    error
	// further has the other files that read has made, and trouble what they lack.
	further map[string][]byte
	trouble []string
}

// Take saves the bridges under OVS_RUNDIR, the routing state of this namespace and that of the named
// ones into a folder that only its owner can read. It changes nothing on the machine. What cannot be
// read is listed in the result; it is an error only if nothing can.
func Take(ctx context.Context, folder string, options Options) (Result, error) {
	t := taker{Result: Result{Bridges: []string{}, Routers: []string{}}}
	if err := t.identify(options.Machine); err != nil {
		return Result{}, err
	}
	earlier, err := earlierFiles(folder, options.Replace)
	if err != nil {
		return Result{}, err
	}
	defer t.close()
	t.planSwitches()
	t.planDatabases(options.TLS)
	if err := t.planRouters(options.Own, options.Namespaces); err != nil {
		return Result{}, err
	}
	if err := runAll(ctx, t.jobs, options.Timeout); err != nil {
		return Result{}, err
	}
	if err := runAll(ctx, t.planHidden(), options.Timeout); err != nil {
		return Result{}, err
	}
	files := t.collect()
	if len(files) == 0 {
		return Result{}, fmt.Errorf("nothing could be read:\n%s", strings.Join(t.Missing, "\n"))
	}
	return t.Result, write(folder, earlier, files, t.Manifest)
}

func runAll(ctx context.Context, jobs []*job, timeout time.Duration) error {
	var group errgroup.Group
	group.SetLimit(8) // the commands mostly wait, and the sooner all are done the truer the picture
	for _, j := range jobs {
		group.Go(func() error {
			j.run(ctx, timeout)
			return ctx.Err()
		})
	}
	return group.Wait()
}

type taker struct {
	Result
	jobs   []*job
	opened []*netns.Namespace
}

func (t *taker) identify(machine string) (err error) {
	t.Time, t.Machine, t.Named = time.Now().UTC(), machine, machine != ""
	if !t.Named {
		if t.Machine, err = os.Hostname(); err != nil {
			return err
		}
	}
	if strings.ContainsAny(t.Machine, `/\`) || strings.HasPrefix(t.Machine, ".") {
		return fmt.Errorf("the machine's name %q is part of files' names, so it cannot hold a slash or begin with a dot", t.Machine)
	}
	if id, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		t.Kernel, t.Namespaces = strings.TrimSpace(string(id)), map[string]uint64{}
	}
	return nil
}

func (t *taker) close() {
	for _, ns := range t.opened {
		_ = ns.Close()
	}
}

func (t *taker) lackf(format string, args ...any) {
	t.Missing = append(t.Missing, fmt.Sprintf(format, args...))
}

// allVersions lets ovs-ofctl and the bridge agree on the latest version that both speak.
const allVersions = "--protocols=OpenFlow10,OpenFlow11,OpenFlow12,OpenFlow13,OpenFlow14,OpenFlow15"

func (t *taker) planSwitches() {
	dir := ovs.RunDir()
	entries, err := os.ReadDir(dir)
	if err != nil && (!errors.Is(err, fs.ErrNotExist) || os.Getenv("OVS_RUNDIR") != "") {
		t.lackf("Open vSwitch: %v", err)
	}
	for _, entry := range entries {
		if bridge, ok := strings.CutSuffix(entry.Name(), ".mgmt"); ok {
			t.planBridge(bridge, "unix:"+filepath.Join(dir, entry.Name()))
		}
	}
	if len(t.Bridges) == 0 {
		if err == nil && os.Getenv("OVS_RUNDIR") != "" {
			t.lackf("Open vSwitch: there is no bridge under %s", dir)
		}
		return
	}
	vsctl := func(args ...string) []string {
		return append([]string{"ovs-vsctl", "--db=unix:" + filepath.Join(dir, "db.sock")}, args...)
	}
	t.jobs = append(t.jobs, &job{file: t.Machine + ".vsctl", command: vsctl("show")}, &job{file: t.Machine + ".ovsdb", command: vsctl(vswitch.ListArguments()...)})
}

// planHidden adds the jobs that the first dumps call for. The hidden flows come with all others, which
// takes as long again, so they are asked for only where they can matter.
func (t *taker) planHidden() (added []*job) {
	output := func(file string) []byte {
		if i := slices.IndexFunc(t.jobs, func(j *job) bool { return j.file == file }); i >= 0 {
			return t.jobs[i].output
		}
		return nil
	}
	remotes := activeRemote.Match(output(t.Machine + ".vsctl"))
	for _, bridge := range t.Bridges {
		if remotes || bytes.Contains(output(bridge+".flows"), []byte("push_vlan:0x8100,")) {
			added = append(added, &job{file: bridge + ".hidden", optional: true, read: func(ctx context.Context) ([]byte, error) { return readHidden(ctx, bridge) }})
		}
	}
	t.jobs = append(t.jobs, added...)
	return added
}

// activeRemote matches a controller or a manager that a switch connects to.
var activeRemote = regexp.MustCompile(`(?m)^ *(Controller|Manager) "[^p]`)

// readHidden returns the lines of "ovs-appctl bridge/dump-flows" that OpenFlow does not show. It returns
// nothing where ovs-vswitchd has no control socket at hand, and answers then say what they assume.
func readHidden(ctx context.Context, bridge string) ([]byte, error) {
	client := ovs.Client{Dir: ovs.RunDir()}
	defer client.Close()
	text, _ := client.Appctl(ctx, "bridge/dump-flows", bridge)
	var kept []byte
	for line := range strings.Lines(text) {
		if vswitch.Telling(line) || strings.HasPrefix(line, "table_id=254,") && len(kept) == 0 {
			kept = append(kept, line...)
		}
	}
	return kept, nil
}

func (t *taker) planDatabases(identity *tls.Config) {
	for _, server := range ovn.Servers(identity) {
		t.jobs = append(t.jobs, &job{file: server.FileName(), read: func(ctx context.Context) ([]byte, error) { return server.Save(ctx, t.Time) }})
	}
}

func (t *taker) planBridge(bridge, socket string) {
	t.Bridges = append(t.Bridges, bridge)
	add := func(extension, command string, absent func(string) bool) {
		t.jobs = append(t.jobs, &job{
			file: bridge + extension, absent: absent,
			command: []string{"ovs-ofctl", allVersions, "--no-names", command, socket},
		})
	}
	add(".flows", "dump-flows", nil)
	add(".groups", "dump-groups", nil)
	add(".ports", "show", nil)
	add(".tlvs", "dump-tlv-map", nil)
	add(".meters", "dump-meters", saysAny("usable flow formats", "OFPBRC_BAD_STAT", "version negotiation")) // before OpenFlow 1.3
	// Only OpenFlow 1.0 tells of no-flood, and only 1.2 of what tables do on a miss.
	for _, old := range [][3]string{{".ports10", "OpenFlow10", "dump-ports-desc"}, {".tables", "OpenFlow12", "dump-tables"}} {
		t.jobs = append(t.jobs, &job{
			file: bridge + old[0], optional: true, absent: func(string) bool { return true },
			command: []string{"ovs-ofctl", "--protocols=" + old[1], "--no-names", old[2], socket},
		})
	}
}

func saysAny(phrases ...string) func(string) bool {
	return func(message string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
	}
}

func inode(path string) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat) // zero stands for unknown
	return stat.Ino
}

func (t *taker) planRouters(host *netns.Namespace, names []string) error {
	own := inode("/proc/thread-self/ns/net")
	if host != nil {
		own = inode(host.Path())
	}
	t.planRouter(t.Machine, host, own)
	t.planFRR(t.Machine, "")
	asked := names != nil
	if !asked {
		entries, err := os.ReadDir(netns.NamedDir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			t.lackf("the named namespaces: %v", err)
		}
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if strings.Contains(name, "/") {
			return fmt.Errorf("%q is not the name of a namespace; see \"ip netns list\"", name)
		}
		id := inode(filepath.Join(netns.NamedDir, name))
		if id == own && own != 0 {
			continue
		}
		ns, err := netns.Open(name)
		if err != nil && asked {
			return err
		}
		if err == nil {
			t.opened = append(t.opened, ns)
			err = ns.Do(func() error { return nil }) // to say once, not for each dump, that it is closed to us
		}
		switch {
		case err != nil:
			t.lackf("namespace %s: %v", name, err)
		case name == t.Machine || strings.HasPrefix(name, "."):
			t.planRouter("netns-"+name, ns, id)
			t.planFRR("netns-"+name, name)
		default:
			t.planRouter(name, ns, id)
			t.planFRR(name, name)
		}
	}
	return nil
}

func (t *taker) planRouter(name string, ns *netns.Namespace, id uint64) {
	t.Routers = append(t.Routers, name)
	if t.Namespaces != nil && id != 0 {
		t.Namespaces[name] = id
	}
	add := func(extension string, absent func(string) bool, args ...string) {
		t.jobs = append(t.jobs, &job{file: name + extension, namespace: ns, absent: absent, command: append([]string{"ip"}, args...)})
	}
	unsupported := saysAny("not supported", "is unknown") // by this kernel, or this release of ip
	add(".routes", saysAny("FIB table does not exist"), "route", "show", "table", "all")
	add(".rules", unsupported, "-4", "rule", "show")
	add(".rules6", unsupported, "-6", "rule", "show")
	add(".addrs", nil, "address", "show")
	add(".neigh", nil, "neigh", "show")
	add(".nexthops", unsupported, "nexthop", "show")
	add(".links", nil, "-d", "link", "show")
	t.planStack(name, ns)
}

// secretOption matches an IPsec key among an interface's options, as ovs-vsctl prints them.
var secretOption = regexp.MustCompile(`\b(psk|private_key)=("(?:[^"\\]|\\.)*"|[^,}\s]*)`)

func (j *job) run(ctx context.Context, timeout time.Duration) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %v", timeout))
	defer cancel()
	if j.read != nil {
		if j.output, j.err = j.read(ctx); ctx.Err() != nil {
			j.err = context.Cause(ctx)
		}
		return
	}
	args := j.command
	program, err := ovs.Find(args[0])
	if args[0] == "ip" {
		program, err = findIP()
	}
	if j.err = err; err != nil {
		return
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args[1:]...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err = j.namespace.Start(cmd); err == nil {
		err = cmd.Wait()
	}
	message := strings.Join(strings.Fields(stderr.String()), " ")
	switch {
	case err == nil:
		if j.output = stdout.Bytes(); args[0] == "ovs-vsctl" {
			j.output = secretOption.ReplaceAll(j.output, []byte("$1=hidden"))
		}
	case ctx.Err() != nil:
		j.err = context.Cause(ctx)
	case j.absent == nil || !j.absent(message):
		j.err = errors.New(cmp.Or(message, err.Error()))
	}
}

// findIP also looks where ip is when the PATH is not root's.
func findIP() (string, error) {
	for _, name := range []string{"ip", "/usr/sbin/ip", "/sbin/ip"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("the program ip was not found; install iproute2")
}

// collect returns the files to write, and notes the others, those with one cause together.
func (t *taker) collect() map[string][]byte {
	files := map[string][]byte{}
	failed := map[string][]string{}
	var causes []string
	for _, j := range t.jobs {
		t.Missing = append(t.Missing, j.trouble...)
		for _, name := range slices.Sorted(maps.Keys(j.further)) {
			files[name], t.Files = j.further[name], append(t.Files, name)
		}
		if j.err == nil {
			if len(j.output) > 0 || !j.optional {
				files[j.file], t.Files = j.output, append(t.Files, j.file)
			}
			continue
		}
		cause := j.err.Error()
		if failed[cause] == nil {
			causes = append(causes, cause)
		}
		failed[cause] = append(failed[cause], j.file)
	}
	for _, cause := range causes {
		t.lackf("%s: %s", strings.Join(failed[cause], ", "), cause)
	}
	t.Bridges = slices.DeleteFunc(t.Bridges, func(name string) bool { return !slices.Contains(t.Files, name+".flows") })
	t.Routers = slices.DeleteFunc(t.Routers, func(name string) bool { return !slices.Contains(t.Files, name+".routes") })
	return files
}
