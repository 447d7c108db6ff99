package test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/med/med/debugger"
	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/internal/verdict"
)

// A follower is a running med check --follow --json.
type follower struct {
	*recorderProcess
	out string
}

func (p *routerPair) follow(trace string, args ...string) follower {
	p.t.Helper()
	out, err := os.CreateTemp(p.folder, "findings")
	if err != nil {
		p.t.Fatal(err)
	}
	defer out.Close()
	cmd := medCommand(p.t, append([]string{"check", p.path(trace), "--follow", "--json"}, args...)...)
	cmd.Stdout = out
	return follower{startProcess(p.t, p.r1, cmd), out.Name()}
}

// told returns the loops that it has printed.
func (f follower) loops() (findings []verdict.Finding) {
	text, _ := os.ReadFile(f.out)
	for line := range strings.Lines(string(text)) {
		var finding verdict.Finding
		if json.Unmarshal([]byte(line), &finding) == nil && finding.Kind == verdict.KindLoop {
			findings = append(findings, finding)
		}
	}
	return findings
}

// scrape returns the metrics at an address of a namespace, or "".
func scrape(ns *netnstest.Namespace, address string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(_ context.Context, _, _ string) (conn net.Conn, err error) {
		return conn, ns.Do(func() error {
			conn, err = net.Dial("tcp", address)
			return err
		})
	}}}
	response, err := client.Get("http://" + address + "/metrics")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

func TestAlertsOutlastTheRecorder(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "promtool")
	p := newRouterPair(t)
	record := func() *recorderProcess {
		return p.record("t.med", "--netns", p.r1.Name, "--netns", p.r2.Name, "--metrics", "9107")
	}
	shows := func(line string) {
		t.Helper()
		eventually(t, "the metrics show "+line, func() bool { return strings.Contains(scrape(p.r1, "127.0.0.1:9108"), "\n"+line+"\n") })
	}
	const looping = `med_open_findings{kind="loop"} 1`
	recorder := record()
	alerts, patient := p.follow("t.med", "--metrics", "9108", "--longer-than", "100ms"), p.follow("t.med", "--longer-than", "1h")
	shows(`med_source_up{source="netns ` + p.r1.Name + `"} 1`)
	p.loop("add")
	shows(looping)

	metrics := scrape(p.r1, "127.0.0.1:9108")
	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(metrics)
	for _, cmd := range []*exec.Cmd{lint, exec.Command("promtool", "test", "rules", "testdata/med-alerts-test.yml")} {
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", cmd, err, out)
		}
	}
	rules, _ := os.ReadFile("../packaging/med-alerts.yml")
	for _, name := range regexp.MustCompile(`med_\w+`).FindAllString(string(rules), -1) {
		if !strings.Contains(metrics+scrape(p.r1, "127.0.0.1:9107"), "\n"+name) {
			t.Errorf("the rules name %s, which is not served", name)
		}
	}

	recorder.signal(syscall.SIGKILL)
	_ = recorder.Wait()
	alerts.await("the recorder is gone")
	shows("med_recorder_up 0")
	recorder = record()
	alerts.await("the recorder is back")
	patient.await("the recorder is back")
	p.loop("del")
	shows(`med_open_findings{kind="loop"} 0`)
	eventually(t, "the end is printed", func() bool { return len(alerts.loops()) >= 2 })
	recorder.signal(syscall.SIGKILL)
	_ = recorder.Wait()
	eventually(t, "the recorder is missed again", func() bool { return strings.Count(patient.said(), "the recorder is gone") == 2 })
	patient.signal(syscall.SIGTERM)
	if _ = patient.Wait(); patient.ProcessState.ExitCode() != 3 || patient.loops() != nil {
		t.Errorf("with no recorder and only a brief loop: %v, %+v", patient.ProcessState, patient.loops())
	}
	if report := medJSON[debugger.Report](t, 0, "check", p.path("t.med"), "--longer-than", "1h"); !slices.ContainsFunc(report.Notes, func(note string) bool {
		return strings.Contains(note, "lasted 1h0m0s or less")
	}) {
		t.Errorf("%+v", report)
	}

	recorder = record()
	p.loop("add")
	shows(looping)
	if err := os.Remove(p.path("t.med")); err != nil {
		t.Fatal(err)
	}
	alerts.await("a new file")
	eventually(t, "the new file has the loop", func() bool { return runMed(t, "check", p.path("t.med")).status == 1 })
	time.Sleep(200 * time.Millisecond) // room for a wrong alert
	p.loop("del")
	shows(`med_open_findings{kind="loop"} 0`)
	recorder.stop()
	alerts.signal(syscall.SIGTERM)
	_ = alerts.Wait()
	if loops := alerts.loops(); len(loops) != 4 || loops[0].ID != loops[1].ID || loops[2].ID != loops[3].ID || alerts.ProcessState.ExitCode() != 1 {
		t.Errorf("two loops were told of as %+v, and it ended with %v", loops, alerts.ProcessState)
	}
}

// BenchmarkFleetAlert measures from a change of route on one of two machines to the printing of its finding.
func BenchmarkFleetAlert(b *testing.B) {
	p := newRouterPair(b)
	collector := startRecorderProcess(b, p.r1, medCommand(b, "collect", "-o", p.path("fleet.med"), "--listen", "4222"))
	defer collector.stop()
	for _, r := range []*netnstest.Namespace{p.r1, p.r2} {
		defer p.record(r.Name+".med", "--netns", r.Name, "--machine", "m-"+r.Name, "--to", "nats://127.0.0.1:4222").stop()
	}
	eventually(b, "the machines are linked", func() bool { return len(medJSON[recordInfo](b, 0, "info", p.path("fleet.med")).Links) == 1 })
	alerts := p.follow("fleet.med")
	var times []time.Duration
	for b.Loop() {
		for range 10 {
			for _, op := range []string{"add", "del"} {
				time.Sleep(1100*time.Millisecond + time.Duration(len(times))*13*time.Millisecond) // a finding of its own, at any phase of the heartbeat
				began := time.Now()
				p.loop(op)
				eventually(b, "the loop is told of", func() bool { return len(alerts.loops()) > len(times) })
				times = append(times, time.Since(began))
			}
		}
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds(), "median-s")
	b.ReportMetric(times[len(times)-1].Seconds(), "worst-s")
}

func TestFleetLosesNothingWhenItsProcessesAreKilled(t *testing.T) {
	t.Parallel()
	p := newRouterPair(t)
	collect := func() *recorderProcess {
		return startRecorderProcess(t, p.r1, medCommand(t, "collect", "-o", p.path("fleet.med"), "--listen", "4222"))
	}
	record := func(r *netnstest.Namespace) *recorderProcess {
		return p.record(r.Name+".med", "--netns", r.Name, "--machine", "m-"+r.Name, "--to", "nats://127.0.0.1:4222")
	}
	updates := func(trace string) (texts []string) {
		for _, e := range medJSON[[]struct{ Text string }](t, 0, "log", p.path(trace), "--kind", "router_update", "--node", p.r1.Name) {
			texts = append(texts, e.Text)
		}
		return texts
	}
	added := 0
	add := func() {
		var routes []string
		for range 100 {
			routes, added = append(routes, fmt.Sprintf("route add blackhole 20.0.%d.%d", added>>8, added&255)), added+1
		}
		p.r1.IP(routes...)
		eventually(t, "the routes are recorded", func() bool { return len(updates(p.r1.Name+".med")) >= added })
	}
	collector, recorder := collect(), record(p.r1)
	record(p.r2)
	eventually(t, "the machines are linked", func() bool { return len(medJSON[recordInfo](t, 0, "info", p.path("fleet.med")).Links) == 1 })
	add()
	collector.signal(syscall.SIGKILL) // and with it the broker
	add()
	recorder.signal(syscall.SIGKILL)
	_, _ = collector.Wait(), recorder.Wait()
	record(p.r1)
	collect()
	add()
	p.loop("add")
	eventually(t, "the fleet's trace has each update once", func() bool { return slices.Equal(updates("fleet.med"), updates(p.r1.Name+".med")) })
	eventually(t, "the loop between the machines is found", func() bool { return runMed(t, "check", p.path("fleet.med"), "--only", "loop").status == 1 })
}
