package debugger

import (
	"github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/verdict/logical"
)

// A LogicalStep is a port, switch, router, ACL or the like on a [Path] through OVN.
type LogicalStep = logical.Step

// A LogicalChange is a row of OVN's databases that differs, in a [Difference].
type LogicalChange = ovn.Change

// An Audit compares what OVN's databases intend with what the chassis hold, in a [TableReport].
type Audit = logical.Audit

// A Drift is where a chassis is not as OVN's databases intend.
type Drift = logical.Drift

// An Episode is an earlier time during which a chassis had drifts.
type Episode = logical.Episode

// A Delay is how long a change in OVN's databases took to reach each chassis.
type Delay = logical.Delay
