package emulate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/lab/labctl"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/lab/sandbox"
	"github.com/med/med/internal/state/model"
)

// answer serves the commands that run inside the lab.
func (l *Lab) answer(request labctl.Request) (reply labctl.Reply, err error) {
	err = l.do(l.life, func(ctx context.Context) (err error) {
		var iface plan.Iface
		switch {
		case request.Names:
			reply.Names = l.names()
			return nil
		case request.Hold != nil:
			return l.hold(request.Node, *request.Hold)
		case request.Node == "":
			reply, err = l.answerSeek(ctx, request.Seek)
			return err
		case request.Port == "":
			iface.Space, err = l.space(request.Node)
		default:
			iface, reply.Way, err = l.locate(request.Node, request.Port, request.Way)
		}
		reply.Interface, reply.Namespace = iface.Name, sandbox.NetPath(l.entry.Dir, iface.Space)
		return err
	})
	return reply, err
}

func (l *Lab) answerSeek(ctx context.Context, text string) (reply labctl.Reply, err error) {
	at, err := l.recording.ParseTime(text)
	if err != nil {
		return reply, err
	} else if start := l.recording.Start; at.Time.Before(start) {
		return reply, fmt.Errorf("%s is before the start, %s", at.Time.Format(time.RFC3339Nano), start.Format(time.RFC3339Nano))
	}
	known := map[string]bool{}
	for _, omission := range l.omissions {
		known[omission] = true
	}
	if err := l.seek(ctx, at); err != nil {
		return reply, err
	}
	return labctl.Reply{At: l.at.Time, Omissions: slices.DeleteFunc(slices.Clone(l.omissions), func(o string) bool { return known[o] })}, nil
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
