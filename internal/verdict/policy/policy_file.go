package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/engine/facts"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/symptom"
	"github.com/med/med/network"
)

// A Policy says which packets must get through, which must not, and what they must pass on the way.
type Policy struct {
	file  textfile.File
	rules []policyRule
}

type demand string

const (
	reach    demand = "reach"
	isolate  demand = "isolate"
	waypoint demand = "waypoint"
)

// mostFailures is the most links that a rule may ask to survive, as every set of so many is tried.
const mostFailures = 3

type policyRule struct {
	demand
	line          int
	from, to, via string
	packets       string
	given         ofctl.Packet
	survives      int
}

// Read reads a policy file. Its hosts and nodes are looked up when it is checked.
func Read(path string) (*Policy, error) {
	file, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return Parse(file)
}

// Parse reads a policy file. An error names the line.
func Parse(file textfile.File) (*Policy, error) {
	type terms struct {
		From, To, Via, Packets string
		Survives               int
	}
	var items []textfile.Located[struct{ Reach, Isolate, Waypoint *terms }]
	if err := file.DecodeYAML(&items); err != nil {
		return nil, err
	}
	if len(items) == 0 {
		return nil, file.Errorf(0, `the policy has no rules; write one such as "- reach: {from: h1, to: h2}"`)
	}
	policy := &Policy{file: file}
	for _, item := range items {
		first := len(policy.rules)
		for i, t := range [...]*terms{item.Value.Reach, item.Value.Isolate, item.Value.Waypoint} {
			if t == nil {
				continue
			}
			rule := policyRule{demand: [...]demand{reach, isolate, waypoint}[i], line: item.Line, from: t.From, to: t.To, via: t.Via, packets: t.Packets, survives: t.Survives}
			if err := rule.parse(); err != nil {
				return nil, file.Errorf(item.Line, "%s: %w", rule.demand, err)
			}
			policy.rules = append(policy.rules, rule)
		}
		if len(policy.rules) == first {
			return nil, file.Errorf(item.Line, `a rule is reach, isolate or waypoint, with "from" and "to" beneath it`)
		}
	}
	return policy, nil
}

func (r *policyRule) parse() (err error) {
	switch {
	case r.from == "" || r.to == "":
		return errors.New(`it needs "from" and "to"`)
	case r.demand == waypoint && r.via == "":
		return errors.New(`it needs "via"`)
	case r.demand != waypoint && r.via != "":
		return errors.New(`only a waypoint takes "via"`)
	case r.demand != reach && r.survives != 0:
		return errors.New(`only a reach takes "survives"`)
	case r.survives < 0 || r.survives > mostFailures:
		return fmt.Errorf(`"survives" is a number of links, up to %d`, mostFailures)
	case r.packets == "":
		return nil
	}
	if r.given, err = ofctl.ParsePackets(r.packets); err != nil {
		return fmt.Errorf("packets %q: %w", r.packets, err)
	}
	for _, t := range r.given.Given.Terms {
		if t.Word >= flow.PipelineWord && t.Word < flow.AnswerWord || r.given.InPort != "" {
			return errors.New(`"packets" takes only fields that a packet has as it enters; name a port in "from", and a connection's state as ct_next`)
		}
	}
	if _, ok := service(r.given.Given); !ok && r.survives > 0 {
		return errors.New(`with "survives", "packets" names only a service, as in "tcp,tp_dst=443"`)
	}
	if r.given.InPort != "" {
		return errors.New(`name the input port in "from", as NODE:PORT`)
	}
	return nil
}

func (r *policyRule) String() string {
	text := fmt.Sprintf("%s from %s to %s", r.demand, r.from, r.to)
	if r.via != "" {
		text += " via " + r.via
	}
	if r.packets != "" {
		text += " for " + r.packets
	}
	return fmt.Sprintf("policy line %d, %s", r.line, text)
}

// A place is an end of a policy rule. It holds names, so that it serves every state of a network.
type place struct {
	node string
	port string // "" for any
	// hosts are the addresses that it stands for.
	hosts []model.Host
}

func (p place) holds(node *model.Node, port uint32) bool {
	return node.Name == p.node && (p.port == "" || node.PortID(port) == p.port)
}

func findPlace(net *model.Network, name string) (place, error) {
	var p place
	var known []string
	addr, _ := netip.ParseAddr(name)
	for _, host := range net.Hosts {
		known = append(known, host.Name)
		if strings.EqualFold(host.Name, name) || addr.IsValid() && host.IP.Addr() == addr {
			p = place{host.At.Node.Name, host.At.Node.PortID(host.At.Port), append(p.hosts, *host)}
		}
	}
	if p.hosts != nil {
		return p, nil
	}
	if node, err := net.Node(name); err == nil {
		return place{node: node.Name}, nil
	}
	var end network.Endpoint
	if end.UnmarshalText([]byte(name)) != nil {
		return p, fmt.Errorf("there is no host or node %q%s", name, textfile.Suggest(name, append(known, verdict.NamesOf(net.Nodes)...)))
	}
	node, err := net.Node(end.Node)
	if err != nil {
		return p, err
	}
	port, err := node.Port(end.Port)
	return place{node: node.Name, port: node.PortID(port)}, err
}

// addressesAt returns the hosts at a place that is a node or a port, and a router's own addresses.
func addressesAt(net *model.Network, p place) (hosts []model.Host) {
	for _, host := range net.Hosts {
		if p.holds(host.At.Node, host.At.Port) {
			hosts = append(hosts, *host)
		}
	}
	if node, _ := net.Node(p.node); node.Router != nil && p.port == "" {
		for _, address := range node.Router.Addresses {
			if addr := address.Prefix.Addr(); addr.IsGlobalUnicast() {
				hosts = append(hosts, model.Host{IP: netip.PrefixFrom(addr, addr.BitLen())})
			}
		}
	}
	return hosts
}

// Resolve finds the hosts and nodes that the policy names.
func Resolve(p *Policy, net *model.Network) ([]Obligation, error) {
	facts := facts.New(net)
	var all []Obligation
	for i := range p.rules {
		rule := &p.rules[i]
		obligations, err := rule.resolve(facts)
		if err != nil {
			return nil, p.file.Errorf(rule.line, "%s: %w", rule.demand, err)
		}
		all = append(all, obligations...)
	}
	return all, nil
}

func (r *policyRule) resolve(facts *facts.Facts) (obligations []Obligation, err error) {
	net, o := facts.Network, Obligation{demand: r.demand, Rule: r.String(), Survives: r.survives}
	o.Site = symptom.Site{Kind: verdict.KindPolicy, Name: o.Rule + ", is broken"}
	o.Site.Policy = &o
	for i, name := range [...]string{r.from, r.to, r.via} {
		if p := [...]*place{&o.from, &o.to, &o.via}[i]; name != "" {
			if *p, err = findPlace(net, name); err != nil {
				return nil, err
			}
		}
	}
	if err := o.checkEnds(net, r.from, r.to); err != nil {
		return nil, err
	}
	sources, destinations := o.from.hosts, o.to.hosts
	if r.demand == reach && destinations == nil && !names(r.given.Given, flow.IPDst, flow.IPv6Dst, flow.EthDst) {
		if destinations = addressesAt(net, o.to); destinations == nil && r.packets == "" {
			return nil, fmt.Errorf(`no address is known at %s, so say which packets must get there, as in packets: "ip,nw_dst=192.0.2.0/24"`, r.to)
		}
	}
	anyone := []model.Host{{}}
	for _, from := range slices.Concat(sources, anyone[:1-min(1, len(sources))]) {
		for _, to := range slices.Concat(destinations, anyone[:1-min(1, len(destinations))]) {
			if o.between(facts, r.given.Given, from, to) {
				obligations = append(obligations, o)
			}
		}
	}
	if obligations == nil {
		return nil, fmt.Errorf("it holds for no packet: %s, %s and the packets have no IP version in common", r.from, r.to)
	}
	return obligations, nil
}

// checkEnds refuses ends between which no packet could pass, for which any rule would hold.
func (o *Obligation) checkEnds(net *model.Network, from, to string) error {
	if o.from.node == o.to.node && o.from.port == o.to.port {
		return fmt.Errorf("%s and %s are the same place", from, to)
	}
	for i, p := range [...]place{o.from, o.to} {
		node, _ := net.Node(p.node)
		if port, ok := node.NamedPort(p.port); ok && p.port != "" && node.Wires[port] != nil {
			return fmt.Errorf("%s is linked to another node; packets enter and leave at edge ports", [...]string{from, to}[i])
		}
	}
	return nil
}

// names reports whether a match has a demand on any of the fields.
func names(m flow.Match, fields ...flow.Field) bool {
	return slices.ContainsFunc(fields, func(f flow.Field) bool {
		_, mask := m.Get(f)
		return !mask.IsZero()
	})
}
