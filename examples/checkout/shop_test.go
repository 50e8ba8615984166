package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const anOrder = `{"customer": "c-1", "merchant": "m-1"}`

var silent = slog.New(slog.DiscardHandler)

// shop is the service among fake dependencies, in virtual time.
type shop struct {
	*service
	t     *testing.T
	fakes map[string]*bulkheadtest.Server

	mu       sync.Mutex
	calls    map[string][]string // by order: what the fakes were asked, such as "payment/charge"
	reviewed []error
}

func inShop(t *testing.T, test func(*testing.T, *shop)) {
	synctest.Test(t, func(t *testing.T) {
		s := &shop{t: t, fakes: map[string]*bulkheadtest.Server{}, calls: map[string][]string{}}
		locate := func(name string) (string, *bulkhead.ClientOptions) {
			fake := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
			s.fakes[name] = fake
			s.answer(name, http.StatusOK, 0)
			return fake.URL, &bulkhead.ClientOptions{WrapTransport: fake.WrapTransport}
		}
		review := func(_ order, why error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.reviewed = append(s.reviewed, why)
		}
		var err error
		s.service, err = newService(locate, review, silent)
		require.NoError(t, err)
		t.Cleanup(func() {
			assert.NoError(t, s.stop())
			for _, a := range []api{s.merchants, s.kyc, s.payment, s.stock, s.shipping, s.email} {
				bulkheadtest.VerifyIdle(t, a.Bulkhead)
			}
		})
		test(t, s)
	})
}

// answer makes the named fake record each call, and answer it after a while.
func (s *shop) answer(name string, code int, after time.Duration) {
	s.fakes[name].Handle(func(w http.ResponseWriter, r *http.Request) {
		var o order
		assert.NoError(s.t, json.NewDecoder(r.Body).Decode(&o))
		s.mu.Lock()
		s.calls[o.ID] = append(s.calls[o.ID], name+r.URL.Path)
		s.mu.Unlock()
		select {
		case <-time.After(max(after, 1)):
			w.WriteHeader(code)
		case <-r.Context().Done():
		}
	})
}

func (s *shop) post(ctx context.Context, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.handler().ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, "/orders", strings.NewReader(body)))
	return w
}

func (s *shop) order() *httptest.ResponseRecorder { return s.post(s.t.Context(), anOrder) }

// stop shuts the service down, which works off its backlog.
func (s *shop) stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	return s.shutdown(ctx, &http.Server{})
}

// trail returns the calls made for the only order so far.
func (s *shop) trail() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	require.LessOrEqual(s.t, len(s.calls), 1)
	for _, calls := range s.calls {
		return strings.Join(calls, " ")
	}
	return ""
}
