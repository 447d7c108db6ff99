package web

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

const (
	outage  = "../../../traces/samples/outage.med"
	cloud   = "../../../traces/samples/cloud.med"
	reroute = "../../../traces/samples/reroute.pcap"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t testing.TB, path string) *load.Source {
	t.Helper()
	source, err := load.Open(t.Context(), path, load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { source.Close() })
	return source
}

// A site is a source that is served on loopback, as by "med ui".
type site struct {
	*httptest.Server
	server *Server
}

func serve(t testing.TB, path string) site {
	t.Helper()
	reopen := func(ctx context.Context) (*load.Source, error) { return load.Open(ctx, path, load.Options{}) }
	s := site{httptest.NewUnstartedServer(nil), must(NewServer(t.Context(), open(t, path), Options{Reopen: reopen}))}
	guard := NewGuard(s.Listener.Addr().(*net.TCPAddr).AddrPort(), nil)
	s.Config.Handler = guard.Protect(s.server)
	s.Start()
	s.URL = guard.URL()
	t.Cleanup(s.stop)
	return s
}

func (s site) stop() {
	s.Close()
	s.server.Close()
}

var start = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)

func event(second int, node string, kind store.Kind, value any) store.Event {
	return store.Event{Time: start.Add(time.Duration(second) * time.Second), Node: node, Kind: kind, Data: must(json.Marshal(value))}
}

// dump is a switch with some ports, and these flows.
func dump(second int, node string, ports int, flows ...string) store.Event {
	d := payload.SwitchDump{Flows: append([]string{}, flows...)}
	for port := range uint32(ports) {
		d.Ports = append(d.Ports, flow.Port{Number: port + 1, Name: fmt.Sprint("p", port+1)})
	}
	return event(second, node, store.SwitchDump, d)
}

func writeTrace(t testing.TB, events ...store.Event) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "net.med")
	record(t, path, events...)
	return path
}

func record(t testing.TB, path string, events ...store.Event) {
	t.Helper()
	if err := store.Append(path, events...); err != nil {
		t.Fatal(err)
	}
}

// writeFiles returns a folder with some files, by name.
func writeFiles(t testing.TB, files map[string]string) string {
	t.Helper()
	folder := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func end(node string, port int) network.Endpoint {
	return network.Endpoint{Node: node, Port: fmt.Sprint(port)}
}

func hostAt(name string, at network.Endpoint, ip string) network.Host {
	return network.Host{Name: name, At: at, IP: netip.MustParsePrefix(ip + "/32")}
}

// pair is two switches that join a host at s1 to 192.0.2.2 at the second.
func pair(second, host string) []store.Event {
	const first = "s1"
	return []store.Event{
		dump(0, first, 3, "ip,nw_dst=192.0.2.2,actions=output:2"),
		dump(0, second, 3, "ip,nw_dst=192.0.2.2,actions=output:1"),
		event(0, "", store.Wiring, network.Topology{
			Links: []network.Link{{end(first, 2), end(second, 2)}},
			Hosts: []network.Host{hostAt(host, end(first, 1), "192.0.2.1"), hostAt("h2", end(second, 1), "192.0.2.2")},
		}),
	}
}

// bounce makes the second switch of a pair send the packets back, which loses them.
func bounce(second int, node string) store.Event {
	return dump(second, node, 3, "ip,nw_dst=192.0.2.2,actions=in_port")
}

func lossAt(second int, node string, lasts time.Duration) store.Event {
	return event(second, node, store.Fault, network.Fault{
		ID: "f", State: network.FaultBegun, For: network.Duration(lasts), Interfaces: []string{"p2"}, Direction: network.In,
		Share: 0.33, Impairment: network.Impairment{Loss: 1},
	})
}

// bigFabric is a fat tree of 320 switches and 1,024 hosts. Switch e0 holds 100,000 rules, and has
// one more after 10 s.
func bigFabric() []store.Event {
	const k, half = 16, 8
	var (
		events []store.Event
		wiring network.Topology
		rules  []string
	)
	for i := range 100_000 {
		rules = append(rules, fmt.Sprintf("priority=100,ip,nw_dst=10.%d.%d.%d,actions=output:1", 1+i>>16, i>>8&255, i&255))
	}
	up, down := fmt.Sprint("ip,actions=output:", half+1), "ip,actions=output:1"
	for i := range k * half {
		edge, aggregation, pod := fmt.Sprint("e", i), fmt.Sprint("a", i), i/half
		if pod == 0 {
			events = append(events, dump(0, edge, k, down), dump(0, aggregation, k, down))
		} else {
			events = append(events, dump(0, edge, k, up), dump(0, aggregation, k, up))
		}
		for j := range half {
			wiring.Hosts = append(wiring.Hosts, hostAt(fmt.Sprint("h", i*half+j), end(edge, j+1), fmt.Sprintf("10.0.%d.%d", i, j+1)))
			wiring.Links = append(wiring.Links,
				network.Link{end(edge, half+j+1), end(fmt.Sprint("a", pod*half+j), i%half+1)},
				network.Link{end(aggregation, half+j+1), end(fmt.Sprint("c", i%half*half+j), pod+1)})
		}
	}
	for i := range half * half {
		events = append(events, dump(0, fmt.Sprint("c", i), k, down))
	}
	events[0] = dump(0, "e0", k, rules...)
	return append(events, event(0, "", store.Wiring, wiring), dump(10, "e0", k, append(rules, "priority=0,actions=drop")...))
}
