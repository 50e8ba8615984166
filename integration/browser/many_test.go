package browser_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/dashboard"
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
)

// awaitTarget waits until the card of the address has this name, has been drawn,
// and its title is on the screen with nothing over it.
func (p tab) awaitTarget(name string) {
	p.t.Helper()
	p.awaitText(":target .name", name)
	await(p, `(name => {
		const box = name.getBoundingClientRect();
		return !!document.querySelector(":target .line[d]") && document.elementFromPoint(box.x + 2, box.y + 2) === name;
	})(document.querySelector(":target .name"))`, true)
}

func TestTroubleComesFirstAmongAThousand(t *testing.T) {
	all := exporttest.Many(1000)
	require.NoError(t, all[899].SetLimit(0))
	page := newTab(t)
	page.open(dashboard.Handler(all...), "/")
	page.awaitText("#summary, nav a", "1 of 1,000 needs attention", "shard-900 limit is 0")
	page.awaitText("article:nth-child(-n+2) .name", "shard-900", "shard-1")
}

func TestEveryLinkLeadsToItsCard(t *testing.T) {
	all := exporttest.Many(100)
	for _, b := range all[20:] {
		b.ForceCircuitOpen()
	}
	var down atomic.Bool
	h, page := dashboard.Handler(all...), newTab(t)
	for _, width := range []int64{1200, 375} {
		down.Store(false)
		page.do(chromedp.EmulateViewport(width, 700))
		page.open(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if down.Load() {
				w.WriteHeader(http.StatusBadGateway)
				return
			}
			h.ServeHTTP(w, r)
		}), "/")
		await(page, `document.querySelectorAll("nav a").length`, 80)
		page.do(chromedp.Click(chromedp.CSS("nav a:last-child")))
		page.awaitTarget("shard-100")

		// The same link, pasted into a new page of a process with the bulkheads in another order.
		hash, err := chromedp.Run(page.ctx, chromedp.Evaluate[string]("location.hash"))
		require.NoError(t, err)
		down.Store(true)
		page.awaitText(":target .status", "Not live")
		page.awaitTarget("shard-100")
		page.open(dashboard.Handler(append(all[50:100:100], all[:50]...)...), "/"+hash)
		page.awaitTarget("shard-100")
	}
}

func TestFocusSurvivesRefreshesThatMoveItsCard(t *testing.T) {
	var r bulkhead.Registry
	a, b := r.MustNew(exporttest.Plain("a")), r.MustNew(exporttest.Plain("b"))
	c := r.MustNew(exporttest.Plain("c"))
	b.ForceCircuitOpen()
	page := newTab(t)
	page.open(dashboard.HandlerFor(&r), "/")
	page.awaitText(".name", "b", "a", "c")
	awaitFocus := func(want string) {
		t.Helper()
		await(page, `(e => e.tagName + " " + (e.querySelector(".name") ?? e).textContent)(document.activeElement)`, want)
	}

	page.run(`document.querySelector("article:last-child a").focus()`)
	c.ForceCircuitOpen()
	page.awaitText(".name", "b", "c", "a")
	awaitFocus("A c")

	page.run(`document.querySelector("nav a").focus()`)
	a.ForceCircuitOpen()
	r.MustNew(exporttest.Plain("d"))
	r.Remove("c")
	page.awaitText(".name", "a", "b", "d")
	awaitFocus("A b circuit forced open")

	b.ResetCircuit()
	awaitFocus("ARTICLE b")
}

func TestLongNamesAreShownWholeAndNoNameTurnsItsStatusAround(t *testing.T) {
	prefix := "outbound/" + strings.Repeat("tenant.", 12)
	var all []*bulkhead.Bulkhead
	for _, name := range []string{"שלום", "a\u202eb", "a\u2069\u202eb", prefix + "eu", prefix + "us"} {
		all = append(all, exporttest.Named(name))
		require.NoError(t, all[len(all)-1].SetLimit(0))
	}
	page := newTab(t)
	page.do(chromedp.EmulateViewport(375, 4000))
	page.open(dashboard.Handler(all...), "/")
	page.awaitText("#summary", "5 of 5 need attention")
	page.run(`window.place = (element, i) => {
		const range = new Range(), text = element.firstChild, at = (i + text.length) % text.length;
		range.setStart(text, at);
		range.setEnd(text, at + 1);
		return range.getBoundingClientRect();
	}`)
	for i := range all {
		link := fmt.Sprintf(`document.querySelector("nav").children[%d]`, i)
		if i < 3 { // the name, then the status from left to right
			await(page, `(([name, status]) => name.getBoundingClientRect().right < place(status, 0).x && place(status, 0).x < place(status, -1).x)(`+link+`.children)`, true)
		} else { // the name's last letter is inside the link, and on the screen
			await(page, `(link => place(link.firstChild, -1).right < Math.min(link.getBoundingClientRect().right, innerWidth))(`+link+`)`, true)
		}
	}
}
