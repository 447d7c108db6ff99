package payload

import (
	"bytes"
	"encoding/base64"
	"math"
)

// Sample is a data packet that a node handled.
type Sample struct {
	InPort   string   `json:"in_port"`
	OutPorts []string `json:"out_ports,omitzero"` // nil where the source does not tell
	// Copies is the number of ports that it left by, where the source counts them without names.
	Copies int    `json:"copies,omitempty"`
	Rate   uint32 `json:"rate"`   // one packet in Rate was sampled
	Length int    `json:"length"` // of the whole frame
	Frame  []byte `json:"frame"`  // its first bytes
	// Labels are the same for a packet at each node that samples at the same Rate. One that has none
	// may be sampled here and not there.
	Labels []uint32 `json:"labels,omitzero"`
	// Leaving says that Frame is as it left by its one out port. InPort is then empty.
	Leaving bool `json:"leaving,omitempty"`
	// Filtered says that it came in, and did not get past the interface's ingress filters.
	Filtered bool `json:"filtered,omitempty"`
}

// Sampling says which ports of a node are sampled from now on, in both directions. All of the node's
// earlier samples are in the trace, back to its last gap.
type Sampling struct {
	Rate  uint32   `json:"rate"`
	Ports []string `json:"ports"`
}

// Counters holds those of a node's interfaces.
type Counters struct {
	Ports []PortCounters `json:"ports"`
}

// PortCounters count from when an interface was made, as its node sees it.
type PortCounters struct {
	Port     string  `json:"port"`
	Received Counter `json:"rx,omitzero"`
	Sent     Counter `json:"tx,omitzero"`
}

// A Counter is of one direction.
type Counter struct {
	Packets uint64 `json:"packets,omitempty"`
	Bytes   uint64 `json:"bytes,omitempty"`
	Errors  uint64 `json:"errors,omitempty"`
	Dropped uint64 `json:"dropped,omitempty"`
}

// ScanSample reads a Sample that is laid out just as a recorder writes it, several times as fast as
// encoding/json does. For any other text it reports false.
func ScanSample(data []byte) (s Sample, ok bool) {
	in := scanner{rest: data}
	in.need(`{"in_port":"`)
	if s.InPort = in.name(); in.skip(`,"out_ports":["`) {
		s.OutPorts = []string{in.name()}
		in.need(`]`)
	}
	in.need(`,"rate":`)
	s.Rate = in.number()
	in.need(`,"length":`)
	s.Length = int(in.number())
	in.need(`,"frame":"`)
	var err error
	s.Frame, err = base64.StdEncoding.AppendDecode([]byte{}, in.text())
	if in.skip(`,"labels":[`) {
		for more := true; more; more = in.skip(`,`) {
			s.Labels = append(s.Labels, in.number())
		}
		in.need(`]`)
	}
	s.Leaving, s.Filtered = in.skip(`,"leaving":true`), in.skip(`,"filtered":true`)
	return s, err == nil && !in.failed && string(in.rest) == "}"
}

type scanner struct {
	rest   []byte
	failed bool
}

func (s *scanner) skip(text string) bool {
	if len(s.rest) < len(text) || string(s.rest[:len(text)]) != text {
		return false
	}
	s.rest = s.rest[len(text):]
	return true
}

func (s *scanner) need(text string) { s.failed = !s.skip(text) || s.failed }

// text reads up to the end of a string.
func (s *scanner) text() (text []byte) {
	text, s.rest, _ = bytes.Cut(s.rest, []byte(`"`))
	return text
}

// name reads a string of ASCII with no escapes.
func (s *scanner) name() string {
	text := s.text()
	for _, c := range text {
		s.failed = s.failed || c < ' ' || c > '~' || c == '\\'
	}
	return string(text)
}

func (s *scanner) number() uint32 {
	var n uint64
	digits := 0
	for ; digits < len(s.rest) && s.rest[digits]-'0' <= 9 && n <= math.MaxUint32; digits++ {
		n = 10*n + uint64(s.rest[digits]-'0')
	}
	s.failed, s.rest = s.failed || digits == 0 || n > math.MaxUint32, s.rest[digits:]
	return uint32(n)
}
