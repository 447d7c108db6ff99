package faultspec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/network"
)

// A Lab holds the hosts, routers and switches of a lab by name. It is nil outside one.
type Lab map[string]Member

// A Member is one of those.
type Member struct {
	Addresses []netip.Addr `json:"addresses,omitzero"`
	// Ports are those that a fault can be put on.
	Ports []Port `json:"ports,omitzero"`
}

// A Port has an id as in [network.Port], and may be known by its name, or by those of its peers.
type Port struct {
	ID    string   `json:"id"`
	Name  string   `json:"name,omitempty"`
	Peers []string `json:"peers,omitzero"`
}

func (lab Lab) member(name string) (Member, error) {
	if m, ok := lab[name]; ok {
		return m, nil
	}
	return Member{}, fmt.Errorf("the lab has no host or node %q%s", name, textfile.Suggest(name, slices.Sorted(maps.Keys(lab))))
}

func (lab Lab) addresses(name string) ([]netip.Addr, error) {
	m, err := lab.member(name)
	if err == nil && m.Addresses == nil {
		err = fmt.Errorf("%s has no IP address", name)
	}
	return m.Addresses, err
}

// ports returns the ids that a name stands for at a node. One that the lab does not list stays as it is.
func (lab Lab) ports(node, name string) (ids []string) {
	for _, port := range lab[node].Ports {
		if port.ID == name || port.Name == name {
			return []string{port.ID}
		} else if slices.Contains(port.Peers, name) {
			ids = append(ids, port.ID)
		}
	}
	if ids == nil {
		return []string{name}
	}
	return ids
}

// aim adds a prefix, or the addresses of a host, to a list.
func (s *spec) aim(list *[]netip.Prefix, text string, way network.Direction) error {
	if _, err := prefix(text); err == nil || s.lab == nil {
		return add(list, text, prefix)
	}
	addresses, err := s.lab.addresses(text)
	for _, a := range addresses {
		err = errors.Join(err, add(list, a.String(), prefix))
	}
	if s.named == "" {
		s.named, s.namedWay = text, way
	}
	return err
}

func (s *spec) redirect(text string) error {
	if _, err := address(text); err == nil || s.lab == nil {
		return add(&s.Impairment.DNS.Redirect, text, address)
	}
	addresses, err := s.lab.addresses(text)
	s.Impairment.DNS.Redirect = append(s.Impairment.DNS.Redirect, addresses...)
	return err
}

// faults returns a fault for each node that the spec has interfaces of.
func (s spec) faults() (faults []network.Fault, err error) {
	f := s.fault()
	if f.Impairment.Down && s.lab == nil {
		return nil, errors.New("link-down, flap and node-down work only inside a lab; elsewhere, use --loss 100%")
	}
	if whole := cmp.Or(s.nodeDown, s.named); s.nodeDown != "" || whole != "" && f.Interfaces == nil && s.namespace == "" {
		m, err := s.lab.member(whole)
		f.Node, f.Interfaces = whole, nil
		for _, port := range m.Ports {
			f.Interfaces = append(f.Interfaces, port.ID)
		}
		if err == nil && f.Interfaces == nil {
			err = fmt.Errorf("%s has no link that a fault can be put on", whole)
		}
		return []network.Fault{f}, err
	}
	for _, text := range s.Interfaces {
		node, name := s.namespace, text
		if i := strings.LastIndexByte(text, ':'); i > 0 { // no interface has a colon in its name
			node, name = text[:i], text[i+1:]
		}
		i := slices.IndexFunc(faults, func(f network.Fault) bool { return f.Node == node })
		if i < 0 {
			f.Node, f.Interfaces = node, nil
			i, faults = len(faults), append(faults, f)
		}
		faults[i].Interfaces = append(faults[i].Interfaces, s.lab.ports(node, name)...)
	}
	if faults == nil { // Validate asks for an interface
		faults = append(faults, f)
	}
	return faults, nil
}

// downtime returns the share of the time that a fault has its links down.
func downtime(i network.Impairment) float64 {
	if i.Flap > 0 {
		return 0.5
	}
	return 1
}
