package web

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/med/med/internal/store"
	"github.com/med/med/network"
)

func TestWhatIsMissingIsSaid(t *testing.T) {
	files := writeFiles(t, map[string]string{"cut.pcap": string(must(os.ReadFile(reroute))[:9000])})
	b := newTab(t)
	for path, said := range map[string]struct{ warning, verdict, heading string }{
		writeFiles(t, map[string]string{"s1.flows": ""}) + "/s1.flows": {"flows of s1 are missing", "Unknown at s1", "1 unknown"},
		files + "/cut.pcap": {"cut short in packet 71", "The rest is not known", "incomplete"},
	} {
		b.visit(serve(t, path).URL)
		b.see("#source", said.warning)
		b.see("#findings [data-state=done]", said.verdict)
		b.lacks("#findings", "✓")
		b.visit(reportOf(t, path))
		b.see("#unchecked", said.warning)
		b.see("h1", said.heading)
	}
}

func TestFieldsAndResultsAgree(t *testing.T) {
	const first, second = "in_port=1,ip,nw_dst=192.0.2.1", "in_port=1,ip,nw_dst=192.0.2.16"
	b := newTab(t)
	b.visit(serve(t, outage).URL + "#tab=packet&at=@31000&from=e7&packet=" + first)
	b.see("#traced", first)

	b.enter("#time", "31181\r")
	b.see("#time-note", `"31181" is not a time`)
	b.press(kb.ArrowRight)
	b.see("#event", "@31001")
	b.want("#time-note[hidden]", 1)

	b.enter("#time", "31181\r")
	b.enter("#packet-text", second+"\r")
	b.see("#traced", second)
	evaluate[bool](b, `history.back() ?? true`)
	b.see("#traced", first+" at e7")
	if typed := b.text("#packet-text"); typed != first {
		t.Errorf("after Back the field has %q", typed)
	}

	b.enter("#packet-text", "@32660\r")
	b.see("#traced", "dl_type=0x88cc at a8, from event @32660")
	b.see("#paths .verdict", "sent to the controller")
	b.see("#event", "@32660")
	b.enter("#packet-text", "nonsense=1\r")
	b.see("#paths .notice", "unknown field")
	if said := b.text("#paths"); strings.Count(said, "packet") != 1 {
		t.Errorf("the error is %q", said)
	}

	// With no node chosen, a search is of all.
	b.press(kb.Escape + "/")
	b.enter("#node-search", "nw_dst=192.0.2.9")
	b.see("#tables h3", "a1, table 0", "e8, table 0")
	b.see("#tables .found li:first-child .wins", "wins")
	b.shoot("search")
}

func TestNarrowWindow(t *testing.T) {
	b := newTab(t)
	b.visit(serve(t, outage).URL)
	for _, width := range []int64{700, 390} {
		run(b, chromedp.EmulateViewport(width, 800))
		b.click(".finding", "Blackhole at c3")
		b.see("#harm", "192.0.2.9")
		b.wantInView("#harm")
		b.shoot(fmt.Sprint("narrow-", width))
		for _, tab := range []string{"finding", "reach", "packet", "node"} {
			b.click("#tab-"+tab, "")
			b.see("#panel-"+tab, "")
			b.wantWhole("html, header, footer, #event, #condition, #findings, #network, aside > section")
			b.shoot(fmt.Sprint("narrow-", width, "-", tab))
		}
	}
}

// Pairs of switches begin to lose packets one after another, over three days.
func TestManyFindingsOverDays(t *testing.T) {
	const count, day = 24, 24 * 3600
	var wiring network.Topology
	var events []store.Event
	for i := range count {
		a, z := fmt.Sprint("a", i), fmt.Sprint("z", i)
		wiring.Links = append(wiring.Links, network.Link{end(a, 2), end(z, 2)})
		events = append(events, dump(0, a, 2, "ip,actions=output:2"), dump(0, z, 2, "ip,actions=output:1"))
	}
	events = append(events, event(0, "", store.Wiring, wiring))
	for i := range count {
		events = append(events, dump((i+1)*day/8, fmt.Sprint("z", i), 2))
	}
	path := writeTrace(t, append(events, dump(4*day, "z0", 2))...)
	b := newTab(t)
	b.visit(serve(t, path).URL)
	b.see("#findings section:first-of-type[data-state=done]", "2026-03-02 00:00:00.000, not over")
	b.see("#time", "2026-03-05 12:00:00")
	b.want("#timeline [data-key]", count)
	if covered := evaluate[int](b, `[...document.querySelectorAll("#timeline [data-key] rect")].filter(span => {
		span.scrollIntoView({block: "nearest"});
		const r = span.getBoundingClientRect();
		return document.elementFromPoint(r.x + r.width * 0.7, r.y + r.height / 2) !== span;
	}).length`); covered > 0 {
		t.Errorf("%d spans lie under others", covered)
	}
	for range 4 {
		b.click("#map-in", "")
	}
	b.press(strings.Repeat("j", 19))
	b.see("#panel-finding", "z18")
	for _, chosen := range []string{".finding[aria-current=true]", "#map-over .ring.bad", "#timeline .current rect"} {
		b.wantInView(chosen)
	}
	b.shoot("days")
	b.enter("#time", "2026-03-03 01:02:03\r")
	b.see("#time", "2026-03-03 01:02:03.000000")
	b.visit(reportOf(t, path))
	b.see("#summary", "2026-03-02 00:00:00.000")
}
