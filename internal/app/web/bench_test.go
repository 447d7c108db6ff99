package web

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/performance"
	"github.com/chromedp/chromedp"

	"github.com/med/med/internal/app/importer"
	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/testkit/testenv"
)

// settled is a script that waits until the page has its answers, and has painted them.
const settled = `
	while (document.body.ariaBusy === "true" || !document.querySelector("#map-nodes g")) {
		await new Promise(done => new MutationObserver((_, self) => done(self.disconnect())).observe(document.body, {subtree: true, attributes: true}));
	}
	await new Promise(done => requestAnimationFrame(() => setTimeout(done)));`

// look changes the address, and returns the milliseconds until that view shows.
func (b tab) look(fragment string) float64 {
	b.Helper()
	return evaluate[float64](b, `(async () => {
		const began = performance.now(), heard = new Promise(done => addEventListener("hashchange", done, {once: true}));
		location.hash = %q;
		await heard; %s
		return performance.now() - began;
	})()`, fragment, settled)
}

// processorSeconds returns how long the page's process has run.
func (b tab) processorSeconds() float64 {
	metrics := must(chromedp.Call(b.ctx, performance.GetMetrics, cdp.Empty{})).Metrics
	return metrics[slices.IndexFunc(metrics, func(m *performance.Metric) bool { return m.Name == "ProcessTime" })].Value
}

func awaitVerdicts(b tab) {
	b.until("the checks", func() bool { return b.count("#findings section:is([data-state=done], [data-state=failed])") == 2 })
}

// firstView times it all: opening the source, loading the page, and painting. The first finding comes later.
func firstView(b *testing.B, path string, findings bool) {
	page := newTab(b)
	var view, finding time.Duration
	for b.Loop() {
		began := time.Now()
		s := serve(b, path)
		page.visit(s.URL)
		evaluate[bool](page, `(async () => { %s return true })()`, settled)
		view += time.Since(began)
		if findings {
			page.see(".finding", "")
			finding += time.Since(began)
		}
		s.stop()
	}
	b.ReportMetric(float64(view.Milliseconds())/float64(b.N), "ms/view")
	if findings {
		b.ReportMetric(float64(finding.Milliseconds())/float64(b.N), "ms/first-finding")
	}
}

// views times changes of the view, from the address to the paint. With checked, it first waits for the checks.
func views(b *testing.B, url string, checked bool, fragment func(i int) string) {
	page := newTab(b)
	page.visit(url)
	if evaluate[bool](page, `(async () => { %s return true })()`, settled); checked {
		awaitVerdicts(page)
	}
	var total, worst float64
	must(chromedp.Call(page.ctx, performance.Enable, performance.EnableParams{TimeDomain: "threadTicks"}))
	busy := page.processorSeconds()
	for i := 0; b.Loop(); i++ {
		ms := page.look(fmt.Sprint(fragment(i), "&run=", i))
		total, worst = total+ms, max(worst, ms)
	}
	b.ReportMetric(total/float64(b.N), "ms/move")
	b.ReportMetric(worst, "worst-ms")
	b.ReportMetric(1000*(page.processorSeconds()-busy)/float64(b.N), "page-cpu-ms/move")
}

func BenchmarkOutage(b *testing.B) {
	capture := testenv.Corpus(b, "incidents", "outage", "capture.pcap")
	b.Run("FirstView", func(b *testing.B) { firstView(b, capture, true) })
	b.Run("Move", func(b *testing.B) {
		s := serve(b, capture)
		seconds := int(s.server.outline().End.Sub(s.server.outline().Start).Seconds())
		views(b, s.URL, true, func(i int) string { // all over the recording, with a packet and a table in view
			return fmt.Sprintf("at=%%2B%ds&from=e7&packet=in_port=1,ip,nw_dst=192.0.2.9&tab=node&node=a8", i*17%seconds)
		})
	})
	b.Run("MoveWithMatrix", func(b *testing.B) {
		views(b, serve(b, capture).URL, true, func(i int) string { return fmt.Sprintf("at=end-%ds&tab=reach", i*17%50) })
	})
}

// BenchmarkCloud moves while the check is still running, as a user does.
func BenchmarkCloud(b *testing.B) {
	var inputs []input.Input
	for _, name := range []string{"hv1.med", "hv2.med", "hv3.med", "db/ovnnb_db.db", "db/ovnsb_db.db"} {
		inputs = append(inputs, input.Input{Path: testenv.Corpus(b, "incidents", "ovn-cloud", name)})
	}
	path := filepath.Join(b.TempDir(), "cloud.med")
	must(importer.Import(b.Context(), path, inputs, importer.Options{}))
	b.Run("FirstView", func(b *testing.B) { firstView(b, path, false) })
	const packet = "in_port=3,tcp,dl_src=fa:16:3e:01:01:0b,dl_dst=fa:16:3e:01:01:01,nw_src=10.1.1.11,nw_dst=10.1.2.11,tp_dst=5432"
	for _, view := range [][2]string{
		{"Move", "tab=packet&from=hv1/br-int&packet=" + packet},
		{"MoveWithTable", "tab=node&node=hv1/br-int&from=hv1/br-int&packet=" + packet},
		{"MoveWithConnection", "tab=reach&client=web1&server=db&service=tcp/5432"},
		{"MoveWithMatrix", "tab=reach"},
	} {
		b.Run(view[0], func(b *testing.B) {
			views(b, serve(b, path).URL, false, func(i int) string { return fmt.Sprintf("at=end-%ds&%s", i*17%70, view[1]) })
		})
	}
}

func BenchmarkBigFabric(b *testing.B) {
	path := writeTrace(b, bigFabric()...)
	b.Run("FirstView", func(b *testing.B) { firstView(b, path, false) })
	const packet = "from=e100&packet=in_port=1,ip,nw_dst=10.1.2.3"
	url := serve(b, path).URL
	b.Run("Move", func(b *testing.B) {
		views(b, url, true, func(i int) string { return fmt.Sprintf("at=%%2B%ds&%s&tab=packet", i%2*10, packet) })
	})
	b.Run("MoveWithTable", func(b *testing.B) {
		views(b, url, true, func(i int) string { return fmt.Sprintf("at=%%2B%ds&tab=node&node=e0", i%2*10) })
	})
	b.Run("Search", func(b *testing.B) {
		views(b, url, true, func(i int) string { return fmt.Sprintf("tab=node&node=e0&search=10.1.%d.", i%256) })
	})
}
