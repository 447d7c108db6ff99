package topofile

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/med/med/network"
)

// A writtenHost is a host with all of its addresses.
type writtenHost struct {
	name string
	At   network.Endpoint `json:"at"`
	IP   oneOrMore        `json:"ip,omitempty"`
	MAC  string           `json:"mac,omitempty"`
}

type oneOrMore []string

func (list oneOrMore) MarshalJSON() ([]byte, error) {
	if len(list) == 1 {
		return json.Marshal(list[0])
	}
	return json.Marshal([]string(list))
}

// groupHosts joins the Hosts that differ only in their address. Others that share a name are told
// apart by a number, since a name is a key.
func groupHosts(hosts []network.Host) []*writtenHost {
	var written []*writtenHost
	byName := map[string]*writtenHost{}
	for _, h := range hosts {
		name := h.Name
		for n := 2; byName[name] != nil && (byName[name].At != h.At || byName[name].MAC != h.MAC); n++ {
			name = h.Name + "-" + strconv.Itoa(n)
		}
		if byName[name] == nil {
			byName[name] = &writtenHost{name: name, At: h.At, MAC: h.MAC}
			written = append(written, byName[name])
		}
		if h.IP.IsValid() {
			byName[name].IP = append(byName[name].IP, h.IP.String())
		}
	}
	return written
}

// Write writes a topology file in YAML, one link or host a line.
func Write(w io.Writer, t network.Topology) error {
	var out strings.Builder
	heading := func(key string, count int, none string) {
		if count > 0 {
			none = ""
		}
		out.WriteString(key + ":" + none + "\n")
	}
	heading("links", len(t.Links), " []")
	for _, link := range t.Links {
		fmt.Fprintf(&out, "  - [%q, %q]\n", link[0], link[1])
	}
	heading("hosts", len(t.Hosts), " {}")
	for _, h := range groupHosts(t.Hosts) {
		fmt.Fprintf(&out, "  %s: {at: %q", quoteUnlessPlain(h.name), h.At)
		for i, ip := range h.IP {
			h.IP[i] = quoteUnlessPlain(ip)
		}
		if len(h.IP) == 1 {
			out.WriteString(", ip: " + h.IP[0])
		} else if len(h.IP) > 1 {
			out.WriteString(", ip: [" + strings.Join(h.IP, ", ") + "]")
		}
		if h.MAC != "" {
			fmt.Fprintf(&out, ", mac: %q", h.MAC)
		}
		out.WriteString("}\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// plain matches what every YAML reader takes for a string: a name with a digit, or an IPv4 prefix.
var plain = regexp.MustCompile(`^([A-Za-z][A-Za-z_-]*\d[\w-]*|(\d+\.){3}\d+(/\d+)?)$`)

// quoteUnlessPlain relies on YAML's double quotes having all of Go's escapes.
func quoteUnlessPlain(text string) string {
	if plain.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

// WriteJSON writes a topology file in JSON.
func WriteJSON(w io.Writer, t network.Topology) error {
	hosts := map[string]*writtenHost{}
	for _, h := range groupHosts(t.Hosts) {
		hosts[h.name] = h
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(struct {
		Links []network.Link          `json:"links"`
		Hosts map[string]*writtenHost `json:"hosts"`
	}{append([]network.Link{}, t.Links...), hosts})
}
