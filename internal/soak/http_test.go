package soak_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

const (
	callers     = 64
	resizeEvery = 500 // calls
)

// A scenario is one kind of call. Any may also be rejected or time out.
type scenario struct {
	path     string
	perMille int
	status   int   // of a call that gets a whole answer; 0 if it must not
	err      error // of a call that does not
}

var (
	errAny       = errors.New("any error")
	errWalkedOff = errors.New("the caller did not read the body")
)

var scenarios = []scenario{
	{"/ok", 800, http.StatusOK, nil},
	{"/upload", 50, http.StatusOK, nil},
	{"/borrow", 40, http.StatusOK, nil},
	{"/slow-body", 20, http.StatusOK, nil},
	{"/fail", 20, http.StatusServiceUnavailable, nil},
	{"/reset", 10, 0, errAny},
	{"/reset-in-body", 10, 0, errAny},
	{"/cancel", 16, http.StatusOK, context.Canceled},
	{"/close-early", 10, 0, errWalkedOff},
	{"/abandon", 10, 0, errWalkedOff},
	{"/abandon-until-timeout", 2, 0, errWalkedOff},
	{"/hang", 2, 0, context.DeadlineExceeded},
	{"/panic", 10, 0, errInjected},
}

func pick(rng *rand.Rand) int {
	i := 0
	for n := rng.IntN(1000); n >= scenarios[i].perMille; i++ {
		n -= scenarios[i].perMille
	}
	return i
}

// serve answers with the request's query, so that a body which reaches the wrong caller shows.
func serve(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	switch r.URL.Path {
	case "/upload":
		_, _ = io.Copy(w, r.Body)
		return
	case "/fail":
		w.WriteHeader(http.StatusServiceUnavailable)
	case "/slow-body", "/cancel":
		_ = control.Flush()
		time.Sleep(2 * time.Millisecond)
	case "/reset":
		if conn, _, err := control.Hijack(); err == nil { // HTTP/2 resets the stream instead
			_ = conn.(*net.TCPConn).SetLinger(0)
			_ = conn.Close()
		}
		panic(http.ErrAbortHandler)
	case "/reset-in-body":
		_ = control.Flush()
		panic(http.ErrAbortHandler)
	case "/close-early", "/abandon", "/abandon-until-timeout":
		_ = control.Flush()
		fallthrough
	case "/hang":
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	}
	fmt.Fprint(w, r.URL.RawQuery)
}

// traffic is the calling side of a soak.
type traffic struct {
	*referee
	t      *testing.T
	url    string
	client *http.Client
	pools  sync.Map // every *http.Transport that the client has had

	asPlanned []atomic.Uint64 // by scenario
	abandoned atomic.Uint64
}

func newTraffic(t *testing.T, server *bulkheadtest.Server) *traffic {
	tr := &traffic{t: t, url: server.URL, asPlanned: make([]atomic.Uint64, len(scenarios))}
	tr.referee = newReferee(bulkhead.Config{Timeout: 250 * time.Millisecond, MaxWait: 20 * time.Millisecond, MaxQueue: callers})
	tr.client = bulkhead.NewClient(tr.b, &bulkhead.ClientOptions{WrapTransport: func(own *http.Transport) http.RoundTripper {
		tr.pools.Store(own, nil)
		return watched{tr, server.WrapTransport(own)}
	}})
	return tr
}

func (tr *traffic) closeIdle() {
	for own := range tr.pools.Range {
		own.(*http.Transport).CloseIdleConnections()
	}
}

// watched tells the referee of each request, from inside the slot.
type watched struct {
	tr   *traffic
	next http.RoundTripper
}

func (w watched) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	if req.URL.Path == "/borrow" {
		return w.next.RoundTrip(req) // the call around it has entered
	}
	leave := w.tr.enter(req.Context(), w.tr.t, resizeEvery)
	defer func() {
		if resp == nil {
			leave()
		} else {
			resp.Body = watchedBody{resp.Body, leave}
		}
	}()
	if req.URL.Path == "/panic" {
		panic(errInjected)
	}
	return w.next.RoundTrip(req)
}

type watchedBody struct {
	io.ReadCloser
	leave func()
}

func (b watchedBody) Close() error {
	defer b.leave()
	return b.ReadCloser.Close()
}

// run makes calls until n have been admitted, or the test has failed.
func (tr *traffic) run(n uint64) {
	var wg sync.WaitGroup
	for caller := range uint64(callers) {
		rng := rand.New(rand.NewPCG(1, caller))
		wg.Go(func() {
			for tr.ran.Load() < n && tr.attempts.Load() < 100*n && !tr.t.Failed() {
				i := pick(rng)
				s := scenarios[i]
				err := tr.attempt(context.Background(), func(ctx context.Context) error { return tr.call(ctx, s, rng) })
				switch {
				case errors.Is(err, bulkhead.ErrRejected):
				case errors.Is(err, s.err), err != nil && errors.Is(s.err, errAny):
					tr.asPlanned[i].Add(1)
				case err != nil && !errors.Is(err, context.DeadlineExceeded):
					tr.t.Errorf("%s: %v", s.path, err)
				}
			}
		})
	}
	wg.Wait()
}

func (tr *traffic) call(ctx context.Context, s scenario, rng *rand.Rand) error {
	switch s.path {
	case "/abandon-until-timeout":
		return tr.send(ctx, s, rng.Uint64())
	case "/borrow":
		return tr.b.Do(ctx, func(ctx context.Context) error {
			defer tr.enter(ctx, tr.t, resizeEvery)()
			return tr.send(ctx, s, rng.Uint64())
		})
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.path == "/cancel" {
		defer time.AfterFunc(time.Duration(rng.Int64N(int64(10*time.Millisecond))), cancel).Stop()
	}
	return tr.send(ctx, s, rng.Uint64())
}

func (tr *traffic) send(ctx context.Context, s scenario, id uint64) error {
	want, method, upload := fmt.Sprint(id), http.MethodGet, io.Reader(nil)
	if s.path == "/upload" {
		method, upload = http.MethodPost, watchedBody{io.NopCloser(strings.NewReader(want)), func() {}}
	}
	req, err := http.NewRequestWithContext(ctx, method, tr.url+s.path+"?"+want, upload)
	if err != nil {
		return err
	}
	resp, err := tr.client.Do(req)
	if err != nil {
		return err
	}
	if strings.HasPrefix(s.path, "/abandon") {
		tr.abandoned.Add(1)
		return errWalkedOff
	}
	defer resp.Body.Close()
	if s.path == "/close-early" {
		return errWalkedOff
	}
	body, err := io.ReadAll(resp.Body)
	if err == nil && (resp.StatusCode != s.status || string(body) != want) {
		tr.t.Errorf("%s: got %d %q, want %d %q", s.path, resp.StatusCode, body, s.status, want)
	}
	return err
}

func TestHTTPCallsUnderEveryFault(t *testing.T) {
	n := uint64(size(t)+1) / 2
	for _, protocol := range []bulkheadtest.Protocol{bulkheadtest.HTTP1, bulkheadtest.HTTP2} {
		t.Run(protocol.String(), func(t *testing.T) {
			server := bulkheadtest.NewServer(t, protocol)
			server.Handle(serve)
			tr := newTraffic(t, server)
			before := measure()

			tr.run(n)
			requireReturnTo(t, before, tr.closeIdle) // with the server still up, so that it hides nothing
			bulkheadtest.VerifyIdle(t, tr.b)
			s := tr.verify(t)
			assert.GreaterOrEqual(t, s.Admitted, n)
			assert.EventuallyWithT(t, func(t *assert.CollectT) {
				runtime.GC()
				assert.Equal(t, tr.abandoned.Load(), tr.b.Stats().AbandonedBodies)
			}, 10*time.Second, 10*time.Millisecond)
			for i, s := range scenarios {
				assert.Positive(t, tr.asPlanned[i].Load(), "%s never went as planned", s.path)
			}
		})
	}
}
