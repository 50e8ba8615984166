package bulkheadtest_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

var protocols = []bulkheadtest.Protocol{bulkheadtest.HTTP1, bulkheadtest.HTTP2}

func eachServer(t *testing.T, test func(*testing.T, *bulkheadtest.Server, bulkheadtest.Protocol)) {
	for _, p := range protocols {
		t.Run(p.String()+" socket", func(t *testing.T) { test(t, bulkheadtest.NewServer(t, p), p) })
		t.Run(p.String()+" memory", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, bulkheadtest.NewMemoryServer(t, p), p) })
		})
	}
}

// answer returns status and body, or the error.
func answer(resp *http.Response, err error) string {
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(resp.StatusCode, " ", string(body))
}

func TestServerAnswersAsTold(t *testing.T) {
	eachServer(t, func(t *testing.T, s *bulkheadtest.Server, p bulkheadtest.Protocol) {
		client := s.Client(fourSlots(bulkhead.Config{}))
		assert.Equal(t, "200 ok", answer(client.Get(s.URL)))
		s.Fail(http.StatusBadGateway)
		assert.Equal(t, "502 Bad Gateway\n", answer(client.Get(s.URL)))
		s.Handle(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "HTTP", r.ProtoMajor) })
		assert.Equal(t, "200 "+p.String(), answer(client.Get(s.URL)))
		s.Recover()
		assert.Equal(t, "200 ok", answer(client.Get(s.URL)))
		assert.Equal(t, bulkheadtest.ServerStats{Requests: 4, Peak: 1, Connections: 1}, s.Stats())
	})
}

func TestServerFailsTheNextRequestsAndThenAnswersAsBefore(t *testing.T) {
	eachServer(t, func(t *testing.T, s *bulkheadtest.Server, _ bulkheadtest.Protocol) {
		client := s.Client(fourSlots(bulkhead.Config{}))
		s.Handle(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "mine") })
		s.FailNext(3, http.StatusBadGateway)
		answers := make([]string, 4)
		var wg sync.WaitGroup
		for i := range answers {
			wg.Go(func() { answers[i] = answer(client.Get(s.URL)) })
		}
		wg.Wait()
		const failed = "502 Bad Gateway\n"
		assert.ElementsMatch(t, []string{failed, failed, failed, "200 mine"}, answers)

		s.FailNext(3, http.StatusBadGateway)
		s.Recover()
		assert.Equal(t, "200 ok", answer(client.Get(s.URL)))
	})
}

func TestServerHangsUntilReleasedAndReportsItsPeak(t *testing.T) {
	eachServer(t, func(t *testing.T, s *bulkheadtest.Server, _ bulkheadtest.Protocol) {
		client, release := s.Client(fourSlots(bulkhead.Config{})), s.Hang()
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() { assert.Equal(t, "200 ok", answer(client.Get(s.URL))) })
		}
		s.AwaitInFlight(3)
		release()
		wg.Wait()
		assert.Equal(t, "200 ok", answer(client.Get(s.URL)))
		assert.Equal(t, 3, s.Stats().Peak)
	})
}

func TestServerLetsGoOfACancelledUpload(t *testing.T) {
	eachServer(t, func(t *testing.T, s *bulkheadtest.Server, _ bulkheadtest.Protocol) {
		s.Hang()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL, strings.NewReader("order"))
		require.NoError(t, err)
		result := make(chan string, 1)
		go func() { result <- answer(s.Client(fourSlots(bulkhead.Config{})).Do(req)) }()
		s.AwaitInFlight(1)
		cancel()
		assert.Contains(t, <-result, "context canceled")
		s.AwaitInFlight(0)
	})
}

func TestServerEndsHangingRequestsWithItsTest(t *testing.T) {
	for _, p := range protocols {
		result := make(chan error, 1)
		t.Run(p.String(), func(t *testing.T) {
			s := bulkheadtest.NewServer(t, p)
			s.Hang()
			go func() {
				_, err := s.Client(fourSlots(bulkhead.Config{Timeout: bulkhead.NoTimeout})).Get(s.URL)
				result <- err
			}()
			s.AwaitInFlight(1)
		})
		assert.Error(t, <-result)
	}
}

func TestMemoryServerKeepsVirtualTime(t *testing.T) {
	for _, p := range protocols {
		synctest.Test(t, func(t *testing.T) {
			s, start := bulkheadtest.NewMemoryServer(t, p), time.Now()
			client := s.Client(fourSlots(bulkhead.Config{}))
			s.Slow(8 * time.Second)
			assert.Equal(t, "200 ok", answer(client.Get(s.URL)))
			assert.Equal(t, 8*time.Second, time.Since(start))

			s.Stream(3, time.Second)
			resp, err := client.Get(s.URL)
			assert.Equal(t, 8*time.Second, time.Since(start))
			assert.Equal(t, "200 ...", answer(resp, err))
			assert.Equal(t, 11*time.Second, time.Since(start))
		})
	}
}

func TestServerExplainsMisuse(t *testing.T) {
	for want, misuse := range map[string]func(testing.TB){
		"Protocol is 0: must be HTTP1 or HTTP2": func(t testing.TB) { bulkheadtest.NewServer(t, 0) },
		"status is 42: must be from 400 to 599": func(t testing.TB) { bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1).Fail(42) },
		"n is -1: must not be negative":         func(t testing.TB) { bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1).FailNext(-1, 500) },
		"for 2 requests in flight, and has {Requests:0": func(t testing.TB) {
			bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1).AwaitInFlight(2)
		},
	} {
		synctest.Test(t, func(t *testing.T) { assert.Contains(t, failureOf(t, misuse), want) })
	}
}
