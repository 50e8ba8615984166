package integration_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

func guardModel() *bulkhead.Bulkhead {
	model := bulkhead.MustNew(bulkhead.Config{
		Name: "model", Limit: 20, Timeout: 10 * time.Minute, IdleTimeout: 30 * time.Second,
	})
	return model
}

func streamAnswer(ctx context.Context, model *bulkhead.Bulkhead, claude anthropic.Client, out io.Writer) error {
	err := model.Do(ctx, func(ctx context.Context) error {
		stream := claude.Messages.NewStreaming(ctx, prompt)
		defer func() { _ = stream.Close() }()
		for stream.Next() {
			fmt.Fprint(out, stream.Current().Delta.Text)
		}
		return stream.Err()
	})
	return err
}

const token = `event: content_block_delta
data: {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "x"}}

`

// tokens sends n tokens, each after a pause, and then falls silent if told to.
func tokens(n int, pause time.Duration, thenHang bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		for range n {
			select {
			case <-time.After(pause):
			case <-r.Context().Done():
				return
			}
			fmt.Fprint(w, token)
			w.(http.Flusher).Flush()
		}
		if thenHang {
			<-r.Context().Done()
		}
	}
}

// slowReader takes its time over each token.
type slowReader struct {
	strings.Builder
	pause time.Duration
}

func (r *slowReader) Write(p []byte) (int, error) {
	time.Sleep(r.pause)
	return r.Builder.Write(p)
}

func TestModelStreamGetsTenMinutesAnd30SecondsOfSilence(t *testing.T) {
	for name, tt := range map[string]struct {
		answer     http.HandlerFunc
		readerTime time.Duration
		took       time.Duration
		tokens     int
		err        error
		want       tally
	}{
		"a long answer":            {tokens(20, 29*time.Second, false), 0, 580 * time.Second, 20, nil, tally{succeeded: 1}},
		"an endless answer":        {tokens(99, 29*time.Second, false), 0, 10 * time.Minute, 20, context.DeadlineExceeded, tally{failed: 1}},
		"silence after two tokens": {tokens(2, time.Second, true), 0, 32 * time.Second, 2, context.DeadlineExceeded, tally{failed: 1}},
		"a slow reader":            {tokens(3, time.Second, false), time.Minute, 181 * time.Second, 3, nil, tally{succeeded: 1}},
	} {
		for _, protocol := range []bulkheadtest.Protocol{bulkheadtest.HTTP1, bulkheadtest.HTTP2} {
			t.Run(name+"/"+protocol.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					model, server := guardModel(), bulkheadtest.NewMemoryServer(t, protocol)
					server.Handle(tt.answer)
					out, start := &slowReader{pause: tt.readerTime}, time.Now()

					assert.ErrorIs(t, streamAnswer(t.Context(), model, newAnthropic(server.Client(model), server.URL), out), tt.err)
					assert.Equal(t, tt.took, time.Since(start))
					assert.Equal(t, strings.Repeat("x", tt.tokens), out.String())
					assert.Equal(t, tt.want, settled(t, model))
				})
			})
		}
	}
}

func TestSilenceBeforeTheFirstByteIsRetriedInTheSameSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model, server := guardModel(), bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP2)
		server.Hang()
		start := time.Now()

		err := streamAnswer(t.Context(), model, newAnthropic(server.Client(model), server.URL), io.Discard)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 3, server.Stats().Requests)
		assert.InDelta(t, 3*30, time.Since(start).Seconds(), 2, "30 s for each attempt, and the SDK's pauses")
		assert.Equal(t, tally{failed: 1}, settled(t, model))
	})
}
