package inject_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/testkit/testenv"
)

// packGuest makes an initramfs, in the working folder, that runs this package's tests of lanes.
const packGuest = `
mkdir -p root/{bin,proc,sys,dev,tmp,run,var} && ln -s ../run root/var/run
cp "$(command -v busybox)" "$(command -v ip)" root/bin/
cp --parents $(ldd root/bin/ip | grep -o '/[^ ]*') root/
cp -r "$KERNEL/modules" tests root/
cat >root/init <<'END'
#!/bin/busybox sh
export PATH=/bin CI=1
busybox mount -t proc proc /proc; busybox mount -t sysfs sys /sys; busybox mount -t devtmpfs dev /dev
busybox mount -t tmpfs run /run
for module in /modules/*; do busybox insmod $module; done
/tests -test.v -test.run '^TestLane' -test.parallel 2 -lanes netem
echo "guest status $?"
busybox reboot -f
END
chmod +x root/init
cd root && find . | cpio --quiet -o -H newc >../initramfs
`

// Many kernels have no netem, so the tests of lanes run again in a guest whose kernel does.
func TestNetemUnderQEMU(t *testing.T) {
	t.Parallel()
	testenv.Programs(t, "qemu-system-x86_64", "busybox", "cpio", "ip", "go")
	kernel, err := filepath.Abs("../../../.tools/kernel")
	must(t, err)
	if _, err := os.Stat(kernel + "/vmlinuz"); err != nil || runtime.GOARCH != "amd64" {
		testenv.Lacking(t, "an amd64 machine, and the kernel that scripts/guest-kernel unpacks")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 7*time.Minute)
	defer cancel()
	folder := t.TempDir()
	run := func(dir, program string, args ...string) string {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "KERNEL="+kernel)
		var out strings.Builder
		cmd.Stdout, cmd.Stderr = &out, &out
		must(t, (*netns.Namespace)(nil).Start(cmd)) // so that it ends with the test binary
		if err := cmd.Wait(); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, &out)
		}
		return out.String()
	}
	run(".", "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", folder+"/tests")
	run(folder, "bash", "-ec", packGuest)
	// The guest's clock counts its instructions, so that a busy host does not show in its delays.
	// Without RDRAND it would spend a billion of them on gathering entropy.
	console := run(folder, "qemu-system-x86_64", "-accel", "tcg", "-icount", "shift=0,sleep=off", "-cpu", "qemu64,+rdrand", "-m", "768", "-nic", "none", "-nographic", "-no-reboot",
		"-kernel", kernel+"/vmlinuz", "-initrd", "initramfs", "-append", "console=ttyS0 quiet panic=-1 nokaslr mitigations=off cryptomgr.notests")
	if !strings.Contains(console, "guest status 0") || !strings.Contains(console, "--- PASS: TestLaneDelay") {
		t.Error("the guest's tests failed")
	}
	t.Log(strings.NewReplacer("\x1b", "", "--- ", "").Replace(console))
}
