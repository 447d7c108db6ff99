package debugger

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/med/med/internal/forward"
	"github.com/med/med/internal/model"
)

// translates reports whether a router is known to rest on NAT, which the model lacks. Neutron's do:
// by its routes alone, a packet for a floating address goes back and forth between two namespaces.
func translates(node *model.Node) bool {
	name := path.Base(node.Name)
	return node.Router != nil && (strings.HasPrefix(name, "qrouter-") || strings.HasPrefix(name, "snat-"))
}

// hingesOnNAT reports whether a loop or a loss lies at such a router, and then notes it as unchecked.
func (c *checker) hingesOnNAT(s *symptom) bool {
	i := slices.IndexFunc(s.nodes, translates)
	if i < 0 || s.fixed() || s.why == forward.DeadPort {
		return false
	}
	note := fmt.Sprintf("not checked at %s: Neutron's routers rest on NAT, which is not modelled; by the routes alone there would be a %s for %s",
		s.nodes[i].Name, s.kind, describeDestinations(c.engine.Sets, s.packets.headers(c.engine.Sets)))
	if len(c.notes) < maxNotes && !slices.Contains(c.notes, note) {
		c.notes = append(c.notes, note)
	}
	return true
}
