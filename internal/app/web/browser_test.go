package web

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/med/med/internal/testkit/testenv"
)

// stopBrowser ends the one Chromium that all tests share.
var stopBrowser = func() {}

var startBrowser = sync.OnceValues(func() (context.Context, error) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.DisableGPU,
		chromedp.WSURLReadTimeout(patience), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium will not start as root without it
	}
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	browser, _ := chromedp.NewContext(allocator)
	stopBrowser = stop
	return browser, chromedp.Do(browser)
})

func TestMain(m *testing.M) {
	defer func() { stopBrowser() }()
	m.Run()
}

const patience = 2 * time.Minute

// A tab is a page in Chromium. Its methods end the test if they fail.
type tab struct {
	testing.TB
	ctx context.Context
}

// newTab returns a tab that fails the test on any exception, or breach of the content policy.
func newTab(t testing.TB) tab {
	t.Helper()
	testenv.Programs(t, "chromium")
	browser, err := startBrowser()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := chromedp.NewContext(browser)
	b := tab{t, ctx}
	if err := chromedp.Do(ctx, chromedp.EmulateViewport(1440, 860)); err != nil {
		t.Fatal(err)
	}
	var watcher sync.WaitGroup
	messages := chromedp.Console(ctx)
	watcher.Go(func() {
		for message, err := range messages {
			if text := fmt.Sprint(message); err == nil && !strings.Contains(text, "Failed to load resource") {
				t.Errorf("the browser's console says: %s", text)
			}
		}
	})
	t.Cleanup(func() {
		cancel()
		watcher.Wait()
	})
	return b
}

func run[T any](b tab, action chromedp.Action[T]) T {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		b.Fatal(err)
	}
	return value
}

func evaluate[T any](b tab, format string, args ...any) T {
	b.Helper()
	return run(b, chromedp.Evaluate[T](fmt.Sprintf(format, args...), chromedp.EvalAwaitPromise))
}

func (b tab) visit(url string) {
	b.Helper()
	run(b, chromedp.Navigate("about:blank"))
	run(b, chromedp.Navigate(url))
}

// text returns that of all the elements that a selector finds.
func (b tab) text(selector string) string {
	b.Helper()
	return evaluate[string](b, `[...document.querySelectorAll(%q)].map(e => e.value ?? e.textContent).join("\n")`, selector)
}

func (b tab) count(selector string) int {
	b.Helper()
	return evaluate[int](b, `document.querySelectorAll(%q).length`, selector)
}

func (b tab) until(what string, holds func() bool) {
	b.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("gave up waiting for %s; the page says:\n%.3000s", what, evaluate[string](b, "document.body.innerText"))
		}
	}
}

// see waits until the page has no question open to the server, and some elements hold each text.
func (b tab) see(selector string, texts ...string) {
	b.Helper()
	for _, text := range texts {
		b.until(fmt.Sprintf("%q in %s", text, selector), func() bool {
			return evaluate[bool](b, `document.body?.ariaBusy !== "true" && [...document.querySelectorAll(%q)].some(e => (e.matches("input, textarea") ? e.value : e.textContent).includes(%q))`, selector, text)
		})
	}
}

// want requires that a selector finds so many elements.
func (b tab) want(selector string, count int) {
	b.Helper()
	if got := b.count(selector); got != count {
		b.Errorf("%d of %s, want %d", got, selector, count)
	}
}

// lacks requires that no element of a selector holds a text.
func (b tab) lacks(selector, text string) {
	b.Helper()
	if got := b.text(selector); strings.Contains(got, text) {
		b.Errorf("%s holds %q: %s", selector, text, got)
	}
}

// wantInView requires that an element shows with no scrolling, in the window and in each box around it.
func (b tab) wantInView(selector string) {
	b.Helper()
	share := evaluate[float64](b, `new Promise(done => new IntersectionObserver(([e]) => done(e.intersectionRatio)).observe(document.querySelector(%q)))`, selector)
	if share < 0.95 {
		b.Errorf("%.0f%% of %s is in view", 100*share, selector)
	}
}

// wantWhole requires that no element of a selector is wider inside than outside.
func (b tab) wantWhole(selector string) {
	b.Helper()
	if cut := evaluate[[]string](b, `[...document.querySelectorAll(%q)].filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.id || e.tagName)`, selector); len(cut) > 0 {
		b.Errorf("cut off: %v", cut)
	}
}

type rectangle struct{ X, Y, Width, Height float64 }

func (r rectangle) holds(inner rectangle) bool {
	return r.X <= inner.X && r.Y <= inner.Y && inner.X+inner.Width <= r.X+r.Width && inner.Y+inner.Height <= r.Y+r.Height
}

// find returns the place of the first element of a selector that holds a text.
func (b tab) find(selector, text string) rectangle {
	b.Helper()
	b.see(selector, text)
	return evaluate[rectangle](b, `{
		const e = [...document.querySelectorAll(%q)].find(e => e.textContent.includes(%q));
		e.scrollIntoView({block: "nearest"});
		const r = e.getBoundingClientRect();
		({X: r.x, Y: r.y, Width: r.width, Height: r.height})
	}`, selector, text)
}

// click uses the real mouse, so it misses what is hidden or covered.
func (b tab) click(selector, text string) {
	b.Helper()
	r := b.find(selector, text)
	run(b, chromedp.MouseClickXY(r.X+r.Width/2, r.Y+r.Height/2))
}

func (b tab) press(keys string, options ...chromedp.KeyOption) {
	b.Helper()
	run(b, chromedp.KeyEvent(keys, options...))
}

// enter replaces the text of a field.
func (b tab) enter(selector, keys string) {
	b.Helper()
	evaluate[bool](b, `{ const e = document.querySelector(%q); e.focus(); e.select(); true }`, selector)
	b.press(keys)
}

// shoot saves pictures, light and dark, if MED_SCREENSHOTS names a folder for them.
func (b tab) shoot(name string) {
	b.Helper()
	folder := os.Getenv("MED_SCREENSHOTS")
	if folder == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
		must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features}))
		if err := os.WriteFile(filepath.Join(folder, name+"-"+scheme+".png"), run(b, chromedp.FullScreenshot(100)), 0o644); err != nil {
			b.Fatal(err)
		}
	}
}
