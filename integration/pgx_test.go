//go:build unix

package integration_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func guardPool(pool *pgxpool.Pool) *bulkhead.Bulkhead {
	database := bulkhead.MustNew(bulkhead.Config{
		Name: "postgres", Limit: int(pool.Config().MaxConns), Timeout: 10 * time.Second,
		IsFailure: func(err error) bool {
			if refusal, ok := errors.AsType[*pgconn.PgError](err); ok { // 22: bad data; 23: a constraint
				return !strings.HasPrefix(refusal.Code, "22") && !strings.HasPrefix(refusal.Code, "23")
			}
			return !errors.Is(err, pgx.ErrNoRows)
		},
	})
	return database
}

func TestPgxPool(t *testing.T) {
	t.Parallel()
	dsn := startPostgres(t)
	pool, err := pgxpool.New(t.Context(), dsn+"&pool_max_conns=2")
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1)")
	require.NoError(t, err)
	query := func(ctx context.Context, b *bulkhead.Bulkhead, sql string) error {
		return b.Do(ctx, func(ctx context.Context) error { return pool.QueryRow(ctx, sql).Scan(nil) })
	}
	observer := openDB(t, dsn)
	awaitSleepers := func(t *testing.T, want int) {
		await(t, "queries asleep in the server", func() bool {
			var n int
			err := observer.QueryRowContext(t.Context(), "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'").Scan(&n)
			return err == nil && n == want
		})
	}

	t.Run("only the database's own errors are failures", func(t *testing.T) {
		for sql, want := range map[string]tally{
			"SELECT id FROM users WHERE id = 2":             {succeeded: 1},
			"INSERT INTO users VALUES (1)":                  {succeeded: 1},
			"SELECT 'one'::int":                             {succeeded: 1},
			"SELECT pg_terminate_backend(pg_backend_pid())": {failed: 1},
		} {
			b := guardPool(pool)
			assert.Error(t, query(t.Context(), b, sql), sql)
			assert.Equal(t, want, settled(t, b), sql)
		}
	})

	t.Run("a full pool rejects, and a query that is cut short stops", func(t *testing.T) {
		b, results := guardPool(pool), make(chan error, 2)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 2 {
			go func() { results <- query(ctx, b, "SELECT pg_sleep(600)") }()
		}
		awaitSleepers(t, 2)
		assert.ErrorIs(t, query(t.Context(), b, "SELECT 1"), bulkhead.ErrRejected)

		cancel()
		expect(t, results, 2, context.Canceled)
		awaitSleepers(t, 0)
		require.NoError(t, query(t.Context(), b, "SELECT 1"))
		assert.Equal(t, tally{succeeded: 1, ignored: 2}, settled(t, b))
	})
}
