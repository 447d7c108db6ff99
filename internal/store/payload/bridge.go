package payload

// A Bridge is the settings of Open vSwitch's database that bear on all of one switch's ports.
type Bridge struct {
	// Datapath is the datapath type, such as system or netdev. It is empty where that is not known.
	Datapath string `json:"datapath,omitempty"`
	// Controlled says that the switch has a controller to connect to, and Connected that it has reached one.
	Controlled bool `json:"controlled,omitempty"`
	Connected  bool `json:"connected,omitempty"`
	// Versions is "old" if it allows only OpenFlow before 1.3, "new" if it allows none of those, and else empty.
	Versions string `json:"versions,omitempty"`
	// ShowsMisses says that it allows OpenFlow 1.2, the one version that shows what tables do on a miss.
	ShowsMisses bool `json:"shows_misses,omitempty"`
	// ShowsNoFlood says the same of OpenFlow 1.0 and no-flood.
	ShowsNoFlood bool `json:"shows_no_flood,omitempty"`
	// InBand has the matches of the hidden flows of in-band control. With InBandUnsure, the settings that
	// could turn those off were not seen.
	InBand       []string `json:"in_band,omitzero"`
	InBandUnsure bool     `json:"in_band_unsure,omitempty"`
	// VLANLimit is how many VLAN tags the switch reads, 1 or 2. It is zero where that is not known.
	VLANLimit    int  `json:"vlan_limit,omitempty"`
	ForwardBPDU  bool `json:"forward_bpdu,omitempty"`
	Snooping     bool `json:"snooping,omitempty"`
	SpanningTree bool `json:"spanning_tree,omitempty"`
	// Shaped says that some port has a policer or a QoS setting.
	Shaped bool `json:"shaped,omitempty"`
	// Unfollowed, if not empty, names a setting under which no packet can be followed.
	Unfollowed string `json:"unfollowed,omitempty"`
}

// Hidden is what "ovs-appctl bridge/dump-flows" shows, and no OpenFlow dump does.
type Hidden struct {
	// InBand has the matches of the flows of in-band control, which go before all others to NORMAL.
	InBand []string `json:"in_band,omitzero"`
	// FailedOpen says that a hidden flow sends every packet to NORMAL, for want of a controller.
	FailedOpen bool `json:"failed_open,omitempty"`
	// Retags has the flows with mod_vlan_vid or mod_vlan_pcp, which OpenFlow 1.1 and later report as a push.
	Retags []string `json:"retags,omitzero"`
}
