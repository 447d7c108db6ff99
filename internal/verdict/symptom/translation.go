package symptom

import (
	"path"
	"strings"

	"github.com/med/med/internal/state/model"
)

// Translates reports whether a router is known to rest on NAT, which the model lacks. Neutron's do:
// by its routes alone, a packet for a floating address goes back and forth between two namespaces.
func Translates(node *model.Node) bool {
	name := path.Base(node.Name)
	return node.Router != nil && (strings.HasPrefix(name, "qrouter-") || strings.HasPrefix(name, "snat-"))
}
