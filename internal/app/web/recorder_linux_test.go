package web

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/store/tracefile"
)

const recorderVariable = "MED_TEST_RECORDS"

// Given that variable, the test program holds a trace as a recorder does, until its input ends.
func init() {
	path := os.Getenv(recorderVariable)
	if path == "" {
		return
	}
	w := must(store.Record(path))
	store.FileOf(w).Advance(start, nil)
	if err := store.Commit(w, nil, tracefile.Marks{}); err != nil {
		panic(err)
	}
	fmt.Println("recording")
	bufio.NewScanner(os.Stdin).Scan()
	if err := w.Close(); err != nil {
		panic(err)
	}
	os.Exit(0)
}

// startRecorder returns a recorder's process, and what stops it in good order.
func startRecorder(t *testing.T, path string) (*os.Process, func()) {
	cmd := exec.CommandContext(t.Context(), must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), recorderVariable+"="+path), os.Stderr
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	stop := func() {
		in.Close()
		_ = cmd.Wait() // it may have been killed
	}
	t.Cleanup(stop)
	if !bufio.NewScanner(out).Scan() {
		t.Fatal("the recorder did not start")
	}
	return cmd.Process, stop
}

func TestRecorderFreezesDiesAndComesBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "live.med")
	recorder, reap := startRecorder(t, path)
	signal := func(s syscall.Signal) {
		if err := recorder.Signal(s); err != nil {
			t.Fatal(err)
		}
	}
	record(t, path, append(pair("s2", "h1"), dump(1, "s2", 3, "ip,nw_dst=192.0.2.2,actions=output:1"))...)
	b := newTab(t)
	b.visit(serve(t, path).URL)
	b.see("#findings", "None so far")

	signal(syscall.SIGSTOP)
	b.see("#source", "may be frozen", "after 12:00:01.000")
	b.want("#live[hidden]", 1)
	signal(syscall.SIGCONT)
	b.until("the recorder to thaw", func() bool { return b.count("#live[hidden], #source .notice") == 0 })

	signal(syscall.SIGKILL)
	reap()
	b.see("#source", "was killed", "after 12:00:01.000")
	b.see("#findings [data-state=done]", "The rest is not known")
	b.lacks("#findings", "✓")
	b.shoot("killed")

	_, stop := startRecorder(t, path)
	record(t, path, bounce(8, "s2"))
	b.see(".finding", "not over")
	b.see("#time", "12:00:08")
	b.lacks("#source", "killed")
	stop()
	b.see("#source", "ended cleanly at 12:00:08.000")
	b.see("#findings [data-state=done]", "Blackhole")
	b.want(".finding", 1)
}

func TestDroppedHistory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "live.med")
	w := must(store.Record(path))
	defer w.Close()
	mended := func(second int) store.Event { return dump(second, "s2", 3, "ip,nw_dst=192.0.2.2,actions=output:1") }
	record(t, path, append(pair("s2", "h1"), bounce(2, "s2"), mended(3), mended(4), mended(5), mended(6), mended(20))...)
	b := newTab(t)
	b.visit(serve(t, path).URL)
	b.see(".finding", "for 1 s")

	state, through, err := open(t, path).Opening(t.Context(), playback.Moment{Time: start.Add(10 * time.Second)}, nil)
	if err == nil {
		err = w.Drop(through, state)
	}
	if err != nil {
		t.Fatal(err)
	}
	record(t, path, mended(21))
	b.see("#source", "was dropped")
	b.click(".finding", "Its history was dropped")
	b.see("#bearing", "has dropped this history")
	b.see("#panel-finding", "An event that was dropped")
	b.lacks("#panel-finding", "@")
	b.see("#time", "12:00:21")
	b.shoot("dropped")
	for _, old := range []string{"@4", "12:00:02"} {
		b.enter("#time", old+"\r")
		b.see("#time-note", "has dropped that history")
		b.press(kb.End)
		b.see("#time", "12:00:21")
		b.want("#time-note[hidden]", 1)
	}
}

func TestFleetShowsWhoIsHeard(t *testing.T) {
	path := filepath.Join(t.TempDir(), "fleet.med")
	w := must(store.Record(path))
	defer w.Close()
	events := pair("s2", "h1")
	for i, node := range []string{"s1", "s2"} {
		events[i] = event(0, node, store.SwitchDump, payload.SwitchDump{Machine: fmt.Sprint("rack", i+1), Flows: []string{"actions=drop"}})
	}
	record(t, path, events...)
	hear := func(down string) {
		store.FileOf(w).Advance(start, []tracefile.SourceStatus{{Name: "rack1"}, {Name: "rack2", Down: down}})
	}
	hear("")
	b := newTab(t)
	b.visit(serve(t, path).URL)
	b.see("#machines", "2 of 2 heard")
	hear("silent for 5s")
	b.see("#machines", "1 of 2 heard", "rack2 is not heard: silent for 5s")
	b.see("#map-over", "not heard")
	b.shoot("fleet")
	hear("")
	b.until("rack2 to be heard", func() bool { return !strings.Contains(b.text("#map-over, #machines"), "not heard") })
}
