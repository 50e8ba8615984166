package bulkheadotel_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/bulkhead/bulkhead/internal/export/exporttest"
)

// Ten times the bulkheads should take at most ten times as long.
func BenchmarkScrape(b *testing.B) {
	for _, n := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint("bulkheads=", n), func(b *testing.B) {
			reader, rm := newReader(exporttest.Many(n)...), new(metricdata.ResourceMetrics)
			b.ReportAllocs()
			for b.Loop() {
				require.NoError(b, reader.Collect(context.Background(), rm))
			}
		})
	}
}
