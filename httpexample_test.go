package bulkhead_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/bulkhead/bulkhead"
)

func httpVerified(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "verified") }

func ExampleNewClient() {
	server := httptest.NewServer(http.HandlerFunc(httpVerified))
	defer server.Close()

	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 1, Timeout: 10 * time.Second})
	client := bulkhead.NewClient(kyc, nil)

	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()

	_, err = client.Get(server.URL) // the first body is unread, and holds the only slot
	fmt.Println(errors.Is(err, bulkhead.ErrRejected), errors.Unwrap(err))
	// Output: true bulkhead kyc: at capacity (1/1)
}

func ExampleNewClient_inCall() {
	server := httptest.NewServer(http.HandlerFunc(httpVerified))
	defer server.Close()
	ctx := context.Background()
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 1, Timeout: 10 * time.Second})
	client := bulkhead.NewClient(kyc, nil)

	status, err := bulkhead.Call(ctx, kyc, func(ctx context.Context) (string, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
		if err != nil {
			return "", err
		}
		resp, err := client.Do(req) // in the slot that Call took
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		return string(body), err
	}, bulkhead.Value("pending"))

	fmt.Println(status, err, kyc.Stats().Admitted)
	// Output: verified <nil> 1
}

func ExampleNewClient_stream() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for _, token := range []string{"Hello", ", ", "world"} {
			fmt.Fprint(w, token)
			w.(http.Flusher).Flush()
		}
	}))
	defer server.Close()

	model := bulkhead.MustNew(bulkhead.Config{
		Name: "model", Limit: 50, Timeout: 10 * time.Minute, IdleTimeout: 30 * time.Second,
	})

	resp, err := bulkhead.NewClient(model, nil).Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	if _, err := io.Copy(os.Stdout, resp.Body); err != nil {
		panic(err)
	}
	// Output: Hello, world
}

func ExampleClientOptions_wrapTransport() {
	server := httptest.NewTLSServer(http.HandlerFunc(httpVerified))
	defer server.Close()
	tlsConfig := server.Client().Transport.(*http.Transport).TLSClientConfig
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})

	client := bulkhead.NewClient(kyc, &bulkhead.ClientOptions{
		WrapTransport: func(own *http.Transport) http.RoundTripper {
			own.TLSClientConfig = tlsConfig.Clone()
			return own
		},
	})

	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleClientOptions_fallback() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()

	offers := bulkhead.MustNew(bulkhead.Config{
		Name: "offers", Limit: 10, Timeout: 10 * time.Second,
		FallbackOn: func(err error) bool { return errors.Is(err, bulkhead.StatusError(503)) },
	})
	client := bulkhead.NewClient(offers, &bulkhead.ClientOptions{
		Fallback: func(*http.Request, error) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("[]"))}, nil
		},
	})

	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Println(resp.StatusCode, string(body), err)
	// Output: 200 [] <nil>
}

func ExampleHandler() {
	mux, export := http.NewServeMux(), http.HandlerFunc(httpVerified)

	exports := bulkhead.MustNew(bulkhead.Config{Name: "exports", Limit: 1, Timeout: time.Minute})
	mux.Handle("GET /export", bulkhead.Handler(exports, export))

	defer occupy(context.Background(), exports)()
	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/export", nil))
	fmt.Println(w.Code, w.Header().Get("Retry-After"), w.Body)
	// Output: 503 1 temporarily unavailable, please try again
}

func ExampleWriteUnavailable() {
	payment := bulkhead.MustNew(bulkhead.Config{Name: "payment", Limit: 20, Timeout: 3 * time.Second})
	charge := func(context.Context) error { return nil }

	checkout := func(w http.ResponseWriter, r *http.Request) {
		err := payment.Do(r.Context(), charge)
		if err != nil && !bulkhead.WriteUnavailable(w, err) {
			http.Error(w, "payment failed", http.StatusBadGateway)
		}
	}

	payment.ForceCircuitOpen()
	w := httptest.NewRecorder()
	checkout(w, httptest.NewRequest(http.MethodPost, "/checkout", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 503 temporarily unavailable, please try again
}
