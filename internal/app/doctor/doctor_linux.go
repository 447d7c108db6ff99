package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/lab/frr"
	"github.com/med/med/internal/lab/labctl"
	"github.com/med/med/internal/lab/ovnlab"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/network"
)

// probeName names what is made in the scratch namespace.
const probeName = "med-doctor"

// Examine tries each feature. Without root, call it after trying [labctl.Rerun].
func Examine(ctx context.Context) Report {
	root, programs, running, kernel := permissions(), ovsPrograms(ctx), runningOVS(), kernelVersion()

	scratch, err := netns.New()
	if err == nil {
		defer scratch.Close()
	}
	namespaces := outcome("network namespaces", err, "can be made", "use sudo; in a container, add CAP_SYS_ADMIN and CAP_NET_ADMIN")
	try := func(name string, probe func(*netns.Namespace) error, detail, fix string) Check {
		if !namespaces.OK {
			return Check{Name: name, Detail: "not tried, for want of a namespace"}
		}
		return outcome(name, probe(scratch), detail, fix)
	}
	veth := try("veth", tryVeth, "links can be made", "modprobe veth")
	tables := try("nftables", tryNftables, "has the netdev family", "modprobe nf_tables")
	netem := try("netem", tryNetem, "delays and drops in the kernel", "none is needed; to have it, modprobe sch_netem")
	_, noFRR := frr.Find("zebra")
	routing := outcome("FRR", noFRR, "is installed", "apt install frr")
	cloud := outcome("OVN", ovnlab.Installed(), "ovn-northd and ovn-controller are installed", "apt install ovn-central ovn-host")

	return Report{
		Checks: []Check{root, userNamespaces(), namespaces, veth, kernel, tables, netem, programs, running, routing, cloud},
		Commands: []Check{
			reading, use(useProxy), use(useOVS, running), use(useSamples, root),
			use(useLab, namespaces, veth, programs), use(useFaults, root, kernel, tables),
			use(useController, namespaces, veth, programs), use(useFRR, namespaces, veth, routing), use(useOVN, namespaces, programs, cloud),
		},
	}
}

func permissions() Check {
	var err error
	if !labctl.Privileged() || labctl.InUserNamespace() {
		err = errors.New("CAP_NET_ADMIN, CAP_NET_RAW or CAP_SYS_ADMIN is missing")
	}
	return outcome("root", err, "has CAP_NET_ADMIN, CAP_NET_RAW and CAP_SYS_ADMIN", "use sudo for the commands that need it")
}

// userNamespaces goes by experience where this process has tried one, and for root by the settings.
func userNamespaces() Check {
	const name, detail = "user namespaces", "a lab needs no root"
	if labctl.InUserNamespace() && labctl.Privileged() {
		return outcome(name, nil, detail, "")
	}
	for _, setting := range []struct{ name, forbids, allows string }{
		{"user.max_user_namespaces", "0", "15000"},
		{"kernel.unprivileged_userns_clone", "0", "1"},
		{"kernel.apparmor_restrict_unprivileged_userns", "1", "0"},
	} {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(setting.name, ".", "/")) // not every kernel has each
		if strings.TrimSpace(string(value)) == setting.forbids {
			return Check{Name: name, Detail: setting.name + " is " + setting.forbids, Fix: "run labs with sudo, or sysctl " + setting.name + "=" + setting.allows}
		}
	}
	if !labctl.Privileged() {
		return Check{Name: name, Detail: "refused, as by a container or a security module", Fix: "run labs with sudo"}
	}
	return outcome(name, nil, "no sysctl forbids them to ordinary users", "")
}

func kernelVersion() Check {
	var name unix.Utsname
	var major, minor int
	err := unix.Uname(&name)
	release := unix.ByteSliceToString(name.Release[:])
	if err == nil {
		_, err = fmt.Sscanf(release, "%d.%d", &major, &minor)
	}
	if err == nil && (major < 5 || major == 5 && minor < 19) {
		err = errors.New("this is " + release)
	}
	return outcome("Linux 5.19 or later", err, release, "boot a newer kernel to inject faults")
}

func ovsPrograms(ctx context.Context) Check {
	const name = "Open vSwitch"
	var path string
	for _, program := range []string{"ovsdb-tool", "ovsdb-server", "ovs-vsctl", "ovs-ofctl", "ovs-vswitchd"} {
		var err error
		if path, err = ovs.Find(program); err != nil {
			return Check{Name: name, Detail: program + " is not installed", Fix: "apt install openvswitch-switch, or dnf install openvswitch"}
		}
	}
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	version, _, _ := strings.Cut(string(out), "\n")
	return outcome(name, err, version, "install Open vSwitch again")
}

func runningOVS() Check {
	const name = "a running Open vSwitch"
	socket := filepath.Join(ovs.RunDir(), "db.sock")
	switch err := unix.Access(socket, unix.R_OK|unix.W_OK); {
	case errors.Is(err, unix.ENOENT):
		return Check{Name: name, Detail: "there is no " + socket, Fix: "to record one, start it or set OVS_RUNDIR; a lab starts its own"}
	case err != nil:
		return Check{Name: name, Detail: socket + ": " + err.Error(), Fix: "use sudo, or join the group that owns the socket"}
	}
	return outcome(name, nil, socket+" is open to this user", "")
}

func tryVeth(ns *netns.Namespace) error {
	return ns.Do(func() error {
		return netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: probeName}, PeerName: probeName + "2"})
	})
}

func tryNftables(ns *netns.Namespace) error {
	var conn nftables.Conn
	conn.AddChain(&nftables.Chain{
		Table: conn.AddTable(&nftables.Table{Family: nftables.TableFamilyNetdev, Name: probeName}),
		Name:  probeName, Type: nftables.ChainTypeFilter, Device: "lo",
		Hooknum: nftables.ChainHookIngress, Priority: nftables.ChainPriorityFilter,
	})
	return ns.Do(conn.Flush)
}

// tryNetem needs the link that tryVeth made.
func tryNetem(ns *netns.Namespace) error {
	_, err := inject.Check(network.Fault{
		Interfaces: []string{probeName}, Direction: network.In, Share: 1, For: network.Duration(time.Second),
		Impairment: network.Impairment{Delay: network.Duration(time.Millisecond)},
	}, inject.Options{Namespace: ns.Path(), Lanes: "netem"})
	return err
}
