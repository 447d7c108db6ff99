package netns_test

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/internal/testkit/testenv"
)

func TestOnlyTheFunctionAndTheCommandAreInside(t *testing.T) {
	testenv.Root(t)
	ns, err := netns.New()
	if err != nil {
		t.Fatal(err)
	}
	defer ns.Close()
	want, _ := os.Readlink(ns.Path())
	for range 50 {
		var inside string
		err := ns.Do(func() (err error) {
			inside, err = os.Readlink("/proc/thread-self/ns/net")
			return err
		})
		outside, _ := os.Readlink("/proc/self/ns/net")
		if err != nil || inside != want || outside == want {
			t.Fatalf("inside %s, outside %s, the namespace is %s: %v", inside, outside, want, err)
		}
	}
	var out bytes.Buffer
	cmd := exec.Command("sh", "-c", "sleep 0.1; readlink /proc/self/ns/net")
	cmd.Stdout = &out
	if err := ns.Start(cmd); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); err != nil || strings.TrimSpace(out.String()) != want {
		t.Errorf("the command ran in %s, not %s: %v", &out, want, err)
	}
}

func TestOpenRefusesWhatIsNoNamespace(t *testing.T) {
	for name, want := range map[string]string{"no-such-name": "ip netns list", "/proc/self/ns/uts": "not a network namespace"} {
		if _, err := netns.Open(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open(%q): %v, want %q", name, err, want)
		}
	}
}
