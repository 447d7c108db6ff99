// Package verdict holds what a check reports. Each package beneath it gives one kind of verdict.
package verdict

import (
	"net/netip"
	"time"

	"github.com/med/med/network"
)

// A Kind is a kind of finding.
type Kind string

// The kinds of finding.
const (
	// KindLoop says that some packet comes back to a node and port with the same header.
	KindLoop Kind = "loop"
	// KindBlackhole says that some packet is lost although the network is evidently meant to deliver it.
	KindBlackhole Kind = "blackhole"
	// KindBlocked says that a rule or route drops, on purpose, connections that worked.
	KindBlocked Kind = "blocked"
	// KindLoss says that a fault, or samples, show packets lost that the tables deliver.
	KindLoss Kind = "loss"
	// KindMismatch says that one state contradicts itself.
	KindMismatch Kind = "mismatch"
	// KindPolicy says that a rule of a [Policy] is broken.
	KindPolicy Kind = "policy"
	// KindAmbiguous says that rules of equal priority overlap, and that it matters which wins.
	KindAmbiguous Kind = "ambiguous"
	// KindUnknown says that no verdict is possible for some packets.
	KindUnknown Kind = "unknown"
)

// Kinds lists the kinds of finding.
var Kinds = []Kind{KindLoop, KindBlackhole, KindBlocked, KindLoss, KindMismatch, KindPolicy, KindAmbiguous, KindUnknown}

// A Report is the result of a check.
type Report struct {
	// Findings are in the order that they began, but those that more sampled traffic met come first.
	Findings []Finding `json:"findings"`
	// Notes say what was assumed, what could not be checked, and what changed on purpose.
	Notes []string `json:"notes"`
}

// A Finding is one thing that is wrong, for as long as its packets stay affected.
type Finding struct {
	// ID is the same in every run over the same source, and as a recording grows.
	ID   string    `json:"id"`
	Kind Kind      `json:"kind"`
	From time.Time `json:"from"`
	// Until is nil if it is not over.
	Until *time.Time `json:"until"`
	// Impact says who could not reach whom at some time of the finding. It is empty where no host is known.
	Impact []Impact `json:"impact"`
	// HurtUntil, if not nil, is when the last of those connections worked again, well before the finding ended.
	HurtUntil *time.Time `json:"hurt_until,omitempty"`
	// Nodes are those of the cycle, or where packets are lost.
	Nodes []string `json:"nodes"`
	// Destinations are those of every IP packet that was affected, merged.
	Destinations []netip.Prefix `json:"destinations"`
	// Match, if not empty, is what else the affected packets all have in common, such as "udp,tp_dst=53".
	Match string `json:"match,omitempty"`
	// Reason says in words what happens to the witness.
	Reason string `json:"reason"`
	// Rules are those that bring it about, for the witness.
	Rules   []NodeRule `json:"rules"`
	Witness Witness    `json:"witness"`
	Cause   Cause      `json:"cause"`
	// EndedBy is nil if it is not over.
	EndedBy *Ending `json:"ended_by"`
	// Share is, for a loss, the part of the packets that is lost: from 0 to 1.
	Share float64 `json:"share,omitempty"`
	// If names the link or node whose failure would bring the finding about. It is empty for what has happened.
	If string `json:"if_fails,omitempty"`
	// Loss is, for a loss that was measured, the evidence.
	Loss *Loss `json:"loss,omitempty"`
	// Sampled is the traffic that really met it. It is nil if the source has no samples.
	Sampled *Sampled `json:"sampled,omitempty"`
	// Folded counts the further causes, each within a second of the last, that this finding stands for.
	Folded int `json:"folded,omitempty"`
	// Race is nil unless the finding is one of [Races] or [Change.Races].
	*Race
}

// A NodeRule is a rule with the node that holds it.
type NodeRule struct {
	Node string `json:"node"`
	network.Rule
}

// A Witness is one affected packet, to give to [Trace].
type Witness struct {
	Node   string         `json:"node"`
	Packet network.Packet `json:"packet"`
	// At is a time in RFC 3339. Where a later event of the same instant changes the packet's fate,
	// it is "@" and an event's id. Recording.ParseTime reads both.
	At string `json:"at"`
	// Order, if not empty, says which messages or lines have applied. [InOrder] reads it, or for
	// the finding of a change, [Change.State].
	Order string `json:"order,omitempty"`
}

// A Cause is the event that began something, or for an expiry the one that set the timeout.
type Cause struct {
	Event uint64 `json:"event"`
	Node  string `json:"node"`
	XID   uint32 `json:"xid"`
	// Line is the line of a change file, where that is the cause.
	Line int    `json:"line,omitempty"`
	Text string `json:"text"`
	// Origin, if not empty, is the change in its author's terms, such as "router ra: route 10.3.0.0/16".
	Origin string `json:"origin,omitempty"`
	// Replaced is the rule that stood before, if the cause replaced or removed one.
	Replaced string `json:"replaced,omitempty"`
}

// A Race is what a finding has to do with the order of messages.
type Race struct {
	// Order holds the fewest messages that, applied first, show the finding for its witness. Those
	// for other packets are left out, even where a switch applies them before.
	Order []Message `json:"order"`
	// Fix is the wait that would prevent it, in words.
	Fix string `json:"fix"`
	// Happened says that the recorded or written order shows it too.
	Happened bool `json:"happened"`
	// Concurrent holds all pending messages that can affect the witness, in the order they were sent.
	Concurrent []Message `json:"concurrent"`
}

// A Message is an update, a bundle or a packet-out of a recording, or a line of a change file.
type Message struct {
	Event uint64    `json:"event"`
	Node  string    `json:"node"`
	XID   uint32    `json:"xid"`
	Line  int       `json:"line,omitempty"`
	Time  time.Time `json:"time,omitzero"`
	Text  string    `json:"text"`
}
