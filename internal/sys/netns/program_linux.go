package netns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// Output runs one of the system's programs in the namespace, and returns what it printed. If the
// program fails, the error is its complaint.
func (ns *Namespace) Output(ctx context.Context, input, program string, args ...string) (string, error) {
	for _, folder := range []string{"", "/usr/sbin", "/sbin"} { // an ordinary user's PATH lacks these
		path, err := exec.LookPath(filepath.Join(folder, program))
		if err != nil {
			continue
		}
		var stdout, stderr strings.Builder
		cmd := exec.CommandContext(ctx, path, args...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
		if err := ns.Start(cmd); err != nil {
			return "", err
		}
		if err := cmd.Wait(); err != nil {
			return "", errors.New(cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
		}
		return stdout.String(), nil
	}
	return "", fmt.Errorf("%s is not installed", program)
}
