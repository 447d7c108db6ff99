package test

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/med/med/internal/testkit/testenv"
)

// lineOfRouters builds h1 - r1 - r2 - h2 in namespaces that end with the shell, and defines:
//
//	works ARG...   a real ping from h1, by default to h2, must be answered
//	fails ARG...   it must not be
//	save           a snapshot of the routers goes to the folder d
//	recording CMD  the routers are recorded in r.med while CMD runs
//	$PING          the first packet of that ping, as r1 gets it
const lineOfRouters = `
mount -t tmpfs tmpfs /run; mount -t sysfs sysfs /sys; export MED_RUNDIR=/run/med
setting() { ip netns exec $1 sh -c "echo $3 > /proc/sys/net/$2"; }
for n in h1 r1 r2 h2; do ip netns add $n; ip -n $n link set lo up; setting $n ipv6/conf/default/accept_dad 0; done
for n in r1 r2; do
	setting $n ipv4/ip_forward 1; setting $n ipv6/conf/all/forwarding 1
	setting $n ipv4/conf/all/rp_filter 0; setting $n ipv4/conf/default/rp_filter 0
done
cable() {
	ip link add $2 netns $1 up type veth peer name $5 netns $4; ip -n $4 link set $5 up
	ip -n $1 addr add $3 dev $2; ip -n $4 addr add $6 dev $5
}
cable h1 eth0 10.1.0.2/24 r1 lan 10.1.0.1/24; cable r1 up0 10.0.0.1/24 r2 up0 10.0.0.2/24; cable r2 lan 10.2.0.1/24 h2 eth0 10.2.0.2/24
ip -n h1 route add default via 10.1.0.1; ip -n r1 route add 10.2.0.0/24 via 10.0.0.2
ip -n h2 route add default via 10.2.0.1; ip -n r2 route add 10.1.0.0/24 via 10.0.0.1
works() { ip netns exec h1 ping -qnc1 -W20 ${@:-10.2.0.2} >/dev/null; }
fails() { if ip netns exec h1 ping -qnc1 -W0.3 ${@:-10.2.0.2} >/dev/null; then echo "the real ping works"; exit 1; fi; }
save() { rm -rf d; med snapshot d --machine m --netns r1 --netns r2 >/dev/null; rm -f d/m.*; }
recording() {
	med record --netns r1 --netns r2 -o r.med 2>log & recorder=$!
	trap 'kill $recorder' EXIT
	until grep -qs ^recording log; do kill -0 $recorder; sleep 0.02; done
	eval "$1"; kill -INT $recorder; wait $recorder; trap - EXIT
}
logged() { until med log r.med | grep -q "$1"; do sleep 0.05; done; }
PING=in_port=lan,icmp,nw_src=10.1.0.2,nw_dst=10.2.0.2
PING6=in_port=lan,icmp6,ipv6_src=2001:db8:a::9,ipv6_dst=2001:db8:2::9
route6() { ip -n r1 -6 route get 2001:db8:2::9 from 2001:db8:a::9 iif lan 2>&1 || true; }
`

// Each script shows what the kernel does with a setting, and then asks MED. Its output must meet the pattern.
var hostSettings = map[string]struct{ script, want string }{
	"forwarding is switched off": {`
		works; recording 'setting r2 ipv4/ip_forward 0; logged ip_forward=0'; fails
		med check r.med || true`,
		`blackhole at r2, .*not over\n +cause +@\d+ r2: sysctl net.ipv4.ip_forward=0(?s:.*)\n1 finding\.`},
	"isolated ports of a bridge": {`
		ip -n r1 link add br0 up type bridge; ip -n h1 addr add 10.0.0.9/24 dev eth0
		for port in lan up0; do ip -n r1 addr flush dev $port; ip -n r1 link set $port master br0; done
		works 10.0.0.2
		for port in lan up0; do ip -n r1 link set $port type bridge_slave isolated on; done
		fails 10.0.0.2; save; med trace d r1 in_port=lan,icmp,dl_dst=02:00:00:00:00:02,nw_dst=10.0.0.2`,
		`path 1 of 1: dropped\n +r1 +in lan\n`},
	"an address on a bridge's port": {`
		ip -n r1 link add br0 up type bridge; ip -n r1 link set up0 master br0
		fails; save; med check d || true`,
		`r1:up0 is a port of br0`},
	"a macvlan": {`
		ip -n r1 addr flush dev up0; ip -n r1 link add mv0 link up0 up type macvlan mode bridge
		ip -n r1 addr add 10.0.0.1/24 dev mv0; ip -n r1 route add 10.2.0.0/24 via 10.0.0.2
		works; save; med trace d r1 $PING
		ip -n r2 route add 10.2.0.2 via 10.0.0.1; fails; save; med check d || true`,
		`path 1 of 1: delivered(?s:.*)r2 +in up0, out lan(?s:.*)loop at r1, r2,`},
	"a loop through VXLAN": {`
		ip -n r1 link add vx up type vxlan id 5 dstport 4789 local 10.0.0.1 remote 10.0.0.2; ip -n r1 addr add 10.9.0.1/24 dev vx
		ip -n r2 link add vx up type vxlan id 5 dstport 4789 local 10.0.0.2 remote 10.0.0.1; ip -n r2 addr add 10.9.0.2/24 dev vx
		ip -n r1 route replace 10.2.0.0/24 via 10.9.0.2; works; save; med trace d r1 $PING
		recording 'ip -n r2 route replace 10.2.0.0/24 via 10.9.0.1; logged "route replace"'; fails
		med check r.med || true`,
		`path 1 of 1: delivered(?s:.*)r2 +in vx, out lan(?s:.*)loop at r1, r2, .*\n +cause +@\d+ r2: route replace`},
	"routes with a dead link are ignored": {`
		cable r1 up1 10.0.1.1/24 r2 up1 10.0.1.2/24; setting r1 ipv4/conf/all/ignore_routes_with_linkdown 1
		ip -n r1 route replace 10.2.0.0/24 nexthop via 10.0.0.2 nexthop via 10.0.1.2; ip -n r2 link set up1 down
		until ip -n r1 route | grep -q dead; do sleep 0.05; done
		works; save; med trace d r1 $PING`,
		`path 1 of 1: delivered`},
	"local and main are one table": {`
		ip -n r1 route add local 10.2.0.0/16 dev lo; ip -n r1 route get 10.2.0.2 from 10.1.0.2 iif lan
		save; med trace d r1 $PING`,
		`^10.2.0.2 .*via 10.0.0.2(?s:.*)r2 +in up0, out lan`},
	"martian sources": {`
		save
		for source in 10.0.0.1 0.0.0.0 127.0.0.1 224.0.0.1 255.255.255.255; do
			ip -n r1 route get 10.2.0.2 from $source iif lan 2>/dev/null || med trace d r1 ${PING/10.1.0.2/$source} | grep ^path
		done`,
		`^(path 1 of 1: dropped\n){5}$`},
	"proxy ARP": {`
		ip -n r1 route replace 10.2.0.0/24 via 10.0.0.9; ip -n r2 route add 10.0.0.9 dev lan
		ip -n r2 neigh add proxy 10.0.0.9 dev up0; setting r2 ipv4/neigh/up0/proxy_delay 0
		works; save; med trace d r1 $PING`,
		`path 1 of 1: delivered(?s:.*)r2 +in up0, out lan`},
	"spanning tree blocks one of two cables": {`
		cable r1 up1 10.0.1.1/24 r2 up1 10.0.1.2/24
		for n in r1 r2; do
			ip -n $n link add br0 up type bridge stp_state 1 forward_delay 200
			for port in lan up0 up1; do ip -n $n addr flush dev $port; ip -n $n link set $port master br0; done
		done
		states() { for n in r1 r2; do ip -n $n -d link; done | grep -c "bridge_slave state $1"; }
		until [ $(states forwarding) = 5 ]; do sleep 0.1; done
		states blocking; save; med check d`,
		`^1\nNo findings`},
	"the clock is behind the trace": {`
		recording true; med import r.med --offset r.med=1h -o ahead.med >/dev/null; mv ahead.med r.med; rm log
		recording 'ip -n r2 route add 10.2.0.2 via 10.0.0.1; sleep 0.3; ip -n r2 route del 10.2.0.2; logged "route del 10.2.0.2"'
		cat log; med check r.med || true`,
		`the clock is \S+ behind the trace(?s:.*)loop at r1, r2, from \S+ to \S+ \((\d{3}[\d.]*ms|[1-9][\d.]*s)\)`},
	"a lab keeps a wrong neighbour": {`
		works; ip -n r2 neigh replace 10.2.0.2 lladdr 02:00:00:00:00:01 dev lan nud permanent; fails
		med snapshot d --machine m --netns h1 --netns r1 --netns r2 --netns h2 >/dev/null; rm -f d/m.*
		med emulate d -- sh -c 'med exec h1 ping -qnc1 -W20 10.2.0.1; med exec h1 ping -qnc1 -W0.3 10.2.0.2; true'`,
		`10.2.0.1 ping statistics.*\n1 packets transmitted, 1 received(?s:.*)10.2.0.2 ping statistics.*\n1 packets transmitted, 0 received`},
	"IPv6 preference": {`
		ip -n r1 -6 route add 2001:db8:2::/64 dev lan pref low; ip -n r1 -6 route append 2001:db8:2::/64 dev up0 pref high
		route6; save; med trace d r1 $PING6`,
		`^2001:db8:2::9 .*dev up0(?s:.*)path 1 of 1: \w+\n +r1 +in lan, out up0`},
	"an IPv6 route for other sources": {`
		ip -n r1 -6 route add 2001:db8:2::/64 dev up0; ip -n r1 -6 route add 2001:db8:2::/64 from 2001:db8:77::/64 dev up0
		route6; save; med trace d r1 $PING6`,
		`unreachable(?s:.*)r1: no route`},
	"an IPv6 route that has expired": {`
		recording 'ip -n r1 -6 route add 2001:db8:2::/64 dev up0 expires 1; logged "route del 2001:db8:2::/64"'
		until ! ip -n r1 -6 route | grep -q 'expires [0-9]'; do sleep 0.1; done
		route6; save; med trace d r1 $PING6; med trace r.med r1 $PING6`,
		`unreachable(?s:.*)r1: no route(?s:.*)r1: no route`},
}

func TestHostSettingsAgreeWithTheKernel(t *testing.T) {
	testenv.Root(t)
	testenv.Programs(t, "ip", "ping", "unshare", "timeout", "ovs-vswitchd")
	for name, c := range hostSettings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), "timeout", "90", "unshare", "--net", "--mount", "bash", "-ec", lineOfRouters+c.script)
			cmd.Dir = t.TempDir()
			if got := runCommand(t, cmd); got.status != 0 || !regexp.MustCompile(c.want).MatchString(got.stdout) {
				t.Errorf("exit status %d; want 0, and output like %q\n%s%s", got.status, c.want, got.stdout, got.stderr)
			}
		})
	}
}
