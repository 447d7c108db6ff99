package test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A square of switches whose traffic moves from s2 to s3.
const square = `
-- topology.yaml --
links: [["s1:2", "s2:1"], ["s2:2", "s4:2"], ["s1:3", "s3:1"], ["s3:2", "s4:3"]]
hosts: {h1: {at: "s1:1", ip: 192.0.2.1/24}, h2: {at: "s4:1", ip: 192.0.2.2/24}}
-- s1.flows --
ip,nw_dst=192.0.2.1,actions=output:1
cookie=0x5,ip,nw_dst=192.0.2.2,actions=output:2
-- s2.flows --
ip,nw_dst=192.0.2.1,actions=output:1
ip,nw_dst=192.0.2.2,actions=output:2
-- s3.flows --
priority=0,actions=drop
-- s3.ports --
 1(s3-1): addr:02:00:00:00:03:01
 2(s3-2): addr:02:00:00:00:03:02
-- s3.groups --
group_id=7,type=select,bucket=output:1,bucket=output:2
-- s4.flows --
ip,nw_dst=192.0.2.1,actions=output:2
ip,nw_dst=192.0.2.2,actions=output:1
`

const moveToS3 = `s2 modify ip,actions=drop
s1 modify ip,nw_dst=192.0.2.2,actions=output:3
s4 add ip,nw_dst=192.0.2.1,actions=output:3
s3 group add group_id=1,type=ff,bucket=watch_port:2,output:2
s3 add ip,nw_dst=192.0.2.1,actions=output:1
s3 add ip,nw_dst=192.0.2.2,actions=group:1`

func writeScript(t *testing.T, source, change string, flags ...string) string {
	t.Helper()
	return writeFile(t, "rollout.sh", wantMed(t, 0, append([]string{"races", source, "--apply", writeFile(t, "change.txt", change), "--plan", "--format", "sh"}, flags...)...))
}

func TestARolloutLosesNoPacketAndFindsItsWayBack(t *testing.T) {
	t.Parallel()
	needsLab(t)
	source := labFiles(t, square)
	result := inLab(t, `export PAUSE=0.2; script=`+writeScript(t, source, moveToS3)+`; cd `+t.TempDir()+`
		status() { want=$1; shift; got=0; "$@" || got=$?; [ $got = $want ] || { echo "$*: status $got" >&2; false; }; }
		med exec h1 ping -c1 -w30 192.0.2.2 >/dev/null
		med exec h1 ping -O -i0.01 192.0.2.2 >pings &
		eventually 'grep -q icmp_seq=3 pings'
		sh $script
		ovs-ofctl dump-flows s1 | grep -q output:3
		status 1 sh $script
		sh $script undo
		sh $script check
		sent=$(grep -c ttl= pings); eventually '[ $(grep -c ttl= pings) -gt $((sent + 20)) ]'
		sed -n 's/.*icmp_seq=\([0-9]*\) ttl.*/\1/p' pings | sort -n | awk -v sent=$sent 'NR <= sent && $1 != NR { print "lost", NR; exit 1 }'

		# A command that fails part-way is taken back.
		mkdir bin; printf '#!/bin/sh\ncase "$*" in *"add-flows s4"*) exit 1;; esac\nexec %s "$@"\n' $(command -v ovs-ofctl) >bin/ovs-ofctl; chmod +x bin/ovs-ofctl
		status 2 env PATH=$PWD/bin:$PATH sh $script
		sh $script check

		ovs-ofctl add-flow s2 priority=9,udp,actions=drop; ovs-ofctl mod-port s3 1 down; ovs-ofctl -O OpenFlow13 del-groups s3
		status 1 sh $script
		ovs-ofctl dump-flows s1 | grep -q output:2`, "emulate", source)
	wantPrinted(t, result.stderr, "Round 3", "The change is made.", "The change is undone.", "failed; going back.\nThe network is as it was.",
		"s2: its flows are not", "+priority=9,udp", "s3: its ports are not", "+1 down", "s3: its groups are not")
}

func TestARolloutOnRouters(t *testing.T) {
	t.Parallel()
	needsLab(t)
	script := writeScript(t, ospf, `r1 route replace 10.2.0.0/24 metric 20 via 10.0.13.3 dev r1-r3
r3 route add blackhole 198.51.100.0/24 table 100
r3 rule add pref 50 from 203.0.113.0/24 lookup 100`, "--at", "+1s")
	result := inLab(t, `export PAUSE=0
		sh `+script+`
		med exec r1 ip route show 10.2.0.0/24 | grep -qv nexthop
		med exec h1 ping -c1 -w30 10.2.0.2 >/dev/null
		med exec r4 ip route add 10.9.0.0/24 via 10.0.24.2
		! sh `+script+` undo || false`, "emulate", ospf, "--at", "+1s")
	wantPrinted(t, result.stderr, "The change is made.", "r4: its routes in table 254 are not", "+10.9.0.0/24 via 10.0.24.2 dev r4-r2 metric 0")
}

func TestNamesInAScriptStayText(t *testing.T) {
	t.Parallel()
	const name = "a'$(touch${IFS}run)`touch${IFS}run`;\"b"
	source := labFiles(t, "-- "+name+".flows --\nactions=drop\n-- ovs-ofctl --\n#!/bin/sh\nprintf '<%s>' \"$@\" >>calls\n")
	tools := t.TempDir()
	if err := errors.Join(os.Chmod(filepath.Join(source, "ovs-ofctl"), 0o755), os.Rename(filepath.Join(source, "ovs-ofctl"), filepath.Join(tools, "ovs-ofctl"))); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "sh", writeScript(t, source, name+" add priority=5,udp,actions=drop"))
	cmd.Dir, cmd.Env = tools, []string{"PATH=" + tools + ":" + os.Getenv("PATH")}
	result := runCommand(t, cmd)
	calls, _ := os.ReadFile(filepath.Join(tools, "calls"))
	if _, err := os.Stat(filepath.Join(tools, "run")); err == nil || result.status != 0 || !strings.Contains(string(calls), "<add-flows><"+name+">") {
		t.Errorf("%+v\n%s", result, calls)
	}
}
