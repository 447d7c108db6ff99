package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"golang.org/x/tools/txtar"

	"github.com/med/med/traces/samples"
)

var (
	fencedBlock  = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	consoleBlock = regexp.MustCompile("(?ms)^```console$.*?^```")
	inlineCode   = regexp.MustCompile("`[^`]+`")
	medLine      = regexp.MustCompile(`(?m)(?:^ *(?:[$#] )?|sudo |&& |\| |-- )med ([a-z-].*)`)
	shellWord    = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|[^\s'"])+`)
	shellEnd     = regexp.MustCompile(`^([#|&;<]|2?>)`)
	fileName     = regexp.MustCompile(`\.(med|pcap|pcapng|gz|ya?ml|json|txt|flows)\b|^[\w-]+/$`)
	link         = regexp.MustCompile(`\]\(([^):\s]+)\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor  = regexp.MustCompile(`[^\pL\d _-]`)
)

// pages returns the text of each page of the manual, by its path.
func pages(t *testing.T) map[string]string {
	t.Helper()
	top, _ := filepath.Glob("../../*.md")
	docs, _ := filepath.Glob("../../docs/*.md")
	nested, _ := filepath.Glob("../../docs/*/*.md")
	texts := map[string]string{}
	for _, path := range slices.Concat(top, docs, nested) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[path] = string(text)
	}
	return texts
}

// commandsIn returns the arguments of each run of med in some lines of shell.
func commandsIn(script string) (runs [][]string) {
	for _, found := range medLine.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", " "), -1) {
		args := shellWord.FindAllString(found[1], -1)
		if end := slices.IndexFunc(args, shellEnd.MatchString); end >= 0 {
			args = args[:end]
		}
		for i, arg := range args {
			args[i] = strings.NewReplacer(`"`, "", "'", "").Replace(arg)
		}
		runs = append(runs, args)
	}
	return runs
}

func typedCommands(page string) [][]string {
	return commandsIn(strings.Join(fencedBlock.FindAllString(page, -1), "\n"))
}

func findCommand(args []string) (*cobra.Command, []string, error) {
	root := newRoot()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	cmd, rest, err := root.Find(args)
	cmd.InitDefaultHelpFlag()
	return cmd, rest, err
}

// parseCommand does all that comes before running a command.
func parseCommand(args []string) (*cobra.Command, error) {
	cmd, rest, err := findCommand(args)
	if err == nil {
		err = cmd.ParseFlags(rest)
	}
	if err != nil || cmd.Flags().Changed("help") {
		return cmd, err
	}
	return cmd, errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

func TestExamplesParse(t *testing.T) {
	examples := map[string][][]string{}
	for path, page := range pages(t) {
		examples[path] = typedCommands(page)
	}
	for _, cmd := range withDescendants(newRoot()) {
		examples["the help of "+cmd.CommandPath()] = commandsIn(cmd.Example)
	}
	for place, runs := range examples {
		for _, args := range runs {
			if _, err := parseCommand(args); err != nil {
				t.Errorf("%s: med %s: %v", place, strings.Join(args, " "), err)
			}
		}
	}
}

// Prose leaves out arguments and values, so only the names are checked.
func TestProseNamesRealCommandsAndFlags(t *testing.T) {
	flagName := regexp.MustCompile(`^\[?--([a-z][a-z-]*)`)
	for path, page := range pages(t) {
		for _, code := range inlineCode.FindAllString(fencedBlock.ReplaceAllString(page, ""), -1) {
			for _, args := range commandsIn(strings.ReplaceAll(strings.Trim(code, "`"), "\n", " ")) {
				cmd, rest, err := findCommand(args)
				if err != nil {
					t.Errorf("%s: %s: %v", path, code, err)
				}
				for _, arg := range rest {
					if name := flagName.FindStringSubmatch(arg); name != nil && cmd.Flag(name[1]) == nil {
						t.Errorf("%s: %s: there is no flag %s", path, code, arg)
					}
				}
			}
		}
	}
}

// enterSamples moves to a new folder with the samples, under the names that the manual gives them.
func enterSamples(t *testing.T, dumps *txtar.Archive) {
	t.Chdir(t.TempDir())
	files, err := txtar.FS(dumps)
	if err == nil {
		err = errors.Join(os.CopyFS(".", files), os.CopyFS(".", samples.Files),
			os.Link("reroute.pcap", "capture.pcap"), os.Link("reroute.pcap", "channel.pcap"))
	}
	if err != nil {
		t.Fatal(err)
	}
}

// runnable reports whether a command needs nothing but the files that are here, and ends by itself.
func runnable(cmd *cobra.Command, args []string) bool {
	if !slices.Contains([]string{"check", "demo", "diff", "import", "info", "log", "races", "reach", "show", "tables", "topology", "trace", "version"}, cmd.Name()) ||
		slices.ContainsFunc([]string{"follow", "live", "confirm", "against"}, cmd.Flags().Changed) {
		return false
	}
	for i, arg := range args {
		isSource := cmd.Name() != "demo" && arg == cmd.Flags().Arg(0)
		isOutput := i > 0 && slices.Contains([]string{"-o", "--output", "--html", "--report"}, args[i-1])
		// An input that is missing, or an output that is taken, belongs to another story than the samples'.
		if _, err := os.Stat(arg); (isSource || fileName.MatchString(arg)) && isOutput == (err == nil) {
			return false
		}
	}
	return true
}

func TestExamplesRun(t *testing.T) {
	dumps, err := txtar.ParseFile("testdata/manual.txtar")
	if err != nil {
		t.Fatal(err)
	}
	ran := 0
	for path, page := range pages(t) {
		page = consoleBlock.ReplaceAllString(page, "") // TestManual in package test runs those
		t.Run(filepath.Base(path), func(t *testing.T) {
			enterSamples(t, dumps)
			folder, _ := os.Getwd()
			for _, args := range typedCommands(page) {
				if cmd, err := parseCommand(args); err != nil || !runnable(cmd, args) {
					continue
				}
				var said bytes.Buffer
				root := newRoot()
				root.SetArgs(args)
				root.SetOut(&said)
				root.SetErr(&said)
				err := root.ExecuteContext(t.Context())
				if err != nil && !errors.Is(err, exitFindings) && !errors.Is(err, exitUnknown) {
					t.Errorf("med %s: %v\n%s", strings.Join(args, " "), err, &said)
				}
				t.Log("ran med", strings.Join(args, " "))
				t.Chdir(folder) // med demo leaves it
				ran++
			}
		})
	}
	if ran < 10 {
		t.Errorf("only %d commands of the manual were run", ran)
	}
}

func TestLinksResolve(t *testing.T) {
	texts := pages(t)
	for path, page := range texts {
		for _, found := range link.FindAllStringSubmatch(fencedBlock.ReplaceAllString(page, ""), -1) {
			target, anchor, _ := strings.Cut(found[1], "#")
			if target = filepath.Join(filepath.Dir(path), target); strings.HasPrefix(found[1], "#") {
				target = path
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if anchor != "" && !slices.Contains(anchorsOf(texts[target]), anchor) {
				t.Errorf("%s: %s has no heading #%s", path, target, anchor)
			}
		}
	}
}

func anchorsOf(page string) (anchors []string) {
	for _, found := range heading.FindAllStringSubmatch(fencedBlock.ReplaceAllString(page, ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
	}
	return anchors
}
