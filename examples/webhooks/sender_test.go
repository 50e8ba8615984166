package main

import (
	"io"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

func TestEveryEventIsReportedOnce(t *testing.T) {
	const event = `{"id": 1}`
	subscriber, reports := bulkheadtest.NewServer(t, bulkheadtest.HTTP1), make(chan error, 10)
	s := newSender(settings(time.Minute, slog.New(slog.DiscardHandler)), nil, func(_ string, err error) { reports <- err })
	send := func(url string) error {
		s.send(t.Context(), url, []byte(event))
		err := <-reports
		bulkheadtest.VerifyIdle(t, s.pool)
		return err
	}

	subscriber.Handle(func(_ http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.JSONEq(t, event, string(body))
	})
	require.NoError(t, send(subscriber.URL))

	subscriber.Fail(http.StatusGone)
	require.ErrorIs(t, send(subscriber.URL), bulkhead.StatusError(http.StatusGone))
	require.ErrorContains(t, send("::"), "missing protocol scheme")

	undo := bulkheadtest.Saturate(t, s.pool)
	s.send(t.Context(), subscriber.URL, []byte(event))
	require.ErrorIs(t, <-reports, bulkhead.ErrRejected)
	undo()

	require.NoError(t, s.close(t.Context()))
	assert.Empty(t, reports)
	assert.Equal(t, 2, subscriber.Stats().Requests)
}
