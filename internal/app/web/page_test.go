package web

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/med/med/internal/app/picture"
	"github.com/med/med/internal/app/proof"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/internal/verdict/check"
)

func TestOutage(t *testing.T) {
	b, s := newTab(t), serve(t, outage)
	b.visit(s.URL)
	b.see("#summary", "20 nodes, 32 links, 16 hosts")
	b.see(`#findings section[data-state=done]`, "Loop at a7, a8, e7, e8", "198.18.14.208/28", "for 9.8 s", "Blackhole at c3", "not over")
	b.want("#findings section:first-of-type .finding", 3)
	places := evaluate[string](b, `document.querySelector("#map-nodes").innerHTML`)
	b.shoot("first")

	// A finding: its time, its path, and its cause beside what that replaced.
	b.click(".finding", "Loop")
	b.see("#time", "15:20:17.315579")
	b.see("#map-over", "loop")
	b.want("#map-under .path.bad", 4)
	b.see("#cause .guilty", "cookie=0xbad", "actions=output:1")
	b.see("#cause figure:first-child mark", "actions=output:3")
	b.shoot("loop")

	// The path follows the keys.
	b.press(kb.ArrowLeft)
	b.see("#panel-finding [data-outcome]", "Delivered")
	b.want("#map-under .path.bad", 0)
	b.press(kb.ArrowRight, chromedp.KeyModifiers(kb.ModifierShift))
	b.see("#panel-finding [data-outcome]", "Loop")

	// The guilty switch's tables.
	b.click("#map .node-name", "a8")
	b.see("#tables", "Just changed", "1–50 of")
	b.see("#tables .recent", "cookie=0xbad")
	b.shoot("tables")
	b.enter("#node-search", "198.18.14.210")
	b.see("#pager", "1 found")
	b.see("#tables .marked", "changed", "198.18.14.208/28")

	// The address holds all that.
	b.until("the address", func() bool { return strings.Contains(run(b, chromedp.Location()), "search=198.18.14.210") })
	b.visit(run(b, chromedp.Location()))
	b.see("#tables .marked", "0xbad")
	b.see("#map-over", "loop")

	// A drag from the loop into the dead link's span.
	line, from, to := b.find("#timeline", ""), b.find("#timeline [data-key]", "Loop"), b.find("#timeline [data-key]", "Blackhole at a8")
	y := line.Y + 35
	run(b, chromedp.MouseEvent(input.DispatchMouseEventTypeMousePressed, from.X, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	run(b, chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, to.X+to.Width/2, y, chromedp.ButtonLeft))
	run(b, chromedp.MouseEvent(input.DispatchMouseEventTypeMouseReleased, to.X+to.Width/2, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	b.see("#condition", "a8:3")
	b.want("#map-under .dead", 1)

	// Two hosts, whose packet meets that link until it is mended.
	b.click("#map .host-name", "192.0.2.7")
	b.click("#map .host-name", "192.0.2.13")
	b.see("#connection h2", "no: 192.0.2.7 cannot reach 192.0.2.13")
	b.click("#connection button", "Trace it")
	b.see("#packet-text", "nw_src=192.0.2.7,nw_dst=192.0.2.13")
	b.see("#paths", "Blackhole", "priority=100,ip,nw_dst=192.0.2.13 actions=output:4")
	b.shoot("packet")
	b.press(kb.End)
	b.see("#paths", "Delivered")

	b.enter("#packet-text", "in_port=1,tcp,nw_dst=192.0.2.999\r")
	b.see("#paths .notice", "192.0.2.999")
	b.enter("#packet-text", "in_port=1,tcp,nw_dst=192.0.2.1\r")
	b.see("#map-over", "delivered")

	b.click("#time-in", "")
	b.until("a zoomed timeline", func() bool { return b.find("#timeline [data-key]", "Blackhole at a8").X < to.X })
	if now := evaluate[string](b, `document.querySelector("#map-nodes").innerHTML.replaceAll(' class=""', "")`); now != places {
		t.Error("the nodes moved as time did")
	}
}

func TestReroute(t *testing.T) {
	b, s := newTab(t), serve(t, reroute)
	b.visit(s.URL + "#at=15:19:26.3")
	b.see("#findings", "No loop, blackhole")
	b.see("#map", "192.0.2.2")

	// By keyboard alone: from A down to its host, and across to the other.
	evaluate[bool](b, `document.querySelector("#map [tabindex]").focus() ?? true`)
	b.press(kb.ArrowDown + "\r" + kb.ArrowRight + "\r")
	b.see("#forward summary", "Delivered A → B")
	b.enter("#time", "15:19:30.6\r")
	b.see("#forward summary", "Delivered A → C → B")
	b.enter("#time", "noon\r")
	b.see("#time-note", `"noon" is not a time`)

	b.see(`#findings section + section[data-state=done]`, "Possible blackhole at C")
	b.want(".finding", 2)
	b.click(".finding + .finding", "")
	b.see("#map-over", "lost here")
	b.want("#failure[hidden]", 1)
	recorded, harmful := b.text("#order-recorded .number"), b.text("#order-harmful .number")
	if recorded != "1\n2" || harmful != "2\n1" || b.text("#order-harmful .name") != "C\nA" || b.count("#order-recorded .barrier") == 0 {
		t.Errorf("the orders are %q and %q, on the lines %q", recorded, harmful, b.text("#order-harmful .name"))
	}
	b.shoot("race")

	// C's tables lack the rule in the harmful order, and have it in the recorded one.
	const rule = "nw_dst=192.0.2.2 "
	b.click("#map .node-name", "C")
	b.see("#tables", "in the harmful order")
	b.lacks("#tables", rule)
	b.click("#tab-finding", "")
	b.click("#panel-finding button", "the recorded order")
	b.see("#panel-finding [data-outcome]", "Delivered A → C → B")
	b.click("#tab-node", "")
	b.see("#tables .found", rule)
}

func TestFollowsRecording(t *testing.T) {
	path := filepath.Join(t.TempDir(), "live.med")
	recorder := must(store.Record(path))
	defer recorder.Close()
	b, s := newTab(t), serve(t, path)
	b.visit(s.URL)
	b.see("#summary", "No events yet")
	b.shoot("empty")

	record(t, path, pair("s2", "h1")...)
	b.see("#summary", "2 nodes, 1 link, 2 hosts")
	b.see("#live", "Following")
	b.see("#findings", "None so far")
	b.click("#map .host-name", "h1")
	b.click("#map .host-name", "h2")
	b.click("#connection button", "Trace it")
	b.see("#paths", "Delivered")

	record(t, path, lossAt(2, "s1", time.Minute), event(4, "s1", store.Gap, payload.Gap{Reason: "samples were lost", Harmless: true}), bounce(8, "s2"))
	b.see("#paths", "Blackhole")
	b.see(".finding", "not over")
	b.see("#timeline", "Faults", "Gaps", "samples were lost")
	b.see("#map-over", "fault on 33%")
	b.see("#condition", "s1:2, 100% loss on 33% of flows")
	b.want("#map-under .impaired", 1)
	b.shoot("live")

	b.press(kb.Home)
	b.see("#paths", "Delivered")
	b.want("#map-under .impaired", 0)
	record(t, path, dump(9, "s2", 3, "ip,nw_dst=192.0.2.2,actions=output:1"))
	b.see(".finding", "for 1 s")
	b.want(".finding", 1)
	b.see("#time", "12:00:00.000000")

	recorder.Close()
	b.until("the end of the recording", func() bool { return b.count("#live[hidden]") == 1 })
	s.stop()
	b.press(kb.ArrowRight)
	b.see("#failure", "MED does not answer")
}

func TestSnapshotHasNoTimes(t *testing.T) {
	path := writeTrace(t, append(pair("s2", "h1"), dump(0, "s1", 3, "ip,actions=output:2", "tcp,actions=output:3"))...)
	b := newTab(t)
	for url, finding := range map[string]string{serve(t, path).URL: "#panel-finding", reportOf(t, path): "#finding-1"} {
		if b.visit(url); finding == "#panel-finding" {
			b.click(".finding", "Ambiguous")
			b.want("#transport[hidden]", 1)
		}
		b.see(finding, "To blame")
		if text := b.text(finding + ", .finding"); strings.Contains(text, "not over") {
			t.Errorf("a snapshot's finding has a span: %s", text)
		}
	}
}

func TestUnknownRulesAreNotCalledFreeOfRaces(t *testing.T) {
	b := newTab(t)
	b.visit(serve(t, writeTrace(t, append(pair("s2", "h1"), event(4, "s1", store.Gap, payload.Gap{Reason: "lost"}))...)).URL)
	b.see("#findings section + section[data-state=done]", "could not be searched")
}

func reportOf(t *testing.T, path string) string {
	source := open(t, path)
	var page bytes.Buffer
	if err := WriteReport(t.Context(), &page, source, proof.Witnesses{Recording: source.Recording}, must(check.Recording(t.Context(), source.Recording, check.Options{})), ""); err != nil {
		t.Fatal(err)
	}
	return fileURL(t, "report.html", page.Bytes())
}

func fileURL(t *testing.T, name string, content []byte) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return "file://" + path
}

func TestReport(t *testing.T) {
	b := newTab(t)
	b.visit(reportOf(t, outage))
	b.see("h1", "3 findings")
	b.want(".chart .span", 3)
	b.see("#finding-1", "cookie=0xbad", "actions=output:3", "198.18.14.208/28")
	b.want("#finding-1 [role=img] .path.bad", 4)
	b.want("#finding-2 [role=img] .dead", 1)
	b.see("#finding-3 svg", "lost here")
	b.want(`script, link, [src], [href]:not([href^="#"])`, 0)
	b.see("#summary .incident:first-of-type", "cannot reach 192.0.2.9", "its hard timeout expired", "It was not over")
	b.see("#summary .incident", "At a8: port 3 is down", "At c3: port 4 is up")
	b.see("#finding-2 .legend", "switch", "port down", "host that lost a connection")
	b.see("#nodes .port", "1", "4")
	b.want("#finding-2 [role=img] .hurt", 13)
	b.see("#unchecked", "other orders")
	b.shoot("report")

	// On paper nothing is folded or cut off, and no word is broken.
	b.want("details", 0)
	if listed := strings.Count(b.text("#destinations-2"), ","); listed < 300 {
		t.Errorf("only %d destinations are listed", listed)
	}
	must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Media: "print"}))
	for paper, width := range map[string]int64{"A4": 673, "Letter": 695} { // in pixels, within the margins
		run(b, chromedp.EmulateViewport(width, 950))
		b.wantWhole("html, section")
		if broken := evaluate[[]string](b, `{
			const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
			for (let text; text = texts.nextNode();) for (const word of text.data.matchAll(/[a-z]+/gi)) {
				range.setStart(text, word.index);
				range.setEnd(text, word.index + word[0].length);
				if (range.getClientRects().length > 1 && !text.parentElement.closest("code")) broken.push(word[0]);
			}
			broken
		}`); len(broken) > 0 {
			t.Errorf("on %s, these words are broken: %v", paper, broken)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	const (
		name = `<script>window.ran=1</script>`
		host = `"'><img src=x onerror="window.ran=1">&amp;]]>` + "\x00"
	)
	path := writeTrace(t, append(pair(name, host), lossAt(1, name, time.Minute), bounce(5, name))...)
	b := newTab(t)
	harmless := func(ownElements int) {
		t.Helper()
		b.want("script, img", ownElements)
		b.want("parsererror", 0)
		if evaluate[bool](b, `"ran" in window`) {
			t.Error("a name ran as a script")
		}
	}

	b.visit(serve(t, path).URL)
	b.click(".finding", "Blackhole")
	b.see("#panel-finding", name)
	b.click("#map .host-name", "<img")
	b.click("#map .host-name", "h2")
	b.see("#forward", name)
	b.click("#connection button", "All connections")
	b.see("#matrix", "<img")
	b.click("#map .node-name", "<script>")
	b.see("#tables", "actions=IN_PORT")
	b.see("#timeline", name)
	harmless(2)

	b.visit(reportOf(t, path))
	b.see("#finding-1", name)
	harmless(0)

	var drawn bytes.Buffer
	source := open(t, path)
	if err := picture.Lay(source.Nodes(), source.Topology()).WriteSVG(&drawn); err != nil {
		t.Fatal(err)
	}
	b.visit(fileURL(t, "network.svg", drawn.Bytes()))
	b.see("title", name)
	harmless(0)
}

func TestBigFabric(t *testing.T) {
	b, s := newTab(t), serve(t, writeTrace(t, bigFabric()...))
	b.visit(s.URL + "#from=e100&packet=in_port=1,ip,nw_dst=10.1.2.3&tab=node&node=e0")
	b.see("#summary", "320 nodes, 2,048 links, 1,024 hosts")
	b.see("#map-over", "delivered")
	b.see("#pager", "1–50 of 100,017")
	b.see("#tables .recent", "priority=0")
	b.shoot("big")
	b.click("#pager button", "Next")
	b.see("#pager", "51–100 of")
	b.enter("#node-search", "10.2.3.")
	b.see("#pager", "1–50 of 256 found")
}
