package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/med/med/internal/testkit/testenv"
)

func BenchmarkFirewallCampusTrace(b *testing.B) {
	benchmarkMed(b, 0, "trace", testenv.Corpus(b, "campus-firewall/2016-06-27"), "fw",
		"in_port=eth1.110,tcp,tcp_flags=syn,nw_src=198.51.100.7,nw_dst=131.159.15.229,tp_dst=443")
}

func BenchmarkFirewallCampusCheck(b *testing.B) {
	benchmarkCheck(b, 3, testenv.Corpus(b, "campus-firewall/2016-06-27"))
}

func BenchmarkFirewallCampusDiff(b *testing.B) {
	benchmarkMed(b, 1, "diff", testenv.Corpus(b, "campus-firewall/2016-03-16"), testenv.Corpus(b, "campus-firewall/2016-06-27"))
}

func BenchmarkFirewallKubeProxy(b *testing.B) {
	for _, services := range []int{500, 5000} {
		b.Run(fmt.Sprint(services), func(b *testing.B) { benchmarkCheck(b, 0, kubeProxyNode(b, services)) })
	}
}

// kubeProxyNode writes the dumps of a Kubernetes node with rules in the manner of kube-proxy's iptables
// mode. Each service has three endpoints, spread over 50 nodes, and every tenth has a node port.
func kubeProxyNode(t testing.TB, services int) string {
	const endpoints = 3
	var chains, rules strings.Builder
	for service := range services {
		comment := fmt.Sprintf(`-m comment --comment "default/service-%d:http"`, service)
		address := fmt.Sprintf("-d 10.96.%d.%d/32 -p tcp %s -m tcp --dport 80", service/250, 1+service%250, comment)
		fmt.Fprintf(&chains, ":KUBE-SVC-%d - [0:0]\n", service)
		fmt.Fprintf(&rules, "-A KUBE-SERVICES %s -j KUBE-SVC-%d\n", address, service)
		fmt.Fprintf(&rules, "-A KUBE-SVC-%d ! -s 10.244.0.0/16 %s -j KUBE-MARK-MASQ\n", service, address)
		if service%10 == 0 {
			fmt.Fprintf(&chains, ":KUBE-EXT-%d - [0:0]\n", service)
			fmt.Fprintf(&rules, "-A KUBE-NODEPORTS -p tcp %s -m tcp --dport %d -j KUBE-EXT-%d\n", comment, 30000+service/10, service)
			fmt.Fprintf(&rules, "-A KUBE-EXT-%d -j KUBE-MARK-MASQ\n-A KUBE-EXT-%[1]d -j KUBE-SVC-%[1]d\n", service)
		}
		for i := range endpoints {
			pod, chance := service*endpoints+i, ""
			ip := fmt.Sprintf("10.244.%d.%d", pod%50*4+pod/50/250, 2+pod/50%250)
			if i < endpoints-1 {
				chance = fmt.Sprintf(" -m statistic --mode random --probability %.11f", 1/float64(endpoints-i))
			}
			fmt.Fprintf(&chains, ":KUBE-SEP-%d - [0:0]\n", pod)
			fmt.Fprintf(&rules, "-A KUBE-SVC-%d %s%s -j KUBE-SEP-%d\n", service, comment, chance, pod)
			fmt.Fprintf(&rules, "-A KUBE-SEP-%d -s %s/32 %s -j KUBE-MARK-MASQ\n", pod, ip, comment)
			fmt.Fprintf(&rules, "-A KUBE-SEP-%d -p tcp %s -m tcp -j DNAT --to-destination %s:8080\n", pod, comment, ip)
		}
	}
	return writeFolder(t, map[string]string{
		"node.addrs": `2: eth0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    link/ether 02:00:00:00:00:01 brd ff:ff:ff:ff:ff:ff
    inet 192.0.2.10/24 scope global eth0
3: cni0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 state UP
    link/ether 02:00:00:00:00:02 brd ff:ff:ff:ff:ff:ff
    inet 10.244.0.1/22 scope global cni0
`,
		"node.routes": `default via 192.0.2.1 dev eth0
10.244.0.0/16 via 192.0.2.2 dev eth0
10.244.0.0/22 dev cni0 proto kernel scope link src 10.244.0.1
192.0.2.0/24 dev eth0 proto kernel scope link src 192.0.2.10
`,
		"node.iptables": `*nat
:PREROUTING ACCEPT [0:0]
:OUTPUT ACCEPT [0:0]
:POSTROUTING ACCEPT [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-NODEPORTS - [0:0]
:KUBE-MARK-MASQ - [0:0]
:KUBE-POSTROUTING - [0:0]
` + chains.String() + `-A PREROUTING -j KUBE-SERVICES
-A OUTPUT -j KUBE-SERVICES
-A POSTROUTING -j KUBE-POSTROUTING
-A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000
-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
-A KUBE-POSTROUTING -j MARK --set-xmark 0x4000/0x0
-A KUBE-POSTROUTING -j MASQUERADE --random-fully
` + rules.String() + `-A KUBE-SERVICES -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS
COMMIT
`,
	})
}
