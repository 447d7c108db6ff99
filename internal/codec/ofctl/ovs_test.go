package ofctl

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/testkit/testenv"
)

func ovsOfctl(t *testing.T, args ...string) string {
	t.Helper()
	testenv.Programs(t, "ovs-ofctl")
	var stderr strings.Builder
	command := exec.Command("ovs-ofctl", args...)
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("ovs-ofctl %v: %v\n%s%s", args, err, stderr.String(), out)
	}
	return string(out)
}

func writeLines(t *testing.T, lines []string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "lines")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(t testing.TB, path string) textfile.File {
	t.Helper()
	file, err := textfile.Read(path)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

var flowModLine = regexp.MustCompile(`(?m)_FLOW_MOD .*?\): ADD (.*)`)

// ovsReading returns the flow-mod that ovs-ofctl makes of each line, as it prints that.
func ovsReading(t *testing.T, version string, lines []string) []string {
	t.Helper()
	var readings []string
	out := ovsOfctl(t, "-O", version, "parse-flows", writeLines(t, lines))
	for _, found := range flowModLine.FindAllStringSubmatch(out, -1) {
		readings = append(readings, found[1])
	}
	if len(readings) != len(lines) {
		t.Fatalf("ovs-ofctl read %d flows from %d lines in %s:\n%s", len(readings), len(lines), version, out)
	}
	return readings
}

// requireSameToOVS checks that ovs-ofctl reads the same flows from both lists, spelling included.
func requireSameToOVS(t *testing.T, written, printed []string) {
	t.Helper()
	ovsOfctl(t, "diff-flows", writeLines(t, written), writeLines(t, printed))
	want, got := ovsReading(t, "OpenFlow15", written), ovsReading(t, "OpenFlow15", printed)
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("%s\nwas printed as %s\novs-ofctl reads %s\nin place of    %s", written[i], printed[i], got[i], want[i])
		}
	}
}

// numbered replaces the names that were given made-up numbers, since ovs-ofctl has no switch to ask.
func numbered(line string, names *Names) string {
	numbers := map[string]string{}
	for number, name := range names.MadeUpPorts {
		numbers[name] = fmt.Sprint(number)
	}
	for number, name := range names.MadeUpTables {
		numbers[name] = fmt.Sprint(number)
	}
	if len(numbers) == 0 {
		return line
	}
	return word.ReplaceAllStringFunc(line, func(w string) string {
		if number, ok := numbers[strings.Trim(w, `"`)]; ok {
			return number
		}
		return w
	})
}

var word = regexp.MustCompile(`"[^"]*"|\w+`)

// reprint returns the flows of a file as written and as printed, and checks that they parse back.
func reprint(t *testing.T, path string) (written, printed []string) {
	t.Helper()
	file, names := read(t, path), &Names{MakeUp: true}
	dump, err := ReadFlows(file, names)
	if err != nil {
		t.Fatal(err)
	}
	for i, f := range dump.Items {
		written, printed = append(written, numbered(file.Lines[dump.Lines[i]-1].Text, names)), append(printed, FormatRule(&f.Rule))
		requireRoundTrip(t, f.Rule)
	}
	if want := strings.Count(strings.ReplaceAll(file.Text(), "action=", "actions="), "actions="); len(written) != want {
		t.Fatalf("%s: read %d of %d flows", path, len(written), want)
	}
	return written, printed
}

func TestSpellingsMeanWhatTheyDoToOVS(t *testing.T) {
	written, printed := reprint(t, "testdata/spellings.flows")
	for i := range written { // a priority each, so that no flow replaces another
		if own := fmt.Sprintf("priority=%d,", 100+i); strings.HasPrefix(printed[i], "priority=32768") {
			written[i], printed[i] = own+written[i], own+strings.TrimPrefix(printed[i], "priority=32768")
		}
	}
	requireSameToOVS(t, written, printed)
}

// diff-flows does not normalise what it reads, so these are compared only as flow-mods.
func TestMatchesAreNormalisedAsByOVS(t *testing.T) {
	written := []string{
		"tp_dst=80,actions=drop", "nw_dst=192.0.2.1,actions=1", "ipv6,nw_dst=192.0.2.1,tcp_flags=1,actions=1",
		"icmp6,icmp_type=136,nd_tll=0:0:0:0:0:1,nd_sll=0:0:0:0:0:2,actions=1", "arp,nw_tos=4,nw_ttl=1,mpls_label=1,actions=1",
	}
	for i, reading := range ovsReading(t, "OpenFlow15", written) {
		requireEqual(t, written[i], mustRule(t, written[i]).Match, mustRule(t, reading).Match, nil)
	}
}

func corpusFiles(t testing.TB, kind string) []string {
	t.Helper()
	var paths []string
	err := filepath.WalkDir(testenv.Corpus(t), func(path string, _ fs.DirEntry, err error) error {
		if name := strings.TrimSuffix(filepath.Base(path), ".gz"); strings.HasSuffix(name, "."+kind) || strings.Contains(name, "dump-"+kind) {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil || len(paths) == 0 {
		t.Fatalf("no %s in the corpus: %v", kind, err)
	}
	return paths
}

func TestCorpusFlowsMeanWhatTheyDoToOVS(t *testing.T) {
	var written, printed []string
	seen := map[string]bool{}
	for _, path := range append(corpusFiles(t, "flows"), testenv.Corpus(t, "ovn/answers/same-flows-as-openflow10.txt")) {
		w, p := reprint(t, path)
		for i := range w {
			if !seen[p[i]] {
				seen[p[i]], written, printed = true, append(written, w[i]), append(printed, p[i])
			}
		}
	}
	requireSameToOVS(t, written, printed)
}

func TestGroupsMeanWhatTheyDoToOVS(t *testing.T) {
	check := func(t *testing.T, path string) {
		file, names := read(t, path), &Names{MakeUp: true}
		dump, err := ReadGroups(file, names)
		if err != nil || len(dump.Items) != strings.Count(file.Text(), "group_id=") {
			t.Fatalf("%s: %d groups, %v", path, len(dump.Items), err)
		}
		for i, g := range dump.Items {
			written, printed := numbered(file.Lines[dump.Lines[i]-1].Text, names), FormatGroup(&g)
			if want, got := ovsOfctl(t, "-O", "OpenFlow15", "parse-group", written), ovsOfctl(t, "-O", "OpenFlow15", "parse-group", printed); got != want {
				t.Errorf("%s\nwas printed as %s\novs-ofctl reads %s\nin place of %s", written, printed, got, want)
			}
			again, err := ParseGroup(printed, nil)
			requireEqual(t, printed, again, g, err)
		}
	}
	check(t, "testdata/spellings.groups")
	t.Run("corpus", func(t *testing.T) {
		for _, path := range corpusFiles(t, "groups") {
			check(t, path)
		}
	})
}

func ruleKey(r *flow.Rule) string {
	return fmt.Sprint(r.Table, r.Priority, MatchKey(r.Match), " ", ActionsKey(r.Match, r.Actions))
}

func TestDumpsInEveryVersionHaveTheSameKeys(t *testing.T) {
	keys := func(path ...string) (keys []string, version uint8) {
		dump, err := ReadFlows(read(t, testenv.Corpus(t, path...)), nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range dump.Items {
			keys = append(keys, ruleKey(&f.Rule))
		}
		slices.Sort(keys)
		return keys, dump.Version
	}
	compare := func(got, want []string) {
		t.Helper()
		for i := range want {
			if len(got) != len(want) || got[i] != want[i] {
				t.Fatalf("of %d and %d keys, these differ:\n%s\n%s", len(got), len(want), got[i], want[i])
			}
		}
	}
	for _, bridge := range []string{"br-int", "br-tun", "br-data"} {
		name := func(minor int) string {
			return fmt.Sprintf("sosreport/sos_commands/openvswitch/ovs-ofctl_-O_OpenFlow1%d_dump-flows_%s", minor, bridge)
		}
		want, _ := keys(name(4))
		for _, minor := range choose(bridge == "br-int", []int{0, 1, 2, 3}, []int{0, 3}) {
			got, version := keys(name(minor))
			if compare(got, want); int(version) != minor+1 {
				t.Errorf("%s has version %d", name(minor), version)
			}
		}
	}
	old, _ := keys("ovn/answers/same-flows-as-openflow10.txt")
	recent, _ := keys("ovn/snapshot/br-int.flows")
	compare(old, recent)
}

func TestKeysSurviveTranslationByOVS(t *testing.T) {
	flows := []string{
		"actions=mod_vlan_vid:5,mod_vlan_pcp:3,output:1",
		"dl_vlan=3,actions=set_field:4101->vlan_vid,1,pop_vlan",
		"dl_vlan=0xffff,actions=mod_vlan_pcp:1,enqueue:1:2",
		"udp,actions=mod_tp_dst:4,set_field:9->udp_src,mod_nw_tos:32,mod_nw_ecn:1,mod_nw_ttl:3,mod_nw_dst:192.0.2.1,dec_ttl",
		"actions=set_field:0x0f/0xf0f->reg0,set_field:0x10000000000000002->xxreg1,set_tunnel:5,note:01,controller(max_len=3)",
		"ip,actions=ct(commit,exec(set_field:0x100000000000000001->ct_label)),clone(set_field:1->reg1),goto_table:3",
		"actions=1,write_metadata:1/3",
	}
	for _, version := range []string{"OpenFlow10", "OpenFlow12", "OpenFlow13", "OpenFlow15"} {
		for i, reading := range ovsReading(t, version, flows) {
			want, got := mustRule(t, flows[i]), mustRule(t, reading)
			if ruleKey(&got) != ruleKey(&want) {
				t.Errorf("%s turns %s\ninto %s, with another key:\n%s\n%s", version, flows[i], reading, ruleKey(&want), ruleKey(&got))
			}
		}
	}
}
