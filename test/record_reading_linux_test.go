package test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/med/med/internal/testkit/testenv"
)

// addLinkedPair adds the bridges a and b, joined at port 1, which forward from a's port 2 to b's.
func (r *recordRig) addLinkedPair() {
	r.t.Helper()
	for _, names := range [][2]string{{"a", "b"}, {"b", "a"}} {
		r.AddBridge(names[0], strings.Fields(strings.NewReplacer("X", names[0], "Y", names[1]).Replace(
			`-- add-port X pX -- set interface pX type=patch options:peer=pY ofport_request=1
			 -- add-port X hX -- set interface hX type=dummy ofport_request=2`))...)
		r.Appctl("netdev-dummy/set-admin-state", "h"+names[0], "up")
	}
	r.Ofctl("add-flow", "a", "ip,nw_dst=192.0.2.2,actions=output:1")
	r.Ofctl("add-flow", "b", "ip,nw_dst=192.0.2.2,actions=output:2")
}

func TestRecordServesEveryReadingCommand(t *testing.T) {
	r := newRecordRig(t)
	r.addLinkedPair()
	r.record("--ovs")
	start := r.caughtUp("b")
	r.Ofctl("add-flow", "b", "ip,nw_dst=192.0.2.3,actions=output:2")
	r.caughtUp("b")
	for line, want := range map[string]string{
		"info T":                          "a",
		"log T --node b":                  "192.0.2.3",
		"show T a":                        "192.0.2.2",
		"topology T":                      "b:1",
		"diff T " + start.time() + " end": "192.0.2.3",
		"trace T a in_port=2,ip,nw_dst=192.0.2.2": "delivered",
		"check T --json": `"findings": []`,
		"import T -o " + r.trace + ".copy --json": `"events"`,
	} {
		args := strings.Fields(line)
		args[1] = r.trace
		if result := r.med(args...); result.status > 1 || !strings.Contains(result.stdout, want) {
			t.Errorf("med %s: status %d\n%s%s", line, result.status, result.stdout, result.stderr)
		}
	}
	files, _ := os.ReadDir(filepath.Dir(r.trace))
	for _, file := range files {
		if info, err := file.Info(); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s is not private: %v", file.Name(), info.Mode())
		}
	}
	if second := r.med("record", "--proxy", "6633=6653", "-o", r.trace); !strings.Contains(second.stderr, "another process is recording") {
		t.Errorf("a second recorder: %s", second.stderr)
	}
}

func TestATopologyMayNameWhatARecordingHasNotSeenYet(t *testing.T) {
	r := newRecordRig(t)
	r.addLinkedPair()
	recorder := r.record("--ovs")
	r.caughtUp("b")
	topology := filepath.Join(labFiles(t, "-- t.yaml --\nlinks: [[\"b:3\", \"later:1\"]]\n"), "t.yaml")
	if result := r.med("info", r.trace, "--topology", topology); result.status != 0 || !strings.Contains(result.stdout+result.stderr, "left out so far") {
		t.Errorf("while it records: %+v", result)
	}
	recorder.stop()
	if result := r.med("info", r.trace, "--topology", topology); result.status != 2 || !strings.Contains(result.stderr, "later") {
		t.Errorf("once it has ended: %+v", result)
	}
}

func TestRecordIsFollowedByCheck(t *testing.T) {
	r := newRecordRig(t)
	r.addLinkedPair()
	recorder := r.record("--ovs")
	follower := medCommand(t, "check", r.trace, "--follow")
	log := r.trace + ".findings"
	out, err := os.Create(log)
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	follower.Stdout = out
	r.ns.Background(follower)
	mentions := func(n int) func() bool {
		return func() bool {
			text, _ := os.ReadFile(log)
			return strings.Count(string(text), "blackhole") >= n
		}
	}
	r.Ofctl("del-flows", "b")
	eventually(t, "the blackhole opens", mentions(1))
	r.Ofctl("add-flow", "b", "ip,nw_dst=192.0.2.2,actions=output:2")
	eventually(t, "the blackhole closes", mentions(2))
	recorder.stop()
	if _ = follower.Wait(); follower.ProcessState.ExitCode() != 1 {
		t.Errorf("med check --follow ended with %v", follower.ProcessState)
	}
}

func TestRecordServesMetricsOnLoopback(t *testing.T) {
	t.Parallel()
	r := newLoadRig(t)
	testenv.Programs(t, "ss")
	r.record("--metrics", ":9099")
	if listeners := r.ns.Run("ss", "-Hltn"); strings.Count(listeners, "127.0.0.1:") != strings.Count(listeners, "\n") {
		t.Errorf("not all are on loopback:\n%s", listeners)
	}
	r.connect().flood(5000, 1e6)
	eventually(t, "the metrics count the events", func() bool {
		conn := dialIn(t, r.ns, "127.0.0.1:9099")
		_, _ = io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n")
		page, _ := io.ReadAll(conn)
		return strings.Contains(string(page), "\nmed_events_total 50") && strings.Contains(string(page), "\nmed_gaps_total 0\n")
	})
}
