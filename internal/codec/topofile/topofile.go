// Package topofile reads and writes topology files, which are YAML or JSON.
package topofile

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/network"
)

type text = textfile.Located[string]

type document struct {
	Links []textfile.Located[[]text]
	Hosts textfile.Map[textfile.Located[host]]
}

type host struct {
	At  text
	IP  addresses
	MAC text
}

// addresses is one value or a list.
type addresses []text

func (a *addresses) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.SequenceNode {
		return textfile.DecodeNode(node, (*[]text)(a))
	}
	*a = make(addresses, 1)
	return textfile.DecodeNode(node, &(*a)[0])
}

// Read reads the topology file at path, which may be gzipped. Errors give the file and the line.
func Read(path string) (network.Topology, error) {
	file, err := textfile.Read(path)
	if err != nil {
		return network.Topology{}, err
	}
	return Parse(file)
}

// Parse reads a topology file. Links and hosts keep their order, and a link that is given twice, in
// either direction, counts once. A host with several addresses becomes a Host for each.
func Parse(file textfile.File) (network.Topology, error) {
	var doc document
	if err := file.DecodeYAML(&doc); err != nil {
		return network.Topology{}, err
	}
	var t network.Topology
	seen := map[network.Link]bool{}
	for _, ends := range doc.Links {
		link, err := parseLink(ends.Value)
		if err != nil {
			return network.Topology{}, file.Errorf(ends.Line, "%w", err)
		}
		if !seen[link] {
			seen[link], seen[network.Link{link[1], link[0]}] = true, true
			t.Links = append(t.Links, link)
		}
	}
	names := make([]text, 0, len(doc.Hosts))
	for name, h := range doc.Hosts {
		names = append(names, text{Value: name, Line: h.Line})
	}
	slices.SortFunc(names, func(a, b text) int { return cmp.Or(a.Line-b.Line, strings.Compare(a.Value, b.Value)) })
	for _, located := range names {
		name := located.Value
		hosts, line, err := parseHost(name, doc.Hosts[name].Value)
		if err != nil {
			return network.Topology{}, file.Errorf(cmp.Or(line, doc.Hosts[name].Line), "host %q: %w", name, err)
		}
		t.Hosts = append(t.Hosts, hosts...)
	}
	return t, nil
}

func parseLink(ends []text) (link network.Link, err error) {
	if len(ends) != 2 {
		return link, fmt.Errorf(`a link has two ends, as in ["s1:2", "s2:1"], not %d`, len(ends))
	}
	for i, end := range ends {
		if err := link[i].UnmarshalText([]byte(end.Value)); err != nil {
			return link, err
		}
	}
	if link[0] == link[1] {
		return link, fmt.Errorf("the link joins %s to itself", link[0])
	}
	return link, nil
}

// parseHost returns the line of an error too, if the value has one.
func parseHost(name string, h host) (hosts []network.Host, line int, err error) {
	parsed := network.Host{Name: name}
	if h.At.Value == "" {
		return nil, 0, errors.New(`it needs "at", its NODE:PORT`)
	}
	if err := parsed.At.UnmarshalText([]byte(h.At.Value)); err != nil {
		return nil, h.At.Line, err
	}
	if h.MAC.Value != "" {
		mac, err := net.ParseMAC(strings.TrimSpace(h.MAC.Value))
		if err != nil || len(mac) != 6 {
			return nil, h.MAC.Line, fmt.Errorf("%q is not a MAC address, such as 02:00:00:00:00:01", h.MAC.Value)
		}
		parsed.MAC = mac.String()
	}
	for _, ip := range h.IP {
		if ip.Value == "" {
			continue
		}
		if parsed.IP, err = parseAddress(strings.TrimSpace(ip.Value)); err != nil {
			return nil, ip.Line, fmt.Errorf("%q is not an IP address, such as 192.0.2.1/24", ip.Value)
		}
		hosts = append(hosts, parsed)
	}
	if len(hosts) == 0 {
		hosts = append(hosts, parsed)
	}
	return hosts, 0, nil
}

func parseAddress(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	return netip.ParsePrefix(text)
}
