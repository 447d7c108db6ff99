package ovn_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/ovn"
	logical "github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/sys/sockets"
	"github.com/med/med/internal/testkit/testenv"
)

const nbSchema = "/usr/share/ovn/ovn-nb.ovsschema"

// A cluster is real servers of a northbound database.
type cluster struct {
	t       *testing.T
	dir     string
	servers []*exec.Cmd
}

// standalone is the size of a database that is not clustered.
const standalone = 0

func startCluster(t *testing.T, size int) *cluster {
	testenv.Programs(t, "ovsdb-tool", "ovsdb-server", "ovn-nbctl", "ovs-appctl")
	c := &cluster{t, t.TempDir(), make([]*exec.Cmd, max(size, 1))}
	for i := range c.servers {
		switch {
		case size == standalone:
			c.run("ovsdb-tool", "create", c.path(i, "db"), nbSchema)
		case i == 0:
			c.run("ovsdb-tool", "create-cluster", c.path(i, "db"), nbSchema, "unix:"+c.path(i, "raft"))
		default:
			c.run("ovsdb-tool", "join-cluster", c.path(i, "db"), logical.Northbound, "unix:"+c.path(i, "raft"), "unix:"+c.path(0, "raft"))
		}
		c.start(i)
	}
	c.nbctl("init")
	return c
}

func (c *cluster) path(i int, kind string) string {
	return filepath.Join(c.dir, fmt.Sprint(i, ".", kind))
}

func (c *cluster) start(i int) {
	cmd := exec.CommandContext(c.t.Context(), "ovsdb-server", "-vsyslog:off", c.path(i, "db"), "--remote=punix:"+c.path(i, "sock"), "--unixctl="+c.path(i, "ctl"))
	if err := cmd.Start(); err != nil {
		c.t.Fatal(err)
	}
	c.servers[i] = cmd
	c.t.Cleanup(func() { _ = cmd.Wait() })
	c.await(func() error { // ovsdb-client would pause for a second
		conn, err := sockets.DialUnix(c.path(i, "sock"))
		if err == nil {
			conn.Close()
		}
		return err
	})
	c.run("ovsdb-client", "--timeout=60", "wait", "unix:"+c.path(i, "sock"), logical.Northbound, "connected")
}

func (c *cluster) kill(i int) {
	_ = c.servers[i].Process.Kill()
	_ = c.servers[i].Wait()
}

func (c *cluster) run(program string, args ...string) string {
	c.t.Helper()
	out, err := exec.CommandContext(c.t.Context(), program, append([]string{"-vsyslog:off"}, args...)...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

func (c *cluster) server() ovn.Server {
	s := ovn.Server{Database: logical.Northbound}
	for i := range c.servers {
		s.Remotes = append(s.Remotes, "unix:"+c.path(i, "sock"))
	}
	return s
}

func (c *cluster) nbctl(commands string) {
	c.t.Helper()
	args := append([]string{"-vsyslog:off", "--timeout=60", "--db=" + strings.Join(c.server().Remotes, ",")}, strings.Fields(commands)...)
	c.await(func() error { // it gives up during an election
		if out, err := exec.CommandContext(c.t.Context(), "ovn-nbctl", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("ovn-nbctl %s: %w\n%s", commands, err, out)
		}
		return nil
	})
}

func (c *cluster) await(try func() error) {
	c.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for err := try(); err != nil; err = try() {
		if time.Sleep(10 * time.Millisecond); time.Now().After(deadline) {
			c.t.Fatal(err)
		}
	}
}

// holds returns what the servers say that the database holds now, with no log and no differences between.
func (c *cluster) holds() []ovsdb.Change {
	c.t.Helper()
	path := filepath.Join(c.dir, "saved.db")
	c.await(func() error {
		data, err := c.server().Save(c.t.Context(), time.Now())
		return errors.Join(err, os.WriteFile(path, data, 0o600))
	})
	return rowsAfter(c.t, readFile(c.t, path).Events)
}

func readFile(t *testing.T, path string) *ovn.File {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	f, err := ovn.Read(path, file)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func historyOf(t *testing.T, events []store.Event) *logical.History {
	var h logical.History
	for i, e := range events {
		e.ID = uint64(i + 1)
		if err := h.Add(&e); err != nil {
			t.Fatal(err)
		}
	}
	return &h
}

func rowsAfter(t *testing.T, events []store.Event) []ovsdb.Change {
	return rowsOf(historyOf(t, events).Latest())
}

func rowsOf(view logical.View) (rows []ovsdb.Change) {
	for _, whole := range view.Wholes() {
		rows = append(rows, whole.Changes...)
	}
	slices.SortFunc(rows, func(a, b ovsdb.Change) int { return strings.Compare(a.UUID, b.UUID) })
	return rows
}

// A sink keeps what a live source emits.
type sink struct {
	live.Sink
	dumps  live.Signal
	mu     sync.Mutex
	events []store.Event
}

func (s *sink) Emit(events ...store.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, events...)
}

func (s *sink) all() []store.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

func (s *sink) Ready()                 {}
func (s *sink) Warn(string, ...any)    {}
func (s *sink) Dumps() <-chan struct{} { return s.dumps }

func (c *cluster) record() *sink {
	s, done := &sink{dumps: live.NewSignal()}, make(chan error)
	ctx, stop := context.WithCancel(c.t.Context())
	go func() { done <- c.server().Run(ctx, s) }()
	c.t.Cleanup(func() {
		if stop(); <-done != nil {
			c.t.Error("the recording failed")
		}
	})
	c.awaitRecorded(s)
	return s
}

func (c *cluster) awaitRecorded(s *sink) {
	c.t.Helper()
	c.await(func() error {
		if diff := cmp.Diff(c.holds(), rowsAfter(c.t, s.all())); diff != "" {
			return fmt.Errorf("the recording differs from the database:\n%s", diff)
		}
		return nil
	})
}

// randomCommand changes plain values, optional ones, sets, maps, and strong and weak references.
func randomCommand(r *rand.Rand) string {
	pick := func(words ...string) string { return words[r.IntN(len(words))] }
	ls, port := pick("a", "b"), pick("p", "q")
	port += ls
	return fmt.Sprintf("--may-exist ls-add %s -- --may-exist lsp-add %[1]s %s -- ", ls, port) + pick(
		"ls-del "+ls, "lsp-del "+port, "pg-set-ports group "+port, "lsp-set-enabled "+port+" "+pick("enabled", "disabled"),
		"clear Logical_Switch_Port "+port+" "+pick("enabled", "options", "addresses"), "set Logical_Switch_Port "+port+" type="+pick(`""`, "router"),
		"set Logical_Switch_Port "+port+" options:"+pick("x", "y")+"="+pick("1", "2", `""`), "remove Logical_Switch_Port "+port+" options x",
		pick("add", "add", "remove")+" Logical_Switch_Port "+port+" addresses "+pick("unknown", "router", "dynamic"),
		"--may-exist acl-add "+ls+" to-lport "+pick("0", "7")+" "+pick("ip", "tcp")+" drop", "acl-del "+ls,
	)
}

func TestFilesAndUpdatesGiveEveryStateThatTheServerHeld(t *testing.T) {
	for name, size := range map[string]int{"standalone": standalone, "clustered": 1} {
		t.Run(name, func(t *testing.T) {
			c, r := startCluster(t, size), rand.New(rand.NewPCG(1, uint64(size)))
			c.nbctl("pg-add group")
			recorded := c.record()
			var states [][]ovsdb.Change
			for range 40 {
				c.nbctl(randomCommand(r))
				states = append(states, c.holds())
			}
			c.awaitRecorded(recorded)
			file := readFile(t, c.path(0, "db"))
			for name, events := range map[string][]store.Event{"file": file.Events, "recording": recorded.all()} {
				history, event := historyOf(t, events), uint64(1)
				for i, state := range states {
					for ; !cmp.Equal(state, rowsOf(history.At(event)), cmpopts.EquateEmpty()); event++ {
						if event > uint64(len(events)) {
							t.Fatalf("the %s lacks state %d: %v", name, i, state)
						}
					}
				}
			}
			if file.Warnings != nil {
				t.Errorf("warnings: %q", file.Warnings)
			}

			c.run("ovs-appctl", "-t", c.path(0, "ctl"), "ovsdb-server/compact")
			compacted := readFile(t, c.path(0, "db"))
			if diff := cmp.Diff(c.holds(), rowsAfter(t, compacted.Events)); diff != "" || len(compacted.Warnings) != 1 ||
				!strings.Contains(compacted.Warnings[0], "its history begins at "+compacted.Events[0].Time.Format(time.RFC3339)) ||
				compacted.Events[0].Time.Before(file.Events[len(file.Events)-1].Time) {
				t.Errorf("after compaction: %q\n%s", compacted.Warnings, diff)
			}
			joined := ovn.Join([]*ovn.File{compacted, file})
			if diff := cmp.Diff(c.holds(), rowsAfter(t, joined[0].Events)); diff != "" || len(joined) != 1 || len(joined[0].Events) < len(file.Events) {
				t.Errorf("the two copies together: %s", diff)
			}
		})
	}
}

func TestRecordingFollowsAChangeOfLeader(t *testing.T) {
	c := startCluster(t, 3)
	recorded := c.record()
	leader := slices.IndexFunc([]int{0, 1, 2}, func(i int) bool {
		return strings.Contains(c.run("ovs-appctl", "-t", c.path(i, "ctl"), "cluster/status", logical.Northbound), "Role: leader")
	})
	c.kill(max(leader, 0))
	c.nbctl("--may-exist ls-add after")
	c.awaitRecorded(recorded)
	if !slices.ContainsFunc(recorded.all(), func(e store.Event) bool { return bytes.Contains(e.Data, []byte(`"lost"`)) }) {
		t.Error("the recording does not say that it lost its server")
	}
}

func TestRecordingOutlivesItsServerAndMendsWhatWasDropped(t *testing.T) {
	c := startCluster(t, standalone)
	c.nbctl("ls-add before")
	recorded := c.record()
	c.kill(0)
	c.run("ovsdb-tool", "transact", c.path(0, "db"), `["OVN_Northbound",{"op":"delete","table":"Logical_Switch","where":[]}]`)
	c.start(0)
	c.nbctl("ls-add after")
	c.awaitRecorded(recorded)

	kept := len(recorded.all())
	c.nbctl("ls-add dropped")
	c.awaitRecorded(recorded)
	recorded.mu.Lock()
	recorded.events = append(recorded.events[:kept], store.Event{Kind: store.Gap})
	recorded.mu.Unlock()
	recorded.dumps.Raise()
	c.awaitRecorded(recorded)
}

func TestSecretsAreNotKept(t *testing.T) {
	c := startCluster(t, standalone)
	recorded := c.record()
	c.nbctl("set-ssl /hunter2.key /hunter2.pem /hunter2.ca")
	c.nbctl("ls-add a -- set Logical_Switch a external_ids:api_token=hunter2 external_ids:owner=alice other_config:psk=hunter2")
	c.nbctl("set Logical_Switch a external_ids:api_token=hunter22")
	c.awaitRecorded(recorded)
	saved, err := c.server().Save(t.Context(), time.Now())
	if err != nil {
		t.Fatal(err)
	}
	kept := map[string][]byte{"snapshot": saved}
	for name, events := range map[string][]store.Event{"file": readFile(t, c.path(0, "db")).Events, "recording": recorded.all()} {
		for _, e := range events {
			kept[name] = append(kept[name], e.Data...)
		}
	}
	for name, data := range kept {
		if bytes.Contains(data, []byte("hunter2")) || !bytes.Contains(data, []byte("alice")) {
			t.Errorf("the %s should hold the owner and no secret", name)
		}
	}
	path := filepath.Join(t.TempDir(), "saved.db")
	if err := os.WriteFile(path, saved, 0o600); err != nil {
		t.Fatal(err)
	}
	if out := c.run("ovsdb-tool", "query", path, `["OVN_Northbound",{"op":"select","table":"Logical_Switch","where":[]}]`); !strings.Contains(out, "alice") {
		t.Errorf("ovsdb-tool reads the snapshot as %s", out)
	}
}

func TestDatabasesOfASosreportAreFoundButNotThisMachines(t *testing.T) {
	folder, outside := t.TempDir(), filepath.Join(t.TempDir(), "ovnsb_db.db")
	inside := filepath.Join(folder, "central", "sosreport-central", "var", "lib", "ovn", "ovnnb_db.db")
	for _, err := range []error{
		os.MkdirAll(filepath.Dir(inside), 0o700), os.WriteFile(inside, nil, 0o600), os.WriteFile(outside, nil, 0o600),
		os.Symlink(outside, filepath.Join(filepath.Dir(inside), "ovnsb_db.db")),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if found := ovn.Find(folder); !slices.Equal(found, []string{inside}) {
		t.Errorf("found %q", found)
	}
}
