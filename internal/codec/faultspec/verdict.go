package faultspec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/network"
)

// A Verdict says whether a fault hits a flow, and why.
type Verdict struct {
	Hit    bool   `json:"hit"`
	Lane   uint32 `json:"lane"`
	Reason string `json:"reason"`
}

// MeetsReplies reports whether a fault sees both directions of a connection. It takes a fault on
// several interfaces to be on the way there and on the way back.
func MeetsReplies(f *network.Fault) bool { return f.Direction == network.Both || len(f.Interfaces) > 1 }

// Judge explains what Fault.Chooses decides, for a flow that comes in on an interface, if that is known.
func Judge(f *network.Fault, flow network.Flow, in string) Verdict {
	v := Verdict{Lane: flow.Lane(f.Seed)}
	service, spared := f.Spares(flow)
	switch {
	case in != "" && len(f.Interfaces) > 0 && f.Direction == network.In && !slices.Contains(f.Interfaces, in):
		v.Reason = "it does not come in on " + strings.Join(f.Interfaces, " or ")
	case f.Direction == network.Out && slices.Equal(f.Interfaces, []string{in}):
		v.Reason = "the fault is on what goes out of " + in
	case spared:
		v.Reason = service.Name + " is spared"
	case !f.AimsAt(flow):
		v.Reason = "the fault is not aimed at it"
	case f.Chooses(flow):
		v.Hit, v.Reason = true, fmt.Sprintf("lane %d of %d is impaired", v.Lane, network.Lanes)
	default:
		v.Reason = fmt.Sprintf("lane %d of %d is sound", v.Lane, network.Lanes)
	}
	return v
}
