package integration_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/bulkhead/bulkhead"
)

func tracedInFront(b *bulkhead.Bulkhead, opts ...otelhttp.Option) *http.Client {
	client := bulkhead.NewClient(b, nil)
	client.Transport = otelhttp.NewTransport(client.Transport, opts...)
	return client
}

func tracedInside(b *bulkhead.Bulkhead, opts ...otelhttp.Option) *http.Client {
	client := bulkhead.NewClient(b, &bulkhead.ClientOptions{
		WrapTransport: func(own *http.Transport) http.RoundTripper { return otelhttp.NewTransport(own, opts...) },
	})
	return client
}

func TestSpanAndSlotLastUntilTheBodyEnds(t *testing.T) {
	for _, tt := range []struct {
		name           string
		client         func(*bulkhead.Bulkhead, ...otelhttp.Option) *http.Client
		rejectionSpans int
	}{
		{"in front", tracedInFront, 1},
		{"inside", tracedInside, 0},
	} {
		t.Run(tt.name, func(t *testing.T) {
			spans, b, g := tracetest.NewSpanRecorder(), newBulkhead(bulkhead.Config{}), newGate(t)
			client := tt.client(b,
				otelhttp.WithTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans))),
				otelhttp.WithPropagators(propagation.TraceContext{}))
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Seen-Traceparent", r.Header.Get("Traceparent"))
				g.stream(w, r)
			})

			resp, err := get(t, client, url)
			require.NoError(t, err)
			_, err = fetch(t, client, url)
			require.ErrorIs(t, err, bulkhead.ErrRejected)
			require.Len(t, spans.Ended(), tt.rejectionSpans)
			for _, span := range spans.Ended() {
				assert.Equal(t, trace.Status{Code: codes.Error, Description: "bulkhead api: at capacity (1/1)"}, span.Status())
			}

			g.open()
			assert.Equal(t, streamed, readAll(t, resp))
			assert.Zero(t, b.Stats().InFlight)
			require.Len(t, spans.Ended(), tt.rejectionSpans+1)
			span := spans.Ended()[tt.rejectionSpans]
			assert.Equal(t, codes.Unset, span.Status().Code)
			assert.Contains(t, resp.Header.Get("Seen-Traceparent"), span.SpanContext().SpanID().String())
		})
	}
}
