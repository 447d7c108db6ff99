package test

import (
	"bytes"
	"compress/gzip"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/testkit/testenv"
)

// inflating returns a small gzip file that holds a text over and over, for so many MiB.
func inflating(text string, mebibytes int) string {
	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	_, _ = w.Write(bytes.Repeat([]byte(text), 1<<20/len(text)))
	w.Close()
	return strings.Repeat(member.String(), mebibytes)
}

// aliasBomb returns YAML list items whose aliases stand for a thousand million values.
func aliasBomb() string {
	text := "- &a [x, x]\n"
	for name := 'b'; name < 'k'; name++ {
		text += "- &" + string(name) + " [" + strings.Repeat("*"+string(name-1)+", ", 10) + "]\n"
	}
	return text
}

// Past a limit, med must refuse in a few words, within 3 GiB and 30 s of processor time.
func TestLimits(t *testing.T) {
	testenv.Programs(t, "prlimit")
	const (
		dump     = "check FILE"
		topology = "check ok.flows --topology FILE"
		policy   = "check ok.flows --policy FILE"
		change   = "check ok.flows --apply FILE"
		scenario = "frack run FILE --dry-run"
	)
	long, nested := strings.Repeat("q", 2<<20), strings.Repeat("[", 1<<20)
	clones := "actions=" + strings.Repeat("clone(", 50_000) + "drop" + strings.Repeat(")", 50_000)
	for _, c := range []struct{ file, command, text, want string }{
		{"huge.flows.gz", dump, inflating("priority=1,ip,nw_dst=192.0.2.100 actions=output:1000,output:200\n", 600), "more than 200 times its size"},
		{"blank.flows.gz", dump, inflating("\n", 100), "more than 8388608 lines"},
		{"line.flows.gz", dump, inflating("output:1,", 30), "longer than 4 MiB"},
		{"line.log", dump, "2026-01-01T00:00:00.000Z|00001|bridge|INFO|" + strings.Repeat(long, 3), "longer than 4 MiB"},
		{"huge.yaml.gz", topology, inflating("[a,b,c],", 17), "more than 16 MiB"},
		{"nested.flows", dump, clones, "100"},
		{"nested.change", change, "ok add " + clones, "100"},
		{"nested.routes", dump, `[{"dst": ` + nested, "32"},
		{"nested-topology.json", topology, `{"links": ` + nested, "depth"},
		{"nested-policy.yaml", policy, nested, "depth"},
		{"nested-scenario.yaml", scenario, "steps: " + nested, "depth"},
		{"aliases-topology.yaml", topology, "links:\n" + aliasBomb(), "expected"},
		{"aliases-policy.yaml", policy, aliasBomb(), "expected"},
		{"steps.yaml", scenario, "iface: absent\nfor: 1s\nsteps:\n" + strings.Repeat("- {loss: 1%}\n", 1001), "1000"},
		{"long.flows", dump, "ip actions=drop\npriority=1," + long + " actions=drop", ":2:"},
		{"long.routes", dump, "192.0.2.0/24 dev eth0\n192.0.2.0/25 via " + long, ":2:"},
		{"long.change", change, long + " add actions=drop", ":1:"},
		{"long-topology.yaml", topology, "links: [[" + long + ", b]]", ":1:"},
		{"long-policy.yaml", policy, "- reach: {to: ok, from: " + long + "}", ":1:"},
		{"long-scenario.yaml", scenario, "steps:\n- loss: " + long, ":2:"},
	} {
		t.Run(c.file, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			args := strings.Fields(strings.Replace(c.command, "FILE", c.file, 1))
			cmd := exec.CommandContext(ctx, "prlimit", append([]string{"--data=3221225472", "--cpu=30", medPath}, args...)...)
			cmd.Dir = t.TempDir()
			for name, text := range map[string]string{c.file: c.text, "ok.flows": "ip actions=drop\n"} {
				if err := os.WriteFile(filepath.Join(cmd.Dir, name), []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			got := runCommand(t, cmd)
			if said := got.stderr; got.status != 2 || !strings.Contains(said, c.file) || !strings.Contains(said, c.want) || len(said) > 2000 {
				t.Errorf("want status 2, the file's name and %q; got %d and %d bytes: %.600s", c.want, got.status, len(said), said)
			}
		})
	}
}
