package model

import (
	"errors"
	"iter"

	"github.com/med/med/internal/routing"
)

// ApplyRouting makes an update as the kernel would, with what the kernel then does unasked. An error
// says why the kernel would refuse it, and then nothing has changed.
func (n *Node) ApplyRouting(update routing.Update, origin Origin) ([]Change, error) {
	return nil, errors.ErrUnsupported
}

// AcceptRouting makes an update that the kernel announced, with what it does silently.
func (n *Node) AcceptRouting(update routing.Update, origin Origin) []Change { return nil }

// LoadRouting makes a router hold what a dump says, by the fewest changes: a route that is the same
// already keeps its Origin. A dump of routes makes the router present and known.
func (n *Node) LoadRouting(d *routing.Dump, origin Origin) []Change { return nil }

// Routes returns the router's routes by table, destination, metric and order.
func (r *Router) Routes() []*Route { return nil }

func (r *Router) link(name string) routing.Link { return routing.Link{} }
func defaultRules(ipv6 bool) []routing.Rule     { return nil }

// All yields the router's routes in no stated order.
func (r *Router) All() iter.Seq[*Route] { return func(func(*Route) bool) {} }

// DumpRouting returns all that a router was told or seen to hold.
func (n *Node) DumpRouting() *routing.Dump { return nil }
