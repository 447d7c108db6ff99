package test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/med/med/internal/testkit/testenv"
)

// medPath is the binary under test. Its folder is first on the PATH, and any user may run it.
var medPath string

func TestMain(m *testing.M) {
	status, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

func buildAndRun(m *testing.M) (int, error) {
	folder, err := os.MkdirTemp("", "med-test-")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(folder)
	medPath = filepath.Join(folder, "med")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", medPath, "../cmd/med")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return 1, fmt.Errorf("building med: %w\n%s", err, out)
	}
	// No test may reach the machine's own labs, faults or Open vSwitch, even if it sets nothing.
	err = errors.Join(os.Chmod(folder, 0o755),
		os.Setenv("PATH", folder+string(os.PathListSeparator)+os.Getenv("PATH")),
		os.Setenv("MED_RUNDIR", filepath.Join(folder, "run")),
		os.Setenv("OVS_RUNDIR", filepath.Join(folder, "ovs")))
	if err != nil {
		return 1, err
	}
	return m.Run(), nil
}

// A medResult is how a run of med ended.
type medResult struct {
	stdout, stderr string
	status         int
}

// medCommand prepares a run of med that is killed when the test ends. Append to its Env to change that.
func medCommand(t testing.TB, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), medPath, args...)
	cmd.Env = os.Environ()
	return cmd
}

// runCommand runs a command to its end, whatever its status.
func runCommand(t testing.TB, cmd *exec.Cmd) medResult {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return medResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// runMed runs med to its end, whatever its status.
func runMed(t testing.TB, args ...string) medResult {
	t.Helper()
	return runCommand(t, medCommand(t, args...))
}

// wantMed runs med, requires an exit status, and returns the standard output.
func wantMed(t testing.TB, status int, args ...string) string {
	t.Helper()
	result := runMed(t, args...)
	if result.status != status {
		t.Fatalf("med %q exited with %d, want %d\n%s%s", args, result.status, status, result.stdout, result.stderr)
	}
	return result.stdout
}

// medJSON is wantMed with --json, and decodes the output.
func medJSON[T any](t testing.TB, status int, args ...string) (value T) {
	t.Helper()
	out := wantMed(t, status, append(args[:len(args):len(args)], "--json")...)
	if err := json.Unmarshal([]byte(out), &value); err != nil {
		t.Fatalf("med %q: %v\n%s", args, err, out)
	}
	return value
}

// eventually polls until a condition holds, and fails the test if a generous time passes first.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestScripts(t *testing.T) {
	repo, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	type testKey struct{}
	testscript.Run(t, testscript.Params{
		Dir: "scripts",
		Setup: func(env *testscript.Env) error {
			env.Values[testKey{}] = env.T()
			env.Setenv("REPO", repo)
			env.Setenv("MED_RUNDIR", filepath.Join(env.WorkDir, ".run"))
			env.Setenv("OVS_RUNDIR", filepath.Join(env.WorkDir, ".ovs"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status": scriptStatus,
			"needs": func(ts *testscript.TestScript, _ bool, needs []string) {
				scriptNeeds(ts, ts.Value(testKey{}).(testing.TB), needs)
			},
		},
	})
}

func scriptNeeds(ts *testscript.TestScript, t testing.TB, needs []string) {
	for _, need := range needs {
		switch need {
		case "root":
			testenv.Root(t)
		case "corpus":
			ts.Setenv("CORPUS", testenv.Corpus(t))
		default:
			testenv.Programs(t, need)
		}
	}
}

func scriptStatus(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: status N PROGRAM ARG...")
	}
	want, err := strconv.Atoi(args[0])
	ts.Check(err)
	got := 0
	err = ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if got != want {
		ts.Fatalf("exit status %d, want %d", got, want)
	}
}
