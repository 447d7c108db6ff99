// Package watch starts the live sources that a recording asks for.
package watch

import (
	"crypto/tls"
	"time"

	"github.com/med/med/network"
)

// A Recording says what to record live, and how much of it to keep. It needs at least one source.
type Recording struct {
	// Proxies are OpenFlow channels to sit in.
	Proxies []Proxy
	// Captures are interfaces, or "any", on which to listen to plain OpenFlow channels.
	Captures []string
	// CapturePorts are the TCP ports of those channels. None means 6653 and 6633.
	CapturePorts []uint16
	// OpenVSwitch is the run directory of an Open vSwitch to watch, such as /var/run/openvswitch.
	OpenVSwitch string
	// OVN follows OVN's databases, found as ovn-nbctl and ovn-sbctl find them. OVNTLS is for
	// remotes that begin with ssl:.
	OVN    bool
	OVNTLS *tls.Config
	// Routes records the recorder's own network namespace as a router.
	Routes bool
	// Namespaces are recorded as routers of the same names.
	Namespaces []string
	// Sample, if above zero, records one data packet in so many from the nodes' interfaces.
	Sample int
	// SampleBytes is how much of each sampled packet to keep. Zero keeps its headers only.
	SampleBytes int
	// SFlow is a UDP address to collect sFlow samples on. Without a host it is on loopback.
	SFlow string
	// Topology adds links and hosts to those that are discovered.
	Topology network.Topology

	// Machine is the name of this machine. Empty means its host name.
	Machine string
	// Payloads keeps whole the packets in packet-ins and packet-outs, in place of their headers.
	Payloads bool

	// DumpEvery is the time between dumps of the real tables. Zero takes no periodic dumps.
	DumpEvery time.Duration
	// Keep and MaxSize, if above zero, drop history that is older, or that makes the file larger.
	Keep    time.Duration
	MaxSize int64

	// Warn, if set, is told of trouble that the recording survives.
	Warn func(message string)
	// Report, if set, is called once every source has started, and often after that.
	// It and Warn are called from one goroutine, for which nothing waits but the end of Record.
	Report func(Status)
}

// A Proxy passes the OpenFlow channels of any number of switches on to their controller.
type Proxy struct {
	// Listen and Controller are TCP addresses. Listen without a host is on loopback.
	Listen, Controller string
	// ListenTLS and ControllerTLS, if set, make that side speak TLS.
	ListenTLS, ControllerTLS *tls.Config
	// Discover sends LLDP out of each switch's ports to find the links.
	Discover bool
}

// A Status is how a recording stands.
type Status struct {
	Events  uint64 `json:"events"`  // written since the recorder started
	Dropped uint64 `json:"dropped"` // lost because the disk was full or slow
	Gaps    uint64 `json:"gaps"`
	Size    int64  `json:"size"` // of the file, in bytes
}
