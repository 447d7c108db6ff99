package kernel

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/sys/netns"
)

// announced names the attributes of a netconf message. The kernel changes other sysctls without a word.
var announced = map[int]string{2: "forwarding", 3: "rp_filter", 5: "proxy_arp", 6: "ignore_routes_with_linkdown", 9: "force_forwarding"}

// ReadSysctls returns the settings of a namespace that steer packets.
func ReadSysctls(ns *netns.Namespace) (routing.Sysctls, error) {
	return readSysctls(ns, func(string) bool { return true })
}

// unannounced takes in force_forwarding, as not every kernel that has it announces it.
func unannounced(setting string) bool {
	return !slices.Contains([]string{"ip_forward", "forwarding", "rp_filter", "proxy_arp", "ignore_routes_with_linkdown"}, setting)
}

func readSysctls(ns *netns.Namespace, wanted func(setting string) bool) (routing.Sysctls, error) {
	settings := routing.Sysctls{}
	read := func(name string) {
		if !wanted(name[strings.LastIndex(name, ".")+1:]) {
			return
		}
		text, _ := os.ReadFile("/proc/sys/" + routing.Sysctl{Name: name}.Path()) // a kernel may lack it, and a link may have gone
		if value, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			settings[name] = value
		}
	}
	return settings, ns.Do(func() error {
		for _, name := range routing.NodeSysctls {
			read(name)
		}
		for family, names := range routing.LinkSysctls {
			links, _ := os.ReadDir("/proc/sys/net/" + family + "/conf")
			for _, link := range links {
				for i := 0; i < len(names) && !isLane(link.Name()); i++ {
					read(routing.SysctlName(family == "ipv6", link.Name(), names[i]))
				}
			}
		}
		return nil
	})
}

// netconf reads a struct netconfmsg and its attributes. A new link's settings are announced before the
// link is, and are left out: they are the defaults.
func (t *tables) netconf(data []byte) routing.Sysctls {
	const headerSize, indexAttribute = 4, 1
	h, a, ok := split(data, headerSize)
	if !ok || !isIP(h[0]) {
		return nil
	}
	index := int(int32(number(a[indexAttribute])))
	link := map[int]string{-1: "all", -2: "default"}[index] + t.links[index].Name
	settings := routing.Sysctls{}
	for kind, setting := range announced {
		name := routing.SysctlName(h[0] == unix.AF_INET6, link, setting)
		if _, steers := t.sysctls.Value(name); steers && link != "" && a[kind] != nil {
			settings[name] = int(int32(number(a[kind])))
		}
	}
	return settings
}

// changeSysctls returns an update for each setting that is not as it was.
func (t *tables) changeSysctls(settings routing.Sysctls) (updates []routing.Update) {
	for _, setting := range t.sysctls.Changes(settings) {
		t.sysctls = t.sysctls.With(setting)
		updates = append(updates, routing.Update{Op: routing.Replace, Sysctl: &setting})
	}
	return updates
}
