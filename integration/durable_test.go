//go:build unix

package integration_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/testenv"
)

// startShop runs the shop in a process of its own. kill sends that process SIGKILL.
func startShop(t *testing.T, dsn, kycURL string) (url string, kill func()) {
	self, err := os.Executable()
	require.NoError(t, err)
	addr, cmd := testenv.FreeAddr(t), exec.Command(self)
	cmd.Env = append(os.Environ(), roleVar+"=shop", "SHOP_ADDR="+addr, "SHOP_DATABASE="+dsn, "SHOP_KYC="+kycURL)
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	stop := testenv.Start(t, cmd, syscall.SIGKILL)
	testenv.AwaitListener(t, addr)
	return "http://" + addr, func() {
		stop()
		require.Equal(t, syscall.SIGKILL, cmd.ProcessState.Sys().(syscall.WaitStatus).Signal())
	}
}

func TestDeferredOrdersSurviveAKilledProcess(t *testing.T) {
	t.Parallel()
	const deferred = 20
	dsn := startPostgres(t)
	db := openDB(t, dsn)
	migrator, err := rivermigrate.New(riverdatabasesql.New(db), nil)
	require.NoError(t, err)
	_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, nil)
	require.NoError(t, err)
	_, err = db.ExecContext(t.Context(), "CREATE TABLE checked (id text PRIMARY KEY)")
	require.NoError(t, err)
	count := func(rows string) (n int) {
		assert.NoError(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM "+rows).Scan(&n))
		return n
	}

	live, queued := newGate(t), newGate(t)
	kyc := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/live") {
			live.hold(w, r)
		} else {
			queued.hold(w, r)
		}
	})
	shop, kill := startShop(t, dsn, kyc)

	// Slow checks take every slot, so the next orders go to the queue.
	results := make(chan error, shopSlots)
	for i := range shopSlots {
		go func() {
			_, err := fetch(t, http.DefaultClient, fmt.Sprint(shop, "/live", i))
			results <- err
		}()
	}
	live.awaitWaiting(t, shopSlots)
	for i := range deferred {
		resp, err := get(t, http.DefaultClient, fmt.Sprint(shop, "/deferred", i))
		require.NoError(t, err)
		require.Equal(t, "pending", readAll(t, resp))
	}
	await(t, "a job is rejected and snoozes", func() bool { return count("river_job WHERE metadata->>'snoozes' IS NOT NULL") > 0 })
	assert.Zero(t, count("river_job WHERE errors IS NOT NULL"), "a rejection is not a failed attempt")

	// The process dies in the middle of a job, with the others still queued.
	live.open()
	expect(t, results, shopSlots, nil)
	queued.awaitWaiting(t, 1)
	kill()
	killed := time.Now()
	require.Equal(t, shopSlots, count("checked"))
	require.Positive(t, count("river_job WHERE state = 'running'"))

	queued.open()
	startShop(t, dsn, kyc)
	await(t, "every job completes", func() bool { return count("river_job WHERE state = 'completed'") == deferred })
	checked := count("checked WHERE id LIKE 'deferred%'")
	t.Logf("%d of %d deferred orders checked, the last %v after the kill", checked, deferred, time.Since(killed).Round(time.Second))
	assert.Equal(t, deferred, checked)
}
