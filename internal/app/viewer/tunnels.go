package viewer

import (
	"slices"

	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/state/model"
)

// Tunnels returns those between the nodes of a network that have a fixed far end.
func Tunnels(net *model.Network) (tunnels []picture.Tunnel) {
	for _, n := range net.Nodes {
		for _, port := range n.Ports {
			if n.Switch == nil || !facts.IsTunnel(port) {
				continue
			}
			remote, _ := facts.RemoteOf(port)
			// Every bridge of a machine has its addresses, and the tunnel ends at one that has tunnels.
			for _, far := range facts.Owners(net, n, remote) {
				if hasTunnel(far) {
					tunnels = append(tunnels, picture.Tunnel{Ends: [2]string{n.Name, far.Name}, Kind: port.Interface.Type})
				}
			}
		}
		if n.Router == nil {
			continue
		}
		for _, link := range n.Router.Links {
			if !link.Tunnel.Known {
				continue
			}
			if far := facts.OwnerOf(net, n, link.Tunnel.Remote); far != nil {
				tunnels = append(tunnels, picture.Tunnel{Ends: [2]string{n.Name, far.Name}, Kind: link.Kind})
			}
		}
	}
	return tunnels
}

func hasTunnel(n *model.Node) bool {
	for _, port := range n.Ports {
		if facts.IsTunnel(port) {
			return true
		}
	}
	return false
}

// Tunnels returns every tunnel that was there when it was called, now or earlier.
func (v *Viewer) Tunnels() []picture.Tunnel {
	if v.cursor.player == nil {
		return v.tunnels
	}
	known := map[picture.Tunnel]bool{}
	for _, t := range v.tunnels {
		known[t] = true
	}
	for _, t := range Tunnels(v.cursor.player.Network) {
		if !known[t] {
			known[t], v.tunnels = true, append(v.tunnels, t)
		}
	}
	return slices.Clip(v.tunnels)
}
