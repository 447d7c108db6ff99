package frack

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/lab/labctl"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/sys/rundir"
	"github.com/med/med/network"
)

const recordingEntry = "recording"

// An announcement tells faults where they are being recorded.
type announcement struct {
	Trace string `json:"trace"`
	// Routers holds the nodes' names, by the inodes of their namespaces.
	Routers map[uint64]string `json:"routers"`
}

// AnnounceRecording makes the faults that are started in these named namespaces, and with own in
// this process's, go into a trace, until the result is closed.
func AnnounceRecording(trace, machine string, own bool, namespaces []string) (io.Closer, error) {
	trace, err := filepath.Abs(trace)
	if err != nil {
		return nil, err
	}
	a := announcement{trace, map[uint64]string{}}
	if own {
		a.Routers[inodeOf("")] = machine
	}
	for _, name := range namespaces {
		a.Routers[inodeOf(name)] = name
	}
	return rundir.Register(recordingEntry, a)
}

// recordingsOf returns the traces in which a namespace is being recorded, each with its name there.
func recordingsOf(namespace string) map[string]string {
	names := map[string]string{}
	entries, _ := rundir.List(recordingEntry) // starting the fault will tell of a folder that is of no use
	for _, entry := range entries {
		var a announcement
		if !entry.Alive {
			_ = entry.Remove() // it does no harm if it stays
		} else if json.Unmarshal(entry.Info, &a) == nil && a.Routers[inodeOf(namespace)] != "" {
			names[a.Trace] = a.Routers[inodeOf(namespace)]
		}
	}
	return names
}

// inodeOf identifies a namespace, given as in inject.Options. It is 0 if there is no such namespace.
func inodeOf(namespace string) uint64 {
	path := cmp.Or(namespace, "/proc/self/ns/net")
	if !strings.Contains(path, "/") {
		path = filepath.Join(netns.NamedDir, path)
	}
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Ino
}

// ownName is that of the process's namespace if it has one, and else that of the machine.
func ownName() string {
	named, _ := os.ReadDir(netns.NamedDir) // there may be none
	for _, entry := range named {
		if inodeOf(entry.Name()) == inodeOf("") {
			return entry.Name()
		}
	}
	return hostName()
}

func hostName() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}

// faultOptions finds the namespace that --netns names. Inside a lab that is a node: a switch has no
// namespace, and its ports are located one by one.
func faultOptions(ctx context.Context, name string) inject.Options {
	if name == "" || !labctl.Inside() {
		return inject.Options{Namespace: name}
	}
	options := inject.Options{HoldDown: func(fault network.Fault, lease time.Duration) error {
		// A fault that is interrupted must still let go.
		_, err := labctl.Ask(context.WithoutCancel(ctx), labctl.Request{Node: name, Hold: &labctl.Hold{Fault: fault.ID, Ports: fault.Interfaces, Lease: lease}})
		return err
	}}
	if reply, err := labctl.Ask(ctx, labctl.Request{Node: name}); err == nil {
		options.Namespace = reply.Namespace
		return options
	}
	options.Locate = func(port string, way network.Direction) (inject.Site, error) {
		reply, err := labctl.Ask(ctx, labctl.Request{Node: name, Port: port, Way: way})
		return inject.Site{Namespace: reply.Namespace, Interface: reply.Interface, Way: reply.Way}, err
	}
	return options
}

// LabNames returns the names of the lab that the process is in, or nil outside one.
func LabNames(ctx context.Context) (faultspec.Lab, error) {
	if !labctl.Inside() {
		return nil, nil
	}
	reply, err := labctl.Ask(ctx, labctl.Request{Names: true})
	return reply.Names, err
}
