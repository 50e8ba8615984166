package bulkhead_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

var httpProtocols = []bulkheadtest.Protocol{bulkheadtest.HTTP1, bulkheadtest.HTTP2}

// httpDep is a fake dependency that knows its protocol.
type httpDep struct {
	*bulkheadtest.Server
	protocol bulkheadtest.Protocol
}

// httpInMemory runs test on both protocols, in virtual time.
func httpInMemory(t *testing.T, test func(*testing.T, httpDep)) {
	for _, p := range httpProtocols {
		t.Run(p.String()+" memory", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, httpDep{bulkheadtest.NewMemoryServer(t, p), p}) })
		})
	}
}

// httpOnSockets runs test on both protocols, over loopback.
func httpOnSockets(t *testing.T, test func(*testing.T, httpDep)) {
	for _, p := range httpProtocols {
		t.Run(p.String()+" socket", func(t *testing.T) { test(t, httpDep{bulkheadtest.NewServer(t, p), p}) })
	}
}

func httpEverywhere(t *testing.T, test func(*testing.T, httpDep)) {
	httpInMemory(t, test)
	httpOnSockets(t, test)
}

// clientWith is Client with more options. Their WrapTransport comes on top.
func (d httpDep) clientWith(b *bulkhead.Bulkhead, opts bulkhead.ClientOptions) *http.Client {
	wrap := opts.WrapTransport
	opts.WrapTransport = func(own *http.Transport) http.RoundTripper {
		connected := d.WrapTransport(own)
		if wrap != nil {
			return wrap(own)
		}
		return connected
	}
	return bulkhead.NewClient(b, &opts)
}

// stallAfter makes the server send text and then nothing more.
func (d httpDep) stallAfter(text string, header http.Header) {
	d.Handle(func(w http.ResponseWriter, r *http.Request) {
		for name, values := range header {
			w.Header()[name] = values
		}
		fmt.Fprint(w, text)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	})
}

type httpStub func(*http.Request) (*http.Response, error)

func (f httpStub) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// wrap is a WrapTransport that replaces the transport with f.
func (f httpStub) wrap(*http.Transport) http.RoundTripper { return f }

func httpStubClient(b *bulkhead.Bulkhead, stub httpStub) *http.Client {
	return bulkhead.NewClient(b, &bulkhead.ClientOptions{WrapTransport: stub.wrap})
}

// httpStubURL is for clients that never dial. Port 0 would reach nothing anyway.
const httpStubURL = "http://127.0.0.1:0"

func httpOK(text string) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(text))}
}

// httpSpyBody counts what is done to it.
type httpSpyBody struct {
	io.Reader
	onClose       func()
	closeErr      error
	reads, closes atomic.Int32
}

func (b *httpSpyBody) Read(buf []byte) (int, error) {
	b.reads.Add(1)
	return b.Reader.Read(buf)
}

func (b *httpSpyBody) Close() error {
	b.closes.Add(1)
	if b.onClose != nil {
		b.onClose()
	}
	return b.closeErr
}

func httpRequest(ctx context.Context, t *testing.T, method, url string, body io.Reader) *http.Request {
	t.Helper()
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	require.NoError(t, err)
	return req
}

// httpOpen returns a response whose body is still to be read.
func httpOpen(ctx context.Context, t *testing.T, client *http.Client, url string) *http.Response {
	t.Helper()
	resp, err := client.Do(httpRequest(ctx, t, http.MethodGet, url, nil))
	require.NoError(t, err)
	return resp
}

// httpRead reads a response to its end, and returns status and body.
func httpRead(resp *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", strings.TrimSpace(string(body))), err
}

// httpText is httpRead for a call that should work. An error becomes the text.
func httpText(resp *http.Response, err error) string {
	text, err := httpRead(resp, err)
	if err != nil {
		return "error: " + err.Error()
	}
	return text
}

func httpError(resp *http.Response, err error) error {
	_, err = httpRead(resp, err)
	return err
}

// httpBurst has n calls at the server at once, and then lets them succeed.
func httpBurst(t *testing.T, d httpDep, client *http.Client, n int) {
	t.Helper()
	release := d.Hang()
	var wg sync.WaitGroup
	defer wg.Wait()
	defer release()
	for range n {
		wg.Go(func() { assert.Equal(t, "200 ok", httpText(client.Get(d.URL))) })
	}
	d.AwaitInFlight(n)
}

// httpTally is the part of Stats that says how calls ended.
type httpTally struct{ InFlight, Succeeded, Failed, Ignored, Rejected, TimedOut int }

func httpTallyOf(b *bulkhead.Bulkhead) httpTally {
	s := b.Stats()
	return httpTally{s.InFlight, int(s.Succeeded), int(s.Failed), int(s.Ignored), int(s.Rejected), int(s.TimedOut)}
}

// httpTrip calls send until the circuit of b opens.
func httpTrip(t *testing.T, b *bulkhead.Bulkhead, send func()) {
	t.Helper()
	for range 100 {
		if send(); b.Stats().Circuit == bulkhead.CircuitOpen {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	require.Fail(t, "the circuit did not open")
}
