package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/traces/samples"
)

var consoleBlock = regexp.MustCompile("(?ms)^```console\n(.*?)^```")

// A typedCommand is a line of shell from the manual, with the output that the manual shows for it.
type typedCommand struct{ line, shown string }

// typedCommands returns the commands of a page's console blocks.
func typedCommands(page string) (commands []typedCommand) {
	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		for _, part := range strings.Split("\n"+strings.ReplaceAll(block[1], "\\\n", ""), "\n$ ")[1:] {
			line, shown, _ := strings.Cut(part, "\n")
			commands = append(commands, typedCommand{line, strings.TrimSpace(shown)})
		}
	}
	return commands
}

// shows reports whether the output is what the manual shows. There "…" stands for any text within
// a line, and on a line of its own for any number of lines.
func (c typedCommand) shows(output string) bool {
	var pattern strings.Builder
	for line := range strings.SplitSeq(c.shown, "\n") {
		if strings.TrimSpace(line) == "…" {
			pattern.WriteString(`(?:.*\n)*`)
		} else {
			pattern.WriteString(strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*") + `\n`)
		}
	}
	return regexp.MustCompile(`\A` + pattern.String() + `\z`).MatchString(strings.TrimSpace(output) + "\n")
}

// TestManual types each page's console blocks into a shell, among the samples, and compares the output.
func TestManual(t *testing.T) {
	t.Parallel()
	guides, _ := filepath.Glob("../docs/guides/*.md")
	reference, _ := filepath.Glob("../docs/reference/*.md")
	if len(guides) == 0 {
		t.Fatal("there are no guides")
	}
	for _, path := range slices.Concat([]string{"../README.md"}, guides, reference) {
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if commands := typedCommands(string(page)); len(commands) > 0 {
			t.Run(strings.TrimPrefix(path, "../"), func(t *testing.T) { typeCommands(t, commands) })
		} else if slices.Contains(guides, path) {
			t.Errorf("%s has no commands to run", path)
		}
	}
}

func typeCommands(t *testing.T, commands []typedCommand) {
	t.Parallel()
	folder := t.TempDir()
	if err := os.CopyFS(folder, samples.Files); err != nil {
		t.Fatal(err)
	}
	var ns *netnstest.Namespace // from the first command that runs in the background
	shell := func(script string) *exec.Cmd {
		words := []string{"sh", "-c", script}
		if ns != nil {
			words = append([]string{"ip", "netns", "exec", ns.Name}, words...)
		}
		cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
		cmd.Dir, cmd.Env = folder, append(os.Environ(), "MED_RUNDIR="+filepath.Join(folder, "run"))
		return cmd
	}
	status := 0
	for _, c := range commands {
		if strings.Contains(c.line, "med rehearse") || strings.Contains(c.line, "med emulate") {
			needsLab(t)
		}
		if line, inBackground := strings.CutSuffix(c.line, " &"); inBackground {
			if ns == nil {
				ns = netnstest.New(t, "manual")
			}
			cmd := shell("exec " + line)
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = cmd.Wait() })
			continue
		}
		script := fmt.Sprintf("(exit %d); %s", status, c.line)
		result := runCommand(t, shell(script))
		for began := time.Now(); ns != nil && !c.shows(result.stdout) && time.Since(began) < time.Minute; {
			time.Sleep(200 * time.Millisecond) // for those in the background to catch up
			result = runCommand(t, shell(script))
		}
		if status = result.status; !slices.Contains([]int{0, 1, 3}, status) || !c.shows(result.stdout) {
			t.Errorf("$ %s\nexited with %d and printed:\n%s%s\nThe manual shows:\n%s", c.line, status, result.stdout, result.stderr, c.shown)
		}
	}
}
