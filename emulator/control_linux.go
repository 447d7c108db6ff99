package emulator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/med/med/emulator/internal/plan"
	"github.com/med/med/emulator/internal/sandbox"
	"github.com/med/med/internal/labctl"
	"github.com/med/med/internal/model"
	"github.com/med/med/internal/playback"
	"github.com/med/med/internal/textfile"
	"github.com/med/med/replay"
)

// answer serves the commands that run inside the lab.
func (l *Lab) answer(request labctl.Request) (reply labctl.Reply, err error) {
	if request.Node == "" {
		return l.answerSeek(request.Seek)
	}
	err = l.do(l.life, func(context.Context) (err error) {
		var iface plan.Iface
		if request.Port == "" {
			iface.Space, err = l.space(request.Node)
		} else {
			iface, reply.Way, err = l.locate(request.Node, request.Port, request.Way)
		}
		reply.Interface, reply.Namespace = iface.Name, sandbox.NetPath(l.entry.Dir, iface.Space)
		return err
	})
	return reply, err
}

func (l *Lab) answerSeek(text string) (labctl.Reply, error) {
	var at playback.Moment
	err := l.do(l.life, func(context.Context) (err error) {
		if at, err = l.recording.ParseTime(text); err == nil && at.Time.Before(l.recording.Start) {
			return fmt.Errorf("%s is before the start, %s", at.Time.Format(time.RFC3339Nano), l.recording.Start.Format(time.RFC3339Nano))
		}
		return err
	})
	if err != nil {
		return labctl.Reply{}, err
	}
	known := l.Omissions()
	if err := l.Seek(l.life, replay.Moment(at)); err != nil {
		return labctl.Reply{}, err
	}
	return labctl.Reply{At: at.Time, Omissions: slices.DeleteFunc(l.Omissions(), func(o string) bool { return slices.Contains(known, o) })}, nil
}

// space returns the namespace of a host, by its name or an address, or of a router.
func (l *Lab) space(name string) (string, error) {
	if space, ok := l.plan.Spaces[name]; ok || name == "" {
		return space, nil
	}
	for _, h := range l.network.Hosts {
		if space, ok := l.plan.Spaces[h.Name]; ok && h.IP.Addr().String() == name {
			return space, nil
		}
	}
	n, err := l.network.Node(name)
	switch {
	case err == nil && n.Router != nil:
		return l.plan.Spaces[n.Name], nil
	case err == nil:
		return "", fmt.Errorf("%s is a switch, and runs no commands; try \"ovs-ofctl dump-flows %s\"", name, l.plan.Bridge(n).Name)
	case len(l.plan.Spaces) == 0:
		return "", fmt.Errorf("no host or router %q: the lab has none; add hosts with --topology", name)
	}
	return "", fmt.Errorf("no host or router %q%s", name, textfile.Suggest(name, slices.Sorted(maps.Keys(l.plan.Spaces))))
}

func (l *Lab) port(n *model.Node, id string) (*plan.Port, error) {
	number, err := n.Port(id)
	if err != nil {
		return nil, err
	}
	end := model.End{Node: n, Port: number}
	if port := l.plan.Ports[end.Endpoint()]; port != nil {
		return port, nil
	}
	return nil, fmt.Errorf("the lab has no port %s", end)
}
