package plan

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/model"
)

// BridgeCommand begins the commands of a Setting that are for the program bridge.
const BridgeCommand = "bridge "

var knownMode = regexp.MustCompile(`^(private|vepa|bridge|passthru|l2|l3|l3s)$`)

// isStacked reports whether a link is built on others that the router has.
func isStacked(r *model.Router, link *routing.Link) bool {
	switch {
	case link.Kind == "vlan", link.Kind == "macvlan", link.Kind == "ipvlan":
		return r.Links[link.Parent] != nil && validIface(link.Parent)
	case routing.TunnelKinds[link.Kind].Protocol != 0:
		// The kernel makes a tunnel of its own for each module, with no settings.
		return link.Tunnel.Known && !link.Tunnel.External && link.Tunnel != routing.Tunnel{Known: true} && !link.Tunnel.Remote.IsMulticast()
	}
	for _, member := range r.Links {
		if member.Master == link.Name {
			return link.Kind == "bridge" || link.Kind == "bond"
		}
	}
	return false
}

// depth counts the links that a link stands on.
func (r *Router) depth(link *routing.Link) (n int) {
	for links := r.Node.Router.Links; link != nil && n <= len(links); link = links[link.Parent] {
		n++
	}
	return n
}

func when(condition bool, words ...any) string {
	if condition {
		return fmt.Sprint(words...)
	}
	return ""
}

// kindWords returns what ip takes after a new link's name.
func (r *Router) kindWords(link *routing.Link) string {
	switch t := link.Tunnel; {
	case link.Kind == "vlan":
		return fmt.Sprintf("link %s type vlan id %d", link.Parent, link.VLAN)
	case link.Kind == "macvlan" || link.Kind == "ipvlan":
		return "link " + link.Parent + " type " + link.Kind + when(knownMode.MatchString(link.Mode), " mode ", link.Mode)
	case link.Kind == "bond" && link.BondMode == "active-backup":
		return "type bond mode active-backup miimon 100"
	case link.Kind == "bond": // nothing at the far end would speak LACP
		return "type bond mode balance-xor miimon 100"
	case link.Kind == "bridge":
		return "type bridge" + when(r.filtersVLANs(link), " vlan_filtering 1 vlan_default_pvid 0")
	default:
		return "type " + link.Kind + when(t.Port != 0, " id ", t.ID, " dstport ", t.Port) + when(t.Port == 0 && t.ID != 0, " key ", t.ID) +
			when(t.Local.IsValid(), " local ", t.Local.WithZone("")) + when(t.Remote.IsValid(), " remote ", t.Remote.WithZone(""))
	}
}

func (r *Router) filtersVLANs(link *routing.Link) bool {
	return link != nil && link.VLANFiltering && r.Node.Router.Settings().VLANs != nil
}

func (r *Router) addStackedLinks() {
	slices.SortStableFunc(r.stacked, func(a, b *routing.Link) int { return cmp.Compare(r.depth(a), r.depth(b)) })
	for _, link := range r.stacked {
		tunnel, isTunnel := routing.TunnelKinds[link.Kind]
		hasMAC := link.Kind != "ipvlan" && (!isTunnel || tunnel.Ethernet)
		add := "link add name " + link.Name + when(hasMAC, " address ", formatMAC(r.links[link.Name].MAC)) + " " + r.kindWords(link)
		r.addBase(add, add, "link del dev "+link.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(r.links)) {
		link, set := r.Node.Router.Links[name], "link set dev "+name
		master := slices.IndexFunc(r.stacked, func(l *routing.Link) bool { return link != nil && l.Name == link.Master })
		if master >= 0 {
			// A bond takes only a member that is down.
			r.addBase(set+" master "+link.Master, set+" down\n"+set+" master "+link.Master, set+" nomaster")
		}
		if (master >= 0 || slices.Contains(r.stacked, link)) && r.links[name].Up {
			r.addBase(set+" up", set+" up", set+" down")
		}
		if master >= 0 && r.stacked[master].Kind == "bridge" {
			r.addBridgePort(link)
		}
	}
	for _, link := range r.stacked {
		if set, mtu := "link set dev "+link.Name+" mtu ", r.links[link.Name].MTU; mtu != 0 {
			r.Settings = append(r.Settings, Setting{Key: set, Add: fmt.Sprint(set, mtu)})
		}
	}
}

// addBridgePort runs no STP, which might choose other ports. One that did not forward is disabled.
func (r *Router) addBridgePort(link *routing.Link) {
	set, port := "link set dev "+link.Name+" type bridge_slave ", link.BridgePort
	for _, option := range []struct {
		wanted      bool
		add, remove string
	}{
		{port.State != "" && r.links[link.Name].Up && !link.NoCarrier, "state 0", "state 3"},
		{port.Isolated, "isolated on", "isolated off"}, {port.Hairpin, "hairpin on", "hairpin off"}, {port.NoFlood, "flood off", "flood on"},
	} {
		if option.wanted {
			r.Settings = append(r.Settings, Setting{Key: set + option.add, Add: set + option.add, Remove: set + option.remove})
		}
	}
}

// addBridging gives bridges their VLANs, and them and tunnels their forwarding entries.
func (r *Router) addBridging() {
	links, add := r.Node.Router.Links, func(object, verb, text string) {
		prefix := BridgeCommand + object
		r.Settings = append(r.Settings, Setting{Key: prefix + text, Add: prefix + " " + verb + " " + text, Remove: prefix + " del " + text})
	}
	built := func(name string) bool { return links[name] != nil && slices.Contains(r.stacked, links[name]) }
	for _, v := range r.Node.Router.Settings().VLANs {
		if _, ok := r.links[v.Link]; !ok || links[v.Link] == nil || v.First > v.Last {
			continue
		}
		if master := links[v.Link].Master; built(v.Link) && r.filtersVLANs(links[v.Link]) {
			add("vlan", "add", iproute.FormatVLAN(v)+" self")
		} else if built(master) && r.filtersVLANs(links[master]) {
			add("vlan", "add", iproute.FormatVLAN(v))
		}
	}
	for _, f := range r.Node.Router.Settings().Forwarding {
		_, ok := r.links[f.Link]
		switch f.MAC, f.Remote = formatMAC(parseMAC(f.MAC)), f.Remote.WithZone(""); {
		case f.Remote.IsValid() && built(f.Link) && f.MAC == routing.AnyMAC:
			add("fdb", "append", iproute.FormatForwarding(f))
		case f.Remote.IsValid() && built(f.Link), !f.Remote.IsValid() && ok && links[f.Link] != nil && built(links[f.Link].Master):
			add("fdb", "replace", iproute.FormatForwarding(f))
		}
	}
}

// addSysctls lists the settings that are known, with those of the whole namespace first, as some of
// them reach every link.
func (r *Router) addSysctls() {
	known := r.Node.Router.Sysctls()
	names := slices.Clone(routing.NodeSysctls)
	for _, link := range append([]string{"all", "lo"}, slices.Sorted(maps.Keys(r.links))...) {
		for _, family := range []string{"ipv4", "ipv6"} {
			for _, setting := range routing.LinkSysctls[family] {
				names = append(names, routing.SysctlName(family == "ipv6", link, setting))
			}
		}
	}
	for _, name := range names {
		if value, ok := known.Value(name); ok {
			r.Sysctls = append(r.Sysctls, routing.Sysctl{Name: name, Value: value})
		} else if fw := r.Node.Router.Firewall; strings.HasPrefix(name, "net.bridge.") && fw != nil && fw.BridgePorts {
			r.Sysctls = append(r.Sysctls, routing.Sysctl{Name: name, Value: 1}) // as the model takes it
		}
	}
}

// addFirewall leaves out what may not be handed to the tools.
func (r *Router) addFirewall(p *Plan) {
	router := r.Node.Router
	for _, d := range router.Settings().Diversions {
		p.omit("%s: %s", r.Node.Name, iproute.FormatDiversion(d))
	}
	for _, name := range slices.Sorted(maps.Keys(router.Links)) {
		if router.Links[name].XDP {
			p.omit("%s: the XDP program of %s", r.Node.Name, name)
		}
	}
	if router.Firewall == nil {
		return
	}
	for _, tool := range router.Firewall.Lacks {
		p.omit("%s: the rules of %s, which were not listed", r.Node.Name, tool)
	}
	var unfit []string
	for _, s := range router.Firewall.Text() {
		if !netfilter.Loadable(s.Tool, strings.Join([]string{s.Table, s.Kind, s.Name, s.Header}, " ")) {
			unfit = append(unfit, netfilter.FormatHeader(s.ID, s.Header))
			continue
		}
		s.Lines = slices.DeleteFunc(slices.Clone(s.Lines), func(line string) bool {
			fit := netfilter.Loadable(s.Tool, line)
			if !fit {
				unfit = append(unfit, netfilter.FormatLine(s.ID, line))
			}
			return !fit
		})
		r.Firewall = append(r.Firewall, s)
	}
	if len(unfit) > 0 {
		p.omit("%s: %d of the firewall's rules cannot be loaded, such as %s", r.Node.Name, len(unfit), unfit[0])
	}
}
