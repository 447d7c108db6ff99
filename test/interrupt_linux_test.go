package test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// A dump that is a pipe stands for a load of any length: only the signal can end it.
func TestASignalEndsALoad(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		signal syscall.Signal
		args   string
	}{
		{syscall.SIGTERM, "check"}, {syscall.SIGINT, "check"}, {syscall.SIGTERM, "info"}, {syscall.SIGINT, "races"},
		{syscall.SIGTERM, "ui"}, {syscall.SIGINT, "import -o out.med"},
	} {
		t.Run(c.args+"/"+c.signal.String(), func(t *testing.T) {
			t.Parallel()
			folder := t.TempDir()
			dump := filepath.Join(folder, "s1.flows")
			if err := syscall.Mkfifo(dump, 0o600); err != nil {
				t.Fatal(err)
			}
			var stderr bytes.Buffer
			cmd := medCommand(t, append(strings.Fields(c.args), dump)...)
			cmd.Dir, cmd.Stderr = folder, &stderr
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			var pipe *os.File
			eventually(t, "med reads the dump", func() bool {
				pipe, _ = os.OpenFile(dump, os.O_WRONLY|syscall.O_NONBLOCK, 0) // this fails without a reader
				return pipe != nil
			})
			defer pipe.Close()
			if err := cmd.Process.Signal(c.signal); err != nil {
				t.Fatal(err)
			}
			ended := make(chan error, 1)
			go func() { ended <- cmd.Wait() }()
			eventually(t, "med ends", func() bool { return len(ended) > 0 })
			if status := cmd.ProcessState.ExitCode(); status != 2 || stderr.String() != "med: interrupted\n" {
				t.Errorf("it ended with status %d and %q", status, &stderr)
			}
			if left, _ := os.ReadDir(folder); len(left) != 1 {
				t.Errorf("it left %v", left)
			}
		})
	}
}
