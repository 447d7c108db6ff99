package guest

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

// pack makes an initramfs, in the working folder, that runs the tests there with the flags in $1.
const pack = `
mkdir -p root/{bin,proc,sys,dev,tmp,run,var} && ln -s ../run root/var/run
cp "$(command -v busybox)" "$(command -v ip)" "$(command -v bridge)" root/bin/
cp --parents $(ldd root/bin/{ip,bridge} | grep -o '\s/[^ ]*' | sort -u) root/
cp -r "$KERNEL/modules" tests root/
cat >root/init <<END
#!/bin/busybox sh
export PATH=/bin CI=1 MED_GUEST=1 MED_PACKETS=$MED_PACKETS
busybox mount -t proc proc /proc; busybox mount -t sysfs sys /sys; busybox mount -t devtmpfs dev /dev
busybox mount -t tmpfs run /run
for module in /modules/*; do busybox insmod \$module; done
/tests -test.v $1
echo "guest status \$?"
busybox reboot -f
END
chmod +x root/init
cd root && find . | cpio --quiet -o -H newc >../initramfs
`

// Inside reports whether this process runs in a guest.
func Inside() bool { return os.Getenv("MED_GUEST") != "" }

// Run runs the calling package's tests in a guest, with flags as a shell would take them, and with more
// options for qemu. It fails unless they pass, the one that is named among them.
func Run(t *testing.T, named, flags string, options ...string) {
	t.Helper()
	testenv.Programs(t, "qemu-system-x86_64", "busybox", "cpio", "ip", "bridge", "go")
	ctx, cancel := context.WithTimeout(t.Context(), 7*time.Minute)
	defer cancel()
	var kernel string
	run := func(dir, program string, args ...string) string {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "KERNEL="+kernel)
		var out strings.Builder
		cmd.Stdout, cmd.Stderr = &out, &out
		err := (*netns.Namespace)(nil).Start(cmd) // so that it ends with the test binary
		if err == nil {
			err = cmd.Wait()
		}
		if err != nil {
			t.Fatalf("%s: %v\n%s", program, err, &out)
		}
		return out.String()
	}
	kernel = filepath.Join(filepath.Dir(run(".", "go", "env", "GOMOD")), ".tools", "kernel")
	if _, err := os.Stat(kernel + "/vmlinuz"); err != nil || runtime.GOARCH != "amd64" {
		testenv.Lacking(t, "an amd64 machine, and the kernel that scripts/guest-kernel unpacks")
	}
	folder := t.TempDir()
	run(".", "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", folder+"/tests")
	run(folder, "bash", "-ec", pack, "-", flags)
	// Without RDRAND the guest would spend a billion instructions on gathering entropy.
	console := run(folder, "qemu-system-x86_64", append(options, "-accel", "tcg", "-cpu", "qemu64,+rdrand", "-m", "768", "-nic", "none", "-nographic", "-no-reboot",
		"-kernel", kernel+"/vmlinuz", "-initrd", "initramfs", "-append", "console=ttyS0 quiet panic=-1 nokaslr mitigations=off cryptomgr.notests")...)
	if !strings.Contains(console, "guest status 0") || !strings.Contains(console, "--- PASS: "+named) {
		t.Error("the guest's tests failed")
	}
	t.Log(strings.NewReplacer("\x1b", "", "--- ", "").Replace(console))
}
