package playback

import (
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/network"
)

// yieldToSwitches drops each link that was also seen with a switch's port in place of a router's
// interface of the same name. A veth is the kernel's until a bridge is known to have taken it, so a
// recorder may report it both ways, moments apart.
func (w *wiring) yieldToSwitches(r resolver) {
	names := map[network.Endpoint]string{}
	routers := map[string][]*nodeFacts{} // by the names of their interfaces
	for _, f := range r.Nodes {
		for name, number := range f.Ports {
			if f.Router {
				routers[name] = append(routers[name], f)
			} else {
				names[network.Endpoint{Node: f.Name, Port: flow.PortID(number)}] = name
			}
		}
	}
	for link, t := range w.links {
		if _, ok := names[link[0]]; !ok {
			link[0], link[1] = link[1], link[0]
		}
		near, ok := names[link[0]]
		if !ok {
			continue
		}
		for _, f := range routers[near] {
			other := link[1]
			if far, ok := names[other]; ok {
				other = network.Endpoint{Node: f.Name, Port: far}
			}
			twin := ordered(network.Endpoint{Node: f.Name, Port: near}, other)
			// Links that one event gives together are a shared segment.
			if old := w.links[twin]; old != nil && !old.given && old.Event != t.Event && !t.supersedes(old) && !old.supersedes(t) {
				delete(w.links, twin)
			}
		}
	}
}
