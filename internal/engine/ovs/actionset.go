package ovs

import (
	"github.com/med/med/internal/engine/pool"
	"github.com/med/med/internal/packet/flow"
)

// actionSetOutput returns the value of the field actset_output.
func actionSetOutput(set *pool.List[flow.Action]) uint32 {
	port := uint32(flow.PortUnset)
	for _, action := range set.OldestFirst(nil) {
		switch a := action.(type) {
		case flow.ToGroup:
			return flow.PortUnset
		case flow.Output:
			port = a.Port
		}
	}
	return port
}
