package test

import (
	"debug/elf"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/med/med/internal/testkit/testenv"
)

const modulePath = "github.com/med/med"

// shellIn runs a script in a folder, with its arguments as $1 and on, and requires it to succeed.
func shellIn(t *testing.T, folder, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", append([]string{"-euo", "pipefail", "-c", script, "-"}, args...)...)
	cmd.Dir, cmd.Env = folder, append(os.Environ(), "CGO_ENABLED=0")
	result := runCommand(t, cmd)
	if result.status != 0 {
		t.Fatalf("%s\nexited with %d\n%s%s", script, result.status, result.stdout, result.stderr)
	}
	return result.stdout
}

// openFolder returns a new folder that any user may write in.
func openFolder(t *testing.T) string {
	t.Helper()
	folder := t.TempDir()
	shellIn(t, folder, "chmod 755 .. && chmod 1777 .")
	return folder
}

// asOrdinaryUser runs a program in a folder, without root and with almost no environment.
func asOrdinaryUser(t *testing.T, folder, program string, args ...string) medResult {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = folder, []string{"PATH=/usr/bin:/bin", "MED_RUNDIR=" + folder + "/run", "OVS_RUNDIR=" + folder + "/ovs"}
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return runCommand(t, cmd)
}

// wantInstalled requires an installed binary to be static, and to serve an ordinary user.
func wantInstalled(t *testing.T, med, version string) {
	t.Helper()
	binary, err := elf.Open(med)
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	if binary.Section(".interp") != nil {
		t.Errorf("%s is not static", med)
	}
	home := openFolder(t)
	for _, step := range []struct{ command, want string }{
		{"version", version},
		{"demo samples", "loop"},
		{"check samples/reroute.pcap --json", `"findings": []`},
	} {
		if got := asOrdinaryUser(t, home, med, strings.Fields(step.command)...); got.status != 0 || !strings.Contains(got.stdout, step.want) {
			t.Errorf("med %s: want %q, got %+v", step.command, step.want, got)
		}
	}
}

func TestPackages(t *testing.T) {
	testenv.Programs(t, "dpkg-deb", "tar")
	folder := openFolder(t)
	// Without -trimpath the build cache already holds every package.
	shellIn(t, "..", `GOFLAGS="-trimpath=false -buildvcs=false" VERSION=v1.2.3 DIST="$1" scripts/dist`, folder)
	shellIn(t, folder, `sha256sum -c SHA256SUMS && mkdir local && tar -xzf ./*.tar.gz -C local --strip-components=1 && dpkg-deb -x ./*.deb .`)
	if got := shellIn(t, folder, "dpkg-deb -f ./*.deb Version"); got != "1.2.3\n" {
		t.Errorf("the package's version is %q", got)
	}
	for prefix, installedAt := range map[string]string{"local": "/usr/local", "usr": "/usr"} {
		tree := filepath.Join(folder, prefix)
		wantInstalled(t, filepath.Join(tree, "bin/med"), "v1.2.3")
		for pattern, want := range map[string]string{
			"share/man/man1/med.1.gz":                  "med-check",
			"share/man/man1/med-check.1.gz":            `\-\-policy`,
			"share/man/man1/med-frack-run.1.gz":        "SCENARIO",
			"share/bash-completion/completions/med":    "__start_med",
			"share/zsh/*/_med":                         "#compdef med",
			"share/fish/vendor_completions.d/med.fish": "complete -c med",
			"lib/systemd/system/med-record.service":    "ExecStart=" + installedAt + "/bin/med record",
			"lib/systemd/system/med-collect.service":   "ExecStart=" + installedAt + "/bin/med collect",
			"share/doc/med/LICENSE":                    "Apache License",
			"share/doc/med/THIRD-PARTY-NOTICES":        "go.etcd.io/bbolt@",
		} {
			if !strings.Contains(shellIn(t, tree, "zcat -f $1", pattern), want) {
				t.Errorf("%s/%s lacks %q", prefix, pattern, want)
			}
		}
	}
}

// The files of the checkout are committed to a new repository, and git is told that the module's
// address means that one.
func TestGoInstall(t *testing.T) {
	testenv.Programs(t, "git")
	folder := openFolder(t)
	commit := shellIn(t, "..", `
		export GIT_DIR="$1/med.git" GIT_CONFIG_GLOBAL=/dev/null
		git init -q --bare
		git --work-tree=. add -A
		git --work-tree=. -c user.name=test -c user.email=test@example.com commit -qm test
		git rev-parse HEAD`, folder)[:12]
	cache := strings.TrimSpace(shellIn(t, folder, "go env GOMODCACHE"))
	t.Cleanup(func() {
		for _, pattern := range []string{modulePath + "@*" + commit, "cache/download/" + modulePath + "/@v/*" + commit + ".*"} {
			copies, _ := filepath.Glob(filepath.Join(cache, pattern))
			for _, path := range copies {
				os.RemoveAll(path)
			}
		}
	})
	shellIn(t, folder, `
		export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$PWD/med.git.insteadOf" GIT_CONFIG_VALUE_0="https://$1"
		GIT_ALLOW_PROTOCOL=file GONOPROXY="$1" GONOSUMDB='*' GOBIN="$PWD" go install -modcacherw -ldflags=-w "$1/cmd/med@$2"`, modulePath, commit)
	wantInstalled(t, filepath.Join(folder, "med"), commit)
}

func TestAppInAnotherModule(t *testing.T) {
	out := shellIn(t, "testdata/whenlost", `
		{ cat go.mod; sed -n '/^require (/,/^)/p' ../../../go.mod; } >"$1/go.mod"
		cp ../../../go.sum "$1"
		go run -modfile "$1/go.mod" -mod=mod -buildvcs=false . ../../../traces/samples/reroute.pcap A in_port=1,ip,nw_dst=192.0.2.2`, t.TempDir())
	if strings.Count(out, "delivered A C B\n") != 3 || strings.Count(out, "possible blackhole at C\n") != 2 {
		t.Errorf("want three detours, of which two were races; got\n%s", out)
	}
}

func TestDoctor(t *testing.T) {
	testenv.Root(t)
	testenv.Programs(t, "ovs-vswitchd")
	home := openFolder(t)
	for who, c := range map[string]struct {
		result    medResult
		has, lack []string
	}{
		"root": {
			runMed(t, "doctor", "--json"),
			[]string{"root", "network namespaces", "veth", "nftables", "Open vSwitch", "frack", "reading"},
			[]string{"a running Open vSwitch", "record --ovs"},
		},
		"an ordinary user": {
			asOrdinaryUser(t, home, medPath, "doctor", "--json"),
			[]string{"Open vSwitch", "reading"}, []string{"root", "frack", "record --netns, --sample"},
		},
	} {
		type check struct {
			Name, Fix string
			OK        bool
		}
		var report struct{ Checks, Commands []check }
		if err := json.Unmarshal([]byte(c.result.stdout), &report); err != nil || c.result.status != 0 {
			t.Fatalf("%s: %v: %+v", who, err, c.result)
		}
		all := slices.Concat(report.Checks, report.Commands)
		for _, name := range slices.Concat(c.has, c.lack) {
			i := slices.IndexFunc(all, func(c check) bool { return c.Name == name })
			if i < 0 || all[i].OK != slices.Contains(c.has, name) || i < len(report.Checks) && all[i].OK != (all[i].Fix == "") {
				t.Errorf("%s: wrong about %s:\n%s", who, name, c.result.stdout)
			}
		}
	}
	if left, _ := fs.Glob(os.DirFS(home), "*"); left != nil {
		t.Errorf("doctor left %v", left)
	}
}
