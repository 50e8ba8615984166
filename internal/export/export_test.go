package export_test

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/export"
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
)

func TestAFollowerPreparesEachBulkheadOnceAndLetsGoOfIt(t *testing.T) {
	var r bulkhead.Registry
	prepared := 0
	f := export.Follow(r.All(), func(*bulkhead.Bulkhead) int { prepared++; return prepared })
	first := weak.Make(r.MustNew(exporttest.Plain("a")))
	r.MustNew(exporttest.Plain("b"))
	assert.Equal(t, []int{1, 2}, f.Current())

	r.Remove("a")
	r.MustNew(exporttest.Plain("a"))
	assert.Equal(t, []int{3, 2}, f.Current())
	runtime.GC()
	assert.True(t, first.Value() == nil, "the removed bulkhead is still held")
	runtime.KeepAlive(f)
}
