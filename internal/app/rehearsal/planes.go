package rehearsal

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/frrconf"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/packet/frame"
	"github.com/med/med/internal/state/inventory"
	"github.com/med/med/internal/state/model"
)

// ReadConfigs reads the files NODE.conf of a folder, and of the folders in it, by router. With strict,
// one that is of no router is an error, since a mistyped name would leave a router without its daemons.
func ReadConfigs(folder string, w *model.Network, strict bool) (map[string]frrconf.Config, error) {
	var routers []string
	for _, n := range w.Nodes {
		if n.Router != nil {
			routers = append(routers, n.Name)
		}
	}
	if _, err := os.ReadDir(folder); err != nil {
		return nil, err
	}
	files := os.DirFS(folder)
	paths, _ := fs.Glob(files, "*.conf") // the patterns are sound
	deeper, _ := fs.Glob(files, "*/*.conf")
	configs := map[string]frrconf.Config{}
	for _, path := range append(paths, deeper...) {
		name := strings.TrimSuffix(strings.TrimSuffix(path, ".conf"), "/frr")
		n, err := w.Node(name)
		if err != nil {
			n, err = w.Node(filepath.Base(name))
		}
		if path = filepath.Join(folder, path); err == nil && n.Router != nil {
			if configs[n.Name], err = frrconf.Read(path); err != nil {
				return nil, err
			}
		} else if strict && filepath.Base(name) != "vtysh" {
			return nil, fmt.Errorf("%s: the source has no router %q%s", path, name, textfile.Suggest(name, routers))
		}
	}
	if strict && len(configs) == 0 {
		return nil, fmt.Errorf("%s holds no configuration; name each after its router, as NODE.conf", folder)
	}
	return configs, nil
}

// Introduce has the hosts ping each other first, if the script has none of their packets and the
// source's switches ask their controller about some. A reactive controller installs nothing unasked.
func (s *Script) Introduce() {
	const most = 256
	asks := func(n *model.Node) bool {
		return n.Switch != nil && (n.Status.MissToController || slices.ContainsFunc(n.Switch.Rules(), func(r *model.Rule) bool {
			return slices.ContainsFunc(r.Actions, toController)
		}))
	}
	w := s.start.Network()
	if slices.ContainsFunc(s.Events, isPacket) || !slices.ContainsFunc(w.Nodes, asks) {
		return
	}
	hosts := inventory.New(w).Hosts().Addressed()
	for distance := 1; distance < len(hosts) && len(s.greetings) < most; distance++ {
		for i, from := range hosts {
			if p, ok := ping(from, hosts[(i+distance)%len(hosts)]); ok {
				s.greetings = append(s.greetings, p)
			}
		}
	}
}

func toController(action flow.Action) bool {
	return strings.HasPrefix(strings.ToLower(ofctl.FormatActions([]flow.Action{action})), "controller")
}

func ping(from, to model.Host) (packet, bool) {
	text := "icmp,icmp_type=8,nw_ttl=64,nw_src=%s,nw_dst=%s,dl_src=%s,dl_dst=%s"
	if from.IP.Addr().Is6() {
		text = "icmp6,icmpv6_type=128,nw_ttl=64,ipv6_src=%s,ipv6_dst=%s,dl_src=%s,dl_dst=%s"
	}
	text = fmt.Sprintf(text, from.IP.Addr(), to.IP.Addr(), macOf(from), macOf(to))
	parsed, err := ofctl.ParsePacket(text) // it fails for hosts of two families
	if err != nil || from.At == to.At || from.At.Node.Switch == nil {
		return packet{}, false
	}
	data, err := frame.Build(&parsed.Header, nil)
	return packet{from.At.Endpoint(), data}, err == nil
}

// macOf makes up an address for a host whose own is not known.
func macOf(host model.Host) net.HardwareAddr {
	if ip := host.IP.Addr().As16(); host.MAC == [6]byte{} {
		return append([]byte{2, 0}, ip[12:]...)
	}
	return host.MAC[:]
}
