package browser_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/export/exporttest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) { exporttest.Main(m) }

// tab is the one page of a browser that lasts until its test ends.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// newTab starts Chromium. chromedp turns its sandbox off only for root, who cannot have one.
func newTab(t *testing.T) tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Program(t, "chromium")), chromedp.WindowSize(1200, 900), chromedp.DisableGPU,
		chromedp.Env("TZ=UTC"), chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return tab{t, ctx}
}

// open serves h on loopback and goes to a path of it.
func (p tab) open(h http.Handler, path string) *httptest.Server {
	p.t.Helper()
	server := httptest.NewServer(h)
	p.t.Cleanup(server.Close)
	p.do(chromedp.Navigate(server.URL + path))
	return server
}

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	require.NoError(p.t, chromedp.Do(p.ctx, steps...))
}

// run runs JavaScript statements.
func (p tab) run(script string) {
	p.t.Helper()
	_, err := chromedp.Run(p.ctx, chromedp.Evaluate[bool]("{"+script+"}; true"))
	require.NoError(p.t, err)
}

// await waits until a JavaScript expression has the wanted value.
func await[T any](p tab, expression string, want T) {
	p.t.Helper()
	require.EventuallyWithT(p.t, func(c *assert.CollectT) {
		got, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](expression))
		require.NoError(c, err)
		assert.Equal(c, want, got)
	}, 30*time.Second, 50*time.Millisecond, expression)
}

// awaitText waits until the elements that match a selector, hidden ones aside, have these texts.
func (p tab) awaitText(selector string, want ...string) {
	p.t.Helper()
	await(p, fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent)`, selector),
		append([]string{}, want...))
}
