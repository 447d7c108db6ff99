package load

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/med/med/internal/testkit/testenv"
)

func folderOf(b *testing.B, files map[string]*strings.Builder) string {
	folder := b.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text.String()), 0o600); err != nil {
			b.Fatal(err)
		}
	}
	return folder
}

// bgpTable saves a router's table, in which half of the routes have two next hops.
func bgpTable(b *testing.B, routes int) string {
	random, text := rand.New(rand.NewPCG(1, 2)), new(strings.Builder)
	for i, subnet := 0, 11<<16; i < routes; i, subnet = i+1, subnet+1+random.IntN(12) {
		dst, hop := netip.AddrFrom4([4]byte{byte(subnet >> 16), byte(subnet >> 8), byte(subnet)}), random.IntN(4)
		if i%2 == 0 {
			fmt.Fprintf(text, "%s/24 via 192.0.2.%d dev eth%[2]d proto bgp metric 20\n", dst, 1+hop)
		} else {
			fmt.Fprintf(text, "%s/24 proto bgp metric 20\n\tnexthop via 192.0.2.%d dev eth%[2]d weight 1\n\tnexthop via 192.0.2.9 dev eth9 weight 1\n", dst, 1+hop)
		}
	}
	return folderOf(b, map[string]*strings.Builder{"r1.routes": text})
}

// leaves saves switches with 40 hosts each, a rule for each host, and their topology.
func leaves(b *testing.B, hosts int) string {
	topology := new(strings.Builder)
	files := map[string]*strings.Builder{"topology.yaml": topology}
	topology.WriteString("hosts:\n")
	for i := range hosts {
		name, addr := fmt.Sprint("l", i/40, ".flows"), netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
		if i%40 == 0 {
			files[name] = new(strings.Builder)
		}
		fmt.Fprintf(topology, "  h%d: {at: \"l%d:%d\", ip: %s/8}\n", i, i/40, 1+i%40, addr)
		fmt.Fprintf(files[name], "ip,nw_dst=%s,actions=output:%d\n", addr, 1+i%40)
	}
	return folderOf(b, files)
}

// BenchmarkLoad opens a source and plays it to its end, which every command does first.
func BenchmarkLoad(b *testing.B) {
	for _, c := range []struct {
		name  string
		save  func(*testing.B, int) string
		rules int
	}{
		{"outage", func(b *testing.B, _ int) string { return testenv.Corpus(b, "incidents/outage/capture.pcap") }, 29_999},
		{"hosts", leaves, 4000}, {"hosts", leaves, 40_000},
		{"routes", bgpTable, 100_000}, {"routes", bgpTable, 1_000_000},
	} {
		b.Run(fmt.Sprint(c.name, "/", c.rules), func(b *testing.B) {
			path := c.save(b, c.rules)
			for b.Loop() {
				state, err := End(b.Context(), path, Options{})
				if err != nil {
					b.Fatal(err)
				}
				if size := state.Network().Size(); size != c.rules {
					b.Fatalf("it holds %d rules", size)
				}
				b.StopTimer()
				var memory runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&memory)
				b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "held-MiB")
				runtime.KeepAlive(state)
				b.StartTimer()
			}
		})
	}
}
