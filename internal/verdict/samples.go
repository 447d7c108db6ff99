package verdict

import "github.com/med/med/network"

// Sampled is the traffic that met a finding, by the samples of it.
type Sampled struct {
	Samples int64 `json:"samples"`
	// Packets is how many those stand for.
	Packets int64 `json:"packets"`
}

// A Pattern says how a loss falls on the flows.
type Pattern string

// The patterns.
const (
	// WholeFlows says that some flows lose all and the rest nothing, as behind one bad member of ECMP or a bond.
	WholeFlows Pattern = "flows"
	// Spread says that flows lose some of their packets, as on a full or noisy link.
	Spread Pattern = "spread"
	// Total says that nothing gets through.
	Total Pattern = "all"
	// Unclear says that the evidence does not tell.
	Unclear Pattern = "unclear"
)

// A Loss is what samples or counters show of packets that the tables deliver.
type Loss struct {
	// Evidence is "samples" or "counters". Lost and Of count those.
	Evidence string `json:"evidence"`
	Lost     int64  `json:"lost"`
	Of       int64  `json:"of"`
	// Chance is that of losing as many samples on a healthy link.
	Chance  float64 `json:"chance,omitempty"`
	Pattern Pattern `json:"pattern"`
	// Hit and Spared hold a few flows of each sort, as they were at the place of the loss.
	Hit    []network.Packet `json:"hit"`
	Spared []network.Packet `json:"spared"`
}
