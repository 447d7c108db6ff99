package collector

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/med/med/internal/source/recorder"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/sys/broker"
)

// nodeVariable makes the test binary a NATS server with that configuration, so that it can be killed.
const nodeVariable = "MED_TEST_NATS_NODE"

func TestMain(m *testing.M) {
	if config := os.Getenv(nodeVariable); config != "" {
		must(server.NewServer(must(server.ProcessConfigFile(config)))).Start()
		_, _ = io.Copy(io.Discard, os.Stdin) // until the test has ended
		return
	}
	os.Exit(m.Run())
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never happened that " + what)
		}
	}
}

// background runs work until stop is called, or the test ends.
func background(t testing.TB, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// A host writes numbered events to a trace of its own, and sends them.
type host struct {
	name, path string
	behind     time.Duration // its clock
	written    atomic.Int64
}

// An event of this kind means nothing to the indexer.
const numbered store.Kind = 200

func (h *host) run(t *testing.T, link Link) (stop func()) {
	return background(t, func(ctx context.Context) {
		trace, sender := must(store.Record(h.path)), must(NewSender(link, h.name, h.path))
		defer trace.Close()
		defer sender.Close()
		now := func() time.Time { return time.Now().Add(-h.behind) }
		sending, complete := context.WithCancel(context.Background())
		var running sync.WaitGroup
		defer running.Wait()
		defer complete()
		running.Go(func() { sender.Run(sending, trace, now, t.Logf) })
		for ; ctx.Err() == nil; time.Sleep(30 * time.Millisecond) {
			n := h.written.Load() + 1
			data := fmt.Append(nil, n, " ")
			if n == 10 { // too large for one message
				data = append(data, make([]byte, 3*partBytes)...)
				rand.Read(data[3:])
			}
			at := now()
			if err := store.Commit(trace, []store.Event{{Time: at, Node: h.name, Kind: numbered, Data: data}}, nil); err != nil {
				t.Error(err)
			}
			h.written.Store(n)
			store.FileOf(trace).Advance(at, nil)
		}
	})
}

type fleet struct {
	*testing.T
	path  string
	hosts []*host
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	folder := t.TempDir()
	f := &fleet{T: t, path: filepath.Join(folder, "fleet.med")}
	for i, name := range []string{"a", "b", "c"} {
		f.hosts = append(f.hosts, &host{name: name, path: filepath.Join(folder, name+".med"), behind: time.Duration(i) * time.Hour})
	}
	return f
}

func collectInto(t testing.TB, path string, link Link, patience time.Duration, report func(recorder.Status)) (stop func()) {
	trace := must(store.Record(path))
	return background(t, func(ctx context.Context) {
		defer trace.Close()
		if err := Collect(ctx, trace, link, Options{Patience: patience, Warn: func(s string) { t.Log(s) }, Report: report}); err != nil {
			t.Error(err)
		}
	})
}

func (f *fleet) collect(link Link) (stop func()) {
	return collectInto(f.T, f.path, link, time.Second, func(recorder.Status) {})
}

// collected requires each host's events to be 1, 2, 3 and so on, with its clock corrected. It returns how
// many each has, and what the other events say.
func (f *fleet) collected() (counts map[string]int64, said string) {
	f.Helper()
	counts = map[string]int64{}
	for e, err := range must(store.Open(f.path)).Events(0) {
		if err != nil {
			f.Fatal(err)
		}
		if e.Kind != numbered {
			said += string(e.Data) + "\n"
			continue
		}
		counts[e.Node]++
		number, _, _ := strings.Cut(string(e.Data), " ")
		if behind := f.hosts[e.Node[0]-'a'].behind; number != strconv.FormatInt(counts[e.Node], 10) || (e.Offset-behind).Abs() > time.Minute {
			f.Fatalf("event %d of %s is its number %s, with an offset of %v", counts[e.Node], e.Node, number, e.Offset)
		}
	}
	return counts, said
}

// awaitMore waits until the trace has, of each host, more than that has written by now.
func (f *fleet) awaitMore(hosts ...*host) {
	f.Helper()
	for _, h := range hosts {
		want := h.written.Load() + 12
		eventually(f, "the events of "+h.name+" arrive", func() bool { counts, _ := f.collected(); return counts[h.name] >= want })
	}
}

func freePort() int {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

// A cable passes connections on to a port, and swallows all bytes while it is cut.
type cable struct {
	net.Listener
	cut atomic.Bool
}

func newCable(t *testing.T, port int) *cable {
	c := &cable{Listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	t.Cleanup(func() { c.Close() })
	pass := func(to, from net.Conn) {
		defer to.Close()
		for buffer, lost := make([]byte, 1<<16), false; ; {
			n, err := from.Read(buffer)
			cut := c.cut.Load()
			if err != nil || lost && !cut {
				return
			}
			if lost = cut; !cut {
				_, _ = to.Write(buffer[:n])
			}
		}
	}
	go func() {
		for near, err := c.Accept(); err == nil; near, err = c.Accept() {
			if far, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)); err != nil {
				near.Close()
			} else {
				go pass(near, far)
				go pass(far, near)
			}
		}
	}()
	return c
}

func startBroker(t testing.TB, port int, folder string) *broker.Broker {
	b := must(broker.Start(broker.Options{
		Address: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}, Folder: folder, Subjects: RecorderSubjects(), Warn: func(string) {},
	}))
	t.Cleanup(b.Close)
	return b
}

func TestEachEventArrivesOnceThroughRestartsAndAPartition(t *testing.T) {
	f, port := newFleet(t), freePort()
	link, cable := Link{URL: fmt.Sprint("127.0.0.1:", port), Stream: DefaultStream}, newCable(t, port)
	a, b, c := f.hosts[0], f.hosts[1], f.hosts[2]
	stopA := a.run(t, link) // before there is a broker
	b.run(t, link)
	c.run(t, Link{URL: cable.Addr().String(), Stream: DefaultStream})
	own := startBroker(t, port, t.TempDir())
	stop := f.collect(Link{Stream: DefaultStream, Options: own.Own()})
	f.awaitMore(a, b, c)

	stopA()
	a.run(t, link)
	cable.cut.Store(true)
	eventually(t, "c has a gap", func() bool { _, said := f.collected(); return strings.Contains(said, "nothing is heard from c") })
	f.awaitMore(a, b)
	cable.cut.Store(false)
	eventually(t, "c has caught up", func() bool { _, said := f.collected(); return strings.Contains(said, "c has caught up") })

	// The broker takes events that no collector reads, and then loses them.
	stop()
	more := a.written.Load() + 12
	eventually(t, "more is written", func() bool { return a.written.Load() > more })
	own.Close()
	f.collect(Link{Stream: DefaultStream, Options: startBroker(t, port, t.TempDir()).Own()})
	f.awaitMore(a, b, c)
}

func TestClusterLosesItsLeader(t *testing.T) {
	f := newFleet(t)
	var urls, routes []string
	for range 3 {
		urls, routes = append(urls, fmt.Sprint("127.0.0.1:", freePort())), append(routes, fmt.Sprint("127.0.0.1:", freePort()))
	}
	nodes := map[string]*exec.Cmd{}
	for i := range urls {
		name, folder := fmt.Sprint("n", i), t.TempDir()
		config := fmt.Sprintf("server_name: %s\nlisten: %q\njetstream {store_dir: %q}\ncluster {name: c, listen: %q, routes: [\"nats://%s\"]}\n",
			name, urls[i], folder, routes[i], strings.Join(routes, `", "nats://`))
		if err := os.WriteFile(folder+"/conf", []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		node := exec.Command(os.Args[0])
		node.Env = append(os.Environ(), nodeVariable+"="+folder+"/conf")
		must(node.StdinPipe())
		if err := node.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = node.Process.Kill(), node.Wait() })
		nodes[name] = node
	}
	link := Link{URL: strings.Join(urls, ","), Stream: DefaultStream}
	f.collect(link)
	for _, h := range f.hosts {
		h.run(t, link)
	}
	f.awaitMore(f.hosts...)

	conn := must(nats.Connect(link.URL))
	defer conn.Close()
	var info *jetstream.StreamInfo
	eventually(t, "the stream has a leader", func() bool {
		if stream, err := must(jetstream.New(conn)).Stream(t.Context(), DefaultStream); err == nil {
			info = stream.CachedInfo()
		}
		return info != nil && info.Cluster.Leader != ""
	})
	if err := nodes[info.Cluster.Leader].Process.Kill(); err != nil || info.Config.Replicas != 3 {
		t.Fatalf("%d copies: %v", info.Config.Replicas, err)
	}
	f.awaitMore(f.hosts...)
}
