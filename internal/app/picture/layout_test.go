package picture

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/network"
)

type fabric struct {
	nodes []network.Node
	network.Topology
	ports map[string]int
}

func (f *fabric) port(node string) network.Endpoint {
	if f.ports == nil {
		f.ports = map[string]int{}
	}
	if f.ports[node]++; f.ports[node] == 1 {
		f.nodes = append(f.nodes, network.Node{Name: node, Kind: network.Switch})
	}
	return network.Endpoint{Node: node, Port: fmt.Sprint(f.ports[node])}
}

func (f *fabric) link(a, b string) { f.Links = append(f.Links, network.Link{f.port(a), f.port(b)}) }

func (f *fabric) host(node string) {
	f.Hosts = append(f.Hosts, network.Host{Name: fmt.Sprint("192.0.2.", len(f.Hosts)), At: f.port(node)})
}

func (f *fabric) lay() *Map { return Lay(f.nodes, f.Topology) }

// fatTree has names that say nothing of the wiring. It returns them by tier, each pod by pod.
func fatTree(k int) (*fabric, [3][]string) {
	var f fabric
	half, numbers := k/2, rand.New(rand.NewPCG(1, 1)).Perm(2*k*k)
	var tiers [3][]string
	for tier, count := range [...]int{k * half, k * half, half * half} {
		for range count {
			tiers[tier], numbers = append(tiers[tier], fmt.Sprint("s", numbers[0])), numbers[1:]
		}
	}
	for i := range k * half {
		for j := range half {
			f.link(tiers[0][i], tiers[1][i/half*half+j])
			f.link(tiers[1][i], tiers[2][i%half*half+j])
		}
	}
	return &f, tiers
}

func TestFatTreeLooksLikeOne(t *testing.T) {
	for name, alter := range map[string]func(*fabric, [3][]string){
		"no host known":  func(*fabric, [3][]string) {},
		"one host known": func(f *fabric, tiers [3][]string) { f.host(tiers[0][3]) },
		"a link unknown": func(f *fabric, _ [3][]string) { f.Links = slices.Delete(f.Links, 1, 2) },
		"a host on a core too": func(f *fabric, tiers [3][]string) {
			for _, node := range append(tiers[0], tiers[2][0]) {
				f.host(node)
			}
		},
	} {
		for _, k := range []int{4, 16} {
			f, tiers := fatTree(k)
			alter(f, tiers)
			m := f.lay()
			for tier, names := range tiers {
				first := m.byName[names[0]]
				if tier > 0 && first.y >= m.byName[tiers[tier-1][0]].y || slices.ContainsFunc(names, func(n string) bool { return m.byName[n].y != first.y }) {
					t.Errorf("%s, k=%d: tier %d is not one row above the last", name, k, tier)
				}
			}
			for _, names := range tiers[:2] {
				pod := func(name string) int { return slices.Index(names, name) / (k / 2) }
				across := slices.SortedFunc(slices.Values(names), func(a, b string) int { return int(m.byName[a].x - m.byName[b].x) })
				if runs := slices.CompactFunc(across, func(a, b string) bool { return pod(a) == pod(b) }); len(runs) != k {
					t.Errorf("%s, k=%d: the pods lie in %d pieces", name, k, len(runs))
				}
			}
		}
	}
}

func svgOf(t *testing.T, m *Map) string {
	var out bytes.Buffer
	if err := m.WriteSVG(&out); err != nil {
		t.Fatal(err)
	}
	var root struct{}
	if err := xml.Unmarshal(out.Bytes(), &root); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestAnyNetworkIsDrawnApartAndAlike(t *testing.T) {
	for seed := range uint64(300) {
		var f fabric
		random := rand.New(rand.NewPCG(seed, 2))
		size := 1 + random.IntN(25)
		node := func() string {
			n := random.IntN(size)
			return fmt.Sprint([]string{"s", "<a&b>", "compute-17.example.net/br-integration-", "交换机"}[n%4], n)
		}
		for range random.IntN(3 * size) {
			f.link(node(), node())
		}
		for range random.IntN(2*size) * int(seed%3) {
			f.host(node())
		}
		m := f.lay()
		boxes := slices.Clone(m.nodes)
		for _, n := range m.nodes {
			for _, h := range n.hosts {
				boxes = append(boxes, &h.box)
			}
		}
		for i, a := range boxes {
			if !(a.x > a.width/2 && a.x+a.width/2 < m.width && a.y > a.height/2 && a.y+a.height/2 < m.height) {
				t.Fatalf("seed %d: %s is at %v, outside the picture", seed, a.name, a.point)
			}
			for _, b := range boxes[:i] {
				if math.Abs(a.x-b.x) < (a.width+b.width)/2 && math.Abs(a.y-b.y) < (a.height+b.height)/2 {
					t.Fatalf("seed %d: %s covers %s", seed, a.name, b.name)
				}
			}
		}
		slices.Reverse(f.nodes)
		slices.Reverse(f.Hosts)
		slices.Reverse(f.Links)
		for i := range f.Links {
			slices.Reverse(f.Links[i][:])
		}
		if svgOf(t, m) != svgOf(t, f.lay()) {
			t.Fatalf("seed %d: the order of the input changed the picture", seed)
		}
	}
}

// shapes are networks that have no tiers.
func shapes() map[string]*fabric {
	all := map[string]*fabric{"ring": {}, "long ring": {}, "mesh": {}, "grid": {}, "tree": {}}
	name := func(i int) string { return fmt.Sprint("s", i*7919%1009) } // names say nothing of places
	for i := range 500 {
		if i < 12 {
			all["ring"].link(name(i), name((i+1)%12))
			all["ring"].host(name(i))
		}
		if i < 100 {
			all["long ring"].link(name(i), name((i+1)%100))
		}
		for j := 0; j < i && i < 7; j++ {
			all["mesh"].link(name(i), name(j))
		}
		if i%25 > 0 {
			all["grid"].link(name(i), name(i-1))
		}
		if i >= 25 {
			all["grid"].link(name(i), name(i-25))
		}
		if i > 0 {
			all["tree"].link(name(i), name((i-1)/4))
		}
	}
	return all
}

func TestRingsAndMeshesCanBeRead(t *testing.T) {
	side := func(c curve, p point) float64 {
		return (c.to.x-c.from.x)*(p.y-c.from.y) - (c.to.y-c.from.y)*(p.x-c.from.x)
	}
	for name, f := range shapes() {
		m := f.lay()
		if folder := os.Getenv("MED_SCREENSHOTS"); folder != "" {
			if err := os.WriteFile(filepath.Join(folder, name+".svg"), []byte(svgOf(t, m)), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if m.width > 2*m.height || m.height > 2*m.width {
			t.Errorf("%s: the picture is %.0f by %.0f", name, m.width, m.height)
		}
		var crossings, hidden int
		for i, a := range m.wires {
			for _, b := range m.wires[:i] {
				if side(a.curve, b.from)*side(a.curve, b.to) < 0 && side(b.curve, a.from)*side(b.curve, a.to) < 0 {
					crossings++
				}
			}
			for _, n := range m.nodes {
				if middle, _ := a.along(0.5); math.Abs(middle.x-n.x) < n.width/2 && math.Abs(middle.y-n.y) < n.height/2 {
					hidden++
				}
			}
		}
		if slices.ContainsFunc(m.nodes, func(n *box) bool { return !n.free }) {
			t.Errorf("%s is drawn in rows", name)
		}
		if crossings > map[string]int{"mesh": 35, "tree": 10}[name] || hidden > 0 {
			t.Errorf("%s: %d links cross, and %d pass under a node", name, crossings, hidden)
		}
	}
}

func TestNodesStayOnTheirMachine(t *testing.T) {
	var f fabric
	var tunnels []Tunnel
	for i := range 20 {
		machine := fmt.Sprint("hv", i)
		for pod := range 3 * i {
			f.link(machine, fmt.Sprint(machine, "/ns", pod))
		}
		f.link(machine, machine+"/br-int")
		f.host(machine + "/br-int")
		f.link(machine, "hv0")
		tunnels = append(tunnels, Tunnel{[2]string{machine + "/br-int", fmt.Sprint("hv", (i+1)%20, "/br-int")}, "geneve"})
	}
	for i, n := range f.nodes {
		f.nodes[i].Machine, _, _ = strings.Cut(n.Name, "/")
	}
	m := Lay(f.nodes, f.Topology, tunnels...)
	if len(m.frames) != 20 || strings.Count(svgOf(t, m), "geneve tunnel") != 20 {
		t.Fatalf("%d frames and %d tunnels", len(m.frames), len(m.tunnels))
	}
	for _, frame := range m.frames {
		for _, n := range m.nodes {
			within := n.x-n.width/2 > frame.x && n.x+n.width/2 < frame.x+frame.extent.x && n.y > frame.y && n.y+n.cellHeight() < frame.y+frame.extent.y
			if within != (n.machine == frame.name) {
				t.Errorf("is %s in the frame of %s: %t", n.name, frame.name, within)
			}
		}
	}
}

func BenchmarkDrawGridOf500(b *testing.B) {
	f := shapes()["grid"]
	for b.Loop() {
		if err := f.lay().WriteSVG(io.Discard); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkDraw320Switches(b *testing.B) {
	f, tiers := fatTree(16)
	for i := range 1024 {
		f.host(tiers[0][i/8])
	}
	for b.Loop() {
		if err := f.lay().WriteSVG(io.Discard); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/picture")
}
