package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/med/med/internal/codec/frrconf"
)

// planFRR saves the running configuration of a router's FRR, if it has one. FRR keeps the sockets of
// a namespace's daemons in a folder of that name.
func (t *taker) planFRR(router, namespace string) {
	sockets := filepath.Join("/var/run/frr", namespace)
	if _, err := os.Stat(filepath.Join(sockets, "zebra.vty")); errors.Is(err, fs.ErrNotExist) {
		return
	}
	t.jobs = append(t.jobs, &job{file: router + ".conf", read: func(ctx context.Context) ([]byte, error) {
		config, err := exec.CommandContext(ctx, "vtysh", "--vty_socket", sockets, "-c", "show running-config").Output()
		if err != nil {
			return nil, fmt.Errorf("vtysh cannot read FRR's configuration, which takes root or the group frrvty: %w", err)
		}
		return frrconf.WithoutSecrets(config), nil
	}})
}
