package sizing

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLeanIsTheFirstLimitThatTheTextbookRecurrenceAccepts(t *testing.T) {
	for _, busy := range []float64{0.01, 1, 7.5, 100, 5000} {
		limit, rejected := 0, 1.0
		for rejected > DefaultRejection {
			limit++
			rejected = busy * rejected / (float64(limit) + busy*rejected)
			assert.InEpsilon(t, rejected, ErlangB(busy, limit), 1e-9)
		}
		assert.Equal(t, limit, Lean(busy, DefaultRejection, 10_000), busy)
	}
	assert.Equal(t, 11, Lean(100, DefaultRejection, 10), "no limit up to 10 will do")
}
