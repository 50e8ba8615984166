package browser_test

import (
	"flag"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

var picture = flag.String("picture", "", "write the manual's picture of the dashboard to this `file`")

// slowKYC is a shop whose KYC dependency has been slow for three minutes.
func slowKYC(t *testing.T, r *bulkhead.Registry) {
	const slowFrom, length = 17 * time.Minute, 20*time.Minute + 40*time.Second
	time.Sleep(14 * time.Hour)
	began := time.Now()
	for i, d := range []struct {
		cfg           bulkhead.Config
		perSecond     float64
		latency, slow time.Duration
	}{
		{bulkhead.Config{Name: "payments", Limit: 12, Ceiling: 50, Timeout: 2 * time.Second, Critical: true}, 25, 90 * time.Millisecond, 90 * time.Millisecond},
		{bulkhead.Config{Name: "kyc", Limit: 12, Timeout: 5 * time.Second, MaxWait: 200 * time.Millisecond}, 20, 150 * time.Millisecond, 2500 * time.Millisecond},
		{bulkhead.Config{Name: "email", Limit: 40, Timeout: 3 * time.Second}, 12, 220 * time.Millisecond, 220 * time.Millisecond},
	} {
		b, random := r.MustNew(d.cfg), rand.New(rand.NewPCG(1, uint64(i)))
		client := bulkhead.NewClient(b, &bulkhead.ClientOptions{WrapTransport: func(*http.Transport) http.RoundTripper { return delayed{} }})
		inBackground(t, func() {
			var calls sync.WaitGroup
			defer calls.Wait()
			for time.Since(began) < length+6*time.Second {
				usual := d.latency
				if time.Since(began) > slowFrom {
					usual = d.slow
				}
				latency := time.Duration(float64(usual) * math.Exp(0.4*random.NormFloat64()))
				calls.Go(func() {
					if resp, err := client.Post("https://"+d.cfg.Name+".example.com/?"+latency.String(), "", nil); err == nil {
						resp.Body.Close()
					}
				})
				time.Sleep(1 + time.Duration(random.ExpFloat64()/d.perSecond*float64(time.Second)))
			}
		})
	}
	time.Sleep(length)
}

// delayed answers after the duration in the request's query.
type delayed struct{}

func (delayed) RoundTrip(r *http.Request) (*http.Response, error) {
	latency, err := time.ParseDuration(r.URL.RawQuery)
	if err == nil {
		err = testenv.Taking(latency)(r.Context())
	}
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestThePictureInTheManual(t *testing.T) {
	if *picture == "" {
		t.Skip("run with -picture ../../docs/dashboard.png to renew it")
	}
	page := newTab(t)
	page.do(chromedp.EmulateViewport(1200, 1400, chromedp.EmulateScale(1.5)))
	page.open(record(t, slowKYC), "/")
	page.awaitText(".name", "kyc", "email", "payments")
	await(page, `[...document.querySelectorAll(".mean .detail")].every(e => e.textContent.includes("p99"))`, true)
	height, err := chromedp.Run(page.ctx, chromedp.Evaluate[int64]("document.body.offsetHeight"))
	require.NoError(t, err)
	page.do(chromedp.EmulateViewport(1200, height, chromedp.EmulateScale(1.5)))
	png, err := chromedp.Run(page.ctx, chromedp.CaptureScreenshot())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(*picture, png, 0o644))
}
