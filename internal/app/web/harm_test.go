package web

import (
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
)

func TestOutageShowsWhoWasHurt(t *testing.T) {
	b := newTab(t)
	b.visit(serve(t, outage).URL)
	b.see(`#findings section[data-state=done]`, "cannot reach 192.0.2.9")
	b.click(".finding", "Blackhole at a8")
	b.see("#harm", "cannot reach 192.0.2.13 to 192.0.2.16, for 15.606s")
	b.see("#ending", "c3: port 4 is up")
	b.want("#map-over .hurt", 13)
	b.see("#legend", "host that lost a connection", "port down")
	b.shoot("harm")

	// The matrix marks what that finding changed, and a cell opens both ways.
	b.press("r")
	b.see("#changed", "cells changed since 15:20:28.207")
	b.shoot("matrix")
	b.click("#matrix button.changed.bad", "")
	b.see("#connection h2", "no: 192.0.2.")
	b.click("#connection button", "⇄")
	b.see("#connection h2", "no: 192.0.2.")
	b.enter("#time", "15:20:45\r")
	b.see("#connection h2", "yes: 192.0.2.")
	b.see("#forward", "Delivered")
	b.see("#reply", "Delivered")
	b.want("#map-over .hurt", 0)
	if b.count("#map-under .path.way") == 0 || b.count("#map-under .path.reply") == 0 {
		t.Error("the picture lacks the way there, or the way back")
	}
	b.shoot("connection")
	b.click("#connection button", "All connections")
	b.see("#changed", "Nothing changed")
	b.enter("#reach-since", "15:20:30\r")
	b.see("#changed", "cells changed since 15:20:30")
	b.want("#matrix button.changed.bad", 0)

	// The cause of an expiry did no harm by itself.
	b.click(".finding", "Blackhole at c3")
	b.click("#panel-finding button", "Event 32172")
	b.see("#bearing", "set its timeout", "2 s later")
}

func TestCloud(t *testing.T) {
	b := newTab(t)
	b.visit(serve(t, cloud).URL)
	b.see("#map-links .machine", "hv1", "hv2", "hv3")
	b.want("#map-links .tunnel", 3)
	for vm, machine := range map[string]string{"web1": "hv1", "db": "hv2", "svc": "hv3"} {
		if !b.find("#map-links .machine", machine).holds(b.find("#map .host-name", vm)) {
			t.Errorf("%s is not drawn on %s", vm, machine)
		}
	}
	b.press("r")
	b.see("#matrix th", "bvm1, bvm2", "outside")
	b.shoot("cloud-matrix")

	b.click("#map .host-name", "web1")
	b.click("#map .host-name", "db")
	b.see("#connection h2", "partly: web1 reaches db only on icmp")
	b.enter("#reach-service", "tcp/5432\r")
	b.see("#connection", "no: web1 cannot reach db on tcp/5432", "ACL on port group pg_db")
	b.shoot("cloud")

	// The rule that dropped is on the first screen, and the dozens before it are folded.
	b.click("#connection button", "Trace it")
	b.see("#paths .verdict", "dropped by a rule in table 46", "ACL on port group pg_db", "actions=drop")
	b.wantInView("#paths .verdict")
	b.want("#paths .hops", 0)
	b.click("#map-logical", "")
	b.see("#map .node-name", "ra", "a1", "a2")
	b.see("#map-over", "dropped by a rule")
	b.want("#map-over .arrow", 2)
	b.shoot("logical")
	b.click("#paths summary", "Each hop")
	if rules := b.count("#paths .hops .rule"); rules < 40 {
		t.Errorf("%d rules are unfolded", rules)
	}
}

func TestLossShowsOnItsLink(t *testing.T) {
	events := pair("s2", "h1")
	both := func(node, toFirst, toSecond string) {
		events = append(events, dump(0, node, 3, "ip,nw_dst=192.0.2.1,actions=output:"+toFirst, "ip,nw_dst=192.0.2.2,actions=output:"+toSecond))
	}
	both("s1", "1", "2")
	both("s2", "2", "1")
	b := newTab(t)
	b.visit(serve(t, writeTrace(t, append(events, lossAt(5, "s1", time.Minute))...)).URL)
	b.see(".finding", "Loss at s1, s2")
	b.see("#map-over", "loses 33%")
	b.want("#map-under .lossy", 1)
	b.shoot("loss")
	b.press(kb.Home)
	b.see("#time", "12:00:00")
	b.want("#map-under .lossy", 0)
}

func TestFirewallIsInTables(t *testing.T) {
	folder := writeFiles(t, map[string]string{
		"gw.routes":   "10.0.0.0/24 dev eth0 proto kernel scope link src 10.0.0.1\n10.0.0.0/8 via 10.0.0.2 dev eth0\ndefault via 10.0.0.3 dev eth0\n",
		"gw.iptables": "*filter\n:FORWARD DROP [0:0]\n-A FORWARD -d 10.9.0.0/16 -p tcp -m tcp --dport 443 -j ACCEPT\n-A FORWARD -d 10.8.0.0/16 -j ACCEPT\nCOMMIT\n",
	})
	b := newTab(t)
	b.visit(serve(t, folder).URL + "#tab=node&node=gw")
	b.see("#tables", "iptables filter FORWARD", "--dport 443", "FORWARD DROP")
	b.enter("#node-search", "10.9.1.1")
	b.see("#pager", "3 found")
	if rows := strings.Split(b.text("#tables .found li > span"), "\n"); !strings.HasPrefix(rows[0], "wins10.0.0.0/8") || !strings.Contains(rows[2], "--dport 443") {
		t.Errorf("found %q", rows)
	}
}
