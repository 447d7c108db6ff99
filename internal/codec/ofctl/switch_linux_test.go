package ofctl

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/testenv"
)

// startBridge starts a private switch with the bridge br0, and returns a way to run ovs-ofctl on it.
func startBridge(t *testing.T) func(input string, args ...string) string {
	testenv.Programs(t, "ovs-ofctl", "ovs-vsctl")
	dir, err := os.MkdirTemp("", "ofctl") // the test's own folder is too long for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	instance, err := ovs.Start(t.Context(), ovs.Options{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = instance.Close() })
	err = instance.AddBridge(t.Context(), "br0", strings.Fields(`flow_tables:0=@entry flow_tables:3=@later
		-- --id=@entry create Flow_Table name=Entry -- --id=@later create Flow_Table name=later-on
		-- add-port br0 a-rather-long-port-name -- set Interface a-rather-long-port-name type=dummy ofport_request=1
		-- add-port br0 p2 -- set Interface p2 type=dummy ofport_request=2`)...)
	if err != nil {
		t.Fatal(err)
	}
	return func(input string, args ...string) string {
		t.Helper()
		out, err := instance.Ofctl(t.Context(), input, args...)
		if err != nil {
			t.Fatalf("ovs-ofctl %v: %v\n%s", args, err, out)
		}
		return out
	}
}

func TestASwitchTakesWhatIsPrintedAndItsDumpsReadBack(t *testing.T) {
	run := startBridge(t)
	const latest = "-OOpenFlow15"
	meter := flow.Meter{ID: 1, Flags: 13, Bands: []flow.Band{{Type: 1, Rate: 10, Burst: 2}}}
	run("", latest, "add-meter", "br0", FormatMeter(&meter))
	run("", latest, "add-meter", "br0", "meter=4,pktps,band=type=drop,rate=1")
	run("", "add-tlv-map", "br0", "{class=0x102,type=0x80,len=8}->tun_metadata0,{class=0x102,type=1,len=12}->tun_metadata1")
	groups, err := ReadGroups(read(t, "testdata/spellings.groups"), nil)
	requireEqual(t, "groups", len(groups.Items), 7, err)
	for _, g := range groups.Items {
		run("", latest, "add-group", "br0", FormatGroup(&g))
	}
	_, printed := reprint(t, "testdata/spellings.flows")
	// These need other set-up, or the switch cannot dump them in OpenFlow 1.0.
	refused := regexp.MustCompile(`tun_metadata5|0x0102030405060708090a|packet_type|recirc_id|delete_field|nsh`)
	run(strings.Join(slices.DeleteFunc(printed, refused.MatchString), "\n"), latest, "add-flows", "br0", "-")

	meters, err := ReadMeters(file(run("", latest, "dump-meters", "br0", "meter=1")))
	requireEqual(t, "meters", meters.Items, []flow.Meter{meter}, err)
	tlvs, err := ReadTLVs(file(run("", "dump-tlv-map", "br0")))
	requireEqual(t, "TLVs", len(tlvs.Items), 2, err)
	ports, err := ReadPorts(file(run("", latest, "show", "br0")))
	requireEqual(t, "ports", len(ports.Items), 3, err)
	names := NewNames(ports.Items)
	names.AddTable("Entry", 0)
	names.AddTable("later-on", 3)
	dumpedGroups, err := ReadGroups(file(run("", latest, "--names", "dump-groups", "br0")), names)
	slices.SortFunc(dumpedGroups.Items, func(a, b flow.Group) int { return int(a.ID) - int(b.ID) })
	requireEqual(t, "dumped groups", len(dumpedGroups.Items), len(groups.Items), err)
	for i := range groups.Items {
		requireEqual(t, "group", GroupKey(&dumpedGroups.Items[i]), GroupKey(&groups.Items[i]), nil)
	}

	for _, version := range []string{"-OOpenFlow10", "-OOpenFlow12", "-OOpenFlow13", latest} {
		plain := writeLines(t, strings.Split(run("", version, "--no-stats", "--no-names", "dump-flows", "br0"), "\n"))
		for _, option := range []string{"--no-names", "--names", "--no-stats", "--rsort", "--color=always"} {
			dump, err := ReadFlows(file(run("", version, option, "dump-flows", "br0")), names)
			if err != nil {
				t.Fatal(version, option, err)
			}
			var again []string
			for _, f := range dump.Items {
				again = append(again, FormatRule(&f.Rule))
			}
			run("", "diff-flows", plain, writeLines(t, again))
		}
	}
}
