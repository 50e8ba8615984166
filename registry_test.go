package bulkhead_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func declaration(name string) bulkhead.Config {
	return bulkhead.Config{Name: name, Limit: 10, Timeout: time.Second}
}

func namesIn(r *bulkhead.Registry) (names []string) {
	for b := range r.All() {
		names = append(names, b.Stats().Name)
	}
	return names
}

func TestARegistryHoldsOneBulkheadForEachName(t *testing.T) {
	var r bulkhead.Registry
	assert.Nil(t, r.Get("kyc"))
	kyc := r.MustNew(declaration("kyc"))
	assert.Same(t, kyc, r.Get("kyc"))

	_, err := r.New(declaration("kyc"))
	assert.EqualError(t, err, "bulkhead kyc: the registry already has a bulkhead of this name")
	assert.Panics(t, func() { r.MustNew(declaration("kyc")) })
	_, err = r.GetOrNew(bulkhead.Config{Name: "bad"})
	assert.ErrorContains(t, err, "Config.Limit is 0")
	assert.Equal(t, []string{"kyc"}, namesIn(&r))

	r.Remove("kyc")
	r.Remove("kyc")
	assert.Empty(t, namesIn(&r))
	assert.NotSame(t, kyc, r.MustNew(declaration("kyc")))
}

func TestConcurrentCallsOfGetOrNewAgree(t *testing.T) {
	var r bulkhead.Registry
	var wg sync.WaitGroup
	got := make([]*bulkhead.Bulkhead, 16)
	for i := range got {
		wg.Go(func() { got[i], _ = r.GetOrNew(declaration("kyc")) })
	}
	wg.Wait()
	require.NotNil(t, got[0])
	assert.Equal(t, []*bulkhead.Bulkhead{r.Get("kyc")}, slices.Compact(got))
}

func TestAllGoesByNameAndItsLoopMayChangeTheRegistry(t *testing.T) {
	var r bulkhead.Registry
	all := r.All()
	for _, name := range []string{"payment", "email", "kyc"} {
		r.MustNew(declaration(name))
	}
	assert.Equal(t, []string{"email", "kyc", "payment"}, namesIn(&r))
	for b := range all {
		r.Remove(b.Stats().Name)
		r.MustNew(declaration("new " + b.Stats().Name))
	}
	assert.Equal(t, []string{"new email", "new kyc", "new payment"}, namesIn(&r))
}
