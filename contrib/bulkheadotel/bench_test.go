package bulkheadotel_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/bulkhead/bulkhead"
)

func BenchmarkScrape(b *testing.B) {
	for _, n := range []int{10, 1000} {
		b.Run(fmt.Sprint("bulkheads=", n), func(b *testing.B) {
			all := make([]*bulkhead.Bulkhead, n)
			for i := range all {
				all[i] = named(fmt.Sprint("dependency-", i))
			}
			reader, rm := newReader(all...), new(metricdata.ResourceMetrics)
			b.ReportAllocs()
			for b.Loop() {
				require.NoError(b, reader.Collect(context.Background(), rm))
			}
		})
	}
}
