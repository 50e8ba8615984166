package simulation

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var errBoom = errors.New("boom")

// newBulkhead returns a bulkhead that logs nothing.
func newBulkhead(cfg bulkhead.Config) *bulkhead.Bulkhead {
	cfg.Name, cfg.Logger = "dep", slog.New(slog.DiscardHandler)
	return bulkhead.MustNew(cfg)
}
