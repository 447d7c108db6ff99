package test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/traces"
)

// recordedLoad checks that the flow-mods above an event are numbered 1, 2, 3 and so on. It returns
// how many there are, the last one's cookie, and the trace's last event.
func recordedLoad(t testing.TB, path string, after uint64) (count int, cookie, last uint64) {
	t.Helper()
	reader, err := traces.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	for e, err := range reader.Events(after) {
		if err != nil {
			t.Fatal(err)
		}
		if e.Kind == traces.ToSwitch && openflow.TypeOf(e.Data) == openflow.TypeFlowMod {
			if count, cookie = count+1, cookieOf(e.Data); int(openflow.XID(e.Data)) != count {
				t.Fatalf("flow-mod %d is where %d should be", openflow.XID(e.Data), count)
			}
		}
	}
	return count, cookie, reader.Span().Last
}

// longestStall syncs a file again and again until done, and returns the longest that a turn took.
func longestStall(path string, done <-chan struct{}) (longest time.Duration) {
	for {
		start := time.Now()
		if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600); err == nil {
			_, _ = file.WriteString("x")
			file.Close()
		}
		select {
		case <-done:
			return max(longest, time.Since(start))
		case <-time.After(10 * time.Millisecond):
			longest = max(longest, time.Since(start))
		}
	}
}

// killDuringBurst kills a recorder, and returns how much of the burst it lost, the machine's longest
// stall meanwhile, and the trace's last event.
func (r *loadRig) killDuringBurst(delay time.Duration, after uint64) (lost, stall time.Duration, last uint64) {
	recorder := r.record()
	channel := r.connect()
	start, killed := uint64(time.Now().UnixNano()), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { stall = longestStall(r.trace+".probe", killed) })
	running.Go(func() {
		for channel.send(20) == nil {
			time.Sleep(2 * time.Millisecond)
		}
	})
	time.Sleep(delay)
	recorder.signal(syscall.SIGKILL)
	close(killed)
	_ = recorder.Wait()
	running.Wait()
	_, cookie, last := recordedLoad(r.t, r.trace, after)
	return time.Duration(max(channel.received.Load(), start) - max(cookie, start)), stall, last
}

func TestRecordKilledAtRandomMoments(t *testing.T) {
	t.Parallel()
	const recorders, kills, promise = 4, 25, 250 * time.Millisecond
	var running sync.WaitGroup
	for seed := range uint64(recorders) {
		running.Go(func() {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				r, dice := newLoadRig(t), rand.New(rand.NewPCG(seed, 0))
				var last uint64
				var worst time.Duration
				for range kills {
					var lost, stall time.Duration
					lost, stall, last = r.killDuringBurst(time.Duration(dice.Int64N(int64(2*promise))), last)
					// No recorder can keep the promise while the machine itself stands still.
					if worst = max(worst, lost); lost > promise && stall < promise/5 {
						t.Errorf("lost the last %v", lost)
					}
				}
				t.Logf("lost at most %v", worst)
				if info := medJSON[recordInfo](t, 0, "info", r.trace); len(info.Nodes) != 1 || len(info.Gaps) < kills/2 {
					t.Errorf("%d nodes and %d gaps", len(info.Nodes), len(info.Gaps))
				}
			})
		})
	}
	running.Wait()
}

func TestRecordSurvivesAFullDisk(t *testing.T) {
	r := newRecordRig(t)
	testenv.Programs(t, "unshare", "nsenter", "mount")
	controller := r.startOSKen()
	r.addControlledPair("tcp:127.0.0.1:6633")
	disk := filepath.Dir(r.trace)
	recorder := startRecorderProcess(t, r.ns, exec.Command("unshare", "--mount", "sh", "-ec",
		`mount -t tmpfs -o size=4m none "$0"; exec med record --proxy 6633=6653 -o "$1"`, disk, r.trace))
	r.enter = []string{"nsenter", "--mount", fmt.Sprint("--target=", recorder.Process.Pid)}
	controller.round(1)
	before := r.caughtUp("s1")

	filler := fmt.Sprint("/proc/", recorder.Process.Pid, "/root", disk, "/filler")
	if os.WriteFile(filler, make([]byte, 4<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	round := 1
	eventually(t, "the file's own free pages are used up", func() bool {
		round++
		controller.round(round) // the channel works all the while
		return strings.Contains(recorder.said(), "LOSING EVENTS")
	})
	controller.round(round + 1)
	r.wantPast(before)

	if err := os.Remove(filler); err != nil {
		t.Fatal(err)
	}
	r.wantPast(before, r.caughtUp("s1"), r.caughtUp("s2"))
	if gaps := r.info().Gaps; len(gaps) < 2 || !strings.Contains(gaps[0].Reason, "no space left") {
		t.Errorf("gaps: %+v", gaps)
	}
	recorder.stop()
}

func TestRecordKeepsOnlyRecentHistory(t *testing.T) {
	r := newRecordRig(t)
	r.AddBridge("br0")
	recorder := r.record("--ovs", "--keep", "1s")
	r.Ofctl("add-group", "br0", "group_id=1,type=all,bucket=output:1")
	r.OfctlInput(manyFlows("", 100, "group:1"), "add-flows", "br0", "-")
	r.Ofctl("add-flow", "br0", "arp,idle_timeout=600,actions=flood")
	old := r.caughtUp("br0")
	port := 0
	eventually(t, "the first changes are dropped", func() bool {
		port++
		r.Ofctl("add-flow", "br0", fmt.Sprintf("table=1,actions=output:%d", port))
		return r.info().Start.After(old.at)
	})
	r.caughtUp("br0")
	recorder.stop()
	last := r.dump("br0")
	last.at = time.Now()
	r.wantPast(last)
	if info := r.info(); len(info.Gaps) > 0 || info.Counts["request_forward"] > 0 {
		t.Errorf("%+v", info)
	}
}

func TestRecordStaysUnderItsSizeLimit(t *testing.T) {
	t.Parallel()
	r := newLoadRig(t)
	recorder := r.record("--max-size", "400kB")
	channel := r.connect()
	const flowMods = 200_000 // about five times the limit
	channel.flood(flowMods, 100_000)
	recorder.stop()
	if file, err := os.Stat(r.trace); err != nil || file.Size() > 400_000 {
		t.Errorf("the file: %+v, %v", file, err)
	}
	if info := medJSON[recordInfo](t, 0, "info", r.trace); info.Counts["flow_mod"] > flowMods/2 || len(info.Gaps) > 0 {
		t.Errorf("%+v", info)
	}
	flows := wantMed(t, 0, "show", r.trace, "load")
	if n := strings.Count(flows, fmt.Sprintf("cookie=%#x", channel.received.Load())); n != loadRules {
		t.Errorf("%d of the last %d rules are there", n, loadRules)
	}
}

func TestRecordPassesUnknownBytesOn(t *testing.T) {
	t.Parallel()
	r := newLoadRig(t)
	recorder := r.record()
	hello := encode13(1, &openflow.Hello{})
	for name, stream := range map[string][]byte{
		"a newer version": append(hello[:len(hello):len(hello)], 0x09, 0x77, 0, 12, 0, 0, 0, 1, 'n', 'e', 'w', '!'),
		"a cut message":   append(hello[:len(hello):len(hello)], 0x04, 0x0e, 0, 80, 0, 0, 0, 1, 'c', 'u', 't'),
		"a bad length":    append(hello[:len(hello):len(hello)], bytes.Repeat([]byte{0x04, 0x0e, 0, 3}, 50000)...),
		"TLS":             []byte("\x16\x03\x01\x02\x00\x01"),
	} {
		switchConn := dialIn(t, r.ns, "127.0.0.1:6633")
		controllerConn := acceptOne(t, r.listener)
		// One side ends its stream before the other begins, so the proxy must pass a half-close on.
		for _, ends := range [][2]io.ReadWriter{{switchConn, controllerConn}, {controllerConn, switchConn}} {
			go func() {
				_, _ = ends[0].Write(stream)
				_ = ends[0].(interface{ CloseWrite() error }).CloseWrite()
			}()
			if got, err := io.ReadAll(ends[1]); err != nil || !bytes.Equal(got, stream) {
				t.Errorf("%s: %d of %d bytes came through, then %v", name, len(got), len(stream), err)
			}
		}
	}
	recorder.await("put ssl: before")
}
