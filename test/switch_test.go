package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCornersOfRealSwitches(t *testing.T) {
	t.Parallel()
	folder := t.TempDir() // a check leaves its cache beside a trace
	if err := os.CopyFS(folder, os.DirFS("testdata/switch")); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"cut.flows":   "NXST_FLOW reply (xid=0x4): flags=[more]\n cookie=0x0, duration=1s, table=0, n_packets=0, n_bytes=0, ip actions=output:2\n",
		"group.flows": "actions=group:1\n",
		"deep.flows": "ip actions=ct(table=1)\ntable=1,ip actions=ct(table=2)\ntable=2,ip actions=ct(table=3)\ntable=3,ip actions=ct(table=4)\n" +
			"table=4,ip actions=ct(table=5)\ntable=5,ip actions=ct(table=6)\ntable=6,ip actions=ct(table=7)\ntable=7 actions=2\n",
	} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		command    string
		status     int
		has, lacks string
	}{
		{"show ./buffer-error.pcap s1", 0, "in_port=1 actions=output:2", "drop"},
		{"show ./bundle-timeout.pcap a1", 0, "in_port=2 actions=output:1", "in_port=1"},
		{"trace ./flow-removed-unheard.pcap a1 in_port=1,ip", 0, "path 2 of 2: blackhole", "unknown"},
		{"check ./hard-timeout-modified.pcap", 3, "may have fired", "expired"},
		{"check ./patch-no-peer.med", 1, "cause    @29", "unknown"},
		{"check ./fail-open.med --policy ./isolate.yaml", 1, "policy at br0", "blackhole"},
		{"check ./cut.flows", 3, "announces more", "No findings"},
		{"check ./group.flows", 3, "group 1", "No findings"},
		{"check ./deep.flows", 3, "more than 6 passes", "No findings"},
	} {
		args := strings.Fields(c.command)
		for i, arg := range args {
			if strings.HasPrefix(arg, "./") {
				args[i] = filepath.Join(folder, arg)
			}
		}
		if out := wantMed(t, c.status, args...); !strings.Contains(out, c.has) || strings.Contains(out, c.lacks) {
			t.Errorf("med %s: want %q and no %q in:\n%s", c.command, c.has, c.lacks, out)
		}
	}
}
